//! Replays the events whose runs failed, by admitting a new run with the same input.

use crate::{
    domain::{
        base::{id::RunId, problem::Problem},
        job::{Job, trigger::event::MAX_BACKLOG_EVENTS},
        run::{NewRun, Rank},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{
            jobs, runs,
            triggers::{backlog, inputs},
        },
    },
};

impl Store {
    /// Puts the job's failed events back in its backlog, oldest first, until the backlog is full. Returns the new runs,
    /// the number of events that did not fit, and the number whose input was pruned.
    pub async fn replay_failed_events(&self, name: String) -> Result<(Vec<RunId>, usize, usize)> {
        self.write("replay_failed_events", move |tx: &Tx| {
            let job = jobs::require(tx, &name)?;
            let Some(binding) = job.definition.event_binding.as_ref().filter(|_| !job.definition.timing.is_once())
            else {
                let problem = Problem::conflict(format!("job {name:?} has no backlog of events"));
                return Err(problem.hint(format!("To run it again: `tend jobs run {name}`.")).into());
            };
            let (mut failed, mut pruned) = (Vec::new(), Vec::new());
            for run in backlog::failed_events(tx, &name)? {
                if inputs::is_pruned(tx, &run)? { pruned.push(run) } else { failed.push(run) }
            }
            if let Some(run) = pruned.last().filter(|_| failed.is_empty()) {
                return Err(input_is_pruned(run).into());
            }
            let room = usize::try_from(MAX_BACKLOG_EVENTS - backlog::length(tx, &name)?).unwrap_or(0);
            let mut replays = Vec::new();
            for old in failed.iter().take(room) {
                let run = NewRun {
                    job: Some(name.clone()),
                    due_at: Some(tx.now),
                    rank: Rank::Held,
                    waits_for_earlier_runs: true,
                    ..NewRun::new(binding.source.origin(), binding.plan.clone())
                };
                replays.push(admit_replay(tx, old, run)?);
            }
            end_backoff(tx, &job)?;
            Ok((replays, failed.len().saturating_sub(room), pruned.len()))
        })
        .await
    }

    /// Admits `run` with the event input of the run `old`.
    pub async fn replay_event(&self, old: RunId, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit_replay(tx, &old, run.clone())).await
    }
}

/// Admits `run` with the input of `old`. If `old` failed or timed out, it is marked as continued, so that a later
/// replay of all failed events does not repeat its event. A dry run leaves it as it is.
fn admit_replay(tx: &Tx, old: &RunId, run: NewRun) -> Result<RunId> {
    runs::status(tx, old)?;
    if inputs::is_pruned(tx, old)? {
        return Err(input_is_pruned(old).into());
    }
    let input = inputs::of_run(tx, old)?.ok_or_else(|| Problem::conflict(format!("{old} had no event")))?;
    let is_dry = run.plan.dry_run.is_some();
    let new = runs::admit(tx, &NewRun { input: Some(input), ..run })?;
    if is_dry {
        return Ok(new);
    }
    tx.execute("UPDATE runs SET continued_by = $2 WHERE id = $1 AND status IN ('failed', 'timed_out')", &[old, &new])?;
    Ok(new)
}

fn input_is_pruned(run: &RunId) -> Problem {
    Problem::conflict(format!("the input of {run} was pruned to make room for newer output, so it cannot be replayed"))
        .hint("Run the job that it came from again.")
}

/// Clears the job's backoff and recomputes when the first event in its backlog may start.
fn end_backoff(tx: &Tx, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let mut health = jobs::health(tx, name)?;
    health.end_backoff();
    jobs::set_health(tx, name, &health)?;
    backlog::hold_backlog(tx, name)?;
    cascade::advance_backlog(tx, job)
}
