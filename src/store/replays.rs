//! Replays the events whose runs failed, by admitting a new run with the same input.

use super::{Result, Store, backlog, inputs, jobs, runs, tx::Tx};
use crate::domain::{
    arrival::BACKLOG,
    id::RunId,
    problem::Problem,
    run::{NewRun, Rank},
};

impl Store {
    /// Puts the job's failed events back in its backlog, oldest first, until the backlog is full. Returns the new runs,
    /// and the number of events that did not fit.
    pub async fn replay_failed_events(&self, name: String) -> Result<(Vec<RunId>, usize)> {
        self.write("replay_failed_events", move |tx: &Tx| {
            let job = jobs::require(tx, &name)?;
            let Some(binding) = job.definition.intake.as_ref().filter(|_| !job.definition.timing.is_once()) else {
                let problem = Problem::conflict(format!("job {name:?} has no backlog of events"));
                return Err(problem.hint(format!("To run it again: `tend jobs run {name}`.")).into());
            };
            let failed = failed_events(tx, &name)?;
            let room = usize::try_from(BACKLOG - backlog::length(tx, &name)?).unwrap_or(0);
            let mut replays = Vec::new();
            for old in failed.iter().take(room) {
                let run = NewRun {
                    job: Some(name.clone()),
                    due_at: Some(tx.now),
                    rank: Rank::Held,
                    in_line: true,
                    ..NewRun::new(binding.feed.origin(), binding.plan.clone())
                };
                replays.push(admit(tx, old, run)?);
            }
            backlog::end_backoff(tx, &job)?;
            Ok((replays, failed.len().saturating_sub(room)))
        })
        .await
    }

    pub async fn failed_events(&self, job: String) -> Result<Vec<RunId>> {
        self.read(move |tx: &Tx| failed_events(tx, &job)).await
    }

    /// Admits `run` with the event input of the run `old`.
    pub async fn replay_event(&self, old: RunId, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit(tx, &old, run.clone())).await
    }
}

/// Returns the job's event runs that failed or timed out and have not been replayed, oldest first.
pub(super) fn failed_events(tx: &Tx, job: &str) -> Result<Vec<RunId>> {
    let failed =
        "SELECT id FROM runs WHERE job = $1 AND status || '' IN ('failed', 'timed_out') AND continued_by IS NULL
                    AND EXISTS (SELECT 1 FROM inputs WHERE inputs.run = runs.id) ORDER BY seq";
    tx.column(failed, &[&job])
}

/// Admits `run` with the input of `old`. If `old` failed or timed out, it is marked as continued, so that a later
/// replay of all failed events does not repeat its event.
fn admit(tx: &Tx, old: &RunId, run: NewRun) -> Result<RunId> {
    runs::status(tx, old)?;
    let input = inputs::of_run(tx, old)?.ok_or_else(|| Problem::conflict(format!("{old} had no event")))?;
    let new = runs::admit(tx, &NewRun { input: Some(input), ..run })?;
    tx.execute("UPDATE runs SET continued_by = $2 WHERE id = $1 AND status IN ('failed', 'timed_out')", &[old, &new])?;
    Ok(new)
}
