//! Reads and sets a session's chat settings and what blocks it from taking turns, and deletes a session's history.

use super::faults;
use crate::{
    domain::{
        base::{id::RunId, session_key::SessionKey},
        chat::settings::ChatSettings,
        message::notice::FaultKey,
    },
    store::{Result, db::tx::Tx},
};

/// Deletes a session's turns, summaries, resets, settings, tombstones and fault state.
pub fn delete_history(tx: &Tx, session: &SessionKey) -> Result<()> {
    for delete in [
        "DELETE FROM turns WHERE session = $1",
        "DELETE FROM summaries WHERE session = $1",
        "DELETE FROM resets WHERE session = $1",
        "DELETE FROM chat_settings WHERE session = $1",
        "DELETE FROM tombstones WHERE session = $1",
    ] {
        tx.execute(delete, &[session])?;
    }
    faults::delete(tx, &FaultKey::Session(session.clone()))
}

/// Returns the oldest unresolved lost run with an unknown outcome that belongs to `session`, or that `session` or
/// `turn` requested.
pub fn uncertain_run(tx: &Tx, session: Option<&SessionKey>, turn: Option<&RunId>) -> Result<Option<RunId>> {
    let lost = "SELECT id FROM runs WHERE status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL
                  AND (session = $1 OR requester = $1 OR requester = $2) ORDER BY seq";
    tx.scalar(lost, &[&session, &turn])
}

/// Returns the running or waiting turn that holds the session's lane, and so keeps its other turns from starting.
pub fn lane_holder(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    tx.scalar("SELECT id FROM lane_holders WHERE session = $1", &[session])
}

/// Blocks the session from taking further turns because of `run`. An existing tombstone is kept.
pub fn tombstone(tx: &Tx, session: &SessionKey, run: &RunId) -> Result<()> {
    tx.execute("INSERT INTO tombstones (session, run) VALUES ($1, $2) ON CONFLICT DO NOTHING", &[session, run])
        .map(drop)
}

pub fn chat_settings(tx: &Tx, session: &SessionKey) -> Result<ChatSettings> {
    let settings = tx.first("SELECT model, reasoning FROM chat_settings WHERE session = $1", &[session], |row| {
        Ok(ChatSettings { model: row.get("model")?, reasoning: row.get("reasoning")? })
    });
    Ok(settings?.unwrap_or_default())
}

pub fn set_chat_settings(
    tx: &Tx,
    session: &SessionKey,
    ChatSettings { model, reasoning }: &ChatSettings,
) -> Result<()> {
    tx.fenced(
        "INSERT INTO chat_settings (session, model, reasoning) VALUES ($1, $2, $3)
         ON CONFLICT (session) DO UPDATE SET model = $2, reasoning = $3",
        &[session, model, reasoning],
    )
}
