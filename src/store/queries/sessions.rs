//! Reads sessions, and what a turn needs from its session besides the transcript.

use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        job::heartbeat::{LastAlert, Scratch},
        run::{
            Status,
            turn::{conversation::Exchange, request::Preamble, window::PastTurn},
        },
    },
    store::{
        Page, Paging, Result, Store, StoreError,
        db::tx::Tx,
        page::Item,
        tables::{heartbeats, open_run, sessions, transcripts},
    },
};

/// Limits the unfinished turns in a session's detail, since each one is loaded with its journal.
const MAX_UNFINISHED_TURNS: usize = 20;

#[derive(Debug)]
pub struct Session {
    pub session: SessionKey,
    pub turns: i64,
    /// The number of turns that the summary covers.
    pub summarised: i64,
    pub last_turn_at: Option<Timestamp>,
    /// The turn that currently occupies the session. A session runs one turn at a time.
    pub busy_with: Option<RunId>,
    pub tombstoned_by: Option<RunId>,
    pub in_doubt: Option<RunId>,
}

#[derive(Debug)]
pub struct SessionDetail {
    pub session: Session,
    pub summary: Option<String>,
    /// The latest turns, oldest first.
    pub transcript: Vec<PastTurn>,
    /// The turns that have not ended, and the recent chat turns that ended without adding anything to the transcript.
    pub unfinished: Vec<UnfinishedTurn>,
}

#[derive(Debug)]
pub struct UnfinishedTurn {
    pub at: Timestamp,
    pub status: Status,
    pub error: Option<String>,
    pub exchange: Exchange,
}

impl Store {
    pub async fn scratch(&self, agent: String) -> Result<Scratch> {
        self.read(move |tx: &Tx| heartbeats::scratch(tx, &agent)).await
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

    pub async fn preamble(&self, hash: String) -> Result<Preamble> {
        self.read(move |tx: &Tx| {
            let found =
                tx.first("SELECT preamble FROM preambles WHERE hash = $1", &[&hash], |row| row.json("preamble"))?;
            found.ok_or_else(|| StoreError::Broken("the system prompt of its turn is missing".to_owned()))
        })
        .await
    }

    /// Returns a page of sessions, ordered by name.
    pub async fn sessions(&self, paging: Paging) -> Result<Page<Session>> {
        self.read(move |tx: &Tx| {
            paging.query_page(
                tx,
                "SELECT session FROM turns WHERE session > $1 UNION SELECT session FROM summaries WHERE session > $1
                 UNION SELECT session FROM tombstones WHERE session > $1 UNION SELECT session FROM lane_holders WHERE session > $1
                 ORDER BY session LIMIT $2",
                &[&paging.cursor.as_deref().unwrap_or_default(), &paging.query_limit()],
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
            let page = paging.query_page(tx, latest, &[&key, &paging.query_limit()], |row| {
                Ok(Item {
                    item: transcripts::read(row)?,
                    cursor: String::new(),
                    bytes: row.get::<String>("entries")?.len(),
                })
            })?;
            let transcript = page.items.into_iter().rev().collect();
            let unfinished = unfinished_turns(tx, &key)?;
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
}

fn tombstoned_by(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    tx.scalar("SELECT run FROM tombstones WHERE session = $1", &[session])
}

pub fn describe(tx: &Tx, session: &SessionKey) -> Result<Session> {
    let (_, until) = transcripts::summary(tx, session)?;
    let count = |last: i64| tx.scalar("SELECT count(*) FROM turns WHERE session = $1 AND seq <= $2", &[session, &last]);
    Ok(Session {
        session: session.clone(),
        turns: count(i64::MAX)?.unwrap_or_default(),
        summarised: count(until)?.unwrap_or_default(),
        last_turn_at: tx
            .scalar("SELECT created_at FROM turns WHERE session = $1 ORDER BY seq DESC LIMIT 1", &[session])?,
        busy_with: sessions::lane_holder(tx, session)?,
        tombstoned_by: tombstoned_by(tx, session)?,
        in_doubt: sessions::uncertain_run(tx, Some(session), None)?,
    })
}

/// Returns the session's open turns and its recent unsuccessful chat turns that are not in the transcript, oldest
/// first.
fn unfinished_turns(tx: &Tx, session: &SessionKey) -> Result<Vec<UnfinishedTurn>> {
    let turns = tx.all(
        "SELECT id, created_at, status, error FROM runs WHERE seq IN (
             SELECT seq FROM runs WHERE status IN ('queued', 'running', 'waiting') AND session = $1
             UNION SELECT seq FROM (SELECT seq FROM runs WHERE origin = 'chat' AND session = $1 ORDER BY seq DESC LIMIT $2) AS latest
                   WHERE seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0))
           AND status <> 'succeeded' AND continued_by IS NULL AND resolution IS NULL
           AND NOT EXISTS (SELECT 1 FROM turns WHERE run = id)
         ORDER BY seq DESC LIMIT $2",
        &[session, &MAX_UNFINISHED_TURNS],
        |row| {
            let Ok(run) = open_run::load(tx, &row.get("id")?) else { return Ok(None) };
            let (at, status, error) = (row.get("created_at")?, row.get("status")?, row.get("error")?);
            Ok(Some(UnfinishedTurn { at, status, error, exchange: Exchange::so_far(&run) }))
        },
    )?;
    Ok(turns.into_iter().rev().flatten().collect())
}
