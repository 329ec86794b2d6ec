//! Claims the queued runs that may start now, as far as their pools have room.

use super::parking;
use crate::{
    bus::Change,
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        gateway::pause::Pause,
        job::occurrence,
        message::notice::FaultKey,
        run::{
            Origin, Rank, Status,
            open_run::OpenRun,
            plan::Pool,
            queue::{
                monitor::{self, PoolRun, QueueMonitor},
                pools::{PoolUsage, PoolVacancy},
                wake_rate::{self, MAX_WAKES_PER_MINUTE, WAKE_WINDOW},
            },
            recovery,
        },
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        queries::runs,
        tables::{
            attempts, counters, gateways, outbox, pause,
            pins::{self, ClaimScope},
            system_events,
        },
    },
};

/// Limits how many runs at the front of a queue are monitored for a long wait.
const MAX_MONITORED_RUNS: usize = 200;

/// The runner's monitors of the two queues: first turns, then commands.
pub type QueueMonitors = [QueueMonitor; 2];

/// The result of one pass of claiming.
#[derive(Debug)]
pub struct Claims {
    pub runs: Vec<OpenRun>,
    /// The next time at which a queued run may become ready just because time has passed.
    pub next_at: Option<Timestamp>,
    /// The running runs whose cancellation was requested, each with its attempt. They are read with the claims to save
    /// a busy runner a round trip to another thread.
    pub cancelled: Vec<(RunId, i64)>,
    /// The updated monitors, to be passed to the next claim.
    pub monitors: QueueMonitors,
}

/// The restrictions that keep a gateway from claiming some of the runs that are ready.
pub struct ClaimRestrictions {
    pub pause: Option<Pause>,
    pub scope: ClaimScope,
    pub is_restarting: bool,
}

pub struct Candidate {
    pub id: RunId,
    job: Option<String>,
    created_at: Timestamp,
    origin: Origin,
    session: Option<SessionKey>,
    rank: Rank,
}

impl Store {
    /// Claims as many ready runs as fit in this gateway's pools. Each gateway has its own pools.
    pub async fn claim_runs(&self, pool_size: usize, is_restarting: bool, monitors: QueueMonitors) -> Result<Claims> {
        self.write("claim_runs", move |tx: &Tx| {
            let mut runs = Vec::new();
            let pause = pause::active_after_lifting_expired(tx)?;
            let restrictions = ClaimRestrictions { pause, scope: pins::claim_scope(tx)?, is_restarting };
            parking::requeue_overdue(tx)?;
            // The pool of turns is filled first, so that a heartbeat tick that has stopped yielding gets its lane
            // before a chat does. Other turns still wait for an older chat turn.
            let (mut monitors, mut next_checks) = (monitors.clone(), Vec::new());
            for (pool, monitor) in [Pool::Turns, Pool::Commands].into_iter().zip(&mut monitors) {
                let is_crowded = fill_pool(tx, pool, pool_size, &restrictions, &mut runs)?.is_crowded();
                if monitor.next_check_at(is_crowded, tx.now).is_some_and(|at| at <= tx.now) {
                    report_long_waits(tx, pool, monitor, &restrictions)?;
                }
                next_checks.extend(monitor.next_check_at(is_crowded, tx.now).filter(|&at| at > tx.now));
            }
            fill_pool(tx, Pool::None, pool_size, &restrictions, &mut runs)?;
            let next_at = tx.scalar(
                "SELECT min(at) FROM (
                     SELECT min(not_before) AS at FROM runs WHERE status = 'queued' AND not_before > 0 AND not_before > $1
                     UNION ALL SELECT min(yields_until) FROM runs
                               WHERE status = 'queued' AND yields_until > 0 AND yields_until > $1
                     UNION ALL SELECT min(start_by) + 1 FROM runs WHERE status = 'queued' AND start_by > 0
                     UNION ALL SELECT min(not_before) FROM runs WHERE status = 'waiting') AS times",
                &[&tx.now],
            )?;
            if next_at.is_some_and(|at| at <= tx.now) {
                skip_late_runs(tx)?;
            }
            let next_at = next_checks.into_iter().chain(next_at).min();
            Ok(Claims { runs, next_at, cancelled: runs::cancel_requests(tx)?, monitors })
        })
        .await
    }
}

