//! The stored pause: reading it, and lifting it.

use super::{
    jobs,
    settings::Setting,
    skips::{self, SkipCause},
};
use crate::{
    bus::Worker,
    calendar::{TimeDelta, Timestamp},
    domain::{
        gateway::pause::Pause,
        run::{end::Reason, system_event::EVENT_TIMEOUT},
    },
    store::{Result, db::tx::Tx},
};

/// Returns the active pause. An expired pause is ignored rather than lifted, so this is safe in a read transaction.
pub fn active(tx: &Tx) -> Result<Option<Pause>> {
    Ok(Setting::Pause.get::<Pause>(tx)?.filter(|pause| pause.until.is_none_or(|until| tx.now < until)))
}

/// Returns the active pause, for a write transaction. An expired pause is lifted first, so that no write sees one.
pub fn active_after_lifting_expired(tx: &Tx) -> Result<Option<Pause>> {
    match Setting::Pause.get(tx)? {
        Some(Pause { until: Some(until), .. }) if until <= tx.now => lift(tx, until).map(|()| None),
        pause => Ok(pause),
    }
}

/// Moves the times of the stored pause earlier by `step`, after the clock has stepped back.
pub fn shift_back(tx: &Tx, step: TimeDelta) -> Result<()> {
    let Some(pause) = Setting::Pause.get::<Pause>(tx)? else { return Ok(()) };
    Setting::Pause.set(tx, &pause.shift_back(step)).map(drop)
}

/// Ends the stored pause at `at`, or at its own end if that is earlier. The recurring slots that it covered are
/// skipped, and the timeout of every system event starts again.
pub fn lift(tx: &Tx, at: Timestamp) -> Result<()> {
    let Some(pause) = Setting::Pause.take::<Pause>(tx)? else { return Ok(()) };
    let at = pause.until.map_or(at, |until| until.min(at));
    // Slots that fell due during the pause, and that no scheduler has seen yet, would otherwise be caught up as missed.
    let due = "SELECT * FROM jobs WHERE next_at <= $1 AND removed_at IS NULL";
    for job in tx.all(due, &[&at], |row| Ok(jobs::read(row).ok()))?.iter().flatten() {
        if pause.applies_to(job.definition.calls_model()) && !job.definition.timing.is_once() {
            skips::skip_until(tx, job, at, SkipCause::plain(Reason::Paused))?;
        }
    }
    tx.execute("UPDATE events SET expires_at = $1", &[&(tx.now + EVENT_TIMEOUT)])?;
    [Worker::Runner, Worker::Sweeper, Worker::Watchers].into_iter().for_each(|worker| tx.wake(worker));
    Ok(())
}
