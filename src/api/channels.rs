//! The handlers for `/channels`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::Path,
    wire::{ChannelStatus, Page, view},
};
use crate::{
    diagnose,
    domain::{
        base::{problem::Problem, text::unknown_name_message},
        chat::ListenerSwitch,
        message::outbox::Message,
    },
};

pub async fn list(api: State) -> ApiResult<Page<ChannelStatus>> {
    Ok(Json(Page { items: view::each(diagnose::channel_statuses(&api.store, &api.config()).await?), next: None }))
}

pub async fn start(api: State, Path(name): Path<String>) -> ApiResult<ChannelStatus> {
    switch(api, name, ListenerSwitch::Start).await
}

pub async fn stop(api: State, Path(name): Path<String>) -> ApiResult<ChannelStatus> {
    switch(api, name, ListenerSwitch::Stop).await
}

/// Sends a test message. The send runs in a separate task, so that a client which disconnects cannot cancel it midway.
pub async fn test(api: State, Path(to): Path<String>) -> ApiResult<Message> {
    let config = api.config();
    let route = config.catalog.routes.require(&to).map_err(Problem::invalid)?;
    if route.is_inbox() {
        return Err(Problem::invalid("the inbox needs no test").hint("Name a channel of the config."));
    }
    let sending = tokio::spawn(async move {
        let tried = diagnose::send_test_message(&api.store, &config, route.clone()).await;
        Ok(Json(api.store.message(tried.map_err(|error| Problem::failed(format!("{route}: {error}")))?).await?))
    });
    sending.await.map_err(|error| Problem::failed(error.to_string()))?
}

async fn switch(api: State, name: String, switch: ListenerSwitch) -> ApiResult<ChannelStatus> {
    let config = api.config();
    let not_found = || Problem::not_found(unknown_name_message("channel", &name, config.channels.keys()));
    if config.channels.get(&name).ok_or_else(not_found)?.listen_policy.is_none() {
        let hint = "A Telegram, Slack, Discord or Matrix channel listens once it has an `allow` list.";
        return Err(
            Problem::conflict(format!("channel {name:?} only sends, so it has no listener to {switch}")).hint(hint)
        );
    }
    api.store.switch_channel(name.clone(), switch).await?;
    let statuses = diagnose::channel_statuses(&api.store, &config).await?;
    statuses.into_iter().find(|status| status.name == name).map(|status| Json(status.into())).ok_or_else(not_found)
}
