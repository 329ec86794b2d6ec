//! Reports the health of each channel, based on its real polls and sends.

use crate::{
    calendar::Timestamp,
    config::{Channel, Config},
    domain::{
        base::string_enum,
        chat::{ListenerMode, RefusedSender},
    },
    store::{self, ChannelState, Store},
};

string_enum! {
    pub enum ChannelHealth {
        Ok = "ok",
        /// The channel's latest poll or latest send failed.
        Degraded = "degraded",
        Untried = "untried",
    }
}

#[derive(Debug)]
pub struct ChannelStatus {
    pub name: String,
    pub kind: String,
    pub state: ChannelHealth,
    pub listening: ListenerMode,
    pub error: Option<String>,
    pub polled_at: Option<Timestamp>,
    pub sent_at: Option<Timestamp>,
    pub pending: i64,
    /// The refused senders who are still not in `allow`, newest first.
    pub refused: Vec<RefusedSender>,
}

pub async fn channel_statuses(store: &Store, config: &Config) -> store::Result<Vec<ChannelStatus>> {
    let mut statuses = Vec::new();
    for (name, channel) in &config.channels {
        statuses.push(status(name, channel, store.channel_state(name.clone()).await?));
    }
    Ok(statuses)
}

fn status(name: &str, channel: &Channel, state: ChannelState) -> ChannelStatus {
    let error = state.error(channel.listen_policy.is_some());
    let ChannelState { listening, polled_at, sent_at, pending, mut refused, .. } = state;
    let listening = if channel.listen_policy.is_some() { listening } else { ListenerMode::Off };
    refused.retain(|refused| {
        channel.listen_policy.as_ref().is_some_and(|listen_policy| !listen_policy.allows(&refused.sender))
    });
    let state = match (&error, polled_at.or(sent_at)) {
        (Some(_), _) => ChannelHealth::Degraded,
        (_, Some(_)) => ChannelHealth::Ok,
        _ => ChannelHealth::Untried,
    };
    let (name, kind) = (name.to_owned(), channel.kind.name.to_owned());
    ChannelStatus { name, kind, state, listening, error, polled_at, sent_at, pending, refused }
}
