//! States which queued runs may take a free place. For speed, the store decides this in SQL, in its query for
//! candidates and in the views `blockers`, `lane_holders`, `lock_holders` and `lock_queue`. A test of the store checks
//! that the two agree.

#[cfg(test)]
mod tests;

use super::{
    order::{LockPlace, may_pass},
    pools::PoolVacancy,
};
use crate::{
    calendar::Timestamp,
    domain::run::{Origin, Rank, Status, parking::WaitsFor, pin, plan::Pool},
};

/// What the rule needs to know about a run.
#[derive(Clone, Copy, Debug)]
pub struct RunFacts<'a> {
    /// The run's position in the order of admission.
    pub seq: i64,
    pub status: Status,
    pub waits_for: Option<WaitsFor>,
    pub attempt: i64,
    pub origin: Origin,
    pub pool: Pool,
    pub rank: Rank,
    pub job: Option<&'a str>,
    pub agent: Option<&'a str>,
    pub session: Option<&'a str>,
    pub is_attended: bool,
    pub waits_for_earlier_runs: bool,
    pub not_before: Timestamp,
    /// Whether the failures of its job have put the run off.
    pub is_backing_off: bool,
    pub yields_until: Timestamp,
    pub pin: Option<&'a str>,
    /// The pin of the agent whose workspace the run uses.
    pub agent_pin: Option<&'a str>,
    pub lock: Option<&'a str>,
    /// The time of the run's slot or event, or else of its admission.
    pub due_at: Timestamp,
}

/// The unattended work that a pause holds back.
#[derive(Clone, Copy, Debug)]
pub enum Paused {
    Nothing,
    ModelCalls,
    Everything,
}

/// A gateway's offer of a place in one of its pools.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub pool: Pool,
    pub vacancy: PoolVacancy,
    pub paused: Paused,
    /// A gateway that is about to restart takes no run that calls a model, even if a person is waiting for it.
    pub is_restarting: bool,
    /// A gateway that has no name ignores pins.
    pub gateway_name: Option<&'a str>,
    pub pinned_only: bool,
    /// The names of the gateways that take new work.
    pub ready_gateways: &'a [&'a str],
}

/// Returns the `seq` of each run that may take the place, in the order in which they would start.
pub fn candidates(runs: &[RunFacts], offer: &Offer, now: Timestamp) -> Vec<i64> {
    let may_start = |run: &&RunFacts| {
        run.status == Status::Queued
            && run.pool == offer.pool
            && rank_for_place(run, runs) <= offer.vacancy.lowest_rank
            && run.not_before <= now
            && !is_paused(run, offer.paused)
            && !(offer.is_restarting && run.agent.is_some())
            && is_for_gateway(run, offer)
            && (offer.vacancy.takes_overlaps || !overlaps_its_job(run, runs))
            && !is_blocked(run, runs)
            && run.lock.is_none_or(|lock| next_to_hold(lock, runs, offer, now) == Some(run.seq))
            && !gives_way(run, runs, now)
    };
    let mut candidates: Vec<_> = runs.iter().filter(may_start).collect();
    candidates.sort_by_key(|run| (run.rank as i64, run.seq));
    candidates.iter().map(|run| run.seq).collect()
}

/// Returns whether the queued run has to wait for another run, however many places are free.
pub fn is_blocked(run: &RunFacts, runs: &[RunFacts]) -> bool {
    runs.iter().filter(|other| other.status.is_open()).any(|other| {
        is_same(run.session, other.session) && (holds_lane(other) || is_ahead_on_lane(other, run))
            || is_same(run.job, other.job) && (is_ahead_in_backlog(other, run) || is_ahead_in_line(other, run))
    })
}

/// A run counts with the best rank among the runs that wait for its lock. Otherwise a run that is on time would have to
/// wait whenever the run ahead of it finds its half of the pool full.
fn rank_for_place(run: &RunFacts, runs: &[RunFacts]) -> Rank {
    let waiters = runs.iter().filter(|other| other.status == Status::Queued && is_same(run.lock, other.lock));
    let best = waiters.map(|other| other.rank).min_by_key(|&rank| rank as i64);
    best.filter(|_| run.rank != Rank::Held).unwrap_or(run.rank)
}

fn is_paused(run: &RunFacts, paused: Paused) -> bool {
    match paused {
        Paused::Nothing => false,
        Paused::ModelCalls => !run.is_attended && run.agent.is_some(),
        Paused::Everything => !run.is_attended,
    }
}

