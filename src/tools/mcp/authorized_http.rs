//! Sends each request to an MCP server with the current token, and recognises the answers that refuse a token.

use std::{collections::HashMap, sync::Arc};

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::{
        DynamicTransportError,
        streamable_http_client::{SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse},
    },
};
use sse_stream::Sse;

use super::credentials::Credentials;

type Headers = HashMap<HeaderName, HeaderValue>;
type Sent<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// An HTTP client whose token can change while its MCP session goes on.
#[derive(Clone)]
pub struct AuthorizedHttp {
    pub client: reqwest::Client,
    pub credentials: Option<Arc<Credentials>>,
}

/// An answer with the status 401 or 403. The server has then not carried out the request.
pub struct Denial {
    pub kind: DenialKind,
    /// The `WWW-Authenticate` header.
    pub challenge: Option<String>,
}

pub enum DenialKind {
    Unauthorized,
    LacksScopes(Vec<String>),
    /// Holds what the server has said.
    Forbidden(String),
}

impl Denial {
    pub fn of(error: &DynamicTransportError) -> Option<Self> {
        let (kind, challenge) = match error.error.downcast_ref()? {
            StreamableHttpError::<reqwest::Error>::AuthRequired(error) => {
                (DenialKind::Unauthorized, Some(&error.www_authenticate_header))
            }
            StreamableHttpError::InsufficientScope(error) => {
                let scopes = error.required_scope.as_ref().map(|all| all.split_whitespace().map(Into::into).collect());
                let forbidden = DenialKind::Forbidden("HTTP 403 Forbidden".to_owned());
                (scopes.map_or(forbidden, DenialKind::LacksScopes), Some(&error.www_authenticate_header))
            }
            // If the answer has no challenge, `rmcp` gives its status only as text.
            StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 401") => {
                (DenialKind::Unauthorized, None)
            }
            StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 403") => {
                (DenialKind::Forbidden(text.to_string()), None)
            }
            _ => return None,
        };
        Some(Self { kind, challenge: challenge.cloned() })
    }
}

impl AuthorizedHttp {
    /// `configured` is the config's `token`.
    fn token(&self, configured: Option<String>) -> Option<String> {
        configured.or_else(|| self.credentials.as_ref()?.access_token())
    }
}

impl StreamableHttpClient for AuthorizedHttp {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Sent<StreamableHttpPostResponse> {
        self.client.post_message(uri, message, session, self.token(token), headers).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Sent<()> {
        self.client.delete_session(uri, session, self.token(token), headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Sent<BoxStream<'static, Result<Sse, SseError>>> {
        self.client.get_stream(uri, session, last_event, self.token(token), headers).await
    }
}
