//! The row of each channel: its read position, its last errors and the senders that it refused.

use std::collections::BTreeMap;

use super::settings::Setting;
use crate::{
    channels,
    domain::{chat::RefusedSender, message::outbox::PartLimits},
    store::{
        Result,
        db::{tx::Tx, value::Json},
    },
};

/// Limits how many refused senders are kept. It is enough for a user to find their own id, and strangers cannot fill
/// the disk.
const MAX_REFUSED_SENDERS: usize = 10;

/// Returns how much one send can hold on the channel.
pub fn part_limits(tx: &Tx, name: &str) -> Result<PartLimits> {
    let kinds: BTreeMap<String, String> = Setting::ChannelKinds.get(tx)?.unwrap_or_default();
    let kind = kinds.get(name).and_then(|kind| channels::kind(kind));
    // A channel that has left the config may come back as any kind, and every kind can send a file by itself.
    Ok(PartLimits { size: kind.and_then(|kind| kind.size), bundles_files: kind.is_some_and(|kind| kind.bundles_files) })
}

/// Records the outcome of the channel's latest send.
pub fn record_send(tx: &Tx, name: &str, error: Option<&String>) -> Result<()> {
    ensure_row(tx, name)?;
    tx.fenced(
        "UPDATE channels SET send_error = $2, sent_at = coalesce($3, sent_at) WHERE name = $1",
        &[&name, &error, &error.is_none().then_some(tx.now)],
    )
}

/// Clears `error` when the send turns out not to have failed. A different error from a later send is kept.
pub fn clear_send_error(tx: &Tx, name: &str, error: Option<&String>) -> Result<()> {
    tx.execute("UPDATE channels SET send_error = NULL WHERE name = $1 AND send_error = $2", &[&name, &error]).map(drop)
}

pub fn record_poll(tx: &Tx, name: &str, position: &str) -> Result<()> {
    ensure_row(tx, name)?;
    tx.fenced("UPDATE channels SET position = $2, polled_at = $3 WHERE name = $1", &[&name, &position, &tx.now])
}

pub fn record_refused_sender(tx: &Tx, name: &str, latest: &RefusedSender) -> Result<()> {
    let stored =
        tx.first("SELECT refused FROM channels WHERE name = $1", &[&name], |row| Ok(row.json("refused").ok()))?;
    let earlier: Vec<RefusedSender> = stored.flatten().unwrap_or_default();
    let others = earlier.into_iter().filter(|other| other.sender != latest.sender);
    let refused: Vec<_> = [latest.clone()].into_iter().chain(others).take(MAX_REFUSED_SENDERS).collect();
    tx.fenced("UPDATE channels SET refused = $2 WHERE name = $1", &[&name, &Json(refused)])
}

/// Creates the channel's row if it does not exist.
pub fn ensure_row(tx: &Tx, name: &str) -> Result<()> {
    tx.execute("INSERT INTO channels (name) VALUES ($1) ON CONFLICT DO NOTHING", &[&name]).map(drop)
}
