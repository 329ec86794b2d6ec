//! Gives a run its final status, and applies everything that follows from that.

use super::{
    advance_backlog_of, apply_effects, charge_unfinished_call, give_events_to_owner, report_end_to_goals,
    report_write_off_to_goal, steer_goal, trigger_followers,
};
use crate::{
    bus::Change,
    domain::{
        agent::approval::ApprovalStatus,
        base::id::RunId,
        effect::Effect,
        job::DisabledReason,
        message::notice::{Audience, Notice},
        run::{
            Origin, Status, UpdatePolicy,
            end::{Reason, RunEnd},
            open_run::OpenRun,
            resolution,
            system_event::EVENT_TIMEOUT,
        },
        run_effects::{CurrentState, effects_of_end},
    },
    store::{
        Result, StoreError,
        db::tx::Tx,
        tables::{
            approvals, attempts, counters, jobs, open_run, outbox, outputs, runs, subtasks, system_events,
            triggers::backlog,
        },
    },
};

pub fn cancel_subtasks(tx: &Tx, parent: &RunId) -> Result<()> {
    let open = tx.column("SELECT id FROM runs WHERE parent = $1 AND ended_at IS NULL", &[parent])?;
    open.iter().try_for_each(|task| cancel_run(tx, task, Some(Reason::ParentEnded)))
}

/// Ends a queued or waiting run as cancelled, or asks the worker of a running one to end it. Does nothing if the run
/// has already ended.
pub fn cancel_run(tx: &Tx, id: &RunId, reason: Option<Reason>) -> Result<()> {
    // When several runs are cancelled together, ending an earlier one may already have ended this one.
    if runs::request_cancel(tx, id, reason)? || !runs::status(tx, id)?.is_open() {
        return Ok(());
    }
    let Some(mut run) = load_or_write_off_run(tx, id)? else { return Ok(()) };
    // A cancelled wake takes its session's events with it, because they would otherwise trigger the same wake again.
    if run.origin == Origin::Wake {
        run.events = system_events::take(tx, &run, tx.now + EVENT_TIMEOUT)?;
    }
    end_run(tx, &run, &RunEnd { reason, ..RunEnd::cancelled() })
}

/// Ends a run that has to give way, as skipped if it has not started and as cancelled if it has. A running run is only
/// marked, and its worker ends it.
pub fn displace_run(tx: &Tx, id: &RunId, reason: Reason) -> Result<()> {
    if runs::request_cancel(tx, id, Some(reason))? {
        return Ok(());
    }
    let Some(run) = load_or_write_off_run(tx, id)? else { return Ok(()) };
    let status = if run.attempt == 0 { Status::Skipped } else { Status::Cancelled };
    end_run(tx, &run, &RunEnd { status, ..RunEnd::skipped(reason, None) })
}

/// Loads a run. If its rows are unreadable, this marks it as lost and returns `None`, so that one damaged run cannot
/// repeatedly fail a transaction that handles many runs.
pub fn load_or_write_off_run(tx: &Tx, id: &RunId) -> Result<Option<OpenRun>> {
    match open_run::load(tx, id) {
        Err(StoreError::Broken(cause)) => write_off_run(tx, id, &cause).map(|()| None),
        run => run.map(Some),
    }
}

/// Ends a run that has no open attempt, and applies the consequences for its job, its goals and the jobs that follow
/// it.
pub fn end_run(tx: &Tx, run: &OpenRun, run_end: &RunEnd) -> Result<()> {
    let effects = set_final_status(tx, run, run_end)?;
    let slot = run.due_at.filter(|_| run.origin == Origin::Schedule);
    // The effects may end other runs of the job, and its followers must hear of the ends in their order.
    run.job.iter().try_for_each(|job| trigger_followers(tx, job, &run.id, slot, run_end, run.attempt > 0))?;
    let goals = report_end_to_goals(tx, run)?;
    apply_effects(tx, &effects)?;
    goals.iter().try_for_each(|goal| steer_goal(tx, goal))?;
    if let Some(job) = run.job.as_ref().filter(|_| run.origin.is_event()) {
        advance_backlog_of(tx, job)?;
    }
    if run.is_one_shot { jobs::delete_if_done(tx, &run.id) } else { Ok(()) }
}

