//! Adds, changes and deletes jobs, and cancels the queued runs that such a change makes obsolete.

use super::{end_run, fire_if_ready, load_or_write_off_run, sync_backlog_with_job, withdraw_backlog};
use crate::{
    bus::Change,
    calendar::Timestamp,
    config::zones,
    domain::{
        base::problem::{BadKey, Problem},
        job::{DisabledReason, Job, JobDefinition, JobSource, agent_jobs::MAX_JOBS, health::Health, trigger::after},
        message::notice::{FaultKey, Notice},
        run::{end::RunEnd, open_run::OpenRun},
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
        tables::{
            faults,
            jobs::{self, find_readable, insert, no_such_job, require},
            outbox,
            skips::{self, SkipCause},
            subtasks,
            triggers::{expectations, upstreams, watches},
        },
    },
};

pub fn add_job(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let name = &job.definition.name;
    check_agent_job_limit(tx, job)?;
    if tx.scalar::<Timestamp>("SELECT removed_at FROM jobs WHERE name = $1", &[name])?.is_some() {
        delete_job(tx, name)?;
    }
    if !insert(tx, job)? {
        let hint = format!("Choose another name, or change it with `tend jobs edit {name}`.");
        return Err(Problem::conflict(format!("job {name:?} exists already")).hint(hint).with_key("name").into());
    }
    check_chain(tx, &job.definition)?;
    jobs::log_change(tx, None, Some(job), by)
}

/// Applies an edited definition to the job as it is stored now, because the cursor may have moved since the edit was
/// computed. Fails if the job's revision or source has changed meanwhile.
pub fn edit_job(tx: &Tx, Job { definition, revision, .. }: &Job, by: &str) -> Result<()> {
    let old = require(tx, &definition.name)?;
    if old.revision != *revision || old.definition.source != definition.source {
        return Err(Problem::conflict("the job was changed meanwhile; look at it again").into());
    }
    let job = Job::define(definition.clone(), Some(&old), tx.now, zones::find).map_err(Problem::invalid)?;
    if old.is_finished() && !job.is_finished() {
        check_agent_job_limit(tx, &job)?;
    }
    replace_job(tx, &job, by)
}

pub fn replace_job(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let old = require(tx, &job.definition.name)?;
    update_job(tx, &old, job)?;
    if job.definition.spec.after != old.definition.spec.after {
        check_chain(tx, &job.definition)?;
    }
    jobs::log_change(tx, Some(&old), Some(job), by)
}

pub fn switch_job(tx: &Tx, name: &str, is_enabled: bool, by: &str) -> Result<()> {
    replace_job(tx, &require(tx, name)?.switch(is_enabled, tx.now, zones::find)?, by)
}

pub fn remove_job(tx: &Tx, name: &str, by: &str) -> Result<()> {
    let source = tx.scalar("SELECT source FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&name])?;
    JobSource::check_editable(source.map_or_else(|| Err(no_such_job(tx, name)), Ok)?, name, None)?;
    if let Some(old) = find_readable(tx, name)? {
        update_job(tx, &old, &old.clone().disable(DisabledReason::Operator))?;
        jobs::log_change(tx, Some(&old), None, by)?;
    }
    delete_job(tx, name)
}

/// Replaces `old` with `job`, and updates the slots, health, runs, watch and backlog that the change affects. The write
/// is fenced by the revision of `old`.
pub fn update_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let JobDefinition { name, source, spec, timing, enabled, keep, creator, pinned_gateway, .. } = &job.definition;
    // Slots that were due under the old definition are recorded as missed if the new one will never admit them.
    let unstaggered = |job: &Job| job.next_at.map(|at| at - job.definition.timing.stagger);
    let keeps_its_slots = unstaggered(job) == unstaggered(old) || timing.is_once() && job.anchor == old.anchor;
    if !keeps_its_slots && old.removed_at.is_none() {
        skips::record_due(
            tx,
            old,
            tx.now,
            SkipCause::missed("its job was changed or stopped before it could be admitted"),
        )?;
    }
    // The old slots had different times, so their runs cannot tell a backfill which of the new slots took effect.
    if *timing != old.definition.timing && old.last_due_at.is_some() {
        tx.execute("UPDATE jobs SET doubtful_until = $2 WHERE name = $1", &[name, &tx.now])?;
    }
    if !spec.behaves_like(&old.definition.spec) || old.disabled.is_some() && job.disabled.is_none() {
        jobs::set_health(tx, name, &Health::default())?;
    }
    if *timing != old.definition.timing {
        jobs::clear_schedule_fault(tx, name)?;
    }
    tx.publish(Change::Job { name: name.clone() });
    tx.fenced(
        "UPDATE jobs SET source = $2, spec = $3, timing = $4, defined_enabled = $5, keep = $6, anchor = $7,
                         next_at = $8, disabled = $9, removed_at = $10, last_due_at = $12, last_skip = NULL,
                         creator = $13, pin = $14, revision = revision + 1
         WHERE name = $1 AND revision = $11",
        &[
            name,
            source,
            &Json(spec),
            &Json(timing),
            enabled,
            keep,
            &job.anchor,
            &job.next_at,
            &job.disabled,
            &job.removed_at,
            &old.revision,
            &job.last_due_at,
            &creator.as_ref().map(Json),
            pinned_gateway,
        ],
    )?;
    if *pinned_gateway != old.definition.pinned_gateway {
        tx.execute("UPDATE runs SET pin = $2 WHERE job = $1 AND origin <> 'boot'", &[name, pinned_gateway])?;
        subtasks::refresh_subagent_pins(tx)?;
    }
    let is_moved = old.definition.timing.is_once() && job.anchor != old.anchor;
    if is_moved || job.disabled.is_some() || job.removed_at.is_some() {
        withdraw_unstarted_runs(tx, name)?;
    }
    if job.definition.event_binding.is_some() || old.definition.event_binding.is_some() {
        jobs::set_event_binding(tx, &job.definition)?;
        if job.definition.after_on() != old.definition.after_on() {
            upstreams::clear_counted_ends(tx, name)?;
        }
        watches::sync_with_job(tx, old, job)?;
        expectations::sync_with_job(tx, Some(old), job)?;
        sync_backlog_with_job(tx, old, job)?;
        fire_if_ready(tx, job)?;
    }
    Ok(())
}

