//! The middleware around every request and response, and the conversion of a `Problem` into an HTTP response.

use axum::{
    Json,
    body::to_bytes,
    extract::{OriginalUri, Request},
    http::{
        HeaderMap, Method, StatusCode,
        header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{State, routes, session_token};
use crate::{
    clock,
    domain::{
        base::{
            problem::{Code, Problem},
            signature::{are_equal, bearer},
        },
        gateway::panic,
    },
};

/// Rejects a request that has no valid token. This applies on the control socket too, so that a sandboxed command
/// cannot act as the operator.
pub async fn require_token(api: State, request: Request, next: Next) -> Result<Response, Problem> {
    let given = bearer_in(request.headers());
    let is_session_token =
        || session_token::is_good(given, &api.token, clock::now()) && !api.signed_out.contains(given);
    let is_for_metrics = request.uri().path() == routes::METRICS;
    let mut tokens = [&api.token].into_iter().chain(api.metrics_token.iter().filter(|_| is_for_metrics));
    if tokens.any(|token| are_equal(given, token.expose_secret())) || is_session_token() {
        return Ok(next.run(request).await);
    }
    let file = if is_for_metrics { "metrics.token" } else { "control.token" };
    Err(Problem::new(Code::Unauthorized, "the token is missing or wrong")
        .hint(format!("Send `Authorization: Bearer` with the content of {file} in the state folder.")))
}

pub async fn catch_panic(request: Request, next: Next) -> Result<Response, Problem> {
    panic::catch_async(next.run(request)).await.map_err(|bug| {
        Problem::failed(bug.to_string()).hint("The request may have taken effect. Look before you repeat it.")
    })
}

/// Returns the request's bearer token, or an empty string if it has none.
pub fn bearer_in(headers: &HeaderMap) -> &str {
    headers.get(AUTHORIZATION).and_then(|value| bearer(value.to_str().ok()?)).unwrap_or_default()
}

pub async fn refuse_while_draining(api: State, request: Request, next: Next) -> Result<Response, Problem> {
    if api.condition.borrow().draining {
        return Err(Problem::draining());
    }
    Ok(next.run(request).await)
}

/// Redacts secrets from a JSON response. Even text that the operator typed, in a job, a message or the scratch, may
/// contain one.
pub async fn redact(api: State, response: Response) -> Result<Response, Problem> {
    let redactor = api.config().secrets.redactor.clone();
    if redactor.is_idle() || response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let json = to_bytes(body, usize::MAX).await.map_err(|error| Problem::failed(error.to_string()))?;
    head.headers.remove(CONTENT_LENGTH);
    Ok((head, Json(redactor.data(serde_json::from_slice::<Value>(&json).unwrap_or_default()))).into_response())
}

pub async fn no_such_route(method: Method, OriginalUri(uri): OriginalUri) -> Problem {
    Problem::not_found(format!("no route {method} {}", uri.path())).hint("/api/v1/openapi.json lists the routes.")
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::InvalidInput => StatusCode::BAD_REQUEST,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Code::BacklogFull => StatusCode::TOO_MANY_REQUESTS,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::BadConfig => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Busy | Code::Draining | Code::SafeMode | Code::NoGateway | Code::StoreFailed => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Code::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self)).into_response()
    }
}
