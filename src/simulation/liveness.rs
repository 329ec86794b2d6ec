//! The liveness checks, which must hold a day after the last fault has ended. Every job is back on schedule, or the
//! owner has been told about it within that day. The owner has also been told about every goal that needs them.

use std::collections::BTreeSet;

use super::world::{World, read};
use crate::{
    calendar::TimeDelta,
    config::Config,
    domain::{
        base::id::{GoalId, RunId},
        goal::GoalStatus,
        job::DisabledReason,
        run::{Status, end::Reason, ledger::Run, parking::WaitsFor},
    },
    store::{ListedJob, Paging, RunFilter, Store},
};

/// One day, plus a margin for the time that a send takes.
const A_DAY: TimeDelta = TimeDelta::minutes(24 * 60 + 5);
/// The longest that a run may stay open. It is more than any run of the scenario needs, including its time in the
/// queue.
pub const MAX_TIME_OPEN: TimeDelta = TimeDelta::hours(2);
pub const REST_OF_DAY: TimeDelta = TimeDelta::from_millis(A_DAY.millis() - MAX_TIME_OPEN.millis());

/// `earlier_runs` are the runs that existed by the time that there had been no faults for `MAX_TIME_OPEN`.
pub fn assert_every_job_is_on_schedule_or_reported(
    world: &World,
    store: &Store,
    config: &Config,
    earlier_runs: &BTreeSet<RunId>,
) {
    for name in config.jobs.iter().map(|job| &job.name) {
        let runs = read(store.runs(RunFilter::Job(name.clone()), Paging::default())).unwrap().items;
        if !is_on_schedule(&read(store.job(name.clone())).unwrap(), &runs, earlier_runs, world) {
            world.trace(format_args!("{name} is off its schedule"));
            assert!(
                was_reported(world, name),
                "{name} is off its schedule, and the owner has not heard of it for a day"
            );
        }
    }
}

pub fn assert_every_goal_continues_or_is_reported(world: &World, store: &Store, goals: &[GoalId]) {
    // A goal that has ended is eventually pruned, so a missing goal is skipped.
    for view in goals.iter().filter_map(|id| read(store.goal(id.clone()))).map(|detail| detail.view) {
        let id = view.goal.id.to_string();
        let is_handled = match view.goal.status {
            GoalStatus::Completed | GoalStatus::Abandoned => true,
            GoalStatus::Active => view.execution.run.is_some(),
            GoalStatus::Paused | GoalStatus::Exhausted => was_reported(world, &id),
        };
        assert!(is_handled, "{id} stands still, and the owner has not heard of it for a day: {:?}", view.execution);
    }
}

/// Returns whether the job is running as scheduled. `runs` are its latest runs, newest first.
fn is_on_schedule(
    ListedJob { job, .. }: &ListedJob,
    runs: &[Run],
    earlier_runs: &BTreeSet<RunId>,
    world: &World,
) -> bool {
    let now = world.time();
    let is_overdue = |run: &Run| run.status.is_open() && now - run.created_at > MAX_TIME_OPEN;
    // A used-up budget excuses the job, because the owner set it and is told on each day that it runs out.
    let is_over_budget = job.definition.calls_model()
        && (was_reported(world, "A budget is used up")
            || runs.iter().any(|run| run.waits_for == Some(WaitsFor::Budget)));
    // Nothing has failed for a day, so a new run has no reason to fail or to be held back.
    let is_still_affected = |run: &Run| {
        let is_held_back = matches!(run.reason, Some(Reason::Backoff | Reason::Paused | Reason::Missed));
        !earlier_runs.contains(&run.id) && (is_held_back || matches!(run.status, Status::Failed | Status::TimedOut))
    };
    match job.disabled {
        None => {
            job.next_at.is_none_or(|at| at > now - TimeDelta::minutes(1))
                && (is_over_budget || !runs.iter().any(is_overdue) && !runs.first().is_some_and(is_still_affected))
        }
        // A one-shot job is skipped only by its own gate.
        Some(DisabledReason::Done | DisabledReason::Skipped) => true,
        // A job that is disabled for another reason is acceptable only if the owner has resolved its lost run.
        Some(_) => runs.first().is_some_and(|run| run.status == Status::Lost && run.resolution.is_some()),
    }
}

/// Returns whether a notice that mentions `subject` has reached the owner's channel within the last day.
fn was_reported(world: &World, subject: &str) -> bool {
    let now = world.time();
    world.state().notices_received.iter().any(|(at, text)| (now - A_DAY..=now).contains(at) && text.contains(subject))
}