/// Returns the first `count` runs that could start if the pool had room, in the order in which they would start. The
/// rule is stated in `domain::run::queue::eligibility`, so change the two together. The first condition on `rank` only
/// keeps the scan short when no run waits for a lock.
pub fn candidates(
    tx: &Tx,
    pool: Pool,
    vacancy: PoolVacancy,
    restrictions: &ClaimRestrictions,
    count: usize,
) -> Result<Vec<Candidate>> {
    let ClaimRestrictions { pause, scope, is_restarting } = restrictions;
    let PoolVacancy { lowest_rank, takes_overlaps } = vacancy;
    let [holds_all, holds_turns] =
        [false, true].map(|is_turn| pause.as_ref().is_some_and(|pause| pause.applies_to(is_turn)));
    tx.all(
        "SELECT id, origin, job, session, rank, created_at FROM runs AS run
         WHERE status = 'queued' AND pool = $1 AND not_before + 0 <= $3
           AND rank <= coalesce((SELECT 3 FROM runs WHERE status = 'queued' AND lock_name IS NOT NULL AND rank <= $2 LIMIT 1), $2)
           AND (rank + 0 <= $2 OR lock_name IN
                    (SELECT lock_name FROM runs WHERE status = 'queued' AND lock_name IS NOT NULL AND rank <= $2))
           AND (attended OR NOT ($4 OR $5 AND agent IS NOT NULL)) AND NOT ($11 AND agent IS NOT NULL)
           AND ($7 IS NULL OR coalesce(coalesce((SELECT gateway FROM pins WHERE pins.agent = home), pin) = $7, NOT $8))
           AND ($9 OR origin = 'wake' OR NOT EXISTS
                    (SELECT 1 FROM runs WHERE status = 'running' AND job || '' = run.job AND origin <> 'wake'))
           AND (SELECT blocker FROM blockers WHERE id = run.id) IS NULL
           AND (lock_name IS NULL OR NOT EXISTS (SELECT 1 FROM lock_holders WHERE lock_name = run.lock_name) AND id =
                    (SELECT id FROM lock_queue WHERE lock_name = run.lock_name AND queued_from <= $3
                       AND (attended OR NOT ($4 OR $5 AND agent IS NOT NULL))
                       AND (coalesce(pin = $7, TRUE) OR pin IN (SELECT name FROM live_gateways WHERE state = 'ready'))
                     ORDER BY is_new, is_backfill, due_at, seq LIMIT 1))
           AND (yields_until + 0 <= $3 OR (
                    NOT EXISTS (SELECT 1 FROM runs WHERE status = 'running' AND agent = run.agent)
                AND NOT EXISTS (SELECT 1 FROM runs WHERE status = 'queued' AND session = run.session
                                                     AND id <> run.id AND not_before <= $3 AND rank < $6)))
         ORDER BY rank, seq LIMIT $10 FOR UPDATE SKIP LOCKED",
        &[
            &pool,
            &lowest_rank,
            &tx.now,
            &holds_all,
            &holds_turns,
            &Rank::Held,
            &scope.gateway_name,
            &scope.pinned_only,
            &takes_overlaps,
            &count,
            is_restarting,
        ],
        |row| {
            Ok(Candidate {
                job: row.get("job")?,
                created_at: row.get("created_at")?,
                id: row.get("id")?,
                origin: row.get("origin")?,
                session: row.get("session")?,
                rank: row.get("rank")?,
            })
        },
    )
}

/// Claims runs for the free places in a pool and appends them to `runs`. Returns the usage of the pool after that.
fn fill_pool(
    tx: &Tx,
    pool: Pool,
    size: usize,
    restrictions: &ClaimRestrictions,
    runs: &mut Vec<OpenRun>,
) -> Result<PoolUsage> {
    // This is a subquery because PostgreSQL may plan a join while `runs` is small, and then scan the table every time.
    let own = "SELECT (SELECT rank FROM runs WHERE id = run AND pool = $1) FROM attempts WHERE owner = $2 AND ended_at IS NULL";
    let ranks: Vec<Rank> = tx.column::<Option<_>>(own, &[&pool, &tx.gateway])?.into_iter().flatten().collect();
    let mut usage = PoolUsage::new(pool, size, &ranks);
    while let Some(vacancy) = usage.vacancy() {
        let Some(next) = candidates(tx, pool, vacancy, restrictions, 1)?.pop() else { break };
        if next.origin != Origin::Wake || !postpone_wake(tx, &next)? {
            let run = claim(tx, &next.id)?;
            usage.record_claim(next.rank, run.is_some());
            runs.extend(run);
        }
    }
    Ok(usage)
}

