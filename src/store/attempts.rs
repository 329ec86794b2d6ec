//! Tracks which gateway owns a run. Every write by a worker is fenced: it succeeds only while its attempt is open.

use super::{
    Result, Store,
    gateways::{self, Leavings},
    runs, spend, tallies,
    tx::{Row, Tx},
};
use crate::{
    bus::{Change, Worker},
    calendar::Moment,
    domain::{
        attempt::{Attempt, AttemptEnd},
        id::{GatewayId, RunId},
        journal::Child,
        recovery::{self, Verdict},
        run::Status,
        tally::Tally,
    },
};

/// A run whose status is `running` but which no live worker holds.
pub struct Abandoned {
    pub id: RunId,
    pub attempt: i64,
    pub last_seen: Moment,
    /// The child processes that the run's unfinished steps started.
    pub children: Vec<Child>,
}

impl Store {
    /// Extends the lease of every open attempt of this gateway.
    pub async fn renew_leases(&self) -> Result<()> {
        self.write("renew_leases", move |tx: &Tx| {
            let renew = "UPDATE attempts SET lease_until = $2 WHERE owner = $1 AND ended_at IS NULL";
            tx.execute(renew, &[&tx.gateway, &(tx.now + Attempt::LEASE)]).map(drop)
        })
        .await
    }

    /// Marks the attempt as interrupted when its worker lets go of the run. The run stays `running` until the next boot
    /// or the sweeper recovers it.
    pub async fn interrupt_run(&self, run: RunId, attempt: i64) -> Result<()> {
        self.write("interrupt_run", move |tx: &Tx| interrupt(tx, &run, attempt)).await
    }

    /// Marks the attempt as interrupted, and retries until that is stored. This is for a gateway that keeps running,
    /// where only the mark shows that the run has no worker.
    pub async fn abandon_run(&self, run: RunId, attempt: i64) -> Result<()> {
        self.insist("interrupt_run", move |tx: &Tx| interrupt(tx, &run, attempt)).await
    }

    pub async fn abandoned_runs(&self, scope: Leavings) -> Result<Vec<Abandoned>> {
        self.read(move |tx: &Tx| abandoned(tx, scope)).await
    }

    /// Ends a run that cannot be recovered, recording `cause` as the reason.
    pub async fn write_off_run(&self, id: RunId, cause: String) -> Result<()> {
        self.write("write_off_run", move |tx: &Tx| runs::write_off(tx, &id, &cause)).await
    }

    /// Closes the abandoned attempt, records the recovery decision, and either requeues the run or ends it. Returns
    /// `None` if the run has been recovered since the attempt was found.
    pub async fn recover_run(&self, id: RunId, attempt: i64) -> Result<Option<Verdict>> {
        self.write("recover_run", move |tx: &Tx| {
            let is_unchanged = "SELECT 1 FROM runs WHERE id = $1 AND attempt = $2 AND status = 'running'";
            if tx.scalar::<i64>(is_unchanged, &[&id, &attempt])?.is_none() {
                return Ok(None);
            }
            let run = runs::open(tx, &id)?;
            let attempts = of_run(tx, &id)?;
            let last_seen = attempts.last().map_or(tx.now, Attempt::last_seen);
            let verdict = recovery::judge(&run, &attempts, tx.now);
            tx.fenced(
                "UPDATE attempts SET checkpoint = $3, decision = $4, ended_at = $5,
                                     finish_reason = coalesce(finish_reason, 'crashed')
                 WHERE run = $1 AND number = $2 AND decision IS NULL",
                &[&id, &run.attempt, &verdict.checkpoint, &verdict.decision, &last_seen],
            )?;
            tallies::add(tx, Tally::Recovered, verdict.decision.word(), 1)?;
            spend::charge_unfinished(tx, &id)?;
            match &verdict.ending {
                Some(ending) => runs::end_unowned(tx, &run, ending)?,
                None => {
                    tx.fenced("UPDATE runs SET status = 'queued' WHERE id = $1 AND status = 'running'", &[&id])?;
                    tx.announce(Change::Run { id: id.clone(), status: Status::Queued });
                }
            }
            Ok(Some(verdict))
        })
        .await
    }
}

