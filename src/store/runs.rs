//! Handles both ends of a run's life: its admission and its final status.

use super::{
    Result, Store, StoreError, approvals, arrivals, attempts, backlog, chats, delegation, effects, events, goal_runs,
    goals, inputs, jobs, journal, notices, replays, spend, tallies, tx::Tx, value::Json,
};
use crate::{
    bus::{Change, Worker},
    calendar::Span,
    domain::{
        approval::Verdict,
        attempt::AttemptEnd,
        conclusion::{Latest, conclude},
        effect::Effect,
        ending::{Ending, Reason},
        event::LONGEST_WAIT,
        id::RunId,
        job::Disabled,
        notice::{Audience, Notice},
        open_run::OpenRun,
        plan::Work,
        problem::Problem,
        run::{NewRun, Origin, Status, Updates},
    },
};

impl Store {
    /// Queues a run. Returns its id, or the id of the queued wake that it was merged into.
    pub async fn admit_run(&self, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit(tx, &run)).await
    }

    /// Ends the run's attempt, and commits its final status with all the effects that follow from it.
    pub async fn finish_run(&self, run: OpenRun, run_end: Ending) -> Result<()> {
        self.insist("finish_run", move |tx: &Tx| {
            attempts::end(tx, &run.id, run.attempt, AttemptEnd::Finished)?;
            end_unowned(tx, &run, &run_end)
        })
        .await
    }

    /// Cancels a run, or fails with a conflict if it has already ended. A queued or waiting run ends at once. A running
    /// one is only marked, and its worker ends it.
    pub async fn cancel_run(&self, id: RunId) -> Result<()> {
        self.write("cancel_run", move |tx: &Tx| require_open(tx, &id).and_then(|()| cancel(tx, &id, None))).await
    }

    /// Changes which updates are sent about an open run.
    pub async fn set_updates(&self, id: RunId, updates: Updates) -> Result<()> {
        self.write("set_updates", move |tx: &Tx| {
            require_open(tx, &id)?;
            tx.fenced("UPDATE runs SET updates = $2 WHERE id = $1", &[&id, &updates])
        })
        .await
    }
}

pub(super) fn status(tx: &Tx, id: &RunId) -> Result<Status> {
    Ok(tx.scalar("SELECT status FROM runs WHERE id = $1", &[id])?.ok_or_else(|| no_such_run(id))?)
}

fn require_open(tx: &Tx, id: &RunId) -> Result<()> {
    match status(tx, id)? {
        status if status.is_open() => Ok(()),
        status => Err(Problem::conflict(format!("{id} has ended already: it {}", status.describe())).into()),
    }
}

/// Ends a queued or waiting run as cancelled, or asks the worker of a running one to end it. Does nothing if the run
/// has already ended.
pub(super) fn cancel(tx: &Tx, id: &RunId, reason: Option<Reason>) -> Result<()> {
    // When several runs are cancelled together, ending an earlier one may already have ended this one.
    if request_cancel(tx, id, reason)? || !status(tx, id)?.is_open() {
        return Ok(());
    }
    let Some(mut run) = open_or_write_off(tx, id)? else { return Ok(()) };
    // A cancelled wake takes its session's events with it, because they would otherwise trigger the same wake again.
    if run.origin == Origin::Wake {
        run.events = events::take(tx, &run, tx.now + LONGEST_WAIT)?;
    }
    end_unowned(tx, &run, &Ending { reason, ..Ending::cancelled() })
}

/// Asks the worker of a running run to cancel it. Returns `false`, and changes no row, if the run is not running.
fn request_cancel(tx: &Tx, id: &RunId, reason: Option<Reason>) -> Result<bool> {
    tx.hint(Worker::Runner);
    tx.execute(
        "UPDATE runs SET cancel_requested = TRUE, reason = $2 WHERE id = $1 AND status = 'running'",
        &[id, &reason],
    )
}