/// Skips the queued runs that have passed their `max_late`, whatever they were waiting for.
fn skip_late_runs(tx: &Tx) -> Result<()> {
    let late = "SELECT id FROM runs WHERE status = 'queued' AND start_by > 0 AND start_by < $1 LIMIT 1";
    // Each run is looked up afresh, because the end of one may end others.
    while let Some(id) = tx.scalar::<RunId>(late, &[&tx.now])? {
        let Some(run) = cascade::load_or_write_off_run(tx, &id)? else { continue };
        match occurrence::too_late_to_start(&run, tx.now) {
            Some(run_end) => cascade::end_run(tx, &run, &run_end)?,
            None => tx.fenced("UPDATE runs SET start_by = NULL WHERE id = $1", &[&id])?,
        }
    }
    Ok(())
}

/// Notifies the owner of runs that have waited too long for a place in the pool, or that the long wait is over.
fn report_long_waits(tx: &Tx, pool: Pool, monitor: &mut QueueMonitor, restrictions: &ClaimRestrictions) -> Result<()> {
    let label = |job: Option<String>, origin: Origin| job.unwrap_or_else(|| origin.to_string());
    let waiting: Vec<_> = candidates(tx, pool, PoolVacancy::OPEN_TO_ALL, restrictions, MAX_MONITORED_RUNS)?
        .into_iter()
        .map(|run| PoolRun { id: run.id, label: label(run.job, run.origin), since: run.created_at })
        .collect();
    let holders = tx.all(
        "SELECT id, job, origin, (SELECT started_at FROM attempts WHERE run = id AND number = attempt) AS since
         FROM runs WHERE status = 'running' AND pool = $1",
        &[&pool],
        |row| {
            let since = row.get::<Option<_>>("since")?.unwrap_or(tx.now);
            Ok(PoolRun { id: row.get("id")?, label: label(row.get("job")?, row.get("origin")?), since })
        },
    )?;
    let overdue = monitor.check(&waiting, &holders, tx.now);
    let fault_key = FaultKey::Pool(pool.to_string());
    if overdue.is_empty() {
        return outbox::report_recovery(tx, &fault_key, &monitor::wait_over_notice(pool));
    }
    let description = monitor::describe_wait(pool, &overdue, &holders, tx.now);
    outbox::report_lasting_fault(tx, &fault_key, &description, &monitor::wait_notice(&description))
}

/// Delays the wake if its session has reached the limit of wakes per minute. Returns whether it was delayed.
fn postpone_wake(tx: &Tx, wake: &Candidate) -> Result<bool> {
    let starts: Vec<Timestamp> = tx.column(
        "SELECT started_at FROM runs WHERE origin = 'wake' AND session = $1 AND id <> $2
           AND started_at > $3 AND started_at <= $4
         ORDER BY started_at DESC LIMIT $5",
        &[&wake.session, &wake.id, &(tx.now - WAKE_WINDOW), &tx.now, &MAX_WAKES_PER_MINUTE],
    )?;
    let Some(until) = wake_rate::postponed_until(&starts, tx.now) else { return Ok(false) };
    tx.execute("UPDATE runs SET not_before = $2 WHERE id = $1", &[&wake.id, &until])
}

/// Starts a new attempt of a queued run. Returns `None` if the run was ended instead, because it is unreadable or too
/// old to resume.
fn claim(tx: &Tx, id: &RunId) -> Result<Option<OpenRun>> {
    let Some(mut run) = cascade::load_or_write_off_run(tx, id)? else { return Ok(None) };
    if run.attempt > 0
        && let Some(last) = attempts::of_run(tx, id)?.pop()
    {
        if let Some(run_end) = recovery::too_old_to_resume(&run, &last, tx.now) {
            return cascade::end_run(tx, &run, &run_end).map(|()| None);
        }
        run.was_interrupted |= !gateways::is_live(tx, &last.owner)?;
    }
    run.attempt += 1;
    tx.fenced(
        "UPDATE runs SET status = 'running', attempt = $3, merge_key = NULL, waits_for = NULL,
                         started_at = coalesce(started_at, $2)
         WHERE id = $1 AND status || '' = 'queued' AND attempt = $3 - 1",
        &[id, &tx.now, &run.attempt],
    )?;
    tx.publish(Change::of_run(&run, Status::Running));
    attempts::begin(tx, id, run.attempt)?;
    if let Some(due_at) = run.due_at.filter(|_| run.attempt == 1 && run.origin.is_timed()) {
        counters::record_lateness(tx, tx.now - due_at)?;
    }
    // A turn that continues from a journal already has its prompt, so it could not show new events to the model.
    if run.attempt == 1 && run.steps.is_empty() && run.plan.turn().is_some() {
        run.events = system_events::take(tx, &run, tx.now)?;
    }
    cascade::apply_effects(tx, &run.updates.report(&run, Status::Running))?;
    Ok(Some(run))
}