fn interrupt(tx: &Tx, run: &RunId, attempt: i64) -> Result<()> {
    tx.hint(Worker::Sweeper);
    end(tx, run, attempt, AttemptEnd::Interrupted)
}

/// Returns the abandoned runs within `scope`. An open attempt of a live gateway is never abandoned, even if the clock
/// says that its lease has expired.
pub(super) fn abandoned(tx: &Tx, scope: Leavings) -> Result<Vec<Abandoned>> {
    let excluded_owners = gateways::spared(tx, scope)?;
    let found = tx.all(
        "SELECT id, attempt, owner, attempts.ended_at, coalesce(attempts.ended_at, lease_until - $1, 0) AS last_seen
         FROM runs LEFT JOIN attempts ON run = id AND number = attempt WHERE status = 'running' ORDER BY seq",
        &[&Attempt::LEASE.millis()],
        |row| {
            let (id, owner) = (row.get("id")?, row.get::<Option<GatewayId>>("owner")?.unwrap_or_default());
            let is_released = owner == tx.gateway && row.get::<Option<Moment>>("ended_at")?.is_some();
            if excluded_owners.contains(&owner) && !(is_released && scope == Leavings::Stray) {
                return Ok(None);
            }
            let started = "SELECT child FROM steps WHERE run = $1 AND child IS NOT NULL AND ended_at IS NULL";
            let children = tx.all(started, &[&id], |row| Ok(row.json("child").ok()))?.into_iter().flatten().collect();
            Ok(Some(Abandoned { id, attempt: row.get("attempt")?, last_seen: row.get("last_seen")?, children }))
        },
    )?;
    Ok(found.into_iter().flatten().collect())
}

pub(super) fn begin(tx: &Tx, run: &RunId, number: i64) -> Result<()> {
    tx.fenced(
        "INSERT INTO attempts (run, number, owner, started_at, lease_until) VALUES ($1, $2, $3, $4, $5)",
        &[run, &number, &tx.gateway, &tx.now, &(tx.now + Attempt::LEASE)],
    )
}

/// Extends the attempt's lease. Fails with `Fenced` if the attempt no longer owns the run.
pub(super) fn fence(tx: &Tx, run: &RunId, number: i64) -> Result<()> {
    tx.fenced(
        "UPDATE attempts SET lease_until = $3 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
        &[run, &number, &(tx.now + Attempt::LEASE)],
    )
}

pub(super) fn end(tx: &Tx, run: &RunId, number: i64, how: AttemptEnd) -> Result<()> {
    tx.fenced(
        "UPDATE attempts SET ended_at = $3, finish_reason = $4 WHERE run = $1 AND number = $2 AND ended_at IS NULL",
        &[run, &number, &tx.now, &how],
    )
}

/// Closes the run's open attempt, if any, as crashed. This is for a run that is ended without its worker.
pub(super) fn end_any(tx: &Tx, run: &RunId) -> Result<()> {
    let end = "UPDATE attempts SET ended_at = $2, finish_reason = $3 WHERE run = $1 AND ended_at IS NULL";
    tx.execute(end, &[run, &tx.now, &AttemptEnd::Crashed]).map(drop)
}

pub(super) fn of_run(tx: &Tx, run: &RunId) -> Result<Vec<Attempt>> {
    tx.all("SELECT * FROM attempts WHERE run = $1 ORDER BY number", &[run], read)
}

pub(super) fn read(row: &Row) -> Result<Attempt> {
    Ok(Attempt {
        number: row.get("number")?,
        owner: row.get("owner")?,
        started_at: row.get("started_at")?,
        lease_until: row.get("lease_until")?,
        ended_at: row.get("ended_at")?,
        finish_reason: row.get("finish_reason")?,
        checkpoint: row.get("checkpoint")?,
        decision: row.get("decision")?,
    })
}
