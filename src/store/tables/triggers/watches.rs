//! Reads the watched commands that may be running, and stores each event source's read position and error.

use super::backlog;
use crate::{
    bus::Change,
    domain::{
        base::id::WatchId,
        job::{
            DisabledReason, Job,
            trigger::{
                event::MAX_BACKLOG_EVENTS,
                watch::{MailboxPosition, Watch},
            },
        },
        message::notice::FaultKey,
        run::journal::ChildIdentity,
    },
    store::{
        Result,
        db::tx::{Row, Tx},
        tables::{
            boots, faults,
            gateways::{self, RecoveryScope},
        },
    },
};

/// A watched command that may be running.
pub struct WatchedCommand {
    pub id: WatchId,
    pub child: Option<ChildIdentity>,
}

/// Reads a row of `watches`. Returns `None` if its event binding is unreadable.
pub fn read(row: &Row) -> Result<Option<Watch>> {
    let (job, anchor) = (row.get("job")?, row.get("anchor")?);
    Ok(row.json("intake").ok().map(|event_binding| Watch { job, anchor, event_binding }))
}

pub fn position(tx: &Tx, job: &str) -> Result<Option<MailboxPosition>> {
    tx.first("SELECT history, read_until FROM jobs WHERE name = $1 AND read_until IS NOT NULL", &[&job], |row| {
        Ok(MailboxPosition { history: row.get("history")?, read_until: row.get("read_until")? })
    })
}

/// Returns the watched commands whose owners fall within `scope`.
pub fn abandoned(tx: &Tx, scope: RecoveryScope) -> Result<Vec<WatchedCommand>> {
    let excluded_owners = gateways::excluded_owners(tx, scope)?;
    let all = tx.all("SELECT id, child, owner FROM watches", &[], |row| {
        Ok((WatchedCommand { id: row.get("id")?, child: row.json("child").ok() }, row.get("owner")?))
    })?;
    Ok(all.into_iter().filter(|(_, owner)| !excluded_owners.contains(owner)).map(|(command, _)| command).collect())
}

/// Stores how far the job's mailbox has been read. Fails with `StoreError::Fenced` if the job has since been disabled
/// or reads another mailbox.
pub fn set_position(tx: &Tx, Watch { job, anchor, .. }: &Watch, position: &MailboxPosition) -> Result<()> {
    tx.fenced(
        "UPDATE jobs SET history = $3, read_until = $4 WHERE name = $1 AND anchor = $2 AND disabled IS NULL",
        &[job, anchor, &position.history, &position.read_until],
    )
}

/// Sets the read position of an enabled Gmail job to now, unless it already has one.
pub fn start_reading(tx: &Tx, job: &Job) -> Result<()> {
    let start = "UPDATE jobs SET read_until = $2 WHERE name = $1 AND fed_by = 'gmail' AND read_until IS NULL AND disabled IS NULL";
    tx.execute(start, &[&job.definition.name, &tx.now]).map(drop)
}

/// Updates a job's read position and source error after the job has changed. Mail that arrives while a person has the
/// job disabled never triggers it. However, a job that was already behind when it was disabled keeps its position.
pub fn sync_with_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let is_switched_off =
        old.disabled.is_none() && matches!(job.disabled, Some(DisabledReason::Operator | DisabledReason::Definition));
    let is_behind = tx.scalar::<String>("SELECT watch_error FROM jobs WHERE name = $1", &[name])?.is_some()
        || position(tx, name)?.is_some_and(|position| position.is_behind(tx.now))
        || backlog::length(tx, name)? >= MAX_BACKLOG_EVENTS
        || boots::is_safe_mode(tx)?;
    if is_switched_off && !is_behind
        || old.is_past_removal_grace(tx.now)
        || job.definition.timing != old.definition.timing
    {
        tx.execute("UPDATE jobs SET history = NULL, read_until = NULL WHERE name = $1", &[name])?;
    }
    if is_switched_off
        || !old.is_active() && job.is_active()
        || job.definition.event_source() != old.definition.event_source()
    {
        set_error(tx, name, None)?;
        faults::delete(tx, &FaultKey::Watch(name.clone()))?;
    }
    start_reading(tx, job)
}

/// Returns the watch that a job needs, or `None` if the job has no event source, is inactive or has already fired.
pub fn wanted_watch(job: Job) -> Option<Watch> {
    let is_wanted = job.is_active() && !job.has_fired();
    let event_binding = *job.definition.event_binding.filter(|_| is_wanted)?;
    Some(Watch { job: job.definition.name, anchor: job.anchor, event_binding })
}

pub fn set_error(tx: &Tx, job: &str, error: Option<&String>) -> Result<()> {
    let set = "UPDATE jobs SET watch_error = $2 WHERE name = $1 AND coalesce(watch_error, '') <> coalesce($2, '')";
    if tx.execute(set, &[&job, &error])? {
        tx.publish(Change::Job { name: job.to_owned() });
    }
    Ok(())
}
