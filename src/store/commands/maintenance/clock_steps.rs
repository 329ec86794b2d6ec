//! Adjusts the stored times after a step of the wall clock, whether or not the gateway was running when it happened.

use super::downtime;
use crate::{
    bus::Worker,
    calendar::{SlotRange, TimeDelta, Timestamp},
    config::zones,
    domain::{
        gateway::downtime::ALWAYS_REPORTED_AFTER,
        job::{Job, occurrence::MISSED_AFTER},
        message::notice::{Audience, Notice},
    },
    store::{
        Result, Store,
        db::{commit::ClockHooks, tx::Tx},
        tables::{
            jobs, outbox, pause, runs,
            settings::Setting,
            skips::{self, SkipCause},
        },
    },
};

/// How stale the stored clock time may become: the first value applies to a group that writes anyway, and the second to
/// one that changes nothing else.
const CLOCK_RECORD_INTERVALS: (TimeDelta, TimeDelta) = (TimeDelta::seconds(1), TimeDelta::minutes(10));
/// After a backward step up to this size, cursors stay where they are, so that no slot repeats. After a larger step
/// that would hold up every job for too long, so schedules restart.
const MAX_STEP_WAITED_OUT: TimeDelta = TimeDelta::hours(24);
/// A forward jump beyond this size may come from a wrong clock, which would make the whole history look old enough to
/// prune.
const SUSPECT_JUMP: TimeDelta = TimeDelta::days(30);
/// How long pruning is suspended after a suspect jump, which leaves time to correct the clock.
const PRUNING_DELAY_AFTER_JUMP: TimeDelta = TimeDelta::days(1);
/// Limits how many large backward steps are remembered.
const MAX_STEPS_REMEMBERED: usize = 100;

/// Compares the clock with the time of the last write, and handles a step in either direction. Returns the time of the
/// last write, or `None` if there is none or the clock was stepped back.
fn handle_clock_step(tx: &Tx) -> Result<Option<Timestamp>> {
    let Some(last_write) = Setting::Clock.get::<Timestamp>(tx)? else { return Ok(None) };
    let back = last_write - tx.now;
    if back > CLOCK_RECORD_INTERVALS.0 {
        shift_waits(tx, back)?;
        if back > MAX_STEP_WAITED_OUT {
            restart_schedules(tx, last_write)?;
        }
        return Ok(None);
    }
    if tx.now - last_write > SUSPECT_JUMP {
        Setting::NoPruningBefore.set(tx, &(tx.now + PRUNING_DELAY_AFTER_JUMP))?;
    }
    if tx.now - last_write > MISSED_AFTER {
        skip_slots_already_passed(tx)?;
    }
    // The age of a restored backup does not count as downtime.
    if tx.now - last_write >= ALWAYS_REPORTED_AFTER && Setting::RestoredAt.get::<Timestamp>(tx)?.is_none() {
        downtime::report(tx, last_write)?;
    }
    Ok(Some(last_write))
}

/// Stores the current time, if `last_write` is missing or too stale.
fn record_time(tx: &Tx, last_write: Option<Timestamp>, is_writing_anyway: bool) -> Result<()> {
    let stale_after = if is_writing_anyway { CLOCK_RECORD_INTERVALS.0 } else { CLOCK_RECORD_INTERVALS.1 };
    if last_write.is_none_or(|last_write| tx.now - last_write >= stale_after) {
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
    pause::shift_back(tx, back)
}

/// Restarts every recurring schedule from the current time after a large backward step, and notifies the owner.
/// `left_at` is the time that the clock showed before the step.
fn restart_schedules(tx: &Tx, left_at: Timestamp) -> Result<()> {
    let mut left: Vec<Timestamp> = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    left.insert(0, left_at);
    left.truncate(MAX_STEPS_REMEMBERED);
    Setting::TimesLeft.set(tx, &left)?;
    for job in jobs::all_readable(tx)?.iter().filter(|job| !job.definition.timing.is_once()) {
        reschedule(tx, job)?;
    }
    tx.execute("UPDATE jobs SET watermark = NULL WHERE watermark > $1", &[&tx.now])?;
    raise_watermarks(tx)?;
    tx.execute("UPDATE jobs SET doubtful_until = $1 WHERE doubtful_until > $1", &[&tx.now])?;
    let text = format!(
        "The clock was stepped back by {}, to {}. Every schedule starts afresh from there, and slots that have run \
         already are left out.\nSee `tend jobs list`.",
        (left_at - tx.now).rounded(),
        tx.now,
    );
    outbox::notify(tx, &Notice::new(Audience::Owner, text))
}

/// Skips the slots whose time had already passed before a large backward step. When the clock returns to where it was
/// before such a step, the step was the mistake, as after a boot with a flat battery. None of those slots is made up.
fn skip_slots_already_passed(tx: &Tx) -> Result<()> {
    let left: Vec<Timestamp> = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    let (reached, ahead): (Vec<_>, Vec<_>) = left.into_iter().partition(|&at| at <= tx.now);
    let Some(passed_until) = reached.into_iter().max() else { return Ok(()) };
    // The clock may also have reached this time without a jump, and then a slot that is on time must still run.
    let passed_until = passed_until.min(tx.now - MISSED_AFTER);
    Setting::TimesLeft.set(tx, &ahead)?;
    for job in jobs::all_readable(tx)?.iter().filter(|job| !job.definition.timing.is_once()) {
        skips::skip_until(
            tx,
            job,
            passed_until,
            SkipCause::missed("the clock was wrongly behind, and its time had really passed before"),
        )?;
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

pub const CLOCK_HOOKS: ClockHooks = ClockHooks { before: handle_clock_step, after: record_time };

impl Store {
    /// Makes a harmless write, to find out whether the database accepts writes.
    pub async fn try_writing(&self) -> Result<()> {
        self.write("try_writing", |tx: &Tx| Setting::Clock.set(tx, &tx.now).map(drop)).await
    }
}
