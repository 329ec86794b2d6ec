//! What has to hold a day after the last fault has ended: every job is on schedule again, or the owner has been told
//! of it within that day. So is every goal that needs them.

use std::collections::BTreeSet;

use super::world::{World, read};
use crate::{
    calendar::Span,
    config::Config,
    domain::{
        ending::Reason,
        goal::GoalStatus,
        id::{GoalId, RunId},
        job::Disabled,
        ledger::Run,
        parking::WaitsFor,
        run::Status,
    },
    store::{ListedJob, Paging, RunFilter, Store},
};

/// A day, and the moments that a send takes.
const A_DAY: Span = Span::minutes(24 * 60 + 5);
/// Longer than any run of the scenario takes, with all that may be queued before it.
pub const MAX_TIME_OPEN: Span = Span::hours(2);
pub const REST_OF_THE_DAY: Span = Span::from_millis(A_DAY.millis() - MAX_TIME_OPEN.millis());

/// `earlier_runs` are those from before the day had been calm for `MAX_TIME_OPEN`.
pub fn assert_every_job_is_on_schedule_or_reported(
    world: &World,
    store: &Store,
    config: &Config,
    earlier_runs: &BTreeSet<RunId>,
) {
    for name in config.jobs.iter().map(|job| &job.name) {
        let runs = read(store.runs(RunFilter::Job(name.clone()), Paging::default())).unwrap().items;
        if !is_on_schedule(&read(store.job(name.clone())).unwrap(), &runs, earlier_runs, world) {
            world.note(format_args!("{name} is off its schedule"));
            assert!(
                was_reported(world, name),
                "{name} is off its schedule, and the owner has not heard of it for a day"
            );
        }
    }
}

pub fn assert_every_goal_goes_on_or_is_reported(world: &World, store: &Store, goals: &[GoalId]) {
    // One that has ended is pruned in time.
    for view in goals.iter().filter_map(|id| read(store.goal(id.clone()))).map(|detail| detail.view) {
        let id = view.goal.id.to_string();
        let is_seen_to = match view.goal.status {
            GoalStatus::Completed | GoalStatus::Abandoned => true,
            GoalStatus::Active => view.execution.run.is_some(),
            GoalStatus::Paused | GoalStatus::Exhausted => was_reported(world, &id),
        };
        assert!(is_seen_to, "{id} stands still, and the owner has not heard of it for a day: {:?}", view.execution);
    }
}

/// `runs` are the job's latest, newest first.
fn is_on_schedule(
    ListedJob { job, .. }: &ListedJob,
    runs: &[Run],
    earlier_runs: &BTreeSet<RunId>,
    world: &World,
) -> bool {
    let now = world.time();
    let is_overdue = |run: &Run| run.status.is_open() && now - run.created_at > MAX_TIME_OPEN;
    // The owner has set the budget, and hears each day on which it is used up.
    let is_over_budget = job.definition.calls_a_model()
        && (was_reported(world, "A budget is used up")
            || runs.iter().any(|run| run.waits_for == Some(WaitsFor::Budget)));
    // Nothing has failed for a day, so a new run has no cause to.
    let still_suffers = |run: &Run| {
        let is_held_back = matches!(run.reason, Some(Reason::Backoff | Reason::Paused | Reason::Missed));
        !earlier_runs.contains(&run.id) && (is_held_back || matches!(run.status, Status::Failed | Status::TimedOut))
    };
    match job.disabled {
        None => {
            job.next_at.is_none_or(|at| at > now - Span::minutes(1))
                && (is_over_budget || !runs.iter().any(is_overdue) && !runs.first().is_some_and(still_suffers))
        }
        // A one-shot is skipped only by its own gate.
        Some(Disabled::Done | Disabled::Skipped) => true,
        // The owner has let its run go.
        Some(_) => runs.first().is_some_and(|run| run.status == Status::Lost && run.resolution.is_some()),
    }
}

/// Only a notice that has reached the owner's channel counts.
fn was_reported(world: &World, subject: &str) -> bool {
    let now = world.time();
    world.state().notices_heard.iter().any(|(at, text)| (now - A_DAY..=now).contains(at) && text.contains(subject))
}
