//! Tracks the event sources that Tend watches itself: which should be watched, which commands may be running, and how
//! far each mailbox has been read.

use super::{
    Result, Store, StoreError, agreement, arrivals, backlog, boots, effects,
    gateways::{self, Leavings},
    jobs, notices, pause,
    tx::Tx,
    value::Json,
};
use crate::{
    bus::Change,
    domain::{
        arrival::{Arrival, BACKLOG},
        effect::Effect,
        id::WatchId,
        intake::Feed,
        job::{Disabled, Job},
        journal::Child,
        notice::Cause,
        watch::{self, Position, Watch},
    },
};

/// A watched command that may be running.
pub struct Watching {
    pub id: WatchId,
    pub child: Option<Child>,
}

impl Store {
    /// Returns the sources that this gateway should watch, which in safe mode is none. A pause holds back an `on_exit`
    /// command that has not started. Other sources continue, and their events wait.
    pub async fn wanted_watches(&self) -> Result<Vec<Watch>> {
        self.read(|tx: &Tx| {
            let is_paused = pause::in_force(tx)?.is_some_and(|pause| pause.holds(false));
            let wanted = "SELECT * FROM jobs WHERE fed_by IN ('stream', 'on_exit', 'gmail') AND NOT $1
                            AND (fed_by <> 'on_exit' OR NOT $2 OR name IN (SELECT job FROM watches))
                            AND coalesce(pin = $3, TRUE)";
            let is_safe_mode = boots::is_safe_mode(tx)?;
            let own_name = agreement::own_name(tx)?;
            let jobs = tx.all(wanted, &[&is_safe_mode, &is_paused, &own_name], |row| Ok(jobs::read(row).ok()))?;
            Ok(jobs.into_iter().flatten().filter_map(watch_of).collect())
        })
        .await
    }

    /// Records that a watched command is about to start, and must be called before it does. Returns `None` if the job
    /// no longer wants this watch.
    pub async fn begin_watch(&self, watch: Watch) -> Result<Option<WatchId>> {
        self.write("begin_watch", move |tx: &Tx| {
            let Watch { job, anchor, intake } = &watch;
            // The end of the job's previous watch may not have been stored.
            tx.scalar("SELECT id FROM watches WHERE job = $1", &[job])?.map_or(Ok(()), |last| end(tx, &last, None))?;
            if !jobs::readable(tx, job)?.and_then(watch_of).is_some_and(|wanted| watch.goes_on_as(&wanted)) {
                return Ok(None);
            }
            let id = WatchId::random();
            let begin = "INSERT INTO watches (id, job, anchor, intake, owner) VALUES ($1, $2, $3, $4, $5)";
            tx.fenced(begin, &[&id, job, anchor, &Json(intake), &tx.gateway]).map(|()| Some(id))
        })
        .await
    }

    pub async fn note_watched_child(&self, id: WatchId, child: Option<Child>) -> Result<()> {
        self.write("note_watched_child", move |tx: &Tx| {
            tx.fenced("UPDATE watches SET child = $2 WHERE id = $1", &[&id, &child.as_ref().map(Json)])
        })
        .await
    }

    /// Ends the watch of a stream that has exited, or of any command that was interrupted.
    pub async fn end_watch(&self, id: WatchId) -> Result<()> {
        self.write("end_watch", move |tx: &Tx| end(tx, &id, None)).await
    }

    /// Ends the watch of an `on_exit` command and admits its exit as the job's event.
    pub async fn admit_exit(&self, id: WatchId, exit: Arrival) -> Result<()> {
        self.insist("admit_exit", move |tx: &Tx| end(tx, &id, Some(&exit))).await
    }

    pub async fn watch_of_job(&self, job: String) -> Result<Option<WatchId>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT id FROM watches WHERE job = $1", &[&job])).await
    }

    /// Returns the watched commands that this gateway has to recover within `scope`.
    pub async fn abandoned_watches(&self, scope: Leavings) -> Result<Vec<Watching>> {
        self.read(move |tx: &Tx| abandoned(tx, scope)).await
    }

    /// Sets or clears the error of a job's event source, and applies `effect`. The error stays until a later call
    /// clears it.
    pub async fn note_watch(&self, job: String, error: Option<String>, effect: Option<Effect>) -> Result<()> {
        self.write("note_watch", move |tx: &Tx| {
            set_error(tx, &job, error.as_ref())?;
            effects::apply(tx, &effect)
        })
        .await
    }

    /// Returns how far the job's mailbox has been read. Fails with `StoreError::Fenced` if the job has no read
    /// position.
    pub async fn mail_position(&self, job: String) -> Result<Position> {
        self.read(move |tx: &Tx| position(tx, &job)?.ok_or(StoreError::Fenced)).await
    }
}

fn position(tx: &Tx, job: &str) -> Result<Option<Position>> {
    tx.first("SELECT history, read_until FROM jobs WHERE name = $1 AND read_until IS NOT NULL", &[&job], |row| {
        Ok(Position { history: row.get("history")?, read_until: row.get("read_until")? })
    })
}

