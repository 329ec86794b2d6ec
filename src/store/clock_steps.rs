//! What a step of the wall clock does to the stored times, whether the gateway was running through it or not.

use super::{
    Result, admission, downtime, jobs, notices, pause,
    settings::Setting,
    skips::{self, Why},
    tx::Tx,
};
use crate::{
    bus::Worker,
    calendar::{Moment, Slots, Span},
    config::zones,
    domain::{
        downtime::ALWAYS_REPORTED_AFTER,
        job::Job,
        notice::{Audience, Notice},
        occurrence::LATEST_ON_TIME,
    },
};

/// The stored time may be this stale after a write, and this stale while idle.
const NOTED_EVERY: (Span, Span) = (Span::seconds(1), Span::minutes(10));
/// Up to here, cursors stay, so that nothing repeats. Beyond, they would hold up every job for too long.
const LARGEST_STEP_WAITED_OUT: Span = Span::hours(24);
/// A jump this far ahead may be a wrong clock, by which the whole history would look old.
const SUSPECT_JUMP: Span = Span::days(30);
const PRUNING_WAITS: Span = Span::days(1);
const MOST_STEPS_REMEMBERED: usize = 100;

/// Compares the clock with the time of the last write, and returns that time if no step lies between.
pub(super) fn notice_step(tx: &Tx) -> Result<Option<Moment>> {
    let Some(seen) = Setting::Clock.get::<Moment>(tx)? else { return Ok(None) };
    let back = seen - tx.now;
    if back > NOTED_EVERY.0 {
        shift_waits(tx, back)?;
        if back > LARGEST_STEP_WAITED_OUT {
            start_schedules_afresh(tx, seen)?;
        }
        return Ok(None);
    }
    if tx.now - seen > SUSPECT_JUMP {
        Setting::NoPruningBefore.set(tx, &(tx.now + PRUNING_WAITS))?;
    }
    if tx.now - seen > LATEST_ON_TIME {
        pass_over_what_was_lived(tx)?;
    }
    // The age of a restored backup is no downtime.
    if tx.now - seen >= ALWAYS_REPORTED_AFTER && Setting::RestoredAt.get::<Moment>(tx)?.is_none() {
        downtime::report(tx, seen)?;
    }
    Ok(Some(seen))
}

pub(super) fn note_time(tx: &Tx, seen: Option<Moment>, is_writing_anyway: bool) -> Result<()> {
    let stale_after = if is_writing_anyway { NOTED_EVERY.0 } else { NOTED_EVERY.1 };
    if seen.is_none_or(|seen| tx.now - seen >= stale_after) {
        Setting::Clock.set(tx, &tx.now)?;
    }
    Ok(())
}

/// A wait is a length of time, and must not grow by the step.
fn shift_waits(tx: &Tx, back: Span) -> Result<()> {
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
    if let Some(at) = Setting::NoPruningBefore.get::<Moment>(tx)? {
        Setting::NoPruningBefore.set(tx, &(at - back))?;
    }
    [Worker::Runner, Worker::Delivery, Worker::Sweeper].into_iter().for_each(|worker| tx.hint(worker));
    notices::shift_silences(tx, back)?;
    pause::shift_back(tx, back)
}

fn start_schedules_afresh(tx: &Tx, left_at: Moment) -> Result<()> {
    let mut left: Vec<Moment> = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    left.insert(0, left_at);
    left.truncate(MOST_STEPS_REMEMBERED);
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
        (left_at - tx.now).rough(),
        tx.now,
    );
    notices::send(tx, &Notice::new(Audience::Owner, text))
}

/// When the clock jumps back to where it was before a large step back, it was the step that was wrong, as after a boot
/// with a flat battery. The slots up to there have had their day, and none of them is made up.
fn pass_over_what_was_lived(tx: &Tx) -> Result<()> {
    let left: Vec<Moment> = Setting::TimesLeft.get(tx)?.unwrap_or_default();
    let (reached, ahead): (Vec<_>, Vec<_>) = left.into_iter().partition(|&at| at <= tx.now);
    let Some(lived_until) = reached.into_iter().max() else { return Ok(()) };
    // The clock may also have got here by itself, and then a slot that is on time must run.
    let lived_until = lived_until.min(tx.now - LATEST_ON_TIME);
    Setting::TimesLeft.set(tx, &ahead)?;
    for job in jobs::all_readable(tx)?.iter().filter(|job| !job.definition.timing.is_once()) {
        skips::pass_over(
            tx,
            job,
            lived_until,
            Why::missed("the clock was wrongly behind, and its time had really passed before"),
        )?;
    }
    tx.execute("UPDATE jobs SET doubtful_until = $1 WHERE coalesce(doubtful_until, 0) < $1", &[&lived_until])?;
    raise_watermarks(tx)
}

fn raise_watermarks(tx: &Tx) -> Result<()> {
    tx.execute(
        "UPDATE jobs SET watermark = latest
         FROM (SELECT job, max(due_at) AS latest FROM runs WHERE status = 'succeeded' AND due_at <= $1 GROUP BY job) AS successes
         WHERE job = name AND coalesce(watermark, 0) < latest",
        &[&tx.now],
    )
    .map(drop)
}

fn reschedule(tx: &Tx, job: &Job) -> Result<()> {
    let (name, Ok(schedule)) = (&job.definition.name, job.schedule(zones::find)) else { return Ok(()) };
    // What was skipped under the wrong clock is still to come.
    tx.execute("DELETE FROM runs WHERE job = $1 AND plan IS NULL AND due_at > $2", &[name, &tx.now])?;
    let straddling = "SELECT seq, due_at FROM runs WHERE job = $1 AND plan IS NULL AND last_due_at > $2";
    for (seq, first) in tx.all(straddling, &[name, &tx.now], |row| Ok((row.get::<i64>("seq")?, row.get("due_at")?)))? {
        let Slots { last, count, .. } = schedule.slots(first, tx.now);
        tx.execute("UPDATE runs SET last_due_at = $2, count = $3 WHERE seq = $1", &[&seq, &last, &count])?;
    }
    let mut next_at = job.next_at.and_then(|cursor| Some(cursor.min(schedule.next_after(tx.now)?)));
    while let Some(slot) = next_at
        && admission::has_had_its_run(tx, name, slot)?
    {
        next_at = schedule.next_after(slot);
    }
    jobs::move_cursor(tx, name, next_at, job.last_due_at.map(|last| last.min(tx.now)))
}
