//! Makes requests to a service's HTTP API, and classifies their failures as not sent, rejected or unknown.

use std::time::Duration;

use reqwest::{
    Method, RequestBuilder, Url,
    header::{AUTHORIZATION, USER_AGENT},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{Failure, json};
use crate::{
    calendar::TimeDelta,
    clock,
    domain::base::text::{root_cause, start_of},
    http,
};

const MAX_QUOTE_CHARS: usize = 300;

/// The settings that all requests to one service's API share.
pub struct ServiceClient {
    pub base_url: Url,
    /// The complete value of the `Authorization` header.
    pub authorization: Option<SecretString>,
    pub user_agent: Option<&'static str>,
    pub timeout: Duration,
}

pub struct ServiceResponse {
    pub status: u16,
    pub retry_after: Option<TimeDelta>,
    pub text: String,
    /// `text` parsed as JSON, or null if it is not JSON.
    pub body: Value,
}

impl ServiceClient {
    pub fn new(base_url: Url, scheme: &str, token: Option<&SecretString>, timeout: Duration) -> Self {
        let authorization = token.map(|token| format!("{scheme} {}", token.expose_secret()).into());
        Self { base_url, authorization, user_agent: None, timeout }
    }

    pub async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Failure> {
        let url = http::with_path(self.base_url.clone(), path);
        let mut request = http::client().await.map_err(Failure::not_sent)?.request(method, url).timeout(self.timeout);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.expose_secret());
        }
        Ok(self.user_agent.into_iter().fold(request, |request, agent| request.header(USER_AGENT, agent)))
    }
}

pub async fn execute(request: RequestBuilder) -> Result<ServiceResponse, Failure> {
    execute_redacting(request, None).await
}

/// Sends a request and reads the response. The token is redacted from an error response, because a proxy may quote the
/// request there. `token_in_path` is for a token that is not in the `Authorization` header.
pub async fn execute_redacting(
    request: RequestBuilder,
    token_in_path: Option<&str>,
) -> Result<ServiceResponse, Failure> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| transport_failure(error, "token"))?;
    let in_header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.rsplit(' ').next());
    let token = token_in_path.or(in_header).map(str::to_owned);
    let response = client.execute(request).await.map_err(|error| transport_failure(error, "base_url"))?;
    let status = response.status().as_u16();
    let retry_after = http::retry_after(response.headers(), clock::now());
    let text = response.text().await.map_err(|error| transport_failure(error, "base_url"))?;
    let text = token.filter(|_| status >= 300).into_iter().fold(text, |text, token| text.replace(&token, "[secret]"));
    Ok(ServiceResponse { status, retry_after, body: json::parse_lenient(&text), text })
}

/// Classifies a request that got no response. The URL is left out of the error, because it may contain a token. `key`
/// is the config key to suggest checking.
pub fn transport_failure(error: reqwest::Error, key: &str) -> Failure {
    let was_never_sent = error.is_connect() || error.is_builder();
    let cause = root_cause(&error.without_url());
    match was_never_sent {
        true => Failure::not_sent(format!("cannot connect: {cause}; if that lasts, check `{key}`")),
        false => Failure::unknown(format!("no answer: {cause}")),
    }
}

impl ServiceResponse {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Classifies a failed response by the meaning that its status usually has at a chat service. `detail` names the
    /// field of the body that holds the service's error message.
    pub fn failure(&self, detail: &str) -> Failure {
        let detail = self.body[detail].as_str().map(|detail| format!(": {}", start_of(detail, MAX_QUOTE_CHARS)));
        let error = format!("the service answered {}{}", self.status, detail.unwrap_or_default());
        match self.status {
            408 | 429 | 503 => Failure { retry_after: self.retry_after, ..Failure::not_sent(error) },
            // The service may have failed after acting, or a proxy may have stopped waiting for it.
            500.. => Failure::unknown(error),
            401 => Failure::rejected(error).blame_key("token"),
            413 => Failure::rejected_text(format!("{error}; send something smaller, or raise the server's limit")),
            _ if self.body.is_null() => Failure::rejected(error).blame_key("base_url"),
            400 | 422 => Failure::rejected_text(error),
            _ => Failure::rejected(error),
        }
    }
}

impl Failure {
    /// Applies a retry delay from the response body, unless the delay from the header is longer.
    pub(super) fn with_retry_after(self, seconds: Option<f64>) -> Self {
        let in_body = seconds.map(|seconds| TimeDelta::from_millis((seconds.clamp(0.0, 1e9) * 1000.0).ceil() as i64));
        Self { retry_after: self.retry_after.max(in_body), ..self }
    }
}

/// Returns an id that a response must contain. If it is missing, the response did not come from the service.
pub fn required_id(id: &Value) -> Result<String, Failure> {
    text_of(id).ok_or_else(|| Failure::unknown("the answer named no message").blame_key("base_url"))
}

/// Returns a JSON string or integer as text.
pub fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_i64().map(|number| number.to_string()))
}

pub fn size_of_file(value: &Value) -> Option<usize> {
    value.as_u64().map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}

/// Returns the items of an array, or an empty slice for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
