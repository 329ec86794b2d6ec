//! Which queued runs start now: pools, lanes, lines, a pause, giving way, and the limit on wakes.

use super::{
    Result, Store,
    agreement::{self, Remit},
    attempts, effects, events, gateways, notices, parking, pause, runs, tallies,
    tx::Tx,
};
use crate::{
    bus::Change,
    calendar::{Moment, Span},
    domain::{
        heartbeat::MOST_WAKES_A_MINUTE,
        id::RunId,
        notice::Cause,
        open_run::OpenRun,
        pause::Pause,
        plan::Pool,
        queue::{self, PoolRun, QueueWatch},
        recovery,
        run::{Origin, Rank, Status},
        session::SessionKey,
    },
};

/// Runs that need no pool are still claimed a batch at a time, to bound one transaction and the memory in use.
const UNPOOLED_A_PASS: usize = 256;
/// Only the runs at the front of a queue are watched for a long wait.
const MAX_WATCHED: usize = 200;

/// What the runner has seen of the queues of turns and of commands.
pub type QueueWatches = [QueueWatch; 2];

#[derive(Debug)]
pub struct Claims {
    pub runs: Vec<OpenRun>,
    /// When a queued run may next become ready by the clock alone.
    pub next_at: Option<Moment>,
    /// Read along with the claims, which spares a busy runner a round trip to another thread.
    pub cancelled: Vec<(RunId, i64)>,
    /// For the next claim.
    pub watches: QueueWatches,
}

/// What keeps a gateway from some of the runs that are ready.
struct Limits {
    pause: Option<Pause>,
    remit: Remit,
}

/// Which runs the free places of a pool are open to.
#[derive(Clone, Copy)]
struct Opening {
    lowest_rank: Rank,
    takes_overlaps: bool,
}

struct Candidate {
    job: Option<String>,
    created_at: Moment,
    id: RunId,
    origin: Origin,
    session: Option<SessionKey>,
    rank: Rank,
}

impl Store {
    /// Each gateway has pools of its own.
    pub async fn claim_runs(&self, pool_size: usize, watches: QueueWatches) -> Result<Claims> {
        self.write("claim_runs", move |tx: &Tx| {
            let (mut runs, limits) = (Vec::new(), Limits { pause: pause::current(tx)?, remit: agreement::remit(tx)? });
            parking::release_overdue(tx)?;
            // Turns go first, so that a tick that has done with giving way gets its lane before a chat does. Other
            // turns let an older chat pass.
            let (mut watches, mut next_looks) = (watches.clone(), Vec::new());
            for (pool, watch) in [Pool::Turns, Pool::Commands].into_iter().zip(&mut watches) {
                let is_crowded = queue::is_crowded(fill_pool(tx, pool, pool_size, &limits, &mut runs)?, pool_size);
                if watch.next_look(is_crowded, tx.now).is_some_and(|at| at <= tx.now) {
                    look_at_queue(tx, pool, watch, &limits)?;
                }
                next_looks.extend(watch.next_look(is_crowded, tx.now).filter(|&at| at > tx.now));
            }
            fill_pool(tx, Pool::None, pool_size, &limits, &mut runs)?;
            let next_at = tx.scalar(
                "SELECT min(at) FROM (
                     SELECT min(not_before) AS at FROM runs WHERE status = 'queued' AND not_before > 0 AND not_before > $1
                     UNION ALL SELECT min(yields_until) FROM runs
                               WHERE status = 'queued' AND yields_until > 0 AND yields_until > $1
                     UNION ALL SELECT min(not_before) FROM runs WHERE status = 'waiting') AS times",
                &[&tx.now],
            )?;
            let next_at = next_looks.into_iter().chain(next_at).min();
            Ok(Claims { runs, next_at, cancelled: cancel_requests(tx)?, watches })
        })
        .await
    }

    /// The run that a queued one waits for, on its session's lane or in its job's line.
    pub async fn blocker_of(&self, id: RunId) -> Result<Option<RunId>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT blocker FROM blockers WHERE id = $1", &[&id])).await
    }

    pub async fn cancel_requests(&self) -> Result<Vec<(RunId, i64)>> {
        self.read(cancel_requests).await
    }
}

fn cancel_requests(tx: &Tx) -> Result<Vec<(RunId, i64)>> {
    let requested = "SELECT id, attempt FROM runs WHERE status = 'running' AND cancel_requested";
    tx.all(requested, &[], |row| Ok((row.get("id")?, row.get("attempt")?)))
}

