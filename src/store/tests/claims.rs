//! Checks that the SQL that picks the runs to start agrees with `domain::run::queue::eligibility`.

use fastrand::Rng;

use super::open;
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::StringEnum,
        gateway::pause::Pause,
        run::{
            Origin, Rank, Status,
            parking::WaitsFor,
            plan::Pool,
            queue::{
                eligibility::{self, Offer, Paused, RunFacts, holds_lane, holds_lock},
                pools::PoolVacancy,
            },
        },
    },
    store::{
        Result,
        commands::run::claims::{self, ClaimRestrictions},
        db::tx::Tx,
        tables::pins::ClaimScope,
    },
};

const SEEDS: u64 = 500;
const OFFERS_PER_SEED: usize = 6;
const MAX_RUNS: i64 = 12;
/// The agent that is pinned, and its gateway.
const PINNED_AGENT: (&str, &str) = ("pinned", "two");
/// The gateway that takes new work.
const READY_GATEWAY: &str = "one";

#[tokio::test]
async fn the_query_for_candidates_agrees_with_the_stated_rule() {
    let (_database, store) = open().await;
    let pin_agent =
        |tx: &Tx| tx.execute("INSERT INTO pins (agent, gateway) VALUES ($1, $2)", &[&PINNED_AGENT.0, &PINNED_AGENT.1]);
    store.write("test", pin_agent).await.unwrap();
    let gateway = "INSERT INTO gateways (id, name, host, seat, pid, folder, version, started_at, since, state)
                   VALUES ('gw_1', $1, '', '', 1, '', '', 0, 0, 'ready')";
    store.write("test", move |tx: &Tx| tx.execute(gateway, &[&READY_GATEWAY])).await.unwrap();
    let mut found = 0;
    for seed in 0..SEEDS {
        for Comparison { case, by_sql, by_rule } in store.write("test", move |tx: &Tx| compare(tx, seed)).await.unwrap()
        {
            assert_eq!(by_sql, by_rule, "seed {seed}: {case}");
            found += by_rule.len();
        }
    }
    assert!(found > 1000, "the random sets are too sparse to show much: only {found} runs were found");
}

/// The `seq` of each run that the SQL and the rule found for one question.
struct Comparison {
    case: String,
    by_sql: Vec<i64>,
    by_rule: Vec<i64>,
}

/// Replaces the stored runs with a random set, and asks which of them are blocked and which may take various places.
fn compare(tx: &Tx, seed: u64) -> Result<Vec<Comparison>> {
    let mut rng = Rng::with_seed(seed);
    let runs = random_runs(&mut rng, tx.now);
    tx.execute("DELETE FROM runs", &[])?;
    runs.iter().try_for_each(|run| insert(tx, run))?;

    let blocked = "SELECT seq FROM runs JOIN blockers ON blockers.id = runs.id
                   WHERE status = 'queued' AND blocker IS NOT NULL ORDER BY seq";
    let is_blocked = |run: &&RunFacts| run.status == Status::Queued && eligibility::is_blocked(run, &runs);
    let mut comparisons = vec![Comparison {
        case: format!("the blocked runs among {runs:#?}"),
        by_sql: tx.column(blocked, &[])?,
        by_rule: runs.iter().filter(is_blocked).map(|run| run.seq).collect(),
    }];
    for _ in 0..OFFERS_PER_SEED {
        let offer = random_offer(&mut rng);
        comparisons.push(Comparison {
            case: format!("{offer:?} at {} for {runs:#?}", tx.now),
            by_sql: stored_candidates(tx, &offer)?,
            by_rule: eligibility::candidates(&runs, &offer, tx.now),
        });
    }
    Ok(comparisons)
}

fn stored_candidates(tx: &Tx, offer: &Offer) -> Result<Vec<i64>> {
    let pause = match offer.paused {
        Paused::Nothing => None,
        Paused::ModelCalls => Some(Pause::new(true, None, tx.now)),
        Paused::Everything => Some(Pause::new(false, None, tx.now)),
    };
    let scope = ClaimScope { gateway_name: offer.gateway_name.map(str::to_owned), pinned_only: offer.pinned_only };
    let found = claims::candidates(
        tx,
        offer.pool,
        offer.vacancy,
        &ClaimRestrictions { pause, scope, is_restarting: offer.is_restarting },
        MAX_RUNS as usize,
    )?;
    Ok(found.iter().map(|run| run.id.to_string().trim_start_matches("run_").parse().unwrap()).collect())
}

