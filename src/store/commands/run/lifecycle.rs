//! Admits, finishes and cancels runs, and renews the leases of those that are running.

use crate::{
    domain::{
        base::{id::RunId, problem::Problem},
        effect::Effect,
        run::{
            NewRun, UpdatePolicy,
            attempt::{Attempt, AttemptEnd},
            end::RunEnd,
            open_run::OpenRun,
        },
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{attempts, runs},
    },
};

impl Store {
    /// Queues a run. Returns its id, or the id of the queued wake that it was merged into.
    pub async fn admit_run(&self, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| runs::admit(tx, &run)).await
    }

    /// Ends the run's attempt, and commits its final status with all the effects that follow from it.
    pub async fn finish_run(&self, run: OpenRun, run_end: RunEnd) -> Result<()> {
        self.write_with_retry("finish_run", move |tx: &Tx| {
            attempts::end(tx, &run.id, run.attempt, AttemptEnd::Finished)?;
            cascade::end_run(tx, &run, &run_end)
        })
        .await
    }

    /// Records that the run has worked for its `warn_after`, and applies `report`. Does nothing if the attempt has
    /// ended, or if any attempt of the run has recorded that already.
    pub async fn mark_run_slow(&self, run: RunId, attempt: i64, report: Option<Effect>) -> Result<()> {
        self.write_with_retry("mark_slow", move |tx: &Tx| {
            let is_first = tx.execute(
                "UPDATE attempts SET slow_at = $3 WHERE run = $1 AND number = $2 AND ended_at IS NULL
                   AND NOT EXISTS (SELECT 1 FROM attempts AS earlier WHERE earlier.run = $1 AND earlier.slow_at IS NOT NULL)",
                &[&run, &attempt, &tx.now],
            )?;
            if is_first { cascade::apply_effects(tx, &report) } else { Ok(()) }
        })
        .await
    }

    /// Cancels a run, or fails with a conflict if it has already ended. A queued or waiting run ends at once. A running
    /// one is only marked, and its worker ends it.
    pub async fn cancel_run(&self, id: RunId) -> Result<()> {
        self.write("cancel_run", move |tx: &Tx| require_open(tx, &id).and_then(|()| cascade::cancel_run(tx, &id, None)))
            .await
    }

    /// Changes which updates are sent about an open run.
    pub async fn set_update_policy(&self, id: RunId, updates: UpdatePolicy) -> Result<()> {
        self.write("set_updates", move |tx: &Tx| {
            require_open(tx, &id)?;
            tx.fenced("UPDATE runs SET updates = $2 WHERE id = $1", &[&id, &updates])
        })
        .await
    }

    /// Extends the lease of every open attempt of this gateway.
    pub async fn renew_leases(&self) -> Result<()> {
        self.write("renew_leases", move |tx: &Tx| {
            let renew = "UPDATE attempts SET lease_until = $2 WHERE owner = $1 AND ended_at IS NULL";
            tx.execute(renew, &[&tx.gateway, &(tx.now + Attempt::LEASE)]).map(drop)
        })
        .await
    }
}

fn require_open(tx: &Tx, id: &RunId) -> Result<()> {
    match runs::status(tx, id)? {
        status if status.is_open() => Ok(()),
        status => Err(Problem::conflict(format!("{id} has ended already: it {}", status.describe())).into()),
    }
}
