//! Resets and renames a session, and replaces an agent's heartbeat scratch.

use crate::{
    bus::Change,
    domain::{
        base::{problem::Problem, session_key::SessionKey},
        job::heartbeat::Scratch,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{heartbeats, sessions},
    },
};

impl Store {
    /// Replaces the agent's scratch. If `revision` is given, this fails with a conflict unless the scratch is still at
    /// that revision.
    pub async fn replace_scratch(&self, agent: String, revision: Option<i64>, text: String) -> Result<Scratch> {
        self.write("replace_scratch", move |tx: &Tx| heartbeats::replace_scratch(tx, &agent, revision, &text)).await
    }

    /// Deletes the session's transcript, summary and tombstone. Returns the number of turns deleted, or `None` if there
    /// was nothing to delete.
    pub async fn reset_session(&self, session: SessionKey) -> Result<Option<usize>> {
        self.write("reset_session", move |tx: &Tx| reset(tx, &session)).await
    }

    /// Gives the session a title. With `None`, it is titled by its first message again.
    pub async fn rename_session(&self, session: SessionKey, title: Option<String>) -> Result<()> {
        self.write("rename_session", move |tx: &Tx| {
            tx.publish(Change::Session { session: session.clone() });
            tx.fenced(
                "INSERT INTO chat_settings (session, title) VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET title = $2",
                &[&session, &title],
            )
        })
        .await
    }
}

/// Deletes the session's transcript, summary and tombstone, and refuses while a turn holds its lane. Returns the number
/// of turns deleted, or `None` if there was nothing to delete.
pub fn reset(tx: &Tx, session: &SessionKey) -> Result<Option<usize>> {
    if let Some(run) = sessions::lane_holder(tx, session)? {
        let hint = format!("Wait for it, or end it with `tend tasks cancel {run}`.");
        return Err(Problem::conflict(format!("session {session} is in a turn")).hint(hint).into());
    }
    tx.execute(
        "INSERT INTO resets (session, last_turn)
         SELECT session, seq FROM runs WHERE origin = 'chat' AND session = $1 AND ended_at IS NOT NULL ORDER BY seq DESC LIMIT 1
         ON CONFLICT (session) DO UPDATE SET last_turn = excluded.last_turn",
        &[session],
    )?;
    tx.execute("UPDATE chat_settings SET title = NULL WHERE session = $1", &[session])?;
    tx.execute("UPDATE messages SET session = NULL WHERE session = $1", &[session])?;
    tx.publish(Change::Session { session: session.clone() });
    let was_tombstoned = tx.execute("DELETE FROM tombstones WHERE session = $1", &[session])?;
    let had_summary = tx.execute("DELETE FROM summaries WHERE session = $1", &[session])?;
    let turns = tx.column::<i64>("DELETE FROM turns WHERE session = $1 RETURNING seq", &[session])?;
    Ok(Some(turns.len()).filter(|&turns| turns > 0 || was_tombstoned || had_summary))
}
