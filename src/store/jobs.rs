//! Reads job rows and changes their state.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Page, Paging, Result, Store, backlog, delegation, notices,
    page::Item,
    pause,
    skips::{self, Why},
    tx::{Row, Tx},
    value::Json,
    watches,
};
use crate::{
    bus::Change,
    calendar::Moment,
    domain::{
        health::Health,
        heartbeat::LastAlert,
        id::RunId,
        intake::Feed,
        job::{Definition, Disabled, Job, Source},
        notice::{Audience, Cause, Notice},
        pause::Pause,
        problem::Problem,
        run::Status,
        text::unknown,
    },
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobFilter {
    /// Include heartbeats.
    pub all: bool,
    /// List only the jobs whose name contains this text.
    pub search: String,
    /// List only disabled jobs, leaving out one-shots that are done.
    pub disabled: bool,
}

/// A job together with the current state that listings show for it.
pub struct ListedJob {
    pub job: Job,
    pub last_status: Option<Status>,
    pub health: Health,
    /// How many events are open in the job's backlog.
    pub backlog: i64,
    /// The error that stops the job's event source from producing events.
    pub watch_error: Option<String>,
    /// The job's oldest run that has not ended.
    pub open_run: Option<RunId>,
    pub pause: Option<Pause>,
}

impl Store {
    pub async fn job(&self, name: String) -> Result<ListedJob> {
        self.read(move |tx: &Tx| listed(tx, require(tx, &name)?)).await
    }

    /// Returns the job even if it is marked as removed, or `None` if it does not exist or cannot be read.
    pub async fn find_job(&self, name: String) -> Result<Option<Job>> {
        self.read(move |tx: &Tx| readable(tx, &name)).await
    }

    /// Returns a page of the jobs that match the filter, ordered by name. A job that cannot be read is left out, and
    /// `Store::overview` reports it instead.
    pub async fn jobs(
        &self,
        JobFilter { all, search, disabled }: JobFilter,
        paging: Paging,
    ) -> Result<Page<ListedJob>> {
        self.read(move |tx: &Tx| {
            let page = paging.fill(
                tx,
                "SELECT * FROM jobs WHERE name > $1 AND removed_at IS NULL AND ($2 OR source <> 'heartbeat')
                   AND ($4 = '' OR replace(lower(name), $4, '') <> lower(name)) AND (NOT $5 OR disabled <> 'done')
                 ORDER BY name LIMIT $3",
                &[
                    &paging.cursor.as_deref().unwrap_or_default(),
                    &all,
                    &paging.rows(),
                    &search.trim().to_ascii_lowercase(),
                    &disabled,
                ],
                |row| {
                    Ok(Item { item: read(row).ok(), cursor: row.get("name")?, bytes: row.get::<String>("spec")?.len() })
                },
            )?;
            let items = page.items.into_iter().flatten().map(|job| listed(tx, job)).collect::<Result<_>>()?;
            Ok(Page { items, next: page.next })
        })
        .await
    }

    /// Returns the job's last remark, which is text that was sent although the model wrote the quiet token beside it.
    pub async fn last_remark(&self, name: String) -> Result<Option<LastAlert>> {
        self.read(move |tx: &Tx| {
            tx.first("SELECT remark, remarked_at FROM jobs WHERE name = $1 AND remark IS NOT NULL", &[&name], |row| {
                Ok(LastAlert { text: row.get("remark")?, at: row.get("remarked_at")? })
            })
        })
        .await
    }

    pub async fn jobs_of_agents(&self) -> Result<Vec<Job>> {
        self.read(of_agents).await
    }

    /// Disables a job that cannot be read, so that it does not hold up the others.
    pub async fn set_job_aside(&self, name: String, cause: String) -> Result<()> {
        self.write("set_job_aside", move |tx: &Tx| {
            // A reload may have restored the job since the caller failed to read it.
            if readable(tx, &name)?.is_some() {
                return Ok(());
            }
            let set_aside = "UPDATE jobs SET disabled = 'unreadable', next_at = NULL, revision = revision + 1
                             WHERE name = $1 AND coalesce(disabled, '') <> 'unreadable'";
            if !tx.execute(set_aside, &[&name])? {
                return Ok(());
            }
            tx.announce(Change::Job { name: name.clone() });
            let text = format!(
                "Job \"{name}\" is set aside, and will not run: {cause}\n\
                 If the config declares it, `tend reload` restores it. Otherwise `tend jobs remove {name}`, and add it again."
            );
            notices::send(tx, &Notice::about_job(Audience::Owner, &name, text))
        })
        .await
    }

    /// Records that the job's schedule could not be computed, and disables the job after too many such errors. Until
    /// then its cursor does not move. The error is ignored if the job has changed since `revision`, because that change
    /// may have fixed it.
    pub async fn note_schedule_error(&self, name: String, revision: i64, cause: String) -> Result<()> {
        self.write("note_schedule_error", move |tx: &Tx| {
            if tx.scalar("SELECT revision FROM jobs WHERE name = $1", &[&name])? != Some(revision) {
                return Ok(());
            }
            let mut health = health(tx, &name)?;
            let should_disable = health.note_schedule_error(tx.now);
            set_health(tx, &name, &health)?;
            if !should_disable {
                return Ok(());
            }
            // A heartbeat is only reported and never disabled, because no command could enable it again.
            if tx.scalar("SELECT source FROM jobs WHERE name = $1", &[&name])? == Some(Source::Heartbeat) {
                let text = format!("Job \"{name}\" waits until its schedule can be worked out again: {cause}");
                let notice = Notice::about_job(Audience::Owner, &name, text);
                return notices::fault(tx, &Cause::Schedule(name.clone()), &notice);
            }
            let text = format!(
                "Job \"{name}\" is disabled, as its schedule cannot be worked out: {cause}\n\
                 Once that is mended: `tend jobs enable {name}`."
            );
            disable(tx, &name, Disabled::ScheduleError, &Notice::about_job(Audience::Owner, &name, text))
        })
        .await
    }
}

/// Inserts a job, and returns `false` if one with that name already exists.
pub(super) fn insert(tx: &Tx, job @ Job { anchor, next_at, disabled, .. }: &Job) -> Result<bool> {
    let Definition { name, source, spec, timing, enabled, keep, creator, pin, .. } = &job.definition;
    let creator = creator.as_ref().map(Json);
    tx.announce(Change::Job { name: name.clone() });
    let is_new = tx.execute(
        "INSERT INTO jobs (name, source, spec, timing, defined_enabled, keep, anchor, next_at, disabled, creator, pin, revision)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 0) ON CONFLICT DO NOTHING",
        &[name, source, &Json(spec), &Json(timing), enabled, keep, anchor, next_at, disabled, &creator, pin],
    )?;
    if is_new && job.definition.intake.is_some() {
        set_intake(tx, &job.definition)?;
        watches::start_reading(tx, job)?;
    }
    Ok(is_new)
}

/// Stores the job's event binding, and the columns by which jobs are looked up by their event source.
pub(super) fn set_intake(tx: &Tx, job: &Definition) -> Result<()> {
    tx.fenced(
        "UPDATE jobs SET intake = $2, fed_by = $3, follows = $4 WHERE name = $1",
        &[&job.name, &job.intake.as_deref().map(Json), &job.feed().map(Feed::origin), &job.spec.after],
    )
}

/// Replaces `old` with `job`, and updates the slots, health, runs, watch and backlog that the change affects. The write
/// is fenced by the revision of `old`.
pub(super) fn update(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let Definition { name, source, spec, timing, enabled, keep, creator, pin, .. } = &job.definition;
    // Slots that were due under the old definition are recorded as missed if the new one will never admit them.
    let unstaggered = |job: &Job| job.next_at.map(|at| at - job.definition.timing.stagger);
    let keeps_its_slots = unstaggered(job) == unstaggered(old) || timing.is_once() && job.anchor == old.anchor;
    if !keeps_its_slots && old.removed_at.is_none() {
        skips::record_due(tx, old, tx.now, Why::missed("its job was changed or stopped before it could be admitted"))?;
    }
    // The old slots had different times, so their runs cannot tell a backfill which of the new slots took effect.
    if *timing != old.definition.timing && old.last_due_at.is_some() {
        tx.execute("UPDATE jobs SET doubtful_until = $2 WHERE name = $1", &[name, &tx.now])?;
    }
    if *spec != old.definition.spec || old.disabled.is_some() && job.disabled.is_none() {
        set_health(tx, name, &Health::default())?;
    }
    if *timing != old.definition.timing {
        mend_schedule(tx, name)?;
    }
    tx.announce(Change::Job { name: name.clone() });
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
            pin,
        ],
    )?;
    if *pin != old.definition.pin {
        tx.execute("UPDATE runs SET pin = $2 WHERE job = $1", &[name, pin])?;
        delegation::follow_pins(tx)?;
    }
    let is_moved = old.definition.timing.is_once() && job.anchor != old.anchor;
    if is_moved || job.disabled.is_some() || job.removed_at.is_some() {
        skips::withdraw_unstarted(tx, name)?;
    }
    if job.definition.intake.is_some() || old.definition.intake.is_some() {
        set_intake(tx, &job.definition)?;
        watches::follow_job(tx, old, job)?;
        backlog::follow_job(tx, old, job)?;
    }
    Ok(())
}

