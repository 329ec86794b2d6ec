//! Reports the health of each channel, based on its real polls and sends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::Moment,
    config::{Channel, Config},
    domain::{
        base::string_enum,
        chat::{Listening, Refused},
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChannelStatus {
    pub name: String,
    pub kind: String,
    pub state: ChannelHealth,
    pub listening: Listening,
    pub error: Option<String>,
    pub polled_at: Option<Moment>,
    pub sent_at: Option<Moment>,
    pub pending: i64,
    /// The refused senders who are still not in `allow`, newest first.
    pub refused: Vec<Refused>,
}

pub async fn channel_statuses(store: &Store, config: &Config) -> store::Result<Vec<ChannelStatus>> {
    let mut statuses = Vec::new();
    for (name, channel) in &config.channels {
        statuses.push(status(name, channel, store.channel_state(name.clone()).await?));
    }
    Ok(statuses)
}

fn status(name: &str, channel: &Channel, state: ChannelState) -> ChannelStatus {
    let error = state.error(channel.hearing.is_some());
    let ChannelState { listening, polled_at, sent_at, pending, mut refused, .. } = state;
    let listening = if channel.hearing.is_some() { listening } else { Listening::Off };
    refused.retain(|refused| channel.hearing.as_ref().is_some_and(|hearing| !hearing.allows(&refused.sender)));
    let state = match (&error, polled_at.or(sent_at)) {
        (Some(_), _) => ChannelHealth::Degraded,
        (_, Some(_)) => ChannelHealth::Ok,
        _ => ChannelHealth::Untried,
    };
    let (name, kind) = (name.to_owned(), channel.kind.name.to_owned());
    ChannelStatus { name, kind, state, listening, error, polled_at, sent_at, pending, refused }
}