/// Ends a run that has to give way, as skipped if it has not started and as cancelled if it has. A running run is only
/// marked, and its worker ends it.
pub(super) fn displace(tx: &Tx, id: &RunId, reason: Reason) -> Result<()> {
    if request_cancel(tx, id, Some(reason))? {
        return Ok(());
    }
    let Some(run) = open_or_write_off(tx, id)? else { return Ok(()) };
    let status = if run.attempt == 0 { Status::Skipped } else { Status::Cancelled };
    end_unowned(tx, &run, &Ending { status, ..Ending::skipped(reason, None) })
}

/// Queues a run and returns its id. If a queued run has the same merge key, this returns that run instead, which then
/// starts at the earlier of the two start times.
pub(super) fn admit(tx: &Tx, run: &NewRun) -> Result<RunId> {
    if let Some(id) = insert(tx, run)? {
        return Ok(id);
    }
    tx.hint(Worker::Runner);
    let merged = tx.scalar(
        "UPDATE runs SET not_before = CASE WHEN $2 < not_before THEN $2 ELSE not_before END
         WHERE merge_key = $1 RETURNING id",
        &[&run.merge_key(), &run.not_before],
    )?;
    merged.ok_or(StoreError::Fenced)
}

/// Inserts a queued run and its input. Returns `None` if a unique key shows that the run already exists.
pub(super) fn insert(tx: &Tx, run: &NewRun) -> Result<Option<RunId>> {
    let plan = chats::fix_route(tx, &run.plan)?;
    let id = run.id.clone().unwrap_or_else(|| RunId::around(tx.now));
    let turn = plan.turn();
    let inserted = tx.execute(
        "INSERT INTO runs (id, origin, job, due_at, last_due_at, once, status, route, agent, session, pool, rank,
                           not_before, yields_until, merge_key, created_at, plan, in_line, attended, inherited_key,
                           asked_by, updates, parent, goal, creator, pin, home)
         VALUES ($1, $2, $3, $4, $4, $5, 'queued', $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22,
                 (SELECT creator FROM jobs WHERE name = $3 AND $23),
                 nullif(coalesce((SELECT coalesce(pin, '') FROM jobs WHERE name = $3), $24,
                                 (SELECT pin FROM pinned_runs WHERE id = $21), (SELECT pin FROM goals WHERE id = $22)), ''), $25)
         ON CONFLICT DO NOTHING",
        &[
            &id,
            &run.origin,
            &run.job,
            &run.due_at,
            &run.once,
            &plan.route,
            &plan.agent(),
            &turn.and_then(|turn| turn.session.as_ref()),
            &run.plan.pool(),
            &run.rank,
            &run.not_before,
            &run.yields_until,
            &run.merge_key(),
            &tx.now,
            &Json(plan.as_ref()),
            &run.in_line,
            &run.origin.is_attended(),
            &run.key,
            &run.asked_by,
            &run.updates,
            &run.parent,
            &plan.goal,
            // Only the operator can give a job a command or a gate, so their output is hidden from the job's creator.
            &(plan.gate.is_none() && !matches!(plan.work, Work::Command(_))),
            &plan.gateway,
            &plan.home(),
        ],
    )?;
    if inserted {
        run.input.iter().try_for_each(|input| inputs::insert(tx, &id, input))?;
        tx.announce(Change::Run { id: id.clone(), status: Status::Queued });
    }
    Ok(inserted.then_some(id))
}

