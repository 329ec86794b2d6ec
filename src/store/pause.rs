//! Pauses and resumes unattended work.

use super::{
    Result, Store, boots, jobs, runs,
    settings::Setting,
    skips::{self, Why},
    tx::Tx,
};
use crate::{
    bus::{Change, Worker},
    calendar::{Moment, Span},
    domain::{ending::Reason, event::LONGEST_WAIT, pause::Pause, run::Rank},
};

impl Store {
    /// Starts a pause, which replaces any earlier one. The queued runs of recurring slots that it covers are skipped.
    pub async fn pause(&self, models_only: bool, duration: Option<Span>) -> Result<()> {
        self.write("pause", move |tx: &Tx| {
            lift(tx, tx.now)?;
            Setting::Pause.set(tx, &Pause::new(models_only, duration, tx.now))?;
            let queued = tx.column(
                "SELECT id FROM runs WHERE status = 'queued' AND attempt = 0 AND origin IN ('schedule', 'heartbeat')
                   AND NOT once AND rank < $1 AND (NOT $2 OR agent IS NOT NULL)",
                &[&Rank::Backlog, &models_only],
            )?;
            tx.hint(Worker::Sweeper);
            tx.announce(Change::Gateway);
            queued.iter().try_for_each(|id| runs::displace(tx, id, Reason::Paused))
        })
        .await
    }

    /// Ends both a pause and safe mode.
    pub async fn resume(&self) -> Result<()> {
        self.write("resume", |tx: &Tx| {
            boots::end_safe_mode(tx)?;
            tx.announce(Change::Gateway);
            lift(tx, tx.now)
        })
        .await
    }

    pub async fn pause_in_force(&self) -> Result<Option<Pause>> {
        self.read(in_force).await
    }

    /// Lifts the pause if it has expired. Returns when the active pause ends, if there is one and it has an end.
    pub async fn watch_pause(&self) -> Result<Option<Moment>> {
        self.write("watch_pause", |tx: &Tx| Ok(current(tx)?.and_then(|pause| pause.until))).await
    }
}

/// Returns the active pause. An expired pause is ignored rather than lifted, so this is safe in a read transaction.
pub(super) fn in_force(tx: &Tx) -> Result<Option<Pause>> {
    Ok(Setting::Pause.get::<Pause>(tx)?.filter(|pause| pause.until.is_none_or(|until| tx.now < until)))
}

/// Returns the active pause, for a write transaction. An expired pause is lifted first, so that no write sees one.
pub(super) fn current(tx: &Tx) -> Result<Option<Pause>> {
    match Setting::Pause.get(tx)? {
        Some(Pause { until: Some(until), .. }) if until <= tx.now => lift(tx, until).map(|()| None),
        pause => Ok(pause),
    }
}

/// Moves the times of the stored pause earlier by `step`, after the clock has stepped back.
pub(super) fn shift_back(tx: &Tx, step: Span) -> Result<()> {
    let Some(pause) = Setting::Pause.get::<Pause>(tx)? else { return Ok(()) };
    Setting::Pause.set(tx, &pause.shift_back(step)).map(drop)
}

/// Ends the stored pause at `at`, or at its own end if that is earlier. The recurring slots that it covered are
/// skipped, and the timeout of every system event starts again.
fn lift(tx: &Tx, at: Moment) -> Result<()> {
    let Some(pause) = Setting::Pause.take::<Pause>(tx)? else { return Ok(()) };
    let at = pause.until.map_or(at, |until| until.min(at));
    // Slots that fell due during the pause, and that no scheduler has seen yet, would otherwise be caught up as missed.
    let due = "SELECT * FROM jobs WHERE next_at <= $1 AND removed_at IS NULL";
    for job in tx.all(due, &[&at], |row| Ok(jobs::read(row).ok()))?.iter().flatten() {
        if pause.holds(job.definition.calls_a_model()) && !job.definition.timing.is_once() {
            skips::pass_over(tx, job, at, Why::plain(Reason::Paused))?;
        }
    }
    tx.execute("UPDATE events SET expires_at = $1", &[&(tx.now + LONGEST_WAIT)])?;
    [Worker::Runner, Worker::Sweeper, Worker::Watchers].into_iter().for_each(|worker| tx.hint(worker));
    Ok(())
}
