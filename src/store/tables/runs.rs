//! The rows of runs: inserting one, reading its status, and the changes that do not end it.

use super::{chats, files, outputs, triggers::inputs};
use crate::{
    bus::{Change, Worker},
    calendar::Timestamp,
    domain::{
        base::{id::RunId, problem::Problem, session_key::SessionKey},
        run::{
            NewRun, Status,
            end::{Reason, RunEnd},
            handover::{Handover, HandoverEvent},
            parking::WaitsFor,
            plan::Work,
        },
    },
    store::{
        Result, StoreError,
        db::{tx::Tx, value::Json},
    },
};

/// Returns whether a scheduled run exists for this slot. Skips and withdrawn runs do not count.
pub fn slot_has_run(tx: &Tx, job: &str, slot: Timestamp) -> Result<bool> {
    let found = "SELECT 1 FROM runs WHERE job = $1 AND due_at = $2
                 AND origin IN ('schedule', 'heartbeat') AND plan IS NOT NULL AND coalesce(reason, '') <> 'withdrawn'";
    Ok(tx.scalar::<i64>(found, &[&job, &slot])?.is_some())
}

/// Applies `event` to the handover of a task's result. Returns `false`, and changes nothing, if the event does not
/// apply to the handover's state.
pub fn advance_handover(tx: &Tx, task: &RunId, event: HandoverEvent) -> Result<bool> {
    let stored: Option<String> = tx.scalar("SELECT handover FROM runs WHERE id = $1", &[task])?;
    // A damaged value must not fail the transaction, which may be ending another run.
    let Ok(state) = stored.as_deref().map(str::parse::<Handover>).transpose() else { return Ok(false) };
    if !event.applies_to(state) {
        return Ok(false);
    }
    tx.execute(
        "UPDATE runs SET handover = $2 WHERE id = $1 AND coalesce(handover, '') = $3",
        &[task, &event.next_state(), &stored.unwrap_or_default()],
    )
}

/// Panics in a debug build if the run is open and may not move to `next`. This precedes each statement that takes the
/// new status as a parameter. A run that has ended is left to that statement's own guard.
pub fn debug_assert_can_become(tx: &Tx, id: &RunId, next: Status) -> Result<()> {
    if cfg!(debug_assertions)
        && let Some(current) =
            tx.scalar::<Status>("SELECT status FROM runs WHERE id = $1 AND ended_at + 0 IS NULL", &[id])?
    {
        assert!(current.can_become(next), "{id} is {current}, and cannot become {next}");
    }
    Ok(())
}

/// Queues a parked run to start at once, if it is waiting for `waits_for`.
pub fn requeue(tx: &Tx, id: &RunId, waits_for: WaitsFor) -> Result<()> {
    let requeue_sql =
        "UPDATE runs SET status = 'queued', not_before = 0, waits_for = NULL WHERE id = $1 AND waits_for = $2";
    if tx.execute(requeue_sql, &[id, &waits_for])? { publish_status(tx, id, Status::Queued) } else { Ok(()) }
}

/// Publishes the new status of a run that is not loaded.
pub fn publish_status(tx: &Tx, id: &RunId, status: Status) -> Result<()> {
    let row = tx.first("SELECT job, session FROM runs WHERE id = $1", &[id], |row| {
        Ok((row.get::<Option<String>>("job")?, row.get::<Option<SessionKey>>("session")?))
    })?;
    let (job, session) = row.unwrap_or_default();
    tx.publish(Change::run(id, status, job.as_deref(), session.as_ref()));
    Ok(())
}

pub fn status(tx: &Tx, id: &RunId) -> Result<Status> {
    Ok(tx.scalar("SELECT status FROM runs WHERE id = $1", &[id])?.ok_or_else(|| no_such_run(id))?)
}

/// Asks the worker of a running run to cancel it. Returns `false`, and changes no row, if the run is not running.
pub fn request_cancel(tx: &Tx, id: &RunId, reason: Option<Reason>) -> Result<bool> {
    tx.wake(Worker::Runner);
    tx.execute(
        "UPDATE runs SET cancel_requested = TRUE, reason = $2 WHERE id = $1 AND status = 'running'",
        &[id, &reason],
    )
}

/// Queues a run and returns its id. If a queued run has the same merge key, this returns that run instead, which then
/// starts at the earlier of the two start times.
pub fn admit(tx: &Tx, run: &NewRun) -> Result<RunId> {
    if let Some(id) = insert(tx, run)? {
        return Ok(id);
    }
    tx.wake(Worker::Runner);
    let merged = tx.scalar(
        "UPDATE runs SET not_before = CASE WHEN $2 < not_before THEN $2 ELSE not_before END
         WHERE merge_key = $1 RETURNING id",
        &[&run.merge_key(), &run.not_before],
    )?;
    merged.ok_or(StoreError::Fenced)
}