/// Loads a run with its input, steps and events, whatever its status. This fails for a slot that was skipped without
/// being queued, because its row has no plan.
pub(super) fn open(tx: &Tx, id: &RunId) -> Result<OpenRun> {
    let run = tx.first(
        "SELECT attempt, origin, job, due_at, once, plan, inherited_key, updates, cancel_requested, gate_hash, parent, worked,
                CASE WHEN attempt = 0 THEN FALSE ELSE
                (SELECT count(decision) > 0 OR count(DISTINCT owner) > 1 AND count(*) > count(live_gateways.id)
                 FROM attempts LEFT JOIN live_gateways ON live_gateways.id = owner WHERE run = $1) END AS was_interrupted,
                CASE WHEN watermark >= due_at
                     THEN (SELECT max(due_at) FROM runs AS earlier
                           WHERE job = name AND status || '' = 'succeeded' AND earlier.due_at < runs.due_at)
                     ELSE watermark END AS watermark
         FROM runs LEFT JOIN jobs ON name = job WHERE id = $1",
        &[id],
        |row| {
            Ok(OpenRun {
                id: id.clone(),
                attempt: row.get("attempt")?,
                worked: Span::from_millis(row.get("worked")?),
                was_interrupted: row.get("was_interrupted")?,
                origin: row.get("origin")?,
                parent: row.get("parent")?,
                job: row.get("job")?,
                due_at: row.get("due_at")?,
                once: row.get("once")?,
                plan: row.json("plan")?,
                key: row.get("inherited_key")?,
                updates: row.get("updates")?,
                cancel_requested: row.get("cancel_requested")?,
                watermark: row.get("watermark")?,
                gate_hash: row.get("gate_hash")?,
                input: inputs::of_run(tx, id)?,
                steps: journal::steps(tx, id)?,
                events: events::taken_by(tx, id)?,
            })
        },
    )?;
    run.ok_or(StoreError::Fenced)
}

/// Returns the stored status, reason, output and error of a run that has ended.
pub(super) fn ending(tx: &Tx, id: &RunId) -> Result<Ending> {
    let run_end = tx.first("SELECT * FROM runs WHERE id = $1", &[id], |row| {
        Ok(Ending {
            status: row.get("status")?,
            reason: row.get("reason")?,
            output: row.get("output")?,
            error: row.get("error")?,
        })
    });
    Ok(run_end?.ok_or_else(|| no_such_run(id))?)
}

/// Loads a run. If its rows are unreadable, this marks it as lost and returns `None`, so that one damaged run cannot
/// repeatedly fail a transaction that handles many runs.
pub(super) fn open_or_write_off(tx: &Tx, id: &RunId) -> Result<Option<OpenRun>> {
    match open(tx, id) {
        Err(StoreError::Broken(cause)) => write_off(tx, id, &cause).map(|()| None),
        run => run.map(Some),
    }
}

/// Ends a run that has no open attempt, and applies the consequences for its job, its goals and the jobs that follow
/// it.
pub(super) fn end_unowned(tx: &Tx, run: &OpenRun, run_end: &Ending) -> Result<()> {
    let effects = set_final_status(tx, run, run_end)?;
    let goals = goal_runs::note_end(tx, run)?;
    effects::apply(tx, &effects)?;
    goals.iter().try_for_each(|goal| goals::steer(tx, goal))?;
    run.job.iter().try_for_each(|job| pass_on(tx, job, &run.id, run.origin, run_end))?;
    if run.once { jobs::delete_if_done(tx, &run.id) } else { Ok(()) }
}

/// Advances the job's backlog after one of its event runs has ended, and triggers the jobs that follow this job after
/// any run.
fn pass_on(tx: &Tx, job: &str, id: &RunId, origin: Origin, run_end: &Ending) -> Result<()> {
    if origin.is_an_event() {
        backlog::look_again(tx, job)?;
    }
    arrivals::follow(tx, job, id, run_end)
}

