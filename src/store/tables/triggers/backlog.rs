//! Reads and updates a job's backlog, which is the queue of its open event runs. Only the first run has a rank that can
//! be claimed, so a claim never has to consider the rest.

use crate::{
    domain::{
        base::id::RunId,
        run::{Rank, input, plan::Plan, system_event},
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
    },
};

/// Returns the length of the job's backlog. The system events that the job's `event` payload has queued count too,
/// until a turn has consumed them.
pub fn length(tx: &Tx, job: &str) -> Result<i64> {
    let length =
        "SELECT (SELECT count(*) FROM backlog WHERE job = $1) + (SELECT count(*) FROM events WHERE source = $2)";
    tx.scalar(length, &[&job, &system_event::source_of(job)]).map(Option::unwrap_or_default)
}

/// Gives the idle runs in the job's backlog a rank that cannot be claimed.
pub fn hold_backlog(tx: &Tx, job: &str) -> Result<()> {
    let hold =
        "UPDATE runs SET rank = $2 WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle AND rank < $2)";
    tx.execute(hold, &[&job, &Rank::Held]).map(drop)
}

/// Replaces the plan of each idle run in the job's backlog that has no steps yet.
pub fn replan_backlog(tx: &Tx, job: &str, plan: &Plan) -> Result<()> {
    let session = plan.turn().and_then(|turn| turn.session.as_ref());
    tx.execute(
        "UPDATE runs SET plan = $2, route = $3, agent = $4, session = $5, pool = $6, home = $7, lock_name = $8
         WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle) AND NOT EXISTS (SELECT 1 FROM steps WHERE run = id)",
        &[&job, &Json(plan), &plan.route, &plan.agent(), &session, &plan.pool(), &plan.workspace_agent(), &plan.lock],
    )
    .map(drop)
}

pub fn run_with_key(tx: &Tx, job: &str, key: Option<&String>) -> Result<Option<RunId>> {
    tx.scalar("SELECT run FROM event_keys WHERE job = $1 AND key = $2", &[&job, &key])
}

/// Records the run of the event with this key, if the event has one.
pub fn record_key(tx: &Tx, job: &str, key: Option<&String>, run: &RunId) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    tx.fenced("INSERT INTO event_keys (job, key, run, at) VALUES ($1, $2, $3, $4)", &[&job, key, run, &tx.now])
}

/// Returns the job's event runs that failed or timed out and have not been replayed, oldest first.
pub fn failed_events(tx: &Tx, job: &str) -> Result<Vec<RunId>> {
    let failed =
        "SELECT id FROM runs WHERE job = $1 AND status || '' IN ('failed', 'timed_out') AND continued_by IS NULL
                    AND EXISTS (SELECT 1 FROM inputs WHERE inputs.run = runs.id AND source <> $2) ORDER BY seq";
    tx.column(failed, &[&job, &input::BY_HAND])
}
