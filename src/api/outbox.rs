//! The handlers for `/outbox` and `/inbox`.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    ApiResult, State,
    extract::{Body, Path, Query, require_text},
    wire::{MarkMessages, MessageSelection, Page, SendText, UpdatedCount},
};
use crate::{
    domain::{
        base::{id::MessageId, problem::Problem},
        message::{
            outbox::{Message, MessageGroup, MessageStatus, NewMessage},
            route::Route,
        },
    },
    store::{ManualAction, MessageFilter, Paging},
};

#[derive(Deserialize, JsonSchema)]
pub struct OutboxQuery {
    status: Option<MessageStatus>,
    /// Only the messages that are `waiting` (pending or being sent) or `unsettled` (failed or unknown). This overrides
    /// `status`.
    group: Option<MessageGroup>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InboxQuery {
    #[serde(default)]
    unread: bool,
}

pub async fn send(api: State, Body(SendText { text, to, files }): Body<SendText>) -> ApiResult<Message> {
    if files.is_empty() {
        require_text(&text)?;
    }
    let route = api.config().catalog.routes.require(to.as_deref().unwrap_or("owner")).map_err(Problem::invalid)?;
    Ok(Json(
        api.store
            .queue_message(NewMessage { files: api.uploaded_files(files).await?, ..NewMessage::new(route, text) })
            .await?,
    ))
}

pub async fn list(
    api: State,
    Query(listing): Query<OutboxQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Message>> {
    let filter = listing.group.map(MessageFilter::Group).or(listing.status.map(MessageFilter::Status));
    Ok(Json(api.store.messages(filter.unwrap_or(MessageFilter::All), paging).await?))
}

pub async fn inbox(
    api: State,
    Query(InboxQuery { unread }): Query<InboxQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Message>> {
    let filter = if unread { MessageFilter::Unread } else { MessageFilter::Route(Route::inbox()) };
    Ok(Json(api.store.messages(filter, paging).await?))
}

pub async fn mark(api: State, Body(marks): Body<MarkMessages>) -> ApiResult<UpdatedCount> {
    let count = match marks {
        MarkMessages::Read(ids) => api.store.mark_messages(ids, false).await?,
        MarkMessages::Unread(ids) => api.store.mark_messages(ids, true).await?,
        MarkMessages::ReadUntil(newest) => api.store.mark_read_until(newest).await?,
    };
    Ok(Json(UpdatedCount { count }))
}

pub async fn show(api: State, Path(id): Path<MessageId>) -> ApiResult<Message> {
    Ok(Json(api.store.message(id).await?))
}

pub async fn retry(api: State, Path(id): Path<MessageId>) -> ApiResult<Message> {
    Ok(Json(api.store.retry_message(id).await?))
}

pub async fn dismiss(api: State, Path(id): Path<MessageId>) -> ApiResult<Message> {
    Ok(Json(api.store.dismiss_message(id).await?))
}

pub async fn confirm(api: State, Path(id): Path<MessageId>) -> ApiResult<Message> {
    Ok(Json(api.store.confirm_message(id).await?))
}

/// Retries all failed messages. A message with an unknown outcome may have arrived, so it is resent only if `status`
/// asks for that.
pub async fn retry_all(api: State, Body(selection): Body<MessageSelection>) -> ApiResult<UpdatedCount> {
    update_all(api, ManualAction::Retry, selection, &[MessageStatus::Failed]).await
}

pub async fn dismiss_all(api: State, Body(selection): Body<MessageSelection>) -> ApiResult<UpdatedCount> {
    update_all(api, ManualAction::Dismiss, selection, &[MessageStatus::Failed, MessageStatus::Unknown]).await
}

async fn update_all(
    api: State,
    how: ManualAction,
    selection: MessageSelection,
    by_default: &[MessageStatus],
) -> ApiResult<UpdatedCount> {
    let statuses = match selection.status {
        None => by_default,
        Some(MessageStatus::Failed | MessageStatus::Unknown | MessageStatus::Pending) => selection.status.as_slice(),
        Some(_) => return Err(Problem::invalid("`status` must be failed, unknown or pending")),
    };
    // Messages may have failed because their channel was removed from the config, so an unknown route is an error only
    // if it matches no message.
    let route = selection.route.as_ref().map(|name| api.config().catalog.routes.require(name));
    let to_match = selection.route.as_ref().map(|name| match &route {
        Some(Ok(route)) if !api.config().channels.contains_key(name) => route.clone(),
        _ => Route::from(name.as_str()),
    });
    match (api.store.retry_or_dismiss_messages(how, statuses, to_match).await?, route) {
        (0, Some(Err(unknown))) => Err(Problem::invalid(unknown)),
        (count, _) => Ok(Json(UpdatedCount { count })),
    }
}
