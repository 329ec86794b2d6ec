//! The rows of attempts. An open attempt says who owns a run, and fences every write by that worker.

use super::gateways::{self, RecoveryScope};
use crate::{
    calendar::Timestamp,
    domain::{
        base::id::{GatewayId, RunId},
        run::{
            attempt::{Attempt, AttemptEnd},
            journal::ChildIdentity,
        },
    },
    store::{
        Result,
        db::tx::{Row, Tx},
    },
};

/// A run whose status is `running` but which no live worker holds.
pub struct AbandonedRun {
    pub id: RunId,
    pub job: Option<String>,
    pub attempt: i64,
    pub last_seen: Timestamp,
    /// The child processes that the run's unfinished steps started.
    pub children: Vec<ChildIdentity>,
}

/// Returns the abandoned runs within `scope`. An open attempt of a live gateway is never abandoned, even if the clock
/// says that its lease has expired.
pub fn abandoned(tx: &Tx, scope: RecoveryScope) -> Result<Vec<AbandonedRun>> {
    let excluded_owners = gateways::excluded_owners(tx, scope)?;
    let found = tx.all(
        "SELECT id, job, attempt, owner, attempts.ended_at,
                coalesce(attempts.ended_at, lease_until - $1, 0) AS last_seen
         FROM runs LEFT JOIN attempts ON run = id AND number = attempt WHERE status = 'running' ORDER BY seq",
        &[&Attempt::LEASE.millis()],
        |row| {
            let (id, owner) = (row.get("id")?, row.get::<Option<GatewayId>>("owner")?.unwrap_or_default());
            let is_released = owner == tx.gateway && row.get::<Option<Timestamp>>("ended_at")?.is_some();
            if excluded_owners.contains(&owner) && !(is_released && scope == RecoveryScope::Unowned) {
                return Ok(None);
            }
            let started = "SELECT child FROM steps WHERE run = $1 AND child IS NOT NULL AND ended_at IS NULL";
            let children = tx.all(started, &[&id], |row| Ok(row.json("child").ok()))?.into_iter().flatten().collect();
            Ok(Some(AbandonedRun {
                id,
                job: row.get("job")?,
                attempt: row.get("attempt")?,
                last_seen: row.get("last_seen")?,
                children,
            }))
        },
    )?;
    Ok(found.into_iter().flatten().collect())
}

pub fn begin(tx: &Tx, run: &RunId, number: i64) -> Result<()> {
    tx.fenced(
        "INSERT INTO attempts (run, number, owner, started_at, lease_until) VALUES ($1, $2, $3, $4, $5)",
        &[run, &number, &tx.gateway, &tx.now, &(tx.now + Attempt::LEASE)],
    )
}

/// Extends the attempt's lease. Fails with `Fenced` if the attempt no longer owns the run.
pub fn fence(tx: &Tx, run: &RunId, number: i64) -> Result<()> {
    tx.fenced(
        "UPDATE attempts SET lease_until = $3 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
        &[run, &number, &(tx.now + Attempt::LEASE)],
    )
}

pub fn end(tx: &Tx, run: &RunId, number: i64, how: AttemptEnd) -> Result<()> {
    tx.fenced(
        "UPDATE attempts SET ended_at = $3, finish_reason = $4 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
        &[run, &number, &tx.now, &how],
    )
}

/// Closes the run's open attempt, if any, as crashed. This is for a run that is ended without its worker.
pub fn end_any(tx: &Tx, run: &RunId) -> Result<()> {
    let end = "UPDATE attempts SET ended_at = $2, finish_reason = $3 WHERE run = $1 AND ended_at IS NULL";
    tx.execute(end, &[run, &tx.now, &AttemptEnd::Crashed]).map(drop)
}

pub fn of_run(tx: &Tx, run: &RunId) -> Result<Vec<Attempt>> {
    tx.all("SELECT * FROM attempts WHERE run = $1 ORDER BY number", &[run], read)
}

pub fn read(row: &Row) -> Result<Attempt> {
    Ok(Attempt {
        number: row.get("number")?,
        owner: row.get("owner")?,
        started_at: row.get("started_at")?,
        lease_until: row.get("lease_until")?,
        ended_at: row.get("ended_at")?,
        finish_reason: row.get("finish_reason")?,
        checkpoint: row.get("checkpoint")?,
        decision: row.get("decision")?,
        slow_at: row.get("slow_at")?,
    })
}
