//! The handlers for `/conversations`, which show sessions the way that a chat window does.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::{
        ApiResult, State,
        extract::{Body, Path, Query},
        wire::{Conversation, ConversationTitle, ListedConversation, Page, view},
    },
    domain::{
        base::{problem::BadKey, session_key::SessionKey},
        chat::display::check_title,
    },
    store::Paging,
};

#[derive(Deserialize, JsonSchema)]
pub struct SearchQuery {
    /// List only the conversations that have this text in their title, or in one of their latest 100 `messages`.
    #[serde(default)]
    search: String,
}

pub async fn list(
    api: State,
    Query(SearchQuery { search }): Query<SearchQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<ListedConversation>> {
    Ok(Json(view::page(api.store.conversations(search, paging).await?)))
}

pub async fn show(
    api: State,
    Path(session): Path<SessionKey>,
    Query(paging): Query<Paging>,
) -> ApiResult<Conversation> {
    Ok(Json(api.store.conversation(session, paging).await?.into()))
}

pub async fn rename(
    api: State,
    Path(session): Path<SessionKey>,
    Body(ConversationTitle { title }): Body<ConversationTitle>,
) -> ApiResult<ConversationTitle> {
    api.config_for_agent(session.parts().0)?;
    let title = check_title(&title.unwrap_or_default()).map_err(BadKey::at("title"))?;
    api.store.rename_session(session, title.clone()).await?;
    Ok(Json(ConversationTitle { title }))
}
