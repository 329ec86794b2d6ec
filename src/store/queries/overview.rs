//! Builds the overview, a summary of the current state of jobs, runs, messages and goals.

use std::ops::ControlFlow;

use super::{
    goals::{self, GoalFilter, GoalView},
    ledger,
};
use crate::{
    calendar::Timestamp,
    config::zones,
    domain::{
        gateway::{pause::Pause, retention::LOST_RUN_RETENTION},
        goal::GoalStatus,
        message::notice::FaultKey,
        run::ledger::Run,
    },
    store::{
        Paging, Result, Store,
        db::tx::Tx,
        tables::{
            boots,
            faults::{self, key_prefix},
            jobs, pause,
        },
    },
};

/// How many runs, goals of each status and upcoming slots the overview lists, so that it fits on one screen.
const MAX_LISTED: usize = 5;
/// How many jobs are examined to find the next slots. If more jobs than this are outside their active hours, the slots
/// of the remaining jobs are not considered.
const MAX_CURSORS_READ: usize = 200;
/// How many failing jobs the overview names, which bounds its size.
const MAX_FAILING_JOBS: usize = 1000;
/// The count of unread messages stops here, so that an inbox which nobody reads does not slow the status.
const MAX_UNREAD_COUNTED: usize = 1000;

#[derive(Debug, Default)]
pub struct Overview {
    pub jobs: JobCounts,
    pub runs: RunCounts,
    pub messages: MessageCounts,
    /// The jobs whose latest run failed, whose event source is failing or has filled their backlog, whose
    /// expected calls have stopped or report a failure, or that were disabled by a fault.
    pub failing_jobs: Vec<String>,
    pub failing_models: Vec<String>,
    pub failing_servers: Vec<String>,
    /// The number of approval requests that are waiting for an answer.
    pub approvals: i64,
    /// The latest lost runs that nobody has resolved.
    pub lost_runs: Vec<Run>,
    pub running: Vec<Run>,
    /// The latest paused goals, followed by the latest active goals.
    pub goals: Vec<GoalView>,
    /// The goals that cannot continue until a person acts, other than those that a person has stopped.
    pub stuck_goals: Vec<GoalView>,
    pub next: Vec<NextSlot>,
    pub pause: Option<Pause>,
    pub safe_mode_since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct JobCounts {
    pub enabled: i64,
    pub disabled: i64,
    /// The number of disabled jobs that are waiting for `tend jobs enable --imported`.
    pub imported: i64,
}

#[derive(Debug, Default)]
pub struct RunCounts {
    pub running: i64,
    pub queued: i64,
    pub waiting: i64,
    /// The number of lost runs that nobody has resolved, and that still need attention.
    pub lost: i64,
}

#[derive(Debug, Default)]
pub struct MessageCounts {
    pub pending: i64,
    pub failed: i64,
    pub unknown: i64,
    /// The unread messages in the inbox, counted up to `MAX_UNREAD_COUNTED`.
    pub unread: i64,
}

#[derive(Debug)]
pub struct NextSlot {
    pub job: String,
    pub at: Timestamp,
}

impl Store {
    pub async fn overview(&self) -> Result<Overview> {
        self.read(read_overview).await
    }
}

pub fn read_overview(tx: &Tx) -> Result<Overview> {
    let count = |sql| tx.scalar::<i64>(sql, &[]).map(Option::unwrap_or_default);
    let lost_since = tx.now - LOST_RUN_RETENTION;
    let lost = "SELECT count(*) FROM unresolved_runs WHERE coalesce(fades_from, $1) >= $1";
    let unread = "SELECT count(*) FROM (SELECT seq FROM messages WHERE is_unread LIMIT $1) AS unread";
    let first = Paging { limit: Some(MAX_LISTED), cursor: None };
    let goals = |status| goals::list(tx, &GoalFilter { status: Some(status), session: None }, &first);
    Ok(Overview {
        goals: goals(GoalStatus::Paused)?.items.into_iter().chain(goals(GoalStatus::Active)?.items).collect(),
        stuck_goals: goals::stuck(tx)?,
        jobs: JobCounts {
            enabled: count("SELECT count(*) FROM jobs WHERE next_at IS NOT NULL AND removed_at IS NULL")?
                + count(
                    "SELECT count(*) FROM jobs WHERE fed_by IS NOT NULL AND disabled IS NULL AND removed_at IS NULL",
                )?
                + count(
                    "SELECT count(*) FROM jobs WHERE removed_at IS NULL AND disabled IS NULL
                       AND (timing LIKE '__trigger_:_boot_%' OR timing LIKE '__trigger_:_manual_%')",
                )?,
            disabled: count("SELECT count(*) FROM jobs WHERE disabled IS NOT NULL AND removed_at IS NULL")?,
            imported: count("SELECT count(*) FROM jobs WHERE disabled = 'imported' AND removed_at IS NULL")?,
        },
        runs: RunCounts {
            running: count("SELECT count(*) FROM runs WHERE status = 'running'")?,
            queued: count("SELECT count(*) FROM runs WHERE status = 'queued'")?,
            waiting: count("SELECT count(*) FROM runs WHERE status = 'waiting'")?,
            lost: tx.scalar(lost, &[&lost_since])?.unwrap_or_default(),
        },
        messages: MessageCounts {
            pending: count("SELECT count(*) FROM messages WHERE status IN ('pending', 'sending')")?,
            failed: count("SELECT count(*) FROM messages WHERE status = 'failed'")?,
            unknown: count("SELECT count(*) FROM messages WHERE status = 'unknown'")?,
            unread: tx.scalar(unread, &[&MAX_UNREAD_COUNTED])?.unwrap_or_default(),
        },
        failing_jobs: tx.column(
            "SELECT DISTINCT name || '' AS troubled_job FROM (
             SELECT name FROM jobs WHERE removed_at IS NULL AND disabled IN
                 ('failed', 'failures', 'interrupted', 'short_lives', 'schedule_error', 'unreadable')
               AND (disabled <> 'failed' OR coalesce((SELECT status FROM runs WHERE job = name AND due_at + 0 = anchor
                                                      ORDER BY seq DESC LIMIT 1), '') NOT IN ('lost', 'cancelled'))
             UNION ALL SELECT name FROM faults CROSS JOIN jobs
             WHERE failing AND name = substr(cause, length($1) + 1) AND cause = $1 || name
               AND removed_at IS NULL AND disabled IS NULL
             UNION ALL SELECT name FROM jobs WHERE fed_by IS NOT NULL AND removed_at IS NULL AND disabled IS NULL
               AND (watch_error IS NOT NULL OR EXISTS (SELECT 1 FROM faults WHERE cause = $3 || name AND failing)
                    OR EXISTS (SELECT 1 FROM faults WHERE cause = $5 || name AND failing))
             UNION ALL SELECT name FROM jobs WHERE source = 'heartbeat' AND disabled IS NULL
               AND EXISTS (SELECT 1 FROM faults WHERE cause = $4 || name AND failing)
             ) AS troubled ORDER BY troubled_job LIMIT $2",
            &[
                &key_prefix(FaultKey::Job),
                &MAX_FAILING_JOBS,
                &key_prefix(FaultKey::Backlog),
                &key_prefix(FaultKey::Schedule),
                &key_prefix(FaultKey::Calls),
            ],
        )?,
        failing_models: faults::failing_names(tx, FaultKey::Model)?,
        failing_servers: faults::failing_names(tx, FaultKey::Server)?,
        approvals: count("SELECT count(*) FROM approvals WHERE status = 'pending'")?,
        pause: pause::active(tx)?,
        safe_mode_since: boots::safe_mode_since(tx)?,
        lost_runs: tx.all(
            "SELECT * FROM runs WHERE seq IN
                (SELECT seq FROM unresolved_runs WHERE coalesce(fades_from, $2) >= $2 ORDER BY seq DESC LIMIT $1)
             ORDER BY seq DESC",
            &[&MAX_LISTED, &lost_since],
            |row| ledger::read_run(tx, row),
        )?,
        running: tx.all(
            "SELECT * FROM runs WHERE status = 'running' ORDER BY seq LIMIT $1",
            &[&MAX_LISTED],
            |row| ledger::read_run(tx, row),
        )?,
        next: next_slots(tx)?,
    })
}

/// Returns the next few slots that will run, earliest first. A job's cursor may point at a slot outside its active
/// hours, which will not run, so the job's next active slot is used instead.
fn next_slots(tx: &Tx) -> Result<Vec<NextSlot>> {
    let mut next = Vec::<NextSlot>::new();
    let by_cursor = "SELECT * FROM jobs WHERE next_at IS NOT NULL AND removed_at IS NULL ORDER BY next_at LIMIT $1";
    tx.scan(by_cursor, &[&MAX_CURSORS_READ], |row| {
        let (job, cursor): (String, Timestamp) = (row.get("name")?, row.get("next_at")?);
        if next.get(MAX_LISTED - 1).is_some_and(|last| last.at <= cursor) {
            return Ok(ControlFlow::Break(()));
        }
        let at = match jobs::read(row).ok().filter(|job| job.definition.timing.hours.is_some() && cursor > tx.now) {
            Some(job) => job.upcoming(1, zones::find).pop(),
            None => Some(cursor),
        };
        next.extend(at.map(|at| NextSlot { job, at }));
        next.sort_by_key(|slot| slot.at);
        Ok(ControlFlow::Continue(()))
    })?;
    next.truncate(MAX_LISTED);
    Ok(next)
}
