//! Records the slots that were skipped, and withdraws the runs that must no longer start.

use super::{Result, effects, jobs, runs, tallies, tx::Tx};
use crate::{
    bus::Change,
    calendar::{Moment, Slots},
    config::zones,
    domain::{
        alerts,
        ending::{Ending, Reason},
        id::RunId,
        job::Job,
        open_run::OpenRun,
        run::{Origin, Status},
    },
};

/// The reason for a skip, with an optional explanation.
#[derive(Clone, Copy)]
pub(super) struct Why<'a> {
    reason: Reason,
    detail: Option<&'a str>,
}

impl<'a> Why<'a> {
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
pub(super) fn record(tx: &Tx, job: &str, origin: Origin, Why { reason, detail }: Why, slots: Slots) -> Result<RunId> {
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
    tx.announce(Change::Run { id: id.clone(), status: Status::Skipped });
    tallies::ended(tx, Status::Skipped, slots.count)?;
    Ok(id)
}

/// Ends the job's streak of skips, so that its next skip gets a new row.
pub(super) fn end_stretch(tx: &Tx, job: &str) -> Result<()> {
    tx.execute("UPDATE jobs SET last_skip = NULL WHERE name = $1 AND last_skip IS NOT NULL", &[&job]).map(drop)
}

/// Records the slots from the job's cursor up to `until` as skipped, without moving the cursor. Returns the last
/// skipped slot and the slot after it, or `None` if no slot is due or the schedule is invalid.
pub(super) fn record_due(tx: &Tx, job: &Job, until: Moment, cause: Why) -> Result<Option<(Moment, Option<Moment>)>> {
    let Some(cursor) = job.next_at.filter(|&cursor| cursor <= until) else { return Ok(None) };
    let Ok(schedule) = job.schedule(zones::find) else { return Ok(None) };
    let mut last = cursor;
    for (is_active, slots) in schedule.stretches(cursor, until) {
        let cause = if is_active { cause } else { Why::plain(Reason::OutsideHours) };
        record(tx, &job.definition.name, job.definition.source.origin(), cause, slots)?;
        last = slots.last;
    }
    Ok(Some((last, schedule.next_after(last))))
}

/// Records the slots from the job's cursor up to `until` as skipped, and moves the cursor past them.
pub(super) fn pass_over(tx: &Tx, job: &Job, until: Moment, cause: Why) -> Result<()> {
    let Some((last, next_at)) = record_due(tx, job, until, cause)? else { return Ok(()) };
    jobs::move_cursor(tx, &job.definition.name, next_at, Some(last))
}

/// Skips the job's slots up to `until`, the time at which a backup was restored. A gateway may have run them after the
/// backup was made. Notifies the owner if this skips a one-shot.
pub(super) fn pass_over_forgotten(tx: &Tx, job: &Job, until: Moment) -> Result<()> {
    pass_over(tx, job, until, Why::missed("a backup was restored, and it may have run after that was made"))?;
    tx.execute("UPDATE jobs SET doubtful_until = $2 WHERE name = $1", &[&job.definition.name, &until])?;
    match job.next_at.filter(|&at| job.definition.timing.is_once() && at <= until) {
        Some(due_at) => effects::apply(tx, &alerts::one_shot_forgotten(&job.definition.name, due_at)),
        None => Ok(()),
    }
}

/// Withdraws the queued and parked runs of a job's slots, because they must not start after the job was stopped or
/// rescheduled. A turn that has already had side effects continues, as a running one does.
pub(super) fn withdraw_unstarted(tx: &Tx, job: &str) -> Result<()> {
    let unstarted =
        "SELECT id FROM runs WHERE job = $1 AND ended_at IS NULL AND origin IN ('schedule', 'heartbeat', 'backfill')
                AND (attempt = 0 OR EXISTS
                    (SELECT 1 FROM attempts WHERE run = id AND number = attempt AND finish_reason = 'parked'))";
    for id in tx.column(unstarted, &[&job])? {
        runs::open_or_write_off(tx, &id)?.filter(|run| !run.has_acted()).map_or(Ok(()), |run| withdraw(tx, &run))?;
    }
    Ok(())
}

/// Ends a run that must no longer start. A one-shot job gets its slot back, unless the run is a command that has
/// already been attempted.
pub(super) fn withdraw(tx: &Tx, run: &OpenRun) -> Result<()> {
    if run.attempt > 0 && run.plan.turn().is_none() {
        return runs::end_unowned(tx, run, &Ending::retry_withdrawn());
    }
    runs::end_unowned(tx, run, &Ending::withdrawn())?;
    tx.execute(
        "UPDATE jobs SET last_due_at = NULL, next_at = CASE WHEN disabled IS NULL THEN anchor END
         WHERE name = $1 AND anchor = $2 AND $3 AND intake IS NULL",
        &[&run.job, &run.due_at, &run.once],
    )
    .map(drop)
}
