//! The middleware around every request and response, and the conversion of a `Problem` into an HTTP response.

use std::time::Instant;

use axum::{
    Json,
    body::to_bytes,
    extract::{MatchedPath, OriginalUri, Request},
    http::{
        HeaderMap, Method, StatusCode,
        header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use serde_json::Value;
use tracing::Instrument;

use super::session_token;
use crate::{
    api::{Api, State, routes},
    clock,
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            signature::{bearer_token, constant_time_eq},
        },
        gateway::panic,
    },
};

/// Rejects a request that has no valid token. This applies on the control socket too, so that a sandboxed command
/// cannot act as the operator.
pub async fn require_token(api: State, request: Request, next: Next) -> Result<Response, Problem> {
    let given = bearer_token_in(request.headers());
    let is_session_token =
        || session_token::is_valid(given, &api.token, clock::now()) && !api.revoked_tokens.contains(given);
    let is_for_metrics = request.uri().path() == routes::METRICS;
    let mut tokens = [&api.token].into_iter().chain(api.metrics_token.iter().filter(|_| is_for_metrics));
    if tokens.any(|token| constant_time_eq(given, token.expose_secret())) || is_session_token() {
        return Ok(next.run(request).await);
    }
    let file = if is_for_metrics { "metrics.token" } else { "control.token" };
    Err(Problem::new(ProblemCode::Unauthorized, "the token is missing or wrong")
        .hint(format!("Send `Authorization: Bearer` with the content of {file} in the state folder.")))
}

/// Runs a request in a span, and logs its status and duration. The query, the headers and the body may hold secrets,
/// so they are never logged.
pub async fn log_request(api: State, request: Request, next: Next) -> Response {
    // A path that matches no route may be a mistyped address with a secret in any place.
    let has_route = request.extensions().get::<MatchedPath>().is_some();
    let path = if has_route { path_for_log(&api, request.uri().path()) } else { "unknown".to_owned() };
    // The span's level is `error`, so that `TEND_LOG` never filters out its fields.
    let span = tracing::error_span!("request", method = request.method().as_str(), path);
    let started = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let duration_ms = started.elapsed().as_millis() as u64;
    span.in_scope(|| tracing::debug!(status = response.status().as_u16(), duration_ms, "request finished"));
    response
}

/// Returns a request's path without the secrets that a caller may have put in it by mistake.
fn path_for_log(api: &Api, path: &str) -> String {
    let config = api.config();
    let mut redactor = config.secrets.redactor.clone();
    [&api.token].into_iter().chain(&api.metrics_token).for_each(|token| redactor.add(token.expose_secret()));
    let path = redactor.redact_text(&percent_decode_str(path).decode_utf8_lossy());
    without_hook_secret(&path, |job| config.declares_hook(job))
}

/// Cuts off what may be a hook's secret, even if a proxy has put a prefix before `/hooks/`. A caller may have swapped
/// the name and the secret, so the name is kept only if `is_hook` knows it.
fn without_hook_secret(path: &str, is_hook: impl Fn(&str) -> bool) -> String {
    let Some((prefix, hook)) = path.split_once("/hooks/") else { return path.to_owned() };
    match hook.split_once('/') {
        None if is_hook(hook) => path.to_owned(),
        Some((job, _)) if is_hook(job) => format!("{prefix}/hooks/{job}/…"),
        _ => format!("{prefix}/hooks/…"),
    }
}

pub async fn catch_panic(request: Request, next: Next) -> Result<Response, Problem> {
    panic::catch_async(next.run(request)).await.map_err(|bug| {
        Problem::failed(bug.to_string()).hint("The request may have taken effect. Look before you repeat it.")
    })
}

/// Returns the request's bearer token, or an empty string if it has none.
pub fn bearer_token_in(headers: &HeaderMap) -> &str {
    headers.get(AUTHORIZATION).and_then(|value| bearer_token(value.to_str().ok()?)).unwrap_or_default()
}

/// Refuses a request for new work during a drain. A restart accepts it, and waits for it if it began earlier.
pub async fn refuse_while_draining(api: State, request: Request, next: Next) -> Result<Response, Problem> {
    if api.bus.phase().is_draining() {
        return Err(Problem::draining());
    }
    let _in_flight = api.bus.begin_in_flight();
    Ok(next.run(request).await)
}

/// Redacts secrets from a JSON response. Even text that the operator typed, in a job, a message or the scratch, may
/// contain one.
pub async fn redact(api: State, response: Response) -> Result<Response, Problem> {
    let redactor = api.config().secrets.redactor.clone();
    if redactor.is_empty() || response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let json = to_bytes(body, usize::MAX).await.map_err(|error| Problem::failed(error.to_string()))?;
    head.headers.remove(CONTENT_LENGTH);
    Ok((head, Json(redactor.redact_data(serde_json::from_slice::<Value>(&json).unwrap_or_default()))).into_response())
}

pub async fn no_such_route(method: Method, OriginalUri(uri): OriginalUri) -> Problem {
    let path = without_hook_secret(uri.path(), |_| false);
    Problem::not_found(format!("no route {method} {path}")).hint("/api/v1/openapi.json lists the routes.")
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.code {
            ProblemCode::InvalidInput => StatusCode::BAD_REQUEST,
            ProblemCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ProblemCode::TooSlow => StatusCode::REQUEST_TIMEOUT,
            ProblemCode::BacklogFull => StatusCode::TOO_MANY_REQUESTS,
            ProblemCode::NotFound => StatusCode::NOT_FOUND,
            ProblemCode::Conflict => StatusCode::CONFLICT,
            ProblemCode::Unauthorized => StatusCode::UNAUTHORIZED,
            ProblemCode::Forbidden => StatusCode::FORBIDDEN,
            ProblemCode::BadConfig => StatusCode::UNPROCESSABLE_ENTITY,
            ProblemCode::Busy
            | ProblemCode::Draining
            | ProblemCode::SafeMode
            | ProblemCode::NoGateway
            | ProblemCode::StoreFailed => StatusCode::SERVICE_UNAVAILABLE,
            ProblemCode::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self)).into_response()
    }
}