/// Writes the run's final status. Returns the effects that follow from it, which the caller must apply.
pub fn set_final_status(tx: &Tx, run: &OpenRun, run_end: &RunEnd) -> Result<Vec<Effect>> {
    let RunEnd { status, reason, output, error, .. } = run_end;
    runs::debug_assert_can_become(tx, &run.id, *status)?;
    let last_step = run.steps.last().map_or(0, |step| step.number);
    let output = &output.as_ref().map(|text| outputs::share_with_run(tx, &run.id, last_step, text)).transpose()?;
    // This avoids `RETURNING`, for which SQLite would create a temporary table and copy each changed page.
    tx.fenced(
        "UPDATE runs SET status = $3, output = $5, error = $6, ended_at = $7, merge_key = NULL, waits_for = NULL,
                         reason = coalesce($4, CASE WHEN $3 = 'cancelled' THEN reason END),
                         started_at = CASE WHEN $3 <> 'skipped' THEN started_at END
         WHERE id = $1 AND attempt = $2 AND ended_at + 0 IS NULL",
        &[&run.id, &run.attempt, status, reason, output, error, &tx.now],
    )?;
    let stored = tx.first("SELECT updates, reason FROM runs WHERE id = $1", &[&run.id], |row| {
        Ok((row.get::<UpdatePolicy>("updates")?, row.get("reason")?))
    })?;
    let (updates, reason) = stored.ok_or(StoreError::Fenced)?;
    tx.publish(Change::of_run(run, *status));
    counters::count_ended(tx, *status, 1)?;
    let has_run_its_course = matches!(status, Status::Succeeded | Status::Failed | Status::TimedOut);
    if let Some(job) = run.job.as_ref().filter(|_| has_run_its_course && run.woken_agent().is_none()) {
        jobs::record_outcome(tx, job, &run.id, *status == Status::Succeeded)?;
    }
    if run.plan.agent().is_some() {
        clean_up_turn(tx, &run.id)?;
    }
    let health = run.job.as_ref().map(|job| jobs::health(tx, job)).transpose()?.unwrap_or_default();
    // Only failure and recovery notices mention failed events, so a healthy job skips the cost of counting them.
    let may_be_reported = run.input.is_some() && (health.failures > 0 || *status != Status::Succeeded);
    let failed_events = match &run.job {
        Some(job) if may_be_reported && !run.is_one_shot => backlog::failed_events(tx, job)?.len(),
        _ => 0,
    };
    Ok(effects_of_end(
        run,
        &RunEnd { reason, ..run_end.clone() },
        &CurrentState { health, updates, failed_events, now: tx.now },
    ))
}

/// Marks as lost a run that cannot be ended in the usual way, and notifies the owner. This works even if the run's plan
/// or steps are unreadable.
pub fn write_off_run(tx: &Tx, id: &RunId, cause: &str) -> Result<()> {
    let lost = tx.first(
        "UPDATE runs SET status = 'lost', reason = $2, error = $3, ended_at = $4, merge_key = NULL, waits_for = NULL
         WHERE id = $1 AND ended_at IS NULL RETURNING job, origin, CASE WHEN once THEN due_at END AS only_slot",
        &[id, &Reason::Unrecoverable, &cause, &tx.now],
        |row| {
            Ok((
                row.get::<Option<String>>("job")?,
                row.get("origin").unwrap_or(Origin::Schedule),
                row.get("only_slot")?,
            ))
        },
    )?;
    let (job, origin, only_slot) = lost.ok_or(StoreError::Fenced)?;
    runs::publish_status(tx, id, Status::Lost)?;
    counters::count_ended(tx, Status::Lost, 1)?;
    attempts::end_any(tx, id)?;
    clean_up_turn(tx, id)?;
    subtasks::release_parent(tx, id)?;
    give_events_to_owner(tx, &system_events::taken_by(tx, id)?, &format!("its turn {id} was lost"))?;
    if let (Some(job), Some(due_at)) = (&job, only_slot) {
        jobs::retire_one_shot(tx, job, due_at, DisabledReason::Failed)?;
    }
    if let Some(job) = &job {
        trigger_followers(tx, job, id, None, &RunEnd::lost(Reason::Unrecoverable, cause), true)?;
        if origin.is_event() {
            advance_backlog_of(tx, job)?;
        }
    }
    let of_job = job.as_ref().map(|job| format!(" of job \"{job}\"")).unwrap_or_default();
    let text = format!("Run {id}{of_job} is lost, as there is no way to go on with it: {cause}\nSee `tend doctor`.");
    let buttons = resolution::buttons(id, Some(Reason::Unrecoverable));
    outbox::notify(tx, &Notice { job, run: Some(id.clone()), buttons, ..Notice::new(Audience::Owner, text) })?;
    report_write_off_to_goal(tx, id, cause)
}

/// Cleans up after a turn that has ended: charges its unfinished model call, expires its pending approval requests, and
/// marks the subtask results that it did not use as blocked.
fn clean_up_turn(tx: &Tx, turn: &RunId) -> Result<()> {
    charge_unfinished_call(tx, turn)?;
    approvals::close_pending(tx, turn, ApprovalStatus::Expired)?;
    subtasks::block_untaken(tx, turn)
}
