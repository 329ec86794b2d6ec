//! Records skipped slots and events as rows of `runs`.

use super::{counters, jobs};
use crate::{
    bus::Change,
    calendar::{SlotRange, Timestamp},
    config::zones,
    domain::{
        base::id::RunId,
        job::Job,
        run::{Origin, Status, end::Reason},
    },
    store::{Result, db::tx::Tx},
};

/// The reason for a skip, with an optional explanation.
#[derive(Clone, Copy)]
pub struct SkipCause<'a> {
    reason: Reason,
    detail: Option<&'a str>,
}

impl<'a> SkipCause<'a> {
    /// Returns the cause of a missed slot. A slot can be missed in many ways, so `detail` says which.
    pub fn missed(detail: &'a str) -> Self {
        Self { reason: Reason::Missed, detail: Some(detail) }
    }

    pub fn plain(reason: Reason) -> Self {
        Self { reason, detail: None }
    }
}

/// Records `slots` as skipped and returns the id of their row in `runs`. Consecutive skips of a job with the same cause
/// share one row.
pub fn record(
    tx: &Tx,
    job: &str,
    origin: Origin,
    SkipCause { reason, detail }: SkipCause,
    slots: SlotRange,
) -> Result<RunId> {
    let extended = tx.scalar(
        "UPDATE runs SET count = count + $3, last_due_at = $4, ended_at = $5
         WHERE id = (SELECT last_skip FROM jobs WHERE name = $1) AND reason = $2 AND coalesce(error, '') = coalesce($6, '')
         RETURNING id",
        &[&job, &reason, &slots.count, &slots.last, &tx.now, &detail],
    )?;
    let id = match extended {
        Some(id) => id,
        None => {
            let id = RunId::random();
            tx.fenced(
                "INSERT INTO runs (id, origin, job, due_at, last_due_at, count, status, reason, created_at, ended_at, error, creator)
                 VALUES ($1, $2, $3, $4, $5, $6, 'skipped', $7, $8, $8, $9, (SELECT creator FROM jobs WHERE name = $3))",
                &[&id, &origin, &job, &slots.first, &slots.last, &slots.count, &reason, &tx.now, &detail],
            )?;
            tx.execute("UPDATE jobs SET last_skip = $2 WHERE name = $1", &[&job, &id])?;
            id
        }
    };
    tx.publish(Change::run(&id, Status::Skipped, Some(job), None));
    counters::count_ended(tx, Status::Skipped, slots.count)?;
    Ok(id)
}

/// Ends the job's streak of skips, so that its next skip gets a new row.
pub fn end_streak(tx: &Tx, job: &str) -> Result<()> {
    tx.execute("UPDATE jobs SET last_skip = NULL WHERE name = $1 AND last_skip IS NOT NULL", &[&job]).map(drop)
}

/// Records the slots from the job's cursor up to `until` as skipped, without moving the cursor. Returns the last
/// skipped slot and the slot after it, or `None` if no slot is due or the schedule is invalid.
pub fn record_due(
    tx: &Tx,
    job: &Job,
    until: Timestamp,
    cause: SkipCause,
) -> Result<Option<(Timestamp, Option<Timestamp>)>> {
    let Some(cursor) = job.next_at.filter(|&cursor| cursor <= until) else { return Ok(None) };
    let Ok(schedule) = job.schedule(zones::find) else { return Ok(None) };
    let mut last = cursor;
    for (is_active, slots) in schedule.split_by_active_hours(cursor, until) {
        let cause = if is_active { cause } else { SkipCause::plain(Reason::OutsideHours) };
        record(tx, &job.definition.name, job.definition.source.origin(), cause, slots)?;
        last = slots.last;
    }
    Ok(Some((last, schedule.next_after(last))))
}

/// Records the slots from the job's cursor up to `until` as skipped, and moves the cursor past them.
pub fn skip_until(tx: &Tx, job: &Job, until: Timestamp, cause: SkipCause) -> Result<()> {
    let Some((last, next_at)) = record_due(tx, job, until, cause)? else { return Ok(()) };
    jobs::move_cursor(tx, &job.definition.name, next_at, Some(last))
}
