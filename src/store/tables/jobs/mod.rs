//! The rows of jobs, and the log of who changed which job.

pub mod reports;

use super::{
    outbox, settings,
    triggers::{expectations, upstreams, watches},
};
use crate::{
    bus::Change,
    calendar::Timestamp,
    domain::{
        base::{id::RunId, problem::Problem, text::unknown_name_message},
        job::{
            DisabledReason, Job, JobChange, JobChangeKind, JobDefinition, health::Health, spec::JobSpec,
            trigger::source::EventSource,
        },
        message::notice::{Audience, FaultKey, Notice},
    },
    store::{
        self, Result,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
    },
};

/// Logs the change from `old` to `new`, where `None` means that the job does not exist. Nothing is logged unless the
/// job was added, removed, edited, enabled or disabled.
pub fn log_change(tx: &Tx, old: Option<&Job>, new: Option<&Job>, by: &str) -> Result<()> {
    let (kind, job) = match (old.filter(|old| old.removed_at.is_none()), new) {
        (None, Some(new)) => (JobChangeKind::Added, new),
        (Some(old), None) => (JobChangeKind::Removed, old),
        (Some(old), Some(new)) if old.definition.spec != new.definition.spec => (JobChangeKind::Edited, new),
        (Some(old), Some(new)) if old.disabled.is_some() != new.disabled.is_some() => {
            (if new.disabled.is_some() { JobChangeKind::Disabled } else { JobChangeKind::Enabled }, new)
        }
        _ => return Ok(()),
    };
    tx.fenced(
        "INSERT INTO job_changes (job, at, made_by, verb, spec) VALUES ($1, $2, $3, $4, $5)",
        &[&job.definition.name, &tx.now, &by, &kind, &Json(&job.definition.spec)],
    )
}

/// Inserts a job, and returns `false` if one with that name already exists.
pub fn insert(tx: &Tx, job @ Job { anchor, next_at, disabled, .. }: &Job) -> Result<bool> {
    let JobDefinition { name, source, spec, timing, enabled, keep, creator, pinned_gateway, .. } = &job.definition;
    let creator = creator.as_ref().map(Json);
    tx.publish(Change::Job { name: name.clone() });
    let is_new = tx.execute(
        "INSERT INTO jobs (name, source, spec, timing, defined_enabled, keep, anchor, next_at, disabled, creator, pin, revision)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 0) ON CONFLICT DO NOTHING",
        &[name, source, &Json(spec), &Json(timing), enabled, keep, anchor, next_at, disabled, &creator, pinned_gateway],
    )?;
    if is_new {
        doubt_inherited_history(tx, name)?;
    }
    if is_new && job.definition.event_binding.is_some() {
        set_event_binding(tx, &job.definition)?;
        watches::start_reading(tx, job)?;
        expectations::sync_with_job(tx, None, job)?;
    }
    Ok(is_new)
}

/// Marks the older part of the history that a new job inherits with its name as doubtful. No job was there to note
/// which of those runs were pruned.
fn doubt_inherited_history(tx: &Tx, name: &str) -> Result<()> {
    if tx.scalar::<i64>("SELECT seq FROM runs WHERE job = $1 LIMIT 1", &[&name])?.is_none() {
        return Ok(());
    }
    let until = tx.now - settings::retention(tx)?.trusted_age();
    tx.fenced("UPDATE jobs SET doubtful_until = $2 WHERE name = $1", &[&name, &until])
}

/// Records on its job when a run that has just ended had succeeded, and how long it took. These outlive the run.
pub fn record_outcome(tx: &Tx, name: &str, run: &RunId, has_succeeded: bool) -> Result<()> {
    tx.execute(
        "UPDATE jobs SET last_success_at = CASE WHEN $3 THEN $4 ELSE last_success_at END,
                         last_duration = coalesce((SELECT ended_at - started_at FROM runs WHERE id = $2), last_duration)
         WHERE name = $1",
        &[&name, run, &has_succeeded, &tx.now],
    )
    .map(drop)
}

/// Stores the job's event binding, and the values by which jobs are looked up by their event source.
pub fn set_event_binding(tx: &Tx, job: &JobDefinition) -> Result<()> {
    tx.fenced(
        "UPDATE jobs SET intake = $2, fed_by = $3 WHERE name = $1",
        &[&job.name, &job.event_binding.as_deref().map(Json), &job.event_source().map(EventSource::origin)],
    )?;
    upstreams::sync_with_job(tx, job)
}

pub fn read(row: &Row) -> Result<Job> {
    Ok(Job {
        definition: JobDefinition {
            name: row.get("name")?,
            source: row.get("source")?,
            spec: row.json("spec")?,
            timing: row.json("timing")?,
            enabled: row.get("defined_enabled")?,
            keep: row.get("keep")?,
            creator: row.optional_json("creator")?,
            pinned_gateway: row.get("pin")?,
            event_binding: row.optional_json("intake")?.map(Box::new),
        },
        anchor: row.get("anchor")?,
        next_at: row.get("next_at")?,
        last_due_at: row.get("last_due_at")?,
        disabled: row.get("disabled")?,
        removed_at: row.get("removed_at")?,
        revision: row.get("revision")?,
    })
}

/// Looks up a job, even one that is marked as removed. The inner error says why its row cannot be read.
pub fn find(tx: &Tx, name: &str) -> Result<Option<Result<Job>>> {
    tx.first("SELECT * FROM jobs WHERE name = $1", &[&name], |row| Ok(read(row)))
}

