//! Prunes what sessions and chats leave behind: old turns that no summary covers, and the rows of inactive chats.

use std::ops::ControlFlow;

use super::retention;
use crate::{
    domain::{
        base::session_key::{MAIN, SessionKey},
        gateway::retention::{LONG_RETENTION, MAX_TRANSCRIPT_BYTES, is_session_expired},
        message::route::Route,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{sessions, settings, transcripts},
    },
};

/// How many sessions one transaction examines, so that other writes do not wait long behind it.
const SESSIONS_PER_BATCH: usize = 20;
/// How many chats one transaction examines, so that other writes do not wait long behind it.
const CHATS_PER_BATCH: usize = 200;

impl Store {
    /// Prunes a batch of the sessions whose keys sort after `after`. Returns the cursor for the next call, or `None` if
    /// no sessions are left or pruning is on hold.
    pub async fn prune_transcripts(&self, after: String) -> Result<Option<String>> {
        self.write("prune", move |tx: &Tx| {
            if retention::is_pruning_on_hold(tx)? {
                return Ok(None);
            }
            let next = "SELECT session FROM turns WHERE session > $1 ORDER BY session LIMIT 1";
            let mut after = after.clone();
            for _ in 0..SESSIONS_PER_BATCH {
                let Some(session) = tx.scalar::<SessionKey>(next, &[&after])? else { return Ok(None) };
                if is_abandoned(tx, &session)? {
                    sessions::delete_history(tx, &session)?;
                } else if trim_transcript(tx, &session)? {
                    break;
                }
                after = session.to_string();
            }
            Ok(Some(after))
        })
        .await
    }

    /// Examines a batch of the chats whose routes sort after `after`, and deletes those that have no history left and
    /// are not in use. Returns the cursor for the next call, or `None` after the last batch.
    pub async fn prune_chats(&self, after: String) -> Result<Option<String>> {
        self.write("prune", move |tx: &Tx| {
            let chats = tx.all(
                "SELECT route, session FROM chats WHERE route > $1 ORDER BY route LIMIT $2",
                &[&after, &CHATS_PER_BATCH],
                |row| Ok((row.get::<Route>("route")?, row.get::<SessionKey>("session")?)),
            )?;
            // The owner's chat is always kept, because the route `last` resolves to it however long it has been idle.
            for (route, session) in chats.iter().filter(|(_, session)| session.parts().1 != MAIN) {
                let has_history =
                    "SELECT 1 FROM turns WHERE session = $1 UNION ALL SELECT 1 FROM summaries WHERE session = $1
                                  UNION ALL SELECT 1 FROM chats JOIN runs ON seq = last_turn WHERE chats.route = $2";
                if tx.scalar::<i64>(has_history, &[session, route])?.is_none()
                    && !retention::has_messages(tx, route)?
                    && !is_in_use(tx, session)?
                {
                    tx.fenced("DELETE FROM chats WHERE route = $1", &[route])?;
                    tx.execute("DELETE FROM resets WHERE session = $1", &[session])?;
                }
            }
            Ok(chats.get(CHATS_PER_BATCH - 1).map(|(route, _)| route.to_string()))
        })
        .await
    }
}

/// Returns whether a session has been idle long enough to delete, and is not in use.
fn is_abandoned(tx: &Tx, session: &SessionKey) -> Result<bool> {
    let latest = "SELECT created_at FROM turns WHERE session = $1 ORDER BY seq DESC LIMIT 1";
    Ok(is_session_expired(session, tx.scalar(latest, &[session])?, settings::retention(tx)?, tx.now)
        && !is_in_use(tx, session)?)
}

/// Returns whether an open run or any goal refers to the session.
fn is_in_use(tx: &Tx, session: &SessionKey) -> Result<bool> {
    let users = "SELECT 1 FROM runs WHERE status IN ('queued', 'running', 'waiting') AND session = $1
                 UNION ALL SELECT 1 FROM goals WHERE session = $1";
    Ok(tx.scalar::<i64>(users, &[session])?.is_some())
}

/// Deletes a batch of the turns that no summary covers, and that are both older than `LONG_RETENTION` and outside the
/// session's newest `MAX_TRANSCRIPT_BYTES`. Returns whether any were deleted.
fn trim_transcript(tx: &Tx, session: &SessionKey) -> Result<bool> {
    let (mut bytes, mut first_surplus) = (0, None);
    let (_, summarised) = transcripts::summary(tx, session)?;
    let sizes =
        "SELECT seq, octet_length(entries) AS bytes FROM turns WHERE session = $1 AND seq > $2 ORDER BY seq DESC";
    tx.scan(sizes, &[session, &summarised], |row| {
        if bytes >= MAX_TRANSCRIPT_BYTES {
            first_surplus = Some(row.get::<i64>("seq")?);
            return Ok(ControlFlow::Break(()));
        }
        bytes += row.get::<i64>("bytes")?;
        Ok(ControlFlow::Continue(()))
    })?;
    let Some(first_surplus) = first_surplus else { return Ok(false) };
    tx.execute(
        "DELETE FROM turns WHERE seq IN
            (SELECT seq FROM turns WHERE session = $1 AND seq > $2 AND seq <= $3 AND created_at < $4 ORDER BY seq LIMIT $5)",
        &[session, &summarised, &first_surplus, &(tx.now - LONG_RETENTION), &retention::ROWS_PER_BATCH],
    )
}
