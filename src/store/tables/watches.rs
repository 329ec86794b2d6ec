//! The watched commands that may be running, and how far each mailbox has been read.

use super::{
    backlog, boots, faults,
    gateways::{self, Leavings},
};
use crate::{
    bus::Change,
    domain::{
        base::id::WatchId,
        job::{
            Disabled, Job,
            trigger::{
                event::BACKLOG,
                watch::{Position, Watch},
            },
        },
        message::notice::Cause,
        run::journal::Child,
    },
    store::{Result, db::tx::Tx},
};

/// A watched command that may be running.
pub struct Watching {
    pub id: WatchId,
    pub child: Option<Child>,
}

pub fn position(tx: &Tx, job: &str) -> Result<Option<Position>> {
    tx.first("SELECT history, read_until FROM jobs WHERE name = $1 AND read_until IS NOT NULL", &[&job], |row| {
        Ok(Position { history: row.get("history")?, read_until: row.get("read_until")? })
    })
}

/// Returns the watched commands whose owners fall within `scope`.
pub fn abandoned(tx: &Tx, scope: Leavings) -> Result<Vec<Watching>> {
    let excluded_owners = gateways::spared(tx, scope)?;
    let all = tx.all("SELECT id, child, owner FROM watches", &[], |row| {
        Ok((Watching { id: row.get("id")?, child: row.json("child").ok() }, row.get("owner")?))
    })?;
    Ok(all.into_iter().filter(|(_, owner)| !excluded_owners.contains(owner)).map(|(command, _)| command).collect())
}

/// Stores how far the job's mailbox has been read. Fails with `StoreError::Fenced` if the job has since been disabled
/// or reads another mailbox.
pub fn set_position(tx: &Tx, Watch { job, anchor, .. }: &Watch, position: &Position) -> Result<()> {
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
pub fn follow_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let is_switched_off =
        old.disabled.is_none() && matches!(job.disabled, Some(Disabled::Operator | Disabled::Definition));
    let is_behind = tx.scalar::<String>("SELECT watch_error FROM jobs WHERE name = $1", &[name])?.is_some()
        || position(tx, name)?.is_some_and(|position| position.is_behind(tx.now))
        || backlog::length(tx, name)? >= BACKLOG
        || boots::is_safe_mode(tx)?;
    if is_switched_off && !is_behind || old.was_away(tx.now) || job.definition.timing != old.definition.timing {
        tx.execute("UPDATE jobs SET history = NULL, read_until = NULL WHERE name = $1", &[name])?;
    }
    if is_switched_off || !old.is_on() && job.is_on() || job.definition.feed() != old.definition.feed() {
        set_error(tx, name, None)?;
        faults::forget(tx, &Cause::Watch(name.clone()))?;
    }
    start_reading(tx, job)
}

/// Returns the watch that a job needs, or `None` if the job has no event source, is inactive or has already fired.
pub fn watch_of(job: Job) -> Option<Watch> {
    let is_wanted = job.is_on() && !job.is_spent();
    let intake = *job.definition.intake.filter(|_| is_wanted)?;
    Some(Watch { job: job.definition.name, anchor: job.anchor, intake })
}

pub fn set_error(tx: &Tx, job: &str, error: Option<&String>) -> Result<()> {
    let set = "UPDATE jobs SET watch_error = $2 WHERE name = $1 AND coalesce(watch_error, '') <> coalesce($2, '')";
    if tx.execute(set, &[&job, &error])? {
        tx.announce(Change::Job { name: job.to_owned() });
    }
    Ok(())
}
