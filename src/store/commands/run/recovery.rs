//! Closes the attempts of workers that have stopped or died, and requeues or ends their runs.

use crate::{
    bus::{Change, Worker},
    domain::{
        base::id::RunId,
        budget::counters::Counter,
        run::{
            Status,
            attempt::{Attempt, AttemptEnd, Decision},
            recovery::{self, RecoveryDecision},
        },
    },
    store::{
        Result, Store, cascade,
        db::{tx::Tx, value::Json},
        tables::{attempts, counters, open_run, outbox},
    },
};

impl Store {
    /// Marks the attempt as interrupted when its worker lets go of the run. The run stays `running` until the next boot
    /// or the sweeper recovers it.
    pub async fn interrupt_run(&self, run: RunId, attempt: i64) -> Result<()> {
        self.write("interrupt_run", move |tx: &Tx| interrupt(tx, &run, attempt)).await
    }

    /// Marks the attempt as interrupted, and retries until that is stored. This is for a gateway that keeps running,
    /// where only the mark shows that the run has no worker.
    pub async fn abandon_run(&self, run: RunId, attempt: i64) -> Result<()> {
        self.write_with_retry("interrupt_run", move |tx: &Tx| interrupt(tx, &run, attempt)).await
    }

    /// Ends a run that cannot be recovered, recording `cause` as the reason.
    pub async fn write_off_run(&self, id: RunId, cause: String) -> Result<()> {
        self.write("write_off_run", move |tx: &Tx| cascade::write_off_run(tx, &id, &cause)).await
    }

    /// Closes the abandoned attempt, records the recovery decision, and either requeues the run or ends it. Returns
    /// `None` if the run has been recovered since the attempt was found.
    pub async fn recover_run(&self, id: RunId, attempt: i64) -> Result<Option<RecoveryDecision>> {
        self.write("recover_run", move |tx: &Tx| {
            let is_unchanged = "SELECT 1 FROM runs WHERE id = $1 AND attempt = $2 AND status = 'running'";
            if tx.scalar::<i64>(is_unchanged, &[&id, &attempt])?.is_none() {
                return Ok(None);
            }
            let mut run = open_run::load(tx, &id)?;
            let attempts = attempts::of_run(tx, &id)?;
            let last_seen = attempts.last().map_or(tx.now, Attempt::last_seen);
            let decided = recovery::decide_recovery(&run, &attempts, tx.now);
            tx.fenced(
                "UPDATE attempts SET checkpoint = $3, decision = $4, ended_at = $5,
                                     finish_reason = coalesce(finish_reason, 'crashed')
                 WHERE run = $1 AND number = $2 AND decision IS NULL",
                &[&id, &run.attempt, &decided.checkpoint, &decided.decision, &last_seen],
            )?;
            counters::add(tx, Counter::Recovered, decided.decision.as_str(), 1)?;
            cascade::charge_unfinished_call(tx, &id)?;
            if decided.decision == Decision::InspectCutCall
                && let Some((result, notice)) = recovery::inspect_cut_call(&run)
                && let Some(step) = run.steps.last_mut()
            {
                let finish = "UPDATE steps SET result = $3, ended_at = $4 WHERE run = $1 AND number = $2";
                tx.fenced(finish, &[&id, &step.number, &Json(&result), &last_seen])?;
                (step.result, step.ended_at) = (Some(result), Some(last_seen));
                // A run that ends here has a notice of its own, and no agent goes on.
                decided.run_end.is_none().then(|| outbox::notify(tx, &notice)).transpose()?;
            }
            match &decided.run_end {
                Some(run_end) => cascade::end_run(tx, &run, run_end)?,
                None => {
                    tx.fenced("UPDATE runs SET status = 'queued' WHERE id = $1 AND status = 'running'", &[&id])?;
                    tx.publish(Change::of_run(&run, Status::Queued));
                }
            }
            Ok(Some(decided))
        })
        .await
    }
}

fn interrupt(tx: &Tx, run: &RunId, attempt: i64) -> Result<()> {
    tx.wake(Worker::Sweeper);
    attempts::end(tx, run, attempt, AttemptEnd::Interrupted)
}
