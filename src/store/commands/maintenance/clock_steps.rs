//! Adjusts the stored times after a step of the wall clock, whether or not the gateway was running when it happened.

use super::downtime;
use crate::{
    bus::Worker,
    calendar::{SlotRange, TimeDelta, Timestamp},
    config::zones,
    domain::{
        gateway::clock_step::{self, ALREADY_PASSED_DETAIL, ClockMove},
        job::Job,
    },
    store::{
        Result, Store,
        db::{commit::ClockHooks, tx::Tx},
        tables::{
            jobs, outbox, pause, runs,
            settings::Setting,
            skips::{self, SkipCause},
            triggers::expectations,
        },
    },
};

pub const CLOCK_HOOKS: ClockHooks = ClockHooks { before: handle_clock_step, after: record_time };

impl Store {
    /// Makes a harmless write, to find out whether the database accepts writes.
    pub async fn try_writing(&self) -> Result<()> {
        self.write("try_writing", |tx: &Tx| Setting::Clock.set(tx, &tx.now).map(drop)).await
    }
}

/// Compares the clock with the time of the last write, and handles a step in either direction. Returns the time of the
/// last write, or `None` if there is none or the clock was stepped back.
fn handle_clock_step(tx: &Tx) -> Result<Option<Timestamp>> {
    let Some(last_write) = Setting::Clock.get::<Timestamp>(tx)? else { return Ok(None) };
    match ClockMove::since(last_write, tx.now) {
        ClockMove::Back { by, restarts_schedules } => {
            shift_waits(tx, by)?;
            if restarts_schedules {
                restart_schedules(tx, last_write)?;
            }
            Ok(None)
        }
        ClockMove::Forward { no_pruning_before, may_have_missed_slots, is_downtime } => {
            if let Some(at) = no_pruning_before {
                Setting::NoPruningBefore.set(tx, &at)?;
            }
            if may_have_missed_slots {
                skip_slots_already_passed(tx)?;
            }
            // The age of a restored backup does not count as downtime.
            if is_downtime && Setting::RestoredAt.get::<Timestamp>(tx)?.is_none() {
                downtime::report(tx, last_write)?;
            }
            Ok(Some(last_write))
        }
    }
}

/// Stores the current time, if `last_write` is missing or too stale.
fn record_time(tx: &Tx, last_write: Option<Timestamp>, is_writing_anyway: bool) -> Result<()> {
    if clock_step::should_record_time(last_write, is_writing_anyway, tx.now) {
        Setting::Clock.set(tx, &tx.now)?;
    }
    Ok(())
}

/// Moves the end of every stored wait back by the size of the step, so that no wait gets longer.
fn shift_waits(tx: &Tx, back: TimeDelta) -> Result<()> {
    for shift in [
        "UPDATE runs SET not_before = not_before - $1 WHERE ended_at IS NULL AND not_before > $1",
        "UPDATE runs SET yields_until = yields_until - $1 WHERE ended_at IS NULL AND yields_until > $1",
        "UPDATE messages SET next_try_at = next_try_at - $1, queued_at = queued_at - $1
         WHERE status IN ('pending', 'sending')",
        "UPDATE events SET not_before = not_before - $1, expires_at = expires_at - $1",
        "UPDATE approvals SET created_at = created_at - $1 WHERE status = 'pending'",
    ] {
        tx.execute(shift, &[&back.millis()])?;
    }
    if let Some(at) = Setting::NoPruningBefore.get::<Timestamp>(tx)? {
        Setting::NoPruningBefore.set(tx, &(at - back))?;
    }
    [Worker::Runner, Worker::Delivery, Worker::Sweeper].into_iter().for_each(|worker| tx.wake(worker));
    outbox::shift_silences(tx, back)?;
    expectations::shift_back(tx, back)?;
    pause::shift_back(tx, back)
}

/// Restarts every recurring schedule from the current time after a large backward step, and notifies the owner.
/// `left_at` is the time that the clock showed before the step.
fn restart_schedules(tx: &Tx, left_at: Timestamp) -> Result<()> {
    let times_left = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    Setting::TimesLeft.set(tx, &clock_step::remember_step(times_left, left_at))?;
    for job in jobs::all_readable(tx)?.iter().filter(|job| !job.definition.timing.is_once()) {
        reschedule(tx, job)?;
    }
    expectations::restart_waits(tx)?;
    tx.execute("UPDATE jobs SET watermark = NULL WHERE watermark > $1", &[&tx.now])?;
    raise_watermarks(tx)?;
    tx.execute("UPDATE jobs SET doubtful_until = $1 WHERE doubtful_until > $1", &[&tx.now])?;
    outbox::notify(tx, &clock_step::schedules_restarted(left_at, tx.now))
}

/// Skips the slots whose time had already passed before a large backward step, if the clock has returned from it.
fn skip_slots_already_passed(tx: &Tx) -> Result<()> {
    let times_left = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    let Some((passed_until, ahead)) = clock_step::already_passed(times_left, tx.now) else { return Ok(()) };
    Setting::TimesLeft.set(tx, &ahead)?;
    for job in jobs::all_readable(tx)?.iter().filter(|job| !job.definition.timing.is_once()) {
        skips::skip_until(tx, job, passed_until, SkipCause::missed(ALREADY_PASSED_DETAIL))?;
    }
    tx.execute("UPDATE jobs SET doubtful_until = $1 WHERE coalesce(doubtful_until, 0) < $1", &[&passed_until])?;
    raise_watermarks(tx)
}

/// Raises each job's watermark to the due time of its latest successful run that is not in the future.
fn raise_watermarks(tx: &Tx) -> Result<()> {
    tx.execute(
        "UPDATE jobs SET watermark = latest
         FROM (SELECT job, max(due_at) AS latest FROM runs WHERE status = 'succeeded' AND due_at <= $1 GROUP BY job) AS successes
         WHERE job = name AND coalesce(watermark, 0) < latest",
        &[&tx.now],
    )
    .map(drop)
}

/// Forgets the job's skips that lie in the future, and moves its cursor back to the next slot that has not had a run.
fn reschedule(tx: &Tx, job: &Job) -> Result<()> {
    let (name, Ok(schedule)) = (&job.definition.name, job.schedule(zones::find)) else { return Ok(()) };
    // The slots that were skipped under the wrong clock lie in the future again, so their skips are deleted.
    tx.execute("DELETE FROM runs WHERE job = $1 AND plan IS NULL AND due_at > $2", &[name, &tx.now])?;
    let straddling = "SELECT seq, due_at FROM runs WHERE job = $1 AND plan IS NULL AND last_due_at > $2";
    for (seq, first) in tx.all(straddling, &[name, &tx.now], |row| Ok((row.get::<i64>("seq")?, row.get("due_at")?)))? {
        let SlotRange { last, count, .. } = schedule.slots(first, tx.now);
        tx.execute("UPDATE runs SET last_due_at = $2, count = $3 WHERE seq = $1", &[&seq, &last, &count])?;
    }
    let mut next_at = job.next_at.and_then(|cursor| Some(cursor.min(schedule.next_after(tx.now)?)));
    while let Some(slot) = next_at
        && runs::slot_has_run(tx, name, slot)?
    {
        next_at = schedule.next_after(slot);
    }
    jobs::move_cursor(tx, name, next_at, job.last_due_at.map(|last| last.min(tx.now)))
}