/// Disables a job and sends `notice`. Does nothing if the job is unreadable, is already disabled, or would never fire
/// again.
pub fn disable_job(tx: &Tx, name: &str, why: DisabledReason, notice: &Notice) -> Result<()> {
    let can_fire_again = |old: &Job| {
        old.next_at.is_some()
            || (old.definition.event_binding.is_some() || old.definition.runs_at_boot()) && old.is_active()
    };
    let Some(old) = jobs::find_readable(tx, name)?.filter(|old| old.disabled.is_none() && can_fire_again(old)) else {
        return Ok(());
    };
    update_job(tx, &old, &old.clone().disable(why))?;
    faults::delete(tx, &FaultKey::Job(name.to_owned()))?;
    outbox::notify(tx, notice)
}

/// Deletes a job and its fault state, and withdraws its backlog. The history of its runs is kept.
pub fn delete_job(tx: &Tx, name: &str) -> Result<()> {
    tx.execute("DELETE FROM jobs WHERE name = $1", &[&name])?;
    withdraw_backlog(tx, name)?;
    let fault_kinds = [
        FaultKey::Job,
        FaultKey::Schedule,
        FaultKey::Backlog,
        FaultKey::Slow,
        FaultKey::Echo,
        FaultKey::Watch,
        FaultKey::Calls,
    ];
    fault_kinds.iter().try_for_each(|kind| faults::delete(tx, &kind(name.to_owned())))
}

/// Ends a run that must no longer start. A one-shot job gets its slot back, unless the run is a command that has
/// already been attempted.
pub fn withdraw_run(tx: &Tx, run: &OpenRun) -> Result<()> {
    if run.attempt > 0 && run.plan.turn().is_none() {
        return end_run(tx, run, &RunEnd::retry_withdrawn());
    }
    end_run(tx, run, &RunEnd::withdrawn())?;
    tx.execute(
        "UPDATE jobs SET last_due_at = NULL, next_at = CASE WHEN disabled IS NULL THEN anchor END
         WHERE name = $1 AND anchor = $2 AND $3 AND intake IS NULL",
        &[&run.job, &run.due_at, &run.is_one_shot],
    )
    .map(drop)
}

/// Fails if the agent that created the job has reached its limit of jobs. Finished one-shots do not count.
fn check_agent_job_limit(tx: &Tx, new: &Job) -> Result<()> {
    let Some(creator) = &new.definition.creator else { return Ok(()) };
    let counts = |job: &&Job| {
        !job.is_finished() && job.definition.creator.as_ref().is_some_and(|other| other.agent == creator.agent)
    };
    if jobs::created_by_agents(tx)?.iter().filter(counts).count() >= MAX_JOBS {
        return Err(Problem::conflict(format!("an agent has {MAX_JOBS} jobs at most; remove one first")).into());
    }
    Ok(())
}

/// Validates the job's chain of `after` triggers, which must not form a cycle. A job in the config can follow only
/// other jobs in the config, so a reload cannot create a cycle that this check misses.
fn check_chain(tx: &Tx, JobDefinition { name, spec, .. }: &JobDefinition) -> Result<()> {
    if spec.after.is_none() {
        return Ok(());
    }
    let all = upstreams::of_all_jobs(tx)?;
    after::check_upstreams(name, |job| all.get(job).map(Vec::as_slice), || all.keys().cloned().collect())
        .map_err(|cause| BadKey::at("after")(cause).into_job_problem(name).into())
}

/// Withdraws the queued and parked runs of a job's slots, because they must not start after the job was stopped or
/// rescheduled. A turn that has already had side effects continues, as a running one does.
fn withdraw_unstarted_runs(tx: &Tx, job: &str) -> Result<()> {
    let unstarted = "SELECT id FROM runs WHERE job = $1 AND ended_at IS NULL
                AND origin IN ('schedule', 'heartbeat', 'backfill', 'boot')
                AND (attempt = 0 OR EXISTS
                    (SELECT 1 FROM attempts WHERE run = id AND number = attempt AND finish_reason = 'parked'))";
    for id in tx.column(unstarted, &[&job])? {
        load_or_write_off_run(tx, &id)?
            .filter(|run| !run.has_side_effects())
            .map_or(Ok(()), |run| withdraw_run(tx, &run))?;
    }
    Ok(())
}
