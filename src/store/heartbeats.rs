//! Stores what an agent's heartbeat keeps between ticks: its scratch text and its last alert.

use super::{Result, Store, tx::Tx};
use crate::domain::{
    heartbeat::{LastAlert, Scratch},
    problem::Problem,
};

impl Store {
    pub async fn scratch(&self, agent: String) -> Result<Scratch> {
        self.read(move |tx: &Tx| scratch(tx, &agent)).await
    }

    /// Replaces the agent's scratch. If `revision` is given, this fails with a conflict unless the scratch is still at
    /// that revision.
    pub async fn replace_scratch(&self, agent: String, revision: Option<i64>, text: String) -> Result<Scratch> {
        self.write("replace_scratch", move |tx: &Tx| replace_scratch(tx, &agent, revision, &text)).await
    }

    pub async fn last_alert(&self, agent: String) -> Result<Option<LastAlert>> {
        self.read(move |tx: &Tx| {
            tx.first(
                "SELECT last_alert, last_alert_at FROM heartbeats WHERE agent = $1 AND last_alert IS NOT NULL",
                &[&agent],
                |row| Ok(LastAlert { text: row.get("last_alert")?, at: row.get("last_alert_at")? }),
            )
        })
        .await
    }
}

/// Returns the agent's scratch, which is empty if none has been stored.
pub(super) fn scratch(tx: &Tx, agent: &str) -> Result<Scratch> {
    let scratch = tx.first("SELECT scratch, revision FROM heartbeats WHERE agent = $1", &[&agent], |row| {
        Ok(Scratch { text: row.get("scratch")?, revision: row.get("revision")? })
    });
    scratch.map(Option::unwrap_or_default)
}

/// Replaces the agent's scratch and increments its revision. Fails with a conflict if `revision` is given and is not
/// the current one.
pub(super) fn replace_scratch(tx: &Tx, agent: &str, revision: Option<i64>, text: &str) -> Result<Scratch> {
    tx.execute("INSERT INTO heartbeats (agent) VALUES ($1) ON CONFLICT DO NOTHING", &[&agent])?;
    let new_revision = tx.scalar(
        "UPDATE heartbeats SET scratch = $3, revision = revision + 1
         WHERE agent = $1 AND revision = coalesce($2, revision) RETURNING revision",
        &[&agent, &revision, &text],
    )?;
    let conflict =
        || Problem::conflict("the scratch has changed since it was read").hint("Read it again, and redo the change.");
    Ok(Scratch { text: text.to_owned(), revision: new_revision.ok_or_else(conflict)? })
}

pub(super) fn note_alert(tx: &Tx, agent: &str, text: &str) -> Result<()> {
    tx.fenced(
        "INSERT INTO heartbeats (agent, last_alert, last_alert_at) VALUES ($1, $2, $3)
         ON CONFLICT (agent) DO UPDATE SET last_alert = $2, last_alert_at = $3",
        &[&agent, &text, &tx.now],
    )
}
