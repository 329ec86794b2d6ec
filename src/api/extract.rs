//! Extractors for a request's body, query and path. Each rejects bad input with a `Problem` that says where the mistake
//! is.

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;

use crate::{
    domain::base::problem::{BadKey, Problem, ProblemCode},
    probe,
};

/// A body that is parsed as JSON, whatever its content type. An empty body is read as `{}`.
pub struct Body<T>(pub T);

pub struct Query<T>(pub T);

pub struct Path<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await.map_err(|error| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Problem::new(ProblemCode::TooLarge, "a request's body is at most 2 MiB"),
            _ => Problem::invalid(error.body_text()),
        })?;
        probe::panic_point("in", "request");
        let json: serde_json::Value = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
            .map_err(|error| Problem::invalid(format!("the body is not JSON: {error}")))?;
        Ok(Self(serde_path_to_error::deserialize(json).map_err(BadKey::from_serde_error)?))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = extract::Query::try_from_uri(&parts.uri).map_err(|error| Problem::invalid(error.body_text()))?;
        Ok(Self(query.0))
    }
}

impl<T: std::str::FromStr<Err: ToString>, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let text = extract::Path::<String>::from_request_parts(parts, state).await;
        let text = text.map_err(|error| Problem::invalid(error.body_text()))?;
        text.parse().map(Self).map_err(|error: T::Err| Problem::invalid(error.to_string()))
    }
}

pub fn require_text(text: &str) -> Result<(), Problem> {
    if text.trim().is_empty() { Err(Problem::invalid("the text is empty").with_key("text")) } else { Ok(()) }
}