/// Adds what it claims to `runs`, and returns how many places are then taken.
fn fill_pool(tx: &Tx, pool: Pool, size: usize, limits: &Limits, runs: &mut Vec<OpenRun>) -> Result<usize> {
    // As a join, PostgreSQL may plan this while `runs` is small, and then read all of that each time.
    let own = "SELECT (SELECT rank FROM runs WHERE id = run AND pool = $1) FROM attempts WHERE owner = $2 AND ended_at IS NULL";
    let ranks: Vec<Rank> = tx.column::<Option<_>>(own, &[&pool, &tx.gateway])?.into_iter().flatten().collect();
    let (free, most_behind) = match pool {
        Pool::None => (UNPOOLED_A_PASS, usize::MAX),
        _ => (size.saturating_sub(ranks.len()), (size / 2).max(1)),
    };
    let mut behind = ranks.iter().filter(|&&rank| rank >= Rank::Behind).count();
    let mut claimed = Vec::new();
    while claimed.len() < free {
        let opening = Opening {
            lowest_rank: if behind < most_behind { Rank::Backlog } else { Rank::OnTime },
            takes_overlaps: pool == Pool::None || queue::has_room_for_an_overlap(ranks.len() + claimed.len(), size),
        };
        let Some(next) = candidates(tx, pool, opening, limits, 1)?.pop() else { break };
        if next.origin != Origin::Wake || !postpone_wake(tx, &next)? {
            behind += usize::from(next.rank >= Rank::Behind);
            claimed.extend(claim(tx, &next.id)?);
        }
    }
    let taken = ranks.len() + claimed.len();
    runs.append(&mut claimed);
    Ok(taken)
}

/// Tells the owner of runs that have waited too long for a place, or that none does any more.
fn look_at_queue(tx: &Tx, pool: Pool, watch: &mut QueueWatch, limits: &Limits) -> Result<()> {
    let label = |job: Option<String>, origin: Origin| job.unwrap_or_else(|| origin.to_string());
    let to_any = Opening { lowest_rank: Rank::Backlog, takes_overlaps: true };
    let waiting: Vec<_> = candidates(tx, pool, to_any, limits, MAX_WATCHED)?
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
    let (overdue, cause) = (watch.look(&waiting, &holders, tx.now), Cause::Pool(pool.to_string()));
    if overdue.is_empty() {
        return notices::mend(tx, &cause, &queue::wait_is_over(pool));
    }
    let description = queue::describe_wait(pool, &overdue, &holders, tx.now);
    notices::lasting_fault(tx, &cause, &description, &queue::wait_notice(&description))
}

/// The first `count` runs that could start if they had a place, in the order in which they would.
fn candidates(tx: &Tx, pool: Pool, opening: Opening, limits: &Limits, count: usize) -> Result<Vec<Candidate>> {
    let (Limits { pause, remit }, Opening { lowest_rank, takes_overlaps }) = (limits, opening);
    let [holds_all, holds_turns] =
        [false, true].map(|is_turn| pause.as_ref().is_some_and(|pause| pause.holds(is_turn)));
    tx.all(
        "SELECT id, origin, job, session, rank, created_at FROM runs AS run
         WHERE status = 'queued' AND pool = $1 AND rank <= $2 AND not_before + 0 <= $3
           AND (attended OR NOT ($4 OR $5 AND agent IS NOT NULL))
           AND ($7 IS NULL OR coalesce(coalesce((SELECT gateway FROM pins WHERE pins.agent = home), pin) = $7, NOT $8))
           AND ($9 OR origin = 'wake' OR NOT EXISTS
                    (SELECT 1 FROM runs WHERE status = 'running' AND job || '' = run.job AND origin <> 'wake'))
           AND (SELECT blocker FROM blockers WHERE id = run.id) IS NULL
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
            &remit.name,
            &remit.stands_back,
            &takes_overlaps,
            &count,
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

/// Returns whether the wake has to wait, because its session has had its share for this minute.
fn postpone_wake(tx: &Tx, wake: &Candidate) -> Result<bool> {
    let minute = Span::minutes(1);
    let oldest_that_counts: Option<Moment> = tx.scalar(
        "SELECT started_at FROM runs WHERE origin = 'wake' AND session = $1 AND id <> $2
           AND started_at > $3 AND started_at <= $4
         ORDER BY started_at DESC LIMIT 1 OFFSET $5",
        &[&wake.session, &wake.id, &(tx.now - minute), &tx.now, &(MOST_WAKES_A_MINUTE - 1)],
    )?;
    let Some(started_at) = oldest_that_counts else { return Ok(false) };
    tx.execute("UPDATE runs SET not_before = $2 WHERE id = $1", &[&wake.id, &(started_at + minute)])
}

fn claim(tx: &Tx, id: &RunId) -> Result<Option<OpenRun>> {
    let Some(mut run) = runs::open_or_write_off(tx, id)? else { return Ok(None) };
    if run.attempt > 0
        && let Some(last) = attempts::of_run(tx, id)?.pop()
    {
        if let Some(ending) = recovery::too_old_to_resume(&last, tx.now) {
            return runs::end_unowned(tx, &run, &ending).map(|()| None);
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
    tx.announce(Change::Run { id: id.clone(), status: Status::Running });
    attempts::begin(tx, id, run.attempt)?;
    if let Some(due_at) = run.due_at.filter(|_| run.attempt == 1 && run.origin.is_timed()) {
        tallies::started_late(tx, tx.now - due_at)?;
    }
    // A turn that goes on from a journal has had its opening, and could not show the model new events.
    if run.attempt == 1 && run.steps.is_empty() && run.plan.turn().is_some() {
        run.events = events::take(tx, &run, tx.now)?;
    }
    effects::apply(tx, &run.updates.report(&run, Status::Running))?;
    Ok(Some(run))
}
