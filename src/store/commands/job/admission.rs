//! Turns due slots into runs or skips. A job's cursor moves only together with the rows for the slots that it passes.

use crate::{
    bus::Worker,
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        job::{
            DisabledReason,
            health::Health,
            occurrence::Admission,
            overlap::{self, OverlapDecision, Sibling},
            slot::SlotDecision,
        },
        run::{Origin, Rank, end::Reason, parking::WaitsFor},
    },
    store::{
        Result, Store, cascade,
        commands::{maintenance::downtime, run::parking},
        db::tx::Tx,
        tables::{
            jobs, pause, runs,
            skips::{self, SkipCause},
        },
    },
};

impl Store {
    /// Stores the runs and skips of each admission. An admission is dropped if its job has changed since it was read,
    /// or the clock was stepped back, and the next pass computes it again.
    pub async fn admit_occurrences(&self, admissions: Vec<Admission>) -> Result<()> {
        self.write("admit_occurrences", move |tx: &Tx| {
            parking::end_overtaken_retries(tx)?;
            admissions.iter().try_for_each(|admission| admit_occurrence(tx, admission))
        })
        .await
    }

    /// Reschedules as catch-up the turns that an earlier gateway left queued and that were due before `due_before`.
    /// They start from `first_at` on, `spacing` apart. Returns the start time of the last one, if there are any.
    pub async fn delay_overdue_turns(
        &self,
        due_before: Timestamp,
        first_at: Timestamp,
        spacing: TimeDelta,
    ) -> Result<Option<Timestamp>> {
        self.write("delay_overdue_turns", move |tx: &Tx| {
            let overdue = "SELECT id FROM runs WHERE status = 'queued' AND pool = 'turns' AND attempt = 0
                           AND origin IN ('schedule', 'heartbeat') AND due_at < $1 ORDER BY seq";
            let mut last = None;
            for (id, index) in tx.column::<RunId>(overdue, &[&due_before])?.iter().zip(0..) {
                last = Some(first_at + spacing * index);
                let delay =
                    "UPDATE runs SET not_before = $2, rank = CASE WHEN rank < $3 THEN $3 ELSE rank END WHERE id = $1";
                tx.fenced(delay, &[id, &last, &Rank::Behind])?;
            }
            Ok(last)
        })
        .await
    }
}

/// Advances the job's cursor, records the skipped slots, admits the run if there is one, and updates the job's health.
fn admit_occurrence(tx: &Tx, admission: &Admission) -> Result<()> {
    if admission.is_ahead_of_clock(tx.now) {
        tx.wake(Worker::Scheduler);
        return Ok(());
    }
    let Admission { job, advance, run, policy, .. } = admission;
    let pause = pause::active_after_lifting_expired(tx)?.filter(|pause| pause.applies_to(admission.calls_model));
    let Some(before) = advance_cursor(tx, admission)? else { return Ok(()) };
    if run.origin == Origin::Heartbeat {
        jobs::clear_schedule_fault(tx, job)?;
    }

    let decision = match advance.run.map(|slot| admission.decide_slot(slot, pause.is_some(), &before, tx.now)) {
        None => None,
        Some(SlotDecision::Run) => Some(OverlapDecision::Run(Vec::new())),
        Some(SlotDecision::Skip(reason)) => Some(OverlapDecision::Skip(reason)),
        Some(SlotDecision::CheckOverlap) => Some(overlap::decide_overlap(run, *policy, &siblings(tx, job)?)),
    };
    let mut skipped = admission.skipped_slots(decision.as_ref(), pause.map(|pause| pause.since));
    for skip in &mut skipped {
        let is_missed = skip.reason == Reason::Missed;
        let detail = is_missed.then(|| policy.explain_missed(run.is_one_shot));
        let cause = detail.as_deref().map_or(SkipCause::plain(skip.reason), SkipCause::missed);
        skips::record(tx, job, run.origin, cause, skip.slots)?;
        skip.is_reported = is_missed && downtime::has_reported(tx, skip.slots.last)?;
    }
    if let (Some(slot), Some(OverlapDecision::Run(displaced))) = (advance.run, &decision) {
        admit_slot_run(tx, admission, slot.due_at, displaced)?;
    }
    let (health, alerts) = admission.health_and_alerts(decision.as_ref(), &skipped, &before, tx.now);
    cascade::apply_effects(tx, &alerts)?;
    if health == before { Ok(()) } else { jobs::set_health(tx, job, &health) }
}

/// Moves the cursor and returns the job's health. Returns `None` if the job changed after the admission was computed.
fn advance_cursor(tx: &Tx, Admission { job, revision, cursor, advance, .. }: &Admission) -> Result<Option<Health>> {
    let advanced = tx.execute(
        "UPDATE jobs SET next_at = $4, last_due_at = $5 WHERE name = $1 AND revision = $2 AND next_at = $3",
        &[job, revision, cursor, &advance.next_at, &advance.last_due_at()],
    )?;
    advanced.then(|| jobs::health(tx, job)).transpose()
}

/// Returns the job's open runs, other than wakes, for the overlap decision.
fn siblings(tx: &Tx, job: &str) -> Result<Vec<Sibling>> {
    tx.all(
        "SELECT id, origin, rank, attempt, not_before, waits_for FROM runs
         WHERE job = $1 AND ended_at IS NULL AND origin <> 'wake'",
        &[&job],
        |row| {
            Ok(Sibling {
                id: row.get("id")?,
                origin: row.get("origin")?,
                rank: row.get("rank")?,
                has_started: row.get::<i64>("attempt")? > 0,
                is_delayed: row.get::<Timestamp>("not_before")? > tx.now,
                awaits_person: row.get::<Option<WaitsFor>>("waits_for")? == Some(WaitsFor::Approval),
            })
        },
    )
}

/// Inserts the slot's run and displaces the runs that it replaces.
fn admit_slot_run(
    tx: &Tx,
    Admission { job, run, .. }: &Admission,
    due_at: Timestamp,
    displaced: &[(RunId, Reason)],
) -> Result<()> {
    skips::end_streak(tx, job)?;
    match runs::insert(tx, run)? {
        Some(_) => displaced.iter().try_for_each(|(id, reason)| cascade::displace_run(tx, id, *reason)),
        // This slot already had a run, under an earlier definition or before the clock was stepped back.
        None if run.is_one_shot => jobs::retire_one_shot(tx, job, due_at, DisabledReason::Done),
        None => Ok(()),
    }
}
