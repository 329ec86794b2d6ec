//! The handlers for `/sessions`.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Answer, State,
    extract::{Path, Query},
    wire::{Page, Session, SessionDetail},
};
use crate::{
    domain::base::{problem::Problem, session_key::SessionKey},
    store::Paging,
};

#[derive(Deserialize, JsonSchema)]
pub struct Latest {
    /// How many of the latest turns to return.
    limit: Option<usize>,
}

pub async fn list(api: State, Query(paging): Query<Paging>) -> Answer<Page<Session>> {
    Ok(Json(api.store.sessions(paging).await?))
}

pub async fn show(
    api: State,
    Path(session): Path<SessionKey>,
    Query(Latest { limit }): Query<Latest>,
) -> Answer<SessionDetail> {
    let paging = Paging { limit, cursor: None };
    let unknown = || Problem::not_found(format!("session {session} has had no turn")).hint("See `tend sessions list`.");
    Ok(Json(api.store.session(session.clone(), paging).await?.ok_or_else(unknown)?))
}
