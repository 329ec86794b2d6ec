//! The handlers for `/healthz` and `/readyz`. They need no token, so they reveal no more than a yes or a no.

use axum::Json;

use super::{ApiResult, State, wire::Healthy};
use crate::domain::base::problem::{Problem, ProblemCode};

pub async fn alive() -> Json<Healthy> {
    Json(Healthy { ok: true })
}

/// Succeeds if the gateway would accept an event now.
pub async fn ready(api: State) -> ApiResult<Healthy> {
    if api.bus.phase().is_draining() {
        return Err(Problem::draining());
    }
    let is_safe_mode = api.store.is_safe_mode().await;
    match is_safe_mode.ok().filter(|_| api.store.unavailable_reason().is_none()) {
        None => Err(Problem::new(ProblemCode::StoreFailed, "the store takes no writes")),
        Some(true) => Err(Problem::safe_mode()),
        Some(false) => Ok(alive().await),
    }
}
