//! Lists, describes and resets sessions, and finds what blocks a session from taking turns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Journal, Page, Paging, Result, Store, page::Item, runs, transcripts, tx::Tx};
use crate::{
    calendar::Moment,
    domain::{conversation::Exchange, id::RunId, problem::Problem, run::Status, session::SessionKey, window::PastTurn},
};

/// Limits the unfinished turns in a session's detail, since each one is loaded with its journal.
const MOST_UNFINISHED: usize = 20;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    pub session: SessionKey,
    pub turns: i64,
    /// The number of turns that the summary covers.
    pub summarised: i64,
    pub last_turn_at: Option<Moment>,
    /// The turn that currently occupies the session. A session runs one turn at a time.
    pub busy_with: Option<RunId>,
    pub tombstoned_by: Option<RunId>,
    pub in_doubt: Option<RunId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionDetail {
    #[serde(flatten)]
    pub session: Session,
    pub summary: Option<String>,
    /// The latest turns, oldest first.
    pub transcript: Vec<PastTurn>,
    /// The turns that have not ended, and the recent chat turns that ended without adding anything to the transcript.
    pub unfinished: Vec<UnfinishedTurn>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnfinishedTurn {
    pub at: Moment,
    pub status: Status,
    pub error: Option<String>,
    #[serde(flatten)]
    pub exchange: Exchange,
}

impl Journal {
    /// Returns the oldest unresolved lost run that may or may not have taken effect. The candidates are the turns of
    /// this run's session, and the tasks that the session or this run requested.
    pub async fn in_doubt(&self) -> Result<Option<RunId>> {
        let (run, session) = (self.run.id.clone(), self.run.plan.turn().and_then(|turn| turn.session.clone()));
        self.store.read(move |tx: &Tx| in_doubt(tx, session.as_ref(), Some(&run))).await
    }
}

impl Store {
    /// Returns a page of sessions, ordered by name.
    pub async fn sessions(&self, paging: Paging) -> Result<Page<Session>> {
        self.read(move |tx: &Tx| {
            paging.fill(
                tx,
                "SELECT session FROM turns WHERE session > $1 UNION SELECT session FROM summaries WHERE session > $1
                 UNION SELECT session FROM tombstones WHERE session > $1 UNION SELECT session FROM lane_holders WHERE session > $1
                 ORDER BY session LIMIT $2",
                &[&paging.cursor.as_deref().unwrap_or_default(), &paging.rows()],
                |row| Ok(Item { item: describe(tx, &row.get("session")?)?, cursor: row.get("session")?, bytes: 0 }),
            )
        })
        .await
    }

    /// Returns a session with its summary and latest turns, or `None` if nothing is stored about it.
    pub async fn session(&self, key: SessionKey, paging: Paging) -> Result<Option<SessionDetail>> {
        self.read(move |tx: &Tx| {
            let session = describe(tx, &key)?;
            let (summary, _) = transcripts::summary(tx, &key)?;
            let latest = "SELECT * FROM turns WHERE session = $1 ORDER BY seq DESC LIMIT $2";
            let page = paging.fill(tx, latest, &[&key, &paging.rows()], |row| {
                Ok(Item {
                    item: transcripts::read(row)?,
                    cursor: String::new(),
                    bytes: row.get::<String>("entries")?.len(),
                })
            })?;
            let transcript = page.items.into_iter().rev().collect();
            let unfinished = unfinished(tx, &key)?;
            let is_known =
                session.turns > 0 || summary.is_some() || !unfinished.is_empty() || session.tombstoned_by.is_some();
            Ok(is_known.then_some(SessionDetail { session, summary, transcript, unfinished }))
        })
        .await
    }

    /// Returns the turn that tombstoned the session by using up its resumes. A tombstoned session takes no more turns
    /// until it is reset.
    pub async fn tombstoned_by(&self, session: SessionKey) -> Result<Option<RunId>> {
        self.read(move |tx: &Tx| tombstoned_by(tx, &session)).await
    }

    /// Deletes the session's transcript, summary and tombstone. Returns the number of turns deleted, or `None` if there
    /// was nothing to delete.
    pub async fn reset_session(&self, session: SessionKey) -> Result<Option<usize>> {
        self.write("reset_session", move |tx: &Tx| reset(tx, &session)).await
    }
}

fn tombstoned_by(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    tx.scalar("SELECT run FROM tombstones WHERE session = $1", &[session])
}

/// Returns the oldest unresolved lost run with an unknown outcome that belongs to `session`, or that `session` or
/// `turn` requested.
fn in_doubt(tx: &Tx, session: Option<&SessionKey>, turn: Option<&RunId>) -> Result<Option<RunId>> {
    let lost = "SELECT id FROM runs WHERE status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL
                  AND (session = $1 OR requester = $1 OR requester = $2) ORDER BY seq";
    tx.scalar(lost, &[&session, &turn])
}

fn describe(tx: &Tx, session: &SessionKey) -> Result<Session> {
    let (_, until) = transcripts::summary(tx, session)?;
    let count = |last: i64| tx.scalar("SELECT count(*) FROM turns WHERE session = $1 AND seq <= $2", &[session, &last]);
    Ok(Session {
        session: session.clone(),
        turns: count(i64::MAX)?.unwrap_or_default(),
        summarised: count(until)?.unwrap_or_default(),
        last_turn_at: tx
            .scalar("SELECT created_at FROM turns WHERE session = $1 ORDER BY seq DESC LIMIT 1", &[session])?,
        busy_with: lane_holder(tx, session)?,
        tombstoned_by: tombstoned_by(tx, session)?,
        in_doubt: in_doubt(tx, Some(session), None)?,
    })
}

/// Returns the session's open turns and its recent unsuccessful chat turns that are not in the transcript, oldest
/// first.
fn unfinished(tx: &Tx, session: &SessionKey) -> Result<Vec<UnfinishedTurn>> {
    let turns = tx.all(
        "SELECT id, created_at, status, error FROM runs WHERE seq IN (
             SELECT seq FROM runs WHERE status IN ('queued', 'running', 'waiting') AND session = $1
             UNION SELECT seq FROM (SELECT seq FROM runs WHERE origin = 'chat' AND session = $1 ORDER BY seq DESC LIMIT $2) AS latest
                   WHERE seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0))
           AND status <> 'succeeded' AND continued_by IS NULL AND resolution IS NULL
           AND NOT EXISTS (SELECT 1 FROM turns WHERE run = id)
         ORDER BY seq DESC LIMIT $2",
        &[session, &MOST_UNFINISHED],
        |row| {
            let Ok(run) = runs::open(tx, &row.get("id")?) else { return Ok(None) };
            let (at, status, error) = (row.get("created_at")?, row.get("status")?, row.get("error")?);
            Ok(Some(UnfinishedTurn { at, status, error, exchange: Exchange::so_far(&run) }))
        },
    )?;
    Ok(turns.into_iter().rev().flatten().collect())
}

