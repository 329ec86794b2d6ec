//! Reads the state of a channel: its listener, its last send and the senders that it refused.

use crate::{
    calendar::Timestamp,
    domain::chat::{ListenerMode, RefusedSender},
    store::{Result, Store, db::tx::Tx, tables::boots},
};

/// The stored state of one channel, with the number of messages that wait to be sent on it.
#[derive(Clone, Debug)]
pub struct ChannelState {
    /// Whether the channel listens. This applies only if it has an `allow` list.
    pub listening: ListenerMode,
    /// A counter that rises with each `channels start` or `channels stop`.
    pub starts: i64,
    pub position: Option<String>,
    pub polled_at: Option<Timestamp>,
    pub listen_error: Option<String>,
    pub sent_at: Option<Timestamp>,
    pub send_error: Option<String>,
    pub pending: i64,
    /// The latest senders who were refused, newest first.
    pub refused: Vec<RefusedSender>,
}

impl ChannelState {
    /// Returns why the channel is degraded, if it is. A channel with no `allow` list has no listener.
    pub fn error(&self, has_listener: bool) -> Option<String> {
        let listen_error = self.listen_error.as_ref().filter(|_| has_listener && self.listening == ListenerMode::On);
        let send_error = self.send_error.as_ref().map(|error| format!("its last send failed: {error}"));
        listen_error.map(|error| format!("it cannot listen: {error}")).or(send_error)
    }
}

impl Store {
    pub async fn channel_state(&self, name: String) -> Result<ChannelState> {
        self.read(move |tx: &Tx| state(tx, &name)).await
    }
}

pub fn state(tx: &Tx, name: &str) -> Result<ChannelState> {
    let is_safe_mode = boots::is_safe_mode(tx)?;
    let state = tx.first(
        "SELECT channels.*, (SELECT count(*) FROM messages WHERE status IN ('pending', 'sending')
                               AND substr(route || ':', 1, length($1) + 1) = $1 || ':') AS pending
         FROM (SELECT 1) AS one LEFT JOIN channels ON name = $1",
        &[&name],
        |row| {
            Ok(ChannelState {
                listening: ListenerMode::of(row.get("switch")?, is_safe_mode),
                starts: row.get::<Option<_>>("starts")?.unwrap_or(0),
                position: row.get("position")?,
                polled_at: row.get("polled_at")?,
                listen_error: row.get("listen_error")?,
                sent_at: row.get("sent_at")?,
                send_error: row.get("send_error")?,
                pending: row.get("pending")?,
                refused: row.json("refused").unwrap_or_default(),
            })
        },
    )?;
    Ok(state.expect("an outer join has a row"))
}
