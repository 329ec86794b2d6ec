//! Parks runs, which releases their worker while they wait, and queues them again when the wait is over.

use crate::{
    bus::{Change, Worker},
    calendar::Timestamp,
    domain::{
        agent::approval::ApprovalStatus,
        job::catalog::Catalog,
        run::{
            Status, UpdatePolicy,
            end::RunEnd,
            open_run::OpenRun,
            outage,
            parking::{self, JobState, ParkReason, ParkStep, WaitsFor},
            plan::{Plan, Work},
            recovery::{self, MAX_RESUME_AGE},
        },
    },
    store::{
        Result, Store, cascade,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
        tables::{approvals, attempts, jobs, runs, subtasks},
    },
};

impl Store {
    /// Ends the run's attempt, and leaves the run waiting for its next one. The run ends instead if it was cancelled in
    /// the meantime, or if its job was stopped before the run had any side effects.
    pub async fn park_run(&self, run: OpenRun, wait: ParkReason) -> Result<()> {
        self.write_with_retry("park_run", move |tx: &Tx| {
            attempts::end(tx, &run.id, run.attempt, wait.attempt_end())?;
            let status = wait.status();
            runs::debug_assert_can_become(tx, &run.id, status)?;
            let park = "UPDATE runs SET status = $2, not_before = $3, waits_for = $4, worked = $5
                        WHERE id = $1 AND NOT cancel_requested RETURNING updates";
            let Some(updates) = tx.scalar::<UpdatePolicy>(
                park,
                &[&run.id, &status, &wait.until(tx.now), &wait.kind(), &run.time_worked.millis()],
            )?
            else {
                return cascade::end_run(tx, &run, &RunEnd::cancelled());
            };
            tx.publish(Change::of_run(&run, status));
            if status == Status::Queued || wait.kind() == WaitsFor::Approval {
                cascade::steer_goals_of_run(tx, &run.id)?;
            }
            if wait.kind() == WaitsFor::Outage {
                cascade::apply_effects(tx, &outage::report(&run))?;
            }
            let is_wait_over = match wait.next_step(&run) {
                ParkStep::RequestApproval(request) => {
                    approvals::request(tx, &run, Some(run.finished_step_count()), request)?.1 != ApprovalStatus::Pending
                }
                ParkStep::CheckTasks => !subtasks::has_open_tasks(tx, &run.id)?,
                ParkStep::RecheckBacklog(job) => recheck_backlog(tx, job).map(|()| false)?,
                ParkStep::CheckJob(job) if parking::is_withdrawn(run.origin, job_state(tx, job)?) => {
                    return cascade::withdraw_run(tx, &run);
                }
                ParkStep::CheckJob(_) | ParkStep::Wait => false,
            };
            if is_wait_over {
                runs::requeue(tx, &run.id, wait.kind())
            } else {
                cascade::apply_effects(tx, &updates.report(&run, Status::Waiting))
            }
        })
        .await
    }
}

/// Ends as lost each scheduled turn whose retry is overdue by more than `MAX_RESUME_AGE`, if its job's next slot is
/// already due. After a long downtime, the new slot thus runs instead of the stale retry.
pub fn end_overtaken_retries(tx: &Tx) -> Result<()> {
    let overtaken =
        "SELECT id, not_before FROM runs WHERE status = 'waiting' AND waits_for = 'retry' AND not_before < $1
           AND origin IN ('schedule', 'heartbeat') AND agent IS NOT NULL
           AND (SELECT next_at FROM jobs WHERE name = job) <= $2";
    let read = |row: &Row| Ok((row.get("id")?, row.get::<Timestamp>("not_before")?));
    for (id, retry_at) in tx.all(overtaken, &[&(tx.now - MAX_RESUME_AGE), &tx.now], read)? {
        let Some(run) = cascade::load_or_write_off_run(tx, &id)? else { continue };
        cascade::end_run(tx, &run, &recovery::lost_as_too_old(tx.now - retry_at))?;
    }
    Ok(())
}

/// Queues the waiting runs whose wait has ended, and expires their pending approval requests. Stale retries that a
/// newer slot has overtaken are ended first.
pub fn requeue_overdue(tx: &Tx) -> Result<()> {
    end_overtaken_retries(tx)?;
    let overdue = "SELECT id, waits_for FROM runs WHERE status = 'waiting' AND not_before <= $1";
    for (id, waits_for) in tx.all(overdue, &[&tx.now], |row| Ok((row.get("id")?, row.get("waits_for")?)))? {
        approvals::close_pending(tx, &id, ApprovalStatus::Expired)?;
        runs::requeue(tx, &id, waits_for)?;
    }
    Ok(())
}

/// Updates parked runs after a config change, which may have raised a budget or chosen a model that works. Each parked
/// turn of a job switches to the job's current model, and runs that wait for a budget or for an outage to end are
/// retried at once.
pub fn sync_with_config(tx: &Tx, catalog: &Catalog) -> Result<()> {
    let parked =
        "SELECT id FROM runs WHERE status IN ('queued', 'waiting') AND waits_for IN ('budget', 'outage', 'retry')
                    AND agent IS NOT NULL AND job IS NOT NULL";
    for id in tx.column(parked, &[])? {
        let Some(OpenRun { job: Some(job), mut plan, .. }) = cascade::load_or_write_off_run(tx, &id)? else { continue };
        let current = jobs::find_readable(tx, &job)?.map(|job| catalog.plan(&job.definition));
        if let (Work::Turn(turn), Some(current)) = (&mut plan.work, current.as_ref().and_then(Plan::turn))
            && parking::takes_current_model(turn, current)
        {
            turn.model.clone_from(&current.model);
            turn.reasoning = current.reasoning;
            tx.fenced("UPDATE runs SET plan = $2 WHERE id = $1", &[&id, &Json(&plan)])?;
        }
    }
    tx.wake(Worker::Runner);
    let requeue_sql = "UPDATE runs SET not_before = 0, waits_for = NULL WHERE status = 'queued' AND waits_for IN ('budget', 'outage')";
    tx.execute(requeue_sql, &[]).map(drop)
}

fn job_state(tx: &Tx, job: &str) -> Result<JobState> {
    Ok(match tx.scalar("SELECT disabled IS NULL FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&job])? {
        Some(true) => JobState::Enabled,
        Some(false) => JobState::Disabled,
        None => JobState::Removed,
    })
}

/// Rechecks the backlog after one of its runs has parked, because the job may have changed while the run was running.
fn recheck_backlog(tx: &Tx, job: &str) -> Result<()> {
    match tx.scalar::<String>("SELECT fed_by FROM jobs WHERE name = $1", &[&job])? {
        Some(_) => cascade::advance_backlog_of(tx, job),
        None => cascade::withdraw_backlog(tx, job),
    }
}