fn is_for_gateway(run: &RunFacts, offer: &Offer) -> bool {
    match (offer.gateway_name, pin::effective(run.agent_pin, run.pin)) {
        (None, _) => true,
        (Some(name), Some(pin)) => name == pin,
        (Some(_), None) => !offer.pinned_only,
    }
}

/// A wake is listed under its agent's heartbeat but is not that job's work, so it never counts as an overlap.
fn overlaps_its_job(run: &RunFacts, runs: &[RunFacts]) -> bool {
    let is_running_work = |other: &RunFacts| other.status == Status::Running && other.origin != Origin::Wake;
    run.origin != Origin::Wake && runs.iter().any(|other| is_same(run.job, other.job) && is_running_work(other))
}

/// Until `yields_until`, a heartbeat tick gives way to its agent's running turns and its session's ready ones.
fn gives_way(run: &RunFacts, runs: &[RunFacts], now: Timestamp) -> bool {
    let goes_first = |other: &RunFacts| match other.status {
        Status::Running => is_same(run.agent, other.agent),
        Status::Queued => is_same(run.session, other.session) && other.not_before <= now && other.rank < Rank::Held,
        _ => false,
    };
    run.yields_until > now && runs.iter().any(|other| other.seq != run.seq && goes_first(other))
}

/// A session runs one turn at a time. A `waiting` turn keeps the lane, unless it waits for its tasks, or is a
/// job's turn that waits for a person, which may take a day.
pub fn holds_lane(run: &RunFacts) -> bool {
    let is_unattended = run.pool != Pool::None && run.origin != Origin::Goal;
    let gives_way =
        run.waits_for == Some(WaitsFor::Children) || run.waits_for == Some(WaitsFor::Approval) && is_unattended;
    matches!(run.status, Status::Running | Status::Waiting) && !gives_way
}

/// A run keeps its lock between its tries, and while it waits for an approval or for its tasks. It gives the lock up
/// when it goes back to the queue, where it may stay for hours.
pub fn holds_lock(run: &RunFacts) -> bool {
    run.lock.is_some() && matches!(run.status, Status::Running | Status::Waiting)
}

/// Returns the `seq` of the run that gets `lock` next, or `None` while the lock is held.
///
/// A run stands in that line only if nothing but the lock, a place in a pool or the boot delay keeps it from starting.
/// Each of those waits ends by itself, so the first in line can never block the others for good.
fn next_to_hold(lock: &str, runs: &[RunFacts], offer: &Offer, now: Timestamp) -> Option<i64> {
    let has_gateway = |run: &RunFacts| match (offer.gateway_name, pin::effective(run.agent_pin, run.pin)) {
        (Some(name), Some(pin)) => name == pin || offer.ready_gateways.contains(&pin),
        _ => true,
    };
    let is_in_line = |run: &&RunFacts| {
        run.status == Status::Queued
            && run.rank != Rank::Held
            && (run.not_before <= now || run.origin == Origin::Schedule && run.attempt == 0 && !run.is_backing_off)
            && !is_paused(run, offer.paused)
            && has_gateway(run)
            && !is_blocked(run, runs)
    };
    let sharing = || runs.iter().filter(|run| run.lock == Some(lock));
    if sharing().any(holds_lock) {
        return None;
    }
    let place = |run: &&RunFacts| (LockPlace::of(run.attempt > 0, run.origin, run.due_at), run.seq);
    sharing().filter(is_in_line).min_by_key(place).map(|run| run.seq)
}

/// A queued chat turn, which needs no pool, keeps its place against all but a tick, and passes a goal's turn.
fn is_ahead_on_lane(other: &RunFacts, run: &RunFacts) -> bool {
    let is_queued_chat = other.status == Status::Queued && other.pool == Pool::None;
    is_queued_chat && run.rank != Rank::Tick && (other.seq < run.seq || run.origin == Origin::Goal)
}

/// An event that is held waits for the earlier events of its job.
fn is_ahead_in_backlog(other: &RunFacts, run: &RunFacts) -> bool {
    run.rank == Rank::Held && other.origin.is_event() && other.seq < run.seq
}

/// A job's runs go in order, behind any that has begun.
fn is_ahead_in_line(other: &RunFacts, run: &RunFacts) -> bool {
    let is_in_line = other.waits_for_earlier_runs || other.origin == Origin::Manual;
    let goes_first = other.attempt > 0 || other.seq < run.seq && !may_pass(run.origin, other.origin);
    run.waits_for_earlier_runs && run.attempt == 0 && is_in_line && goes_first
}

/// Two runs that both lack a job, an agent or a session do not share one.
fn is_same(one: Option<&str>, other: Option<&str>) -> bool {
    one.is_some() && one == other
}