/// Inserts a queued run and its input. Returns `None` if a unique key shows that the run already exists. The rule for
/// its `pin` is stated in `domain::run::pin`, so change the two together.
pub fn insert(tx: &Tx, run: &NewRun) -> Result<Option<RunId>> {
    let plan = chats::resolve_last_route(tx, &run.plan)?;
    let id = run.id.clone().unwrap_or_else(|| RunId::time_prefixed(tx.now));
    let inserted = tx.execute(
        "INSERT INTO runs (id, origin, job, due_at, last_due_at, once, status, route, agent, session, pool, rank,
                           not_before, yields_until, merge_key, created_at, plan, in_line, attended, inherited_key,
                           asked_by, updates, parent, goal, creator, pin, home, lock_name, start_by)
         VALUES ($1, $2, $3, $4, $4, $5, 'queued', $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22,
                 (SELECT creator FROM jobs WHERE name = $3 AND $23),
                 nullif(coalesce((SELECT coalesce(pin, '') FROM jobs WHERE name = $3), $24,
                                 (SELECT pin FROM pinned_runs WHERE id = $21), (SELECT pin FROM goals WHERE id = $22)), ''),
                 $25, $26, $27)
         ON CONFLICT DO NOTHING",
        &[
            &id,
            &run.origin,
            &run.job,
            &run.due_at,
            &run.is_one_shot,
            &plan.route,
            &plan.agent(),
            &plan.lane(),
            &run.plan.pool(),
            &run.rank,
            &run.not_before,
            &run.yields_until,
            &run.merge_key(),
            &tx.now,
            &Json(plan.as_ref()),
            &run.waits_for_earlier_runs,
            &run.origin.is_attended(),
            &run.inherited_key,
            &run.asked_by,
            &run.updates,
            &run.parent,
            &plan.goal,
            // Only the operator can give a job a command or a gate, so their output is hidden from the job's creator.
            &(plan.gate.is_none() && !matches!(plan.work, Work::Command(_))),
            &plan.gateway,
            &plan.workspace_agent(),
            &plan.lock,
            &run.due_at.zip(plan.max_late).map(|(due_at, max_late)| due_at + max_late),
        ],
    )?;
    if inserted {
        plan.files.iter().try_for_each(|file| files::keep_for_run(tx, &file.attachment, &id))?;
        run.input.iter().try_for_each(|input| inputs::insert(tx, &id, input))?;
        tx.publish(Change::run(&id, Status::Queued, run.job.as_deref(), plan.lane()));
    }
    Ok(inserted.then_some(id))
}

/// Pins a run for a boot to the gateway whose host has booted, whatever pin its job has.
pub fn pin_to(tx: &Tx, id: &RunId, gateway: &str) -> Result<()> {
    tx.fenced("UPDATE runs SET pin = $2 WHERE id = $1", &[id, &gateway])
}

/// Returns the stored status, reason, output and error of a run that has ended.
pub fn load_end(tx: &Tx, id: &RunId) -> Result<RunEnd> {
    let run_end = tx.first("SELECT * FROM runs WHERE id = $1", &[id], |row| {
        Ok(RunEnd {
            status: row.get("status")?,
            reason: row.get("reason")?,
            output: outputs::read_run_result(tx, row)?,
            error: row.get("error")?,
            files: Vec::new(),
        })
    });
    Ok(run_end?.ok_or_else(|| no_such_run(id))?)
}

pub fn no_such_run(id: &RunId) -> Problem {
    Problem::not_found(format!("no run {id}")).hint("See `tend tasks list --all`.")
}

/// Returns the unstarted chat runs that are queued in the session of `turn` and have the same sender and route, oldest
/// first.
pub fn queued_follow_ups(tx: &Tx, turn: &RunId) -> Result<Vec<RunId>> {
    tx.column(
        "SELECT later.id FROM runs AS later JOIN runs AS turn ON turn.id = $1
         WHERE later.status = 'queued' AND later.origin || '' = 'chat' AND later.attempt = 0 AND later.session = turn.session
           AND coalesce(later.route, '') = coalesce(turn.route, '')
           AND coalesce(later.asked_by, '') = coalesce(turn.asked_by, '') ORDER BY later.seq",
        &[turn],
    )
}
