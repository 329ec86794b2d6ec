//! The handlers for `/sessions`.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::{
        ApiResult, State,
        extract::{Path, Query},
        wire::{Page, Session, SessionDetail, view},
    },
    domain::base::{problem::Problem, session_key::SessionKey},
    store::Paging,
};

#[derive(Deserialize, JsonSchema)]
pub struct SessionQuery {
    /// How many of the latest turns to return.
    limit: Option<usize>,
}

pub async fn list(api: State, Query(paging): Query<Paging>) -> ApiResult<Page<Session>> {
    Ok(Json(view::page(api.store.sessions(paging).await?)))
}

pub async fn show(
    api: State,
    Path(session): Path<SessionKey>,
    Query(SessionQuery { limit }): Query<SessionQuery>,
) -> ApiResult<SessionDetail> {
    let paging = Paging { limit, cursor: None };
    let unknown = || Problem::not_found(format!("session {session} has had no turn")).hint("See `tend sessions list`.");
    Ok(Json(api.store.session(session.clone(), paging).await?.ok_or_else(unknown)?.into()))
}