/// Returns the watched commands whose owners fall within `scope`.
pub(super) fn abandoned(tx: &Tx, scope: Leavings) -> Result<Vec<Watching>> {
    let excluded_owners = gateways::spared(tx, scope)?;
    let all = tx.all("SELECT id, child, owner FROM watches", &[], |row| {
        Ok((Watching { id: row.get("id")?, child: row.json("child").ok() }, row.get("owner")?))
    })?;
    Ok(all.into_iter().filter(|(_, owner)| !excluded_owners.contains(owner)).map(|(command, _)| command).collect())
}

/// Stores how far the job's mailbox has been read. Fails with `StoreError::Fenced` if the job has since been disabled
/// or reads another mailbox.
pub(super) fn set_position(tx: &Tx, Watch { job, anchor, .. }: &Watch, position: &Position) -> Result<()> {
    tx.fenced(
        "UPDATE jobs SET history = $3, read_until = $4 WHERE name = $1 AND anchor = $2 AND disabled IS NULL",
        &[job, anchor, &position.history, &position.read_until],
    )
}

/// Sets the read position of an enabled Gmail job to now, unless it already has one.
pub(super) fn start_reading(tx: &Tx, job: &Job) -> Result<()> {
    let start = "UPDATE jobs SET read_until = $2 WHERE name = $1 AND fed_by = 'gmail' AND read_until IS NULL AND disabled IS NULL";
    tx.execute(start, &[&job.definition.name, &tx.now]).map(drop)
}

/// Updates a job's read position and source error after the job has changed. Mail that arrives while a person has the
/// job disabled never triggers it. However, a job that was already behind when it was disabled keeps its position.
pub(super) fn follow_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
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
        notices::forget(tx, &Cause::Watch(name.clone()))?;
    }
    start_reading(tx, job)
}

/// Resets all watches after a restore. Since the backup was made, a gateway may have started any watched command and
/// admitted any mail.
pub(super) fn doubt_all(tx: &Tx) -> Result<()> {
    tx.execute("DELETE FROM watches", &[])?;
    tx.execute("UPDATE jobs SET history = NULL, read_until = $1 WHERE read_until IS NOT NULL", &[&tx.now])?;
    jobs::all_readable(tx)?.iter().try_for_each(|job| doubt(tx, job))
}

/// Treats the command of an active `on_exit` job as interrupted, because it may have run after the restored backup was
/// made.
pub(super) fn doubt(tx: &Tx, job: &Job) -> Result<()> {
    match watch_of(job.clone()) {
        Some(watch) if job.definition.timing.is_once() => interrupt(tx, &watch, Some(job)),
        _ => Ok(()),
    }
}

/// Deletes a watch. For an `on_exit` command, admits `exit` if the job still watches that command, and otherwise
/// handles the command as interrupted.
fn end(tx: &Tx, id: &WatchId, exit: Option<&Arrival>) -> Result<()> {
    let ended = tx.first("DELETE FROM watches WHERE id = $1 RETURNING job, anchor, intake", &[id], |row| {
        let (job, anchor) = (row.get("job")?, row.get("anchor")?);
        Ok(row.json("intake").ok().map(|intake| Watch { job, anchor, intake }))
    })?;
    let Some(watch) = ended.flatten().filter(|watch| matches!(watch.intake.feed, Feed::Exit(_))) else { return Ok(()) };
    let job =
        jobs::readable(tx, &watch.job)?.filter(|job| job.anchor == watch.anchor && job.definition.intake.is_some());
    match (exit, &job) {
        (Some(exit), Some(job)) if job.removed_at.is_none() => {
            jobs::move_cursor(tx, &watch.job, None, Some(job.anchor))?;
            arrivals::admit(tx, exit).map(drop)
        }
        _ => interrupt(tx, &watch, job.as_ref()),
    }
}

/// Reports that a watched command was interrupted, and disables its job unless the command is idempotent. `job` is
/// `None` if the job no longer watches that command.
fn interrupt(tx: &Tx, watch: &Watch, job: Option<&Job>) -> Result<()> {
    let is_idempotent = job.and_then(|job| job.definition.feed()?.command()).is_some_and(|command| command.idempotent);
    if job.is_some_and(|job| job.disabled.is_none()) && !is_idempotent {
        jobs::retire(tx, &watch.job, watch.anchor, Disabled::Interrupted)?;
    }
    let next = match job {
        Some(job) if job.is_on() && is_idempotent => watch::Next::StartsAgain,
        Some(job) if job.removed_at.is_none() => watch::Next::WaitsForAPerson,
        _ => watch::Next::Nothing,
    };
    effects::apply(tx, [&watch::interrupted(&watch.job, next, &watch.intake.plan)])
}

/// Returns the watch that a job needs, or `None` if the job has no event source, is inactive or has already fired.
fn watch_of(job: Job) -> Option<Watch> {
    let is_wanted = job.is_on() && !job.is_spent();
    let intake = *job.definition.intake.filter(|_| is_wanted)?;
    Some(Watch { job: job.definition.name, anchor: job.anchor, intake })
}

fn set_error(tx: &Tx, job: &str, error: Option<&String>) -> Result<()> {
    let set = "UPDATE jobs SET watch_error = $2 WHERE name = $1 AND coalesce(watch_error, '') <> coalesce($2, '')";
    if tx.execute(set, &[&job, &error])? {
        tx.announce(Change::Job { name: job.to_owned() });
    }
    Ok(())
}