/// Returns the job even if it is marked as removed, or `None` if it does not exist or its row cannot be read.
pub fn find_readable(tx: &Tx, name: &str) -> Result<Option<Job>> {
    Ok(find(tx, name)?.and_then(Result::ok))
}

/// Returns the job, or a not-found error if it does not exist or is marked as removed.
pub fn require(tx: &Tx, name: &str) -> Result<Job> {
    tx.first("SELECT * FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&name], read)?
        .ok_or_else(|| no_such_job(tx, name))
}

/// Returns the name of the only job that `name` means if its case is ignored, or else `name` itself. A phone writes the
/// first letter of a word as a capital.
pub fn spelling_of(tx: &Tx, name: &str) -> Result<String> {
    let similar = "SELECT name FROM jobs WHERE lower(name) = lower($1) AND removed_at IS NULL LIMIT 2";
    Ok(<[String; 1]>::try_from(tx.column(similar, &[&name])?).map_or_else(|_| name.to_owned(), |[only]| only))
}

/// Returns the not-found error for a job name, which suggests a similar name if there is one.
pub fn no_such_job(tx: &Tx, name: &str) -> store::StoreError {
    match tx.column::<String>("SELECT name FROM jobs WHERE removed_at IS NULL", &[]) {
        Ok(names) => {
            Problem::not_found(unknown_name_message("job", name, names)).hint("See `tend jobs list --all`.").into()
        }
        Err(error) => error,
    }
}

pub fn all_readable(tx: &Tx) -> Result<Vec<Job>> {
    Ok(tx.all("SELECT * FROM jobs", &[], |row| Ok(read(row).ok()))?.into_iter().flatten().collect())
}

/// Returns the readable jobs that agents have created, ordered by name.
pub fn created_by_agents(tx: &Tx) -> Result<Vec<Job>> {
    let jobs = tx.all("SELECT * FROM jobs WHERE source = 'agent' ORDER BY name", &[], |row| Ok(read(row).ok()))?;
    Ok(jobs.into_iter().flatten().collect())
}

/// Clears the job's schedule fault, if it has one, and reports the recovery to the owner.
pub fn clear_schedule_fault(tx: &Tx, name: &str) -> Result<()> {
    let notice = Notice::about_job(Audience::Owner, name, format!("The schedule of job \"{name}\" works again."));
    outbox::report_recovery(tx, &FaultKey::Schedule(name.to_owned()), &notice)
}

/// Returns the job's health. An unreadable value counts as the default, because damage to these counters is no reason
/// to stop the job.
pub fn health(tx: &Tx, name: &str) -> Result<Health> {
    let stored = tx.first("SELECT health FROM jobs WHERE name = $1", &[&name], |row| Ok(row.json("health").ok()))?;
    Ok(stored.flatten().unwrap_or_default())
}

pub fn set_health(tx: &Tx, name: &str, health: &Health) -> Result<()> {
    tx.execute("UPDATE jobs SET health = $2 WHERE name = $1", &[&name, &Json(health)]).map(drop)
}

/// Moves the job's cursor for any reason other than an admission. This increments the job's revision, so an admission
/// that was planned from the old cursor fails its fence.
pub fn move_cursor(tx: &Tx, name: &str, next_at: Option<Timestamp>, last_due_at: Option<Timestamp>) -> Result<()> {
    tx.publish(Change::Job { name: name.to_owned() });
    tx.fenced(
        "UPDATE jobs SET next_at = $2, last_due_at = $3, last_skip = NULL, revision = revision + 1 WHERE name = $1",
        &[&name, &next_at, &last_due_at],
    )
}

/// Disables a one-shot whose slot at `due_at` has had its run, unless the job has since been given a new time.
pub fn retire_one_shot(tx: &Tx, job: &str, due_at: Timestamp, why: DisabledReason) -> Result<()> {
    tx.publish(Change::Job { name: job.to_owned() });
    tx.execute(
        "UPDATE jobs SET disabled = $3, revision = revision + 1 WHERE name = $1 AND anchor = $2 AND next_at IS NULL",
        &[&job, &due_at, &why],
    )
    .map(drop)
}

/// Marks a one-shot as done if it was disabled as failed, skipped or interrupted.
pub fn mark_one_shot_done(tx: &Tx, job: &str) -> Result<()> {
    let mark_done = "UPDATE jobs SET disabled = 'done', revision = revision + 1
                WHERE name = $1 AND disabled || '' IN ('failed', 'skipped', 'interrupted')";
    if tx.execute(mark_done, &[&job])? {
        tx.publish(Change::Job { name: job.to_owned() });
    }
    Ok(())
}

/// Deletes the one-shot job of `run` once the job is done and the run's result has been delivered, unless the job has
/// `keep` set.
pub fn delete_if_done(tx: &Tx, run: &RunId) -> Result<()> {
    let done = tx.scalar(
        "SELECT name FROM jobs WHERE disabled || '' = 'done' AND NOT keep
           AND (name, anchor) = (SELECT job, due_at FROM runs WHERE id = $1 AND once)
           AND NOT EXISTS (SELECT 1 FROM messages WHERE run = $1 AND NOT notice AND status <> 'delivered')",
        &[run],
    )?;
    let Some(name) = done else { return Ok(()) };
    tx.execute("DELETE FROM jobs WHERE name = $1", &[&name])?;
    tx.publish(Change::Job { name });
    Ok(())
}

/// Reads a row of `job_changes`.
pub fn read_change(row: &Row) -> Result<JobChange> {
    Ok(JobChange {
        job: row.get("job")?,
        at: row.get("at")?,
        by: row.get("made_by")?,
        change: row.get("verb")?,
        keys: row.json::<JobSpec>("spec")?.keys().into(),
    })
}
