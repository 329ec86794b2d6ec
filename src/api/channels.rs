//! The handlers for `/channels`.

use axum::Json;

use super::{Answer, State, extract::Path, wire::Page};
use crate::{
    diagnose::{self, ChannelStatus},
    domain::{
        base::{problem::Problem, text::unknown},
        chat::Switch,
        message::outbox::Message,
    },
};

pub async fn list(api: State) -> Answer<Page<ChannelStatus>> {
    Ok(Json(Page { items: diagnose::channel_statuses(&api.store, &api.config()).await?, next: None }))
}

pub async fn start(api: State, Path(name): Path<String>) -> Answer<ChannelStatus> {
    switch(api, name, Switch::Start).await
}

pub async fn stop(api: State, Path(name): Path<String>) -> Answer<ChannelStatus> {
    switch(api, name, Switch::Stop).await
}

/// Sends a test message. The send runs in a separate task, so that a client which disconnects cannot cancel it midway.
pub async fn test(api: State, Path(to): Path<String>) -> Answer<Message> {
    let config = api.config();
    let route = config.catalogue.routes.require(&to).map_err(Problem::invalid)?;
    if route.is_inbox() {
        return Err(Problem::invalid("the inbox needs no test").hint("Name a channel of the config."));
    }
    let sending = tokio::spawn(async move {
        let tried = diagnose::try_route(&api.store, &config, route.clone()).await;
        Ok(Json(api.store.message(tried.map_err(|error| Problem::failed(format!("{route}: {error}")))?).await?))
    });
    sending.await.map_err(|error| Problem::failed(error.to_string()))?
}

async fn switch(api: State, name: String, switch: Switch) -> Answer<ChannelStatus> {
    let config = api.config();
    let not_found = || Problem::not_found(unknown("channel", &name, config.channels.keys()));
    if config.channels.get(&name).ok_or_else(not_found)?.hearing.is_none() {
        let hint = "A Telegram, Slack, Discord or Matrix channel listens once it has an `allow` list.";
        return Err(
            Problem::conflict(format!("channel {name:?} only sends, so it has no listener to {switch}")).hint(hint)
        );
    }
    api.store.switch_channel(name.clone(), switch).await?;
    let statuses = diagnose::channel_statuses(&api.store, &config).await?;
    statuses.into_iter().find(|status| status.name == name).map(Json).ok_or_else(not_found)
}
