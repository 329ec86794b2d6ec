//! Tests of which runs a goal should have.

use super::*;
use crate::domain::fixtures::{NOW, goal, with};

fn facts() -> GoalFacts {
    GoalFacts {
        config: GoalConfig::default(),
        runs: Vec::new(),
        other_turn: None,
        uncertain_run: None,
        is_awaited_task_open: false,
        is_gateway_paused: false,
    }
}

/// Returns a goal whose next segment nobody has asked for.
fn following_up() -> GoalUpdate {
    with(goal(), |update| update.state.is_asked = false)
}

fn stopped(status: GoalStatus, reason: GoalReason) -> GoalUpdate {
    with(goal(), |update| (update.goal.status, update.goal.reason) = (status, Some(reason)))
}

fn run(role: GoalRunRole, status: Status) -> GoalRun {
    GoalRun {
        id: RunId::random(),
        role,
        status,
        has_begun: status != Status::Queued,
        not_before: Timestamp::IMMEDIATELY,
        waits_for: None,
    }
}

#[test]
fn an_idle_goal_admits_an_evaluation_first_and_a_segment_only_if_it_awaits_nothing() {
    let (segment, evaluation) =
        (Some((Origin::Goal, Timestamp::IMMEDIATELY)), Some((Origin::Evaluation, Timestamp::IMMEDIATELY)));
    let segment_in = |minutes| Some((Origin::Goal, NOW + TimeDelta::minutes(minutes)));
    let unevaluated = || with(goal(), |update| update.state.needs_evaluation = true);
    let awaiting = |awaited| with(following_up(), |update| update.state.awaited = Some(awaited));
    let cooldown = || with(facts(), |facts| facts.config.cooldown = TimeDelta::minutes(5));
    let no_follow_ups = || with(facts(), |facts| facts.config.allow_follow_up = false);
    for (case, mut update, facts, expected) in [
        ("a request", goal(), cooldown(), segment),
        ("a follow-up", following_up(), cooldown(), segment_in(5)),
        ("a wait for a time", awaiting(Awaited::Time(NOW + TimeDelta::minutes(9))), cooldown(), segment_in(9)),
        ("a backoff", with(goal(), |update| update.state.delay = TimeDelta::minutes(2)), facts(), segment_in(2)),
        ("a request without follow-ups", goal(), no_follow_ups(), segment),
        ("a forbidden follow-up", following_up(), no_follow_ups(), None),
        ("a wait for a reply", awaiting(Awaited::Reply("Which?".to_owned())), facts(), None),
        ("a wait for a task", goal(), GoalFacts { is_awaited_task_open: true, ..facts() }, None),
        ("an evaluation", unevaluated(), facts(), evaluation),
        ("the last turn's evaluation", with(unevaluated(), |update| update.goal.turns_used = 20), facts(), evaluation),
        ("a busy session", unevaluated(), GoalFacts { other_turn: Some(RunId::random()), ..facts() }, None),
        ("an open run", goal(), GoalFacts { runs: vec![run(GoalRunRole::Task, Status::Running)], ..facts() }, None),
        ("a pause", stopped(GoalStatus::Paused, GoalReason::Requested), facts(), None),
    ] {
        update.reconcile_runs(&facts);
        let admitted =
            |effect: &Effect| if let Effect::Admit(run) = effect { Some((run.origin, run.not_before)) } else { None };
        assert_eq!(update.effects.iter().filter_map(admitted).collect::<Vec<_>>(), Vec::from_iter(expected), "{case}");
    }
}

#[test]
fn a_limit_exhausts_a_goal_and_an_unknown_outcome_or_a_bad_config_pauses_it() {
    let uncertain = || GoalFacts { uncertain_run: Some((RunId::random(), "it crashed".to_owned())), ..facts() };
    let overdue = |update| with(update, |update: &mut GoalUpdate| update.goal.budget.until = Some(NOW));
    let misconfigured =
        |update| with(update, |update: &mut GoalUpdate| update.state.config_error = Some("no model".to_owned()));
    let paused = |reason| stopped(GoalStatus::Paused, reason);
    for (mut update, facts, status, reason) in [
        (with(goal(), |update| update.goal.turns_used = 20), facts(), GoalStatus::Exhausted, Some(GoalReason::Turns)),
        (overdue(goal()), uncertain(), GoalStatus::Exhausted, Some(GoalReason::Deadline)),
        (overdue(paused(GoalReason::Requested)), facts(), GoalStatus::Exhausted, Some(GoalReason::Deadline)),
        (
            overdue(stopped(GoalStatus::Completed, GoalReason::Verified)),
            facts(),
            GoalStatus::Completed,
            Some(GoalReason::Verified),
        ),
        (goal(), uncertain(), GoalStatus::Paused, Some(GoalReason::Blocked)),
        (misconfigured(goal()), facts(), GoalStatus::Paused, Some(GoalReason::BadConfig)),
        (paused(GoalReason::Blocked), facts(), GoalStatus::Active, None),
        (misconfigured(paused(GoalReason::Blocked)), facts(), GoalStatus::Paused, Some(GoalReason::Blocked)),
        (paused(GoalReason::Requested), facts(), GoalStatus::Paused, Some(GoalReason::Requested)),
    ] {
        update.reconcile_runs(&facts);
        assert_eq!((update.goal.status, update.goal.reason), (status, reason));
    }
}

#[test]
fn a_goal_cancels_the_runs_that_it_no_longer_needs() {
    use GoalRunRole::{Evaluation, Memo, Segment, Task};
    let paused = |reason| stopped(GoalStatus::Paused, reason);
    let completed = || stopped(GoalStatus::Completed, GoalReason::Verified);
    let delayed = || GoalRun { not_before: NOW + TimeDelta::minutes(5), ..run(Segment, Status::Queued) };
    let current = run(Evaluation, Status::Running);
    let evaluating = with(goal(), |update| update.state.evaluation = Some(current.id.clone()));
    for (case, mut update, run, is_cancelled) in [
        ("running work of a paused goal", paused(GoalReason::Requested), run(Task, Status::Running), false),
        ("queued work of a paused goal", paused(GoalReason::Requested), run(Segment, Status::Queued), true),
        ("a task after /stop", paused(GoalReason::Stopped), run(Task, Status::Running), true),
        ("a segment of a completed goal", completed(), run(Segment, Status::Running), true),
        ("the memo of a completed goal", completed(), run(Memo, Status::Queued), false),
        ("the current evaluation", evaluating, current, false),
        ("an outdated evaluation", goal(), run(Evaluation, Status::Running), true),
        ("a delayed follow-up", following_up(), delayed(), false),
        ("a delayed follow-up after a request", goal(), delayed(), true),
        (
            "a retry after a request",
            with(goal(), |update| update.state.setback = Some("503".to_owned())),
            delayed(),
            false,
        ),
    ] {
        let id = run.id.clone();
        update.reconcile_runs(&GoalFacts { runs: vec![run], ..facts() });
        let cancels_it = |effect: &Effect| matches!(effect, Effect::CancelGoalRun(cancelled) if *cancelled == id);
        assert_eq!(update.effects.iter().any(cancels_it), is_cancelled, "{case}");
    }
}
