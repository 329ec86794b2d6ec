//! Stores what an agent's heartbeat keeps between ticks: its scratch and its last alert.

use crate::{
    bus::Change,
    domain::{base::problem::Problem, job::heartbeat::Scratch},
    store::{Result, db::tx::Tx},
};

/// Returns the agent's scratch, which is empty if none has been stored.
pub fn scratch(tx: &Tx, agent: &str) -> Result<Scratch> {
    let scratch = tx.first("SELECT scratch, revision FROM heartbeats WHERE agent = $1", &[&agent], |row| {
        Ok(Scratch { text: row.get("scratch")?, revision: row.get("revision")? })
    });
    scratch.map(Option::unwrap_or_default)
}

/// Replaces the agent's scratch and increments its revision. Fails with a conflict if `revision` is given and is not
/// the current one.
pub fn replace_scratch(tx: &Tx, agent: &str, revision: Option<i64>, text: &str) -> Result<Scratch> {
    tx.execute("INSERT INTO heartbeats (agent) VALUES ($1) ON CONFLICT DO NOTHING", &[&agent])?;
    let new_revision = tx.scalar(
        "UPDATE heartbeats SET scratch = $3, revision = revision + 1
         WHERE agent = $1 AND revision = coalesce($2, revision) RETURNING revision",
        &[&agent, &revision, &text],
    )?;
    let conflict =
        || Problem::conflict("the scratch has changed since it was read").hint("Read it again, and redo the change.");
    let revision = new_revision.ok_or_else(conflict)?;
    tx.publish(Change::Scratch { agent: agent.to_owned() });
    Ok(Scratch { text: text.to_owned(), revision })
}

pub fn record_alert(tx: &Tx, agent: &str, text: &str) -> Result<()> {
    tx.fenced(
        "INSERT INTO heartbeats (agent, last_alert, last_alert_at) VALUES ($1, $2, $3)
         ON CONFLICT (agent) DO UPDATE SET last_alert = $2, last_alert_at = $3",
        &[&agent, &text, &tx.now],
    )
}