pub(super) fn read(row: &Row) -> Result<Job> {
    Ok(Job {
        definition: Definition {
            name: row.get("name")?,
            source: row.get("source")?,
            spec: row.json("spec")?,
            timing: row.json("timing")?,
            enabled: row.get("defined_enabled")?,
            keep: row.get("keep")?,
            creator: row.optional_json("creator")?,
            pin: row.get("pin")?,
            intake: row.optional_json("intake")?.map(Box::new),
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
pub(super) fn find(tx: &Tx, name: &str) -> Result<Option<Result<Job>>> {
    tx.first("SELECT * FROM jobs WHERE name = $1", &[&name], |row| Ok(read(row)))
}

/// Returns the job even if it is marked as removed, or `None` if it does not exist or its row cannot be read.
pub(super) fn readable(tx: &Tx, name: &str) -> Result<Option<Job>> {
    Ok(find(tx, name)?.and_then(Result::ok))
}

/// Returns the job, or a not-found error if it does not exist or is marked as removed.
pub(super) fn require(tx: &Tx, name: &str) -> Result<Job> {
    tx.first("SELECT * FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&name], read)?
        .ok_or_else(|| no_such_job(tx, name))
}

/// Returns the not-found error for a job name, which suggests a similar name if there is one.
pub(super) fn no_such_job(tx: &Tx, name: &str) -> super::StoreError {
    match tx.column::<String>("SELECT name FROM jobs WHERE removed_at IS NULL", &[]) {
        Ok(names) => Problem::not_found(unknown("job", name, names)).hint("See `tend jobs list --all`.").into(),
        Err(error) => error,
    }
}

pub(super) fn listed(tx: &Tx, job: Job) -> Result<ListedJob> {
    let name = &job.definition.name;
    let latest = "SELECT status FROM runs WHERE job = $1 ORDER BY seq DESC LIMIT 1";
    let (backlog, watch_error) = match job.definition.intake {
        Some(_) => (backlog::length(tx, name)?, tx.scalar("SELECT watch_error FROM jobs WHERE name = $1", &[name])?),
        None => (0, None),
    };
    let oldest_open =
        "SELECT id FROM runs WHERE seq = (SELECT min(seq + 0) FROM runs WHERE job = $1 AND ended_at IS NULL)";
    Ok(ListedJob {
        last_status: tx.scalar(latest, &[name])?,
        health: health(tx, name)?,
        backlog,
        watch_error,
        open_run: tx.scalar(oldest_open, &[name])?,
        pause: pause::in_force(tx)?,
        job,
    })
}

pub(super) fn all_readable(tx: &Tx) -> Result<Vec<Job>> {
    Ok(tx.all("SELECT * FROM jobs", &[], |row| Ok(read(row).ok()))?.into_iter().flatten().collect())
}

/// Returns the readable jobs that agents have created, ordered by name.
pub(super) fn of_agents(tx: &Tx) -> Result<Vec<Job>> {
    let jobs = tx.all("SELECT * FROM jobs WHERE source = 'agent' ORDER BY name", &[], |row| Ok(read(row).ok()))?;
    Ok(jobs.into_iter().flatten().collect())
}

/// Clears the job's schedule fault, if it has one, and reports the recovery to the owner.
pub(super) fn mend_schedule(tx: &Tx, name: &str) -> Result<()> {
    let notice = Notice::about_job(Audience::Owner, name, format!("The schedule of job \"{name}\" works again."));
    notices::mend(tx, &Cause::Schedule(name.to_owned()), &notice)
}

/// Returns the job's health. An unreadable value counts as the default, because damage to these counters is no reason
/// to stop the job.
pub(super) fn health(tx: &Tx, name: &str) -> Result<Health> {
    let stored = tx.first("SELECT health FROM jobs WHERE name = $1", &[&name], |row| Ok(row.json("health").ok()))?;
    Ok(stored.flatten().unwrap_or_default())
}

pub(super) fn set_health(tx: &Tx, name: &str, health: &Health) -> Result<()> {
    tx.execute("UPDATE jobs SET health = $2 WHERE name = $1", &[&name, &Json(health)]).map(drop)
}

/// Moves the job's cursor for any reason other than an admission. This increments the job's revision, so an admission
/// that was planned from the old cursor fails its fence.
pub(super) fn move_cursor(tx: &Tx, name: &str, next_at: Option<Moment>, last_due_at: Option<Moment>) -> Result<()> {
    tx.announce(Change::Job { name: name.to_owned() });
    tx.fenced(
        "UPDATE jobs SET next_at = $2, last_due_at = $3, last_skip = NULL, revision = revision + 1 WHERE name = $1",
        &[&name, &next_at, &last_due_at],
    )
}

/// Disables a job and sends `notice`. Does nothing if the job is unreadable, is already disabled, or would never fire
/// again.
pub(super) fn disable(tx: &Tx, name: &str, why: Disabled, notice: &Notice) -> Result<()> {
    let can_fire_again = |old: &Job| old.next_at.is_some() || old.definition.intake.is_some() && old.is_on();
    let Some(old) = readable(tx, name)?.filter(|old| old.disabled.is_none() && can_fire_again(old)) else {
        return Ok(());
    };
    update(tx, &old, &old.clone().disable(why))?;
    notices::forget(tx, &Cause::Job(name.to_owned()))?;
    notices::send(tx, notice)
}

/// Disables a one-shot whose slot at `due_at` has had its run, unless the job has since been given a new time.
pub(super) fn retire(tx: &Tx, job: &str, due_at: Moment, why: Disabled) -> Result<()> {
    tx.announce(Change::Job { name: job.to_owned() });
    tx.execute(
        "UPDATE jobs SET disabled = $3, revision = revision + 1 WHERE name = $1 AND anchor = $2 AND next_at IS NULL",
        &[&job, &due_at, &why],
    )
    .map(drop)
}

/// Marks a one-shot as done if it was disabled as failed, skipped or interrupted.
pub(super) fn mend_one_shot(tx: &Tx, job: &str) -> Result<()> {
    let mark_done = "UPDATE jobs SET disabled = 'done', revision = revision + 1
                WHERE name = $1 AND disabled || '' IN ('failed', 'skipped', 'interrupted')";
    if tx.execute(mark_done, &[&job])? {
        tx.announce(Change::Job { name: job.to_owned() });
    }
    Ok(())
}

/// Deletes a job and its fault state, and withdraws its backlog. The history of its runs is kept.
pub(super) fn delete(tx: &Tx, name: &str) -> Result<()> {
    tx.execute("DELETE FROM jobs WHERE name = $1", &[&name])?;
    backlog::withdraw(tx, name)?;
    let fault_kinds = [Cause::Job, Cause::Schedule, Cause::Backlog, Cause::Echo, Cause::Watch];
    fault_kinds.iter().try_for_each(|kind| notices::forget(tx, &kind(name.to_owned())))
}

/// Deletes the one-shot job of `run` once the job is done and the run's result has been delivered, unless the job has
/// `keep` set.
pub(super) fn delete_if_done(tx: &Tx, run: &RunId) -> Result<()> {
    let done = tx.scalar(
        "SELECT name FROM jobs WHERE disabled || '' = 'done' AND NOT keep
           AND (name, anchor) = (SELECT job, due_at FROM runs WHERE id = $1 AND once)
           AND NOT EXISTS (SELECT 1 FROM messages WHERE run = $1 AND NOT notice AND status <> 'delivered')",
        &[run],
    )?;
    let Some(name) = done else { return Ok(()) };
    tx.execute("DELETE FROM jobs WHERE name = $1", &[&name])?;
    tx.announce(Change::Job { name });
    Ok(())
}
