//! The handlers for an agent's notes, with which the owner reads and edits its memory.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::{
        ApiResult, State,
        extract::{Body, Path, Query},
        wire::Page,
    },
    tools::{ListedNote, Memory, Note, NoteEdit},
};

#[derive(Deserialize, JsonSchema)]
pub struct NoteQuery {
    /// The note's path in the agent's workspace.
    path: String,
}

pub async fn list(api: State, Path(agent): Path<String>) -> ApiResult<Page<ListedNote>> {
    let items = Memory::of_owner(&api.config(), &api.store, &agent).await?.list_notes().await?;
    Ok(Json(Page { items, next: None }))
}

pub async fn show(
    api: State,
    Path(agent): Path<String>,
    Query(NoteQuery { path }): Query<NoteQuery>,
) -> ApiResult<Note> {
    Ok(Json(Memory::of_owner(&api.config(), &api.store, &agent).await?.read_note(path).await?))
}

pub async fn save(
    api: State,
    Path(agent): Path<String>,
    Query(NoteQuery { path }): Query<NoteQuery>,
    Body(edit): Body<NoteEdit>,
) -> ApiResult<Note> {
    Ok(Json(Memory::of_owner(&api.config(), &api.store, &agent).await?.save_note(path, edit).await?))
}
