//! Exchanges a refresh token for new tokens. This calls `oauth2`, the library under `rmcp`'s sign-in, because `rmcp`
//! reports a client that is refused in the same way as a service that is down.

use std::{pin::Pin, time::Duration};

use oauth2::{
    AsyncHttpClient, AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RefreshToken, RequestTokenError,
    TokenResponse, TokenUrl,
    basic::{BasicClient, BasicErrorResponse, BasicErrorResponseType},
};
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    calendar::TimeDelta,
    clock,
    domain::{
        agent::sign_in::{SignIn, Tokens, is_temporary},
        base::{
            redaction::Redactor,
            text::{one_line_excerpt, root_cause},
        },
    },
    http,
};

/// This must be shorter than `REFRESH_LEASE`.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest tokens take a few KiB.
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub enum RefreshError {
    /// The grant has expired or was revoked, so its refresh token is not sent again.
    Revoked(String),
    /// The service refuses the client or the request. A corrected config may cure that, so later turns try again.
    Refused(String),
    Down(String),
}

/// `configured_secret` is the client's secret if it comes from the config.
pub async fn refresh(sign_in: &SignIn, configured_secret: Option<&SecretString>) -> Result<Tokens, RefreshError> {
    let SignIn { client: keys, tokens: old, .. } = sign_in;
    let url = TokenUrl::new(keys.token_url.clone()).map_err(|error| RefreshError::Refused(error.to_string()))?;
    let auth_type = if keys.sends_secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth };
    let mut client = BasicClient::new(ClientId::new(keys.id.clone())).set_token_uri(url).set_auth_type(auth_type);
    let secret = configured_secret.map(ExposeSecret::expose_secret).or(keys.secret.as_deref());
    if let Some(secret) = secret {
        client = client.set_client_secret(ClientSecret::new(secret.to_owned()));
    }
    let token = RefreshToken::new(old.refresh.clone().unwrap_or_default());
    let http = TokenEndpoint(http::client().await.map_err(RefreshError::Down)?);
    let request = client.exchange_refresh_token(&token).add_extra_param("resource", keys.resource.as_str());
    let refusal: BasicErrorResponse = match request.request_async(&http).await {
        Ok(answer) => {
            let new = tokens_in(&answer);
            return Ok(Tokens { refresh: new.refresh.or(old.refresh.clone()), ..new });
        }
        Err(RequestTokenError::ServerResponse(refusal)) => refusal,
        // GitHub and Slack refuse with the status 200.
        Err(RequestTokenError::Parse(_, body)) => serde_json::from_slice(&body)
            .map_err(|_| RefreshError::Down("the answer has neither a token nor an error".to_owned()))?,
        Err(error) => return Err(RefreshError::Down(root_cause(&error))),
    };
    let mut redactor = Redactor::default();
    secret.into_iter().chain([token.secret().as_str(), &old.access]).for_each(|secret| redactor.add(secret));
    let said = one_line_excerpt(&redactor.redact_text(&refusal.to_string()));
    Err(match refusal.error() {
        BasicErrorResponseType::InvalidGrant => RefreshError::Revoked(format!("its sign-in has ended ({said})")),
        error if is_temporary(error.as_ref()) => RefreshError::Down(said),
        _ => RefreshError::Refused(format!("it refuses to refresh the token ({said})")),
    })
}

pub fn tokens_in(answer: &impl TokenResponse) -> Tokens {
    let now = clock::now();
    // Some services give 0 for a token that does not expire.
    let seconds = answer.expires_in().and_then(|life| u32::try_from(life.as_secs()).ok()).filter(|&life| life > 0);
    Tokens {
        access: answer.access_token().secret().clone(),
        refresh: answer.refresh_token().map(|token| token.secret().clone()).filter(|token| !token.is_empty()),
        received_at: now,
        expires_at: seconds.map(|seconds| now + TimeDelta::seconds(seconds.into())),
    }
}

/// Sends `oauth2`'s request with Tend's HTTP client.
struct TokenEndpoint(reqwest::Client);

#[derive(Debug, thiserror::Error)]
enum EndpointError {
    #[error("the request failed")]
    Http(#[from] reqwest::Error),
    #[error("HTTP {0}")]
    Status(StatusCode),
}

impl<'c> AsyncHttpClient<'c> for TokenEndpoint {
    type Error = EndpointError;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse, EndpointError>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let mut request = reqwest::Request::try_from(request)?;
            *request.timeout_mut() = Some(REFRESH_TIMEOUT);
            let response = self.0.execute(request).await?;
            let status = response.status();
            // Whatever the body of such an answer says, it is no verdict on the grant.
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                return Err(EndpointError::Status(status));
            }
            let mut answer = HttpResponse::new(http::read_body(response, MAX_ANSWER_BYTES).await?);
            *answer.status_mut() = status;
            Ok(answer)
        })
    }
}