/// Writes the run's final status. Returns the effects that follow from it, which the caller must apply.
pub(super) fn set_final_status(tx: &Tx, run: &OpenRun, run_end: &Ending) -> Result<Vec<Effect>> {
    let Ending { status, reason, output, error } = run_end;
    // This avoids `RETURNING`, for which SQLite would create a temporary table and copy each changed page.
    tx.fenced(
        "UPDATE runs SET status = $3, output = $5, error = $6, ended_at = $7, merge_key = NULL, waits_for = NULL,
                         reason = coalesce($4, CASE WHEN $3 = 'cancelled' THEN reason END),
                         started_at = CASE WHEN $3 <> 'skipped' THEN started_at END
         WHERE id = $1 AND attempt = $2 AND ended_at + 0 IS NULL",
        &[&run.id, &run.attempt, status, reason, output, error, &tx.now],
    )?;
    let stored = tx.first("SELECT updates, reason FROM runs WHERE id = $1", &[&run.id], |row| {
        Ok((row.get::<Updates>("updates")?, row.get("reason")?))
    })?;
    let (updates, reason) = stored.ok_or(StoreError::Fenced)?;
    tx.announce(Change::Run { id: run.id.clone(), status: *status });
    tallies::ended(tx, *status, 1)?;
    if run.plan.agent().is_some() {
        leave_nothing_open(tx, &run.id)?;
    }
    let health = run.job.as_ref().map(|job| jobs::health(tx, job)).transpose()?.unwrap_or_default();
    // Only failure and recovery notices mention failed events, so a healthy job skips the cost of counting them.
    let may_be_reported = run.input.is_some() && (health.failures > 0 || *status != Status::Succeeded);
    let failed_events = match &run.job {
        Some(job) if may_be_reported && !run.once => replays::failed_events(tx, job)?.len(),
        _ => 0,
    };
    Ok(conclude(run, &Ending { reason, ..run_end.clone() }, &Latest { health, updates, failed_events, now: tx.now }))
}

/// Cleans up after a turn that has ended: charges its unfinished model call, expires its pending approval requests, and
/// marks the subtask results that it did not use as blocked.
fn leave_nothing_open(tx: &Tx, turn: &RunId) -> Result<()> {
    spend::charge_unfinished(tx, turn)?;
    approvals::close(tx, turn, Verdict::Expired)?;
    delegation::block_untaken(tx, turn)
}

/// Marks as lost a run that cannot be ended in the usual way, and notifies the owner. This works even if the run's plan
/// or steps are unreadable.
pub(super) fn write_off(tx: &Tx, id: &RunId, cause: &str) -> Result<()> {
    let lost = tx.first(
        "UPDATE runs SET status = 'lost', reason = $2, error = $3, ended_at = $4, merge_key = NULL, waits_for = NULL
         WHERE id = $1 AND ended_at IS NULL RETURNING job, origin, CASE WHEN once THEN due_at END AS only_slot",
        &[id, &Reason::Unrecoverable, &cause, &tx.now],
        |row| {
            Ok((
                row.get::<Option<String>>("job")?,
                row.get("origin").unwrap_or(Origin::Schedule),
                row.get("only_slot")?,
            ))
        },
    )?;
    let (job, origin, only_slot) = lost.ok_or(StoreError::Fenced)?;
    tx.announce(Change::Run { id: id.clone(), status: Status::Lost });
    tallies::ended(tx, Status::Lost, 1)?;
    attempts::end_any(tx, id)?;
    leave_nothing_open(tx, id)?;
    delegation::release_parent(tx, id)?;
    events::hand_over(tx, &events::taken_by(tx, id)?, &format!("its turn {id} was lost"))?;
    if let (Some(job), Some(due_at)) = (&job, only_slot) {
        jobs::retire(tx, job, due_at, Disabled::Failed)?;
    }
    job.iter().try_for_each(|job| pass_on(tx, job, id, origin, &Ending::lost(Reason::Unrecoverable, cause)))?;
    let of_job = job.as_ref().map(|job| format!(" of job \"{job}\"")).unwrap_or_default();
    let text = format!("Run {id}{of_job} is lost, as there is no way to go on with it: {cause}\nSee `tend doctor`.");
    notices::send(tx, &Notice { audience: Audience::Owner, text, job, run: Some(id.clone()) })?;
    goal_runs::note_write_off(tx, id, cause)
}

pub(super) fn no_such_run(id: &RunId) -> Problem {
    Problem::not_found(format!("no run {id}")).hint("See `tend tasks list --all`.")
}