fn insert(tx: &Tx, run: &RunFacts) -> Result<()> {
    tx.fenced(
        "INSERT INTO runs (seq, id, status, waits_for, attempt, origin, pool, rank, job, agent, session, attended,
                           in_line, not_before, yields_until, pin, home, created_at, ended_at, lock_name, due_at,
                           is_backing_off)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)",
        &[
            &run.seq,
            &format!("run_{}", run.seq),
            &run.status,
            &run.waits_for,
            &run.attempt,
            &run.origin,
            &run.pool,
            &run.rank,
            &run.job,
            &run.agent,
            &run.session,
            &run.is_attended,
            &run.waits_for_earlier_runs,
            &run.not_before,
            &run.yields_until,
            &run.pin,
            &run.agent_pin.map_or(run.agent, |_| Some(PINNED_AGENT.0)),
            &tx.now,
            &(!run.status.is_open()).then_some(tx.now),
            &run.lock,
            &run.due_at,
            &run.is_backing_off,
        ],
    )
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Draws from few jobs, agents and sessions, so that the runs often stand in each other's way.
fn random_runs(rng: &mut Rng, now: Timestamp) -> Vec<RunFacts<'static>> {
    use Origin::{Backfill, Goal, Manual, Resolve, Schedule, Wake};
    use Status::{Failed, Queued, Running, Waiting};
    let times = [Timestamp::IMMEDIATELY, Timestamp::IMMEDIATELY, now, now + TimeDelta::from_millis(1)];
    let mut runs: Vec<RunFacts> = Vec::new();
    for seq in 1..=rng.i64(2..=MAX_RUNS) {
        let status = pick(rng, &[Queued, Queued, Queued, Queued, Queued, Running, Waiting, Failed]);
        let is_parked = status == Waiting || status == Queued && rng.u8(..8) == 0;
        let (any_origin, any_wait) = (pick(rng, Origin::ALL), pick(rng, WaitsFor::ALL));
        let run = RunFacts {
            seq,
            status,
            waits_for: is_parked.then(|| pick(rng, &[WaitsFor::Children, any_wait])),
            attempt: i64::from(status != Queued || is_parked),
            origin: pick(rng, &[any_origin, any_origin, any_origin, Backfill, Goal, Manual, Resolve, Schedule, Wake]),
            pool: pick(rng, Pool::ALL),
            rank: pick(rng, &[Rank::Tick, Rank::OnTime, Rank::OnTime, Rank::Behind, Rank::Backlog, Rank::Held]),
            job: pick(rng, &[None, Some("brief"), Some("brief"), Some("sync")]),
            agent: pick(rng, &[None, Some("main"), Some("other")]),
            session: pick(rng, &[None, None, Some("main/main"), Some("main/main"), Some("main/side")]),
            is_attended: rng.bool(),
            waits_for_earlier_runs: rng.bool(),
            not_before: pick(rng, &times),
            is_backing_off: rng.bool(),
            yields_until: pick(rng, &times[1..]),
            pin: pick(rng, &[None, None, Some("one"), Some("two")]),
            agent_pin: pick(rng, &[None, None, None, Some(PINNED_AGENT.1)]),
            lock: pick(rng, &[None, None, None, Some("disk"), Some("disk"), Some("net")]),
            // Two runs of one slot would break a unique index, so no two runs have the same time.
            due_at: now - TimeDelta::seconds(rng.i64(0..10) * MAX_RUNS + seq),
        };
        let is_second_holder = holds_lock(&run) && runs.iter().any(|other| holds_lock(other) && other.lock == run.lock);
        let run = if is_second_holder { RunFacts { lock: None, ..run } } else { run };
        // Claims never give a lane to two turns. The view `blockers` relies on that, and otherwise fails on PostgreSQL.
        let is_second_turn =
            holds_lane(&run) && runs.iter().any(|other| holds_lane(other) && other.session == run.session);
        runs.push(if is_second_turn { RunFacts { session: None, ..run } } else { run });
    }
    runs
}

fn random_offer(rng: &mut Rng) -> Offer<'static> {
    Offer {
        is_restarting: rng.u8(..5) == 0,
        pool: pick(rng, Pool::ALL),
        vacancy: PoolVacancy { lowest_rank: pick(rng, &[Rank::OnTime, Rank::Backlog]), takes_overlaps: rng.bool() },
        paused: pick(rng, &[Paused::Nothing, Paused::Nothing, Paused::ModelCalls, Paused::Everything]),
        gateway_name: pick(rng, &[None, Some("one"), Some("two")]),
        pinned_only: rng.u8(..4) == 0,
        ready_gateways: &[READY_GATEWAY],
    }
}