/// Returns the running or waiting turn that holds the session's lane, and so keeps its other turns from starting.
fn lane_holder(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    tx.scalar("SELECT id FROM lane_holders WHERE session = $1", &[session])
}

/// Deletes the session's transcript, summary and tombstone, and refuses while a turn holds its lane. Returns the number
/// of turns deleted, or `None` if there was nothing to delete.
pub(super) fn reset(tx: &Tx, session: &SessionKey) -> Result<Option<usize>> {
    if let Some(run) = lane_holder(tx, session)? {
        let hint = format!("Wait for it, or end it with `tend tasks cancel {run}`.");
        return Err(Problem::conflict(format!("session {session} is in a turn")).hint(hint).into());
    }
    tx.execute(
        "INSERT INTO resets (session, last_turn)
         SELECT session, seq FROM runs WHERE origin = 'chat' AND session = $1 AND ended_at IS NOT NULL ORDER BY seq DESC LIMIT 1
         ON CONFLICT (session) DO UPDATE SET last_turn = excluded.last_turn",
        &[session],
    )?;
    let was_tombstoned = tx.execute("DELETE FROM tombstones WHERE session = $1", &[session])?;
    let had_summary = tx.execute("DELETE FROM summaries WHERE session = $1", &[session])?;
    let turns = tx.column::<i64>("DELETE FROM turns WHERE session = $1 RETURNING seq", &[session])?;
    Ok(Some(turns.len()).filter(|&turns| turns > 0 || was_tombstoned || had_summary))
}

/// Blocks the session from taking further turns because of `run`. An existing tombstone is kept.
pub(super) fn tombstone(tx: &Tx, session: &SessionKey, run: &RunId) -> Result<()> {
    tx.execute("INSERT INTO tombstones (session, run) VALUES ($1, $2) ON CONFLICT DO NOTHING", &[session, run])
        .map(drop)
}
