//! Stores the state of each channel: its read position, whether it listens, and its latest errors.

use std::collections::BTreeMap;

use super::{Result, Store, boots, effects, settings::Setting, tx::Tx, value::Json};
use crate::{
    bus::Worker,
    calendar::Moment,
    channels,
    domain::{
        chat::{Listening, Refused, Switch},
        effect::Effect,
        split::Size,
    },
};

/// Limits how many refused senders are kept. It is enough for a user to find their own id, and strangers cannot fill
/// the disk.
const MOST_REFUSED: usize = 10;

/// The stored state of one channel, with the number of messages that wait to be sent on it.
#[derive(Clone, Debug)]
pub struct ChannelState {
    /// Whether the channel listens. This applies only if it has an `allow` list.
    pub listening: Listening,
    /// A counter that rises with each `channels start` or `channels stop`.
    pub starts: i64,
    pub position: Option<String>,
    pub polled_at: Option<Moment>,
    pub listen_error: Option<String>,
    pub sent_at: Option<Moment>,
    pub send_error: Option<String>,
    pub pending: i64,
    /// The latest senders who were refused, newest first.
    pub refused: Vec<Refused>,
}

impl ChannelState {
    /// Returns why the channel is degraded, if it is. A channel with no `allow` list has no listener.
    pub fn error(&self, has_listener: bool) -> Option<String> {
        let listen_error = self.listen_error.as_ref().filter(|_| has_listener && self.listening == Listening::On);
        let send_error = self.send_error.as_ref().map(|error| format!("its last send failed: {error}"));
        listen_error.map(|error| format!("it cannot listen: {error}")).or(send_error)
    }
}

impl Store {
    pub async fn channel_state(&self, name: String) -> Result<ChannelState> {
        self.read(move |tx: &Tx| state(tx, &name)).await
    }

    pub async fn switch_channel(&self, name: String, switch: Switch) -> Result<()> {
        self.write("switch_channel", move |tx: &Tx| {
            ensure(tx, &name)?;
            tx.hint(Worker::Listeners);
            tx.fenced(
                "UPDATE channels SET switch = $2, starts = starts + 1, listen_error = NULL WHERE name = $1",
                &[&name, &switch],
            )
        })
        .await
    }

    /// Records why the channel's listener failed, or with `None` that it works. `effect` reports that to the owner.
    pub async fn note_listener(&self, name: String, error: Option<String>, effect: Option<Effect>) -> Result<()> {
        self.write("note_listener", move |tx: &Tx| {
            ensure(tx, &name)?;
            let note = "UPDATE channels SET listen_error = $2 WHERE name = $1 AND coalesce(listen_error, '') <> coalesce($2, '')";
            tx.execute(note, &[&name, &error])?;
            effects::apply(tx, &effect)
        })
        .await
    }
}

pub(super) fn state(tx: &Tx, name: &str) -> Result<ChannelState> {
    let is_safe_mode = boots::is_safe_mode(tx)?;
    let state = tx.first(
        "SELECT channels.*, (SELECT count(*) FROM messages WHERE status IN ('pending', 'sending')
                               AND substr(route || ':', 1, length($1) + 1) = $1 || ':') AS pending
         FROM (SELECT 1) AS one LEFT JOIN channels ON name = $1",
        &[&name],
        |row| {
            Ok(ChannelState {
                listening: Listening::of(row.get("switch")?, is_safe_mode),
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

/// Returns the limit on the size of the channel's messages, if it has one.
pub(super) fn size_of(tx: &Tx, name: &str) -> Result<Option<Size>> {
    let kinds: BTreeMap<String, String> = Setting::ChannelKinds.get(tx)?.unwrap_or_default();
    Ok(kinds.get(name).and_then(|kind| channels::kind(kind)?.size))
}

/// Records the outcome of the channel's latest send.
pub(super) fn note_send(tx: &Tx, name: &str, error: Option<&String>) -> Result<()> {
    ensure(tx, name)?;
    tx.fenced(
        "UPDATE channels SET send_error = $2, sent_at = coalesce($3, sent_at) WHERE name = $1",
        &[&name, &error, &error.is_none().then_some(tx.now)],
    )
}

/// Clears `error` when the send turns out not to have failed. A different error from a later send is kept.
pub(super) fn forget_send_error(tx: &Tx, name: &str, error: Option<&String>) -> Result<()> {
    tx.execute("UPDATE channels SET send_error = NULL WHERE name = $1 AND send_error = $2", &[&name, &error]).map(drop)
}

pub(super) fn note_poll(tx: &Tx, name: &str, position: &str) -> Result<()> {
    ensure(tx, name)?;
    tx.fenced("UPDATE channels SET position = $2, polled_at = $3 WHERE name = $1", &[&name, &position, &tx.now])
}

pub(super) fn note_refused(tx: &Tx, name: &str, latest: &Refused) -> Result<()> {
    let stored =
        tx.first("SELECT refused FROM channels WHERE name = $1", &[&name], |row| Ok(row.json("refused").ok()))?;
    let earlier: Vec<Refused> = stored.flatten().unwrap_or_default();
    let others = earlier.into_iter().filter(|other| other.sender != latest.sender);
    let refused: Vec<_> = [latest.clone()].into_iter().chain(others).take(MOST_REFUSED).collect();
    tx.fenced("UPDATE channels SET refused = $2 WHERE name = $1", &[&name, &Json(refused)])
}

/// Creates the channel's row if it does not exist.
fn ensure(tx: &Tx, name: &str) -> Result<()> {
    tx.execute("INSERT INTO channels (name) VALUES ($1) ON CONFLICT DO NOTHING", &[&name]).map(drop)
}
