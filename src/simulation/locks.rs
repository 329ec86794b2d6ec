//! Checks that a lock has one holder, and that no slot is overtaken while it waits for one. The liveness checks show
//! that the waits end.

use std::collections::BTreeMap;

use super::world::World;
use crate::domain::{
    base::id::RunId,
    job::Job,
    run::{Origin, Status, ledger::Run},
};

/// Checks `run`, which has just been claimed. `runs` are all the runs as they were last seen.
pub fn check_claim(run: &Run, is_first_attempt: bool, runs: &BTreeMap<RunId, Run>, jobs: &[Job], world: &World) {
    let spec_of = |run: &Run| {
        let job = jobs.iter().find(|job| Some(&job.definition.name) == run.job.as_ref());
        job.map(|job| &job.definition.spec)
    };
    let lock_of = |run: &Run| spec_of(run)?.lock.as_ref();
    let Some(lock) = lock_of(run) else { return };
    let now = world.time();
    let is_recent = |other: &&Run| other.status.is_open() || other.ended_at == Some(now);
    let sharing: Vec<_> =
        runs.values().filter(is_recent).filter(|other| other.id != run.id && lock_of(other) == Some(lock)).collect();
    if run.created_at < now && sharing.iter().any(|other| other.job != run.job && other.ended_at.is_some()) {
        world.trace(format_args!("{} takes the lock after a wait", run.id));
    }
    for other in &sharing {
        assert!(!matches!(other.status, Status::Running | Status::Waiting), "{} and {} hold {lock}", run.id, other.id);
        // Nothing but its own job or a pause can hold back a scheduled command, and a pause would hold back both slots.
        let is_ready_slot = other.status == Status::Queued
            && other.origin == Origin::Schedule
            && other.started_at.is_none()
            && other.agent.is_none()
            && !sharing.iter().any(|sibling| sibling.job == other.job && sibling.id != other.id)
            && other.job != run.job;
        let is_later_slot = run.origin == Origin::Schedule && is_first_attempt && run.due_at > other.due_at;
        assert!(!(is_ready_slot && is_later_slot), "{} took {lock} ahead of {}", run.id, other.id);
    }
}
