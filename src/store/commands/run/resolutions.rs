//! Applies a person's decision about a lost run.

use crate::{
    domain::{
        base::{id::RunId, problem::Problem},
        run::{
            NewRun, Origin, Status,
            end::{Reason, RunEnd},
            plan::Work,
            resolution::{self, Resolution},
        },
    },
    store::{
        Result, Store, StoreError, cascade,
        db::tx::Tx,
        tables::{jobs, open_run, runs, steps, subtasks},
    },
};

impl Store {
    /// Records how a lost run is resolved, which can be done only once. Returns the new run that continues it, or
    /// `None` if it is abandoned.
    pub async fn resolve_run(&self, id: RunId, resolution: Resolution) -> Result<Option<RunId>> {
        self.write("resolve_run", move |tx: &Tx| resolve(tx, &id, resolution)).await
    }
}

pub fn resolve(tx: &Tx, id: &RunId, resolution: Resolution) -> Result<Option<RunId>> {
    let resolve_once = "UPDATE runs SET resolution = $2 WHERE id = $1 AND status = 'lost' AND resolution IS NULL";
    if !tx.execute(resolve_once, &[id, &resolution])? {
        let cause = match runs::status(tx, id)? {
            Status::Lost => format!("{id} has been resolved already"),
            status => format!("only a lost run is resolved, and {id} {}", status.describe()),
        };
        return Err(Problem::conflict(cause).hint(format!("See `tend why {id}`.")).into());
    }
    runs::publish_status(tx, id, Status::Lost)?;
    let next = match resolution {
        Resolution::Abandoned => abandon_subtasks(tx, id).map(|()| None)?,
        _ => Some(continue_lost_run(tx, id, resolution == Resolution::Happened)?),
    };
    cascade::steer_goals_of_run(tx, id).map(|()| next)
}

/// Admits and returns the run that continues the lost run `id`. `happened` says whether the step with the unknown
/// outcome took effect.
fn continue_lost_run(tx: &Tx, id: &RunId, happened: bool) -> Result<RunId> {
    let lost = open_run::load(tx, id).map_err(|error| match error {
        StoreError::Broken(cause) => Problem::conflict(format!("there is no going on from {id}: {cause}"))
            .hint(format!("Close it with `tend resolve {id} --abandon`."))
            .into(),
        error => error,
    })?;
    let mut plan = lost.plan.clone();
    // The new run keeps the lineage, so that what the lost run spent still counts against its budget.
    if let Work::Turn(turn) = &mut plan.work {
        turn.lineage = Some(lost.lineage().into());
    }
    let job = lost.job.as_ref().map(|job| jobs::find_readable(tx, job)).transpose()?.flatten();
    let booted_gateway = plan.gateway.clone().filter(|_| job.is_some_and(|job| job.definition.runs_at_boot()));
    let new = NewRun {
        inherited_key: Some(lost.idempotency_key()),
        parent: lost.parent,
        job: lost.job,
        due_at: lost.due_at,
        is_one_shot: lost.is_one_shot,
        waits_for_earlier_runs: true,
        input: lost.input,
        asked_by: tx.scalar("SELECT asked_by FROM runs WHERE id = $1", &[id])?,
        updates: lost.updates,
        ..NewRun::new(Origin::Resolve, plan)
    };
    let new = runs::admit(tx, &new)?;
    booted_gateway.iter().try_for_each(|gateway| runs::pin_to(tx, &new, gateway))?;
    tx.fenced("UPDATE runs SET continued_by = $2 WHERE id = $1", &[id, &new])?;
    subtasks::transfer_to_continuation(tx, id, &new)?;
    match resolution::continuation_steps(lost.steps, happened, tx.now) {
        Some(steps) => {
            // The new run adds the whole turn to the transcript, replacing the partial turn whose outcome was unknown.
            tx.execute("DELETE FROM turns WHERE run = $1", &[id])?;
            steps.iter().try_for_each(|step| steps::insert(tx, &new, step))?;
        }
        None => {
            let done = RunEnd { reason: Some(Reason::Confirmed), ..RunEnd::succeeded(None) };
            cascade::end_run(tx, &open_run::load(tx, &new)?, &done)?;
        }
    }
    Ok(new)
}

/// Reports the blocked results and cancels the open tasks of a lost turn that no run will continue. A task that ended
/// after the turn has been reported already.
fn abandon_subtasks(tx: &Tx, lost: &RunId) -> Result<()> {
    let held = "SELECT id FROM runs WHERE parent = $1 AND requester = $1 AND handover = 'blocked'
                  AND ended_at <= (SELECT ended_at FROM runs WHERE id = $1) ORDER BY seq";
    subtasks::report_blocked(tx, &tx.column(held, &[lost])?)?;
    cascade::cancel_subtasks(tx, lost)
}
