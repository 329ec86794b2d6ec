//! Tests of how the end of a run updates a goal.

use serde_json::json;

use super::*;
use crate::{
    calendar::TimeDelta,
    domain::{
        base::id::GoalId,
        fixtures::{NOW, chat_turn, goal, job_turn, reply, segment, tool_done, tool_step, with},
        goal::GoalStatus,
        run::Origin,
    },
};

const FACTS: RunEndFacts = RunEndFacts { has_new_evidence: false, evidence_steps: 1, is_session_busy: false };

fn success() -> RunEnd {
    RunEnd::succeeded(Some("Done.".to_owned()))
}

fn failure(reason: Reason) -> RunEnd {
    RunEnd::failed(reason, "it broke")
}

/// Returns the evaluation `run_1`, in which the model `judge` has given this score and called the goal completed.
fn evaluation(score: f64) -> OpenRun {
    let verdict = json!({"score": score, "completed": true, "gap": ""}).to_string();
    let work =
        Evaluation { agent: "main".to_owned(), workspace: None, checks: Vec::new(), model: Some("judge".to_owned()) };
    with(segment(vec![reply(&verdict, &[])]), |run| run.plan.work = Work::Evaluation(work))
}

/// Returns a goal that has had a segment, and now waits for the evaluation `run_1`.
fn evaluating() -> GoalUpdate {
    with(goal(), |GoalUpdate { state, .. }| {
        (state.has_had_a_segment, state.needs_evaluation) = (true, true);
        state.evaluation = "run_1".parse().ok();
    })
}

#[test]
fn a_goal_counts_its_own_runs_and_the_turns_that_achieve_something_in_its_session() {
    let chat = || chat_turn(vec![]);
    let changed_chat = |change: fn(&mut Turn)| {
        with(chat(), |run| {
            if let Work::Turn(turn) = &mut run.plan.work {
                change(turn)
            }
        })
    };
    let waiting = || with(goal(), |update| update.state.awaited = Some(Awaited::Reply("Which?".to_owned())));
    let wrote = chat_turn(vec![tool_done("write", EffectClass::Idempotent)]);
    for (case, update, run, run_end, counts) in [
        ("its segment", goal(), segment(vec![]), failure(Reason::ModelError), true),
        ("an unknown outcome", goal(), segment(vec![]), RunEnd::lost(Reason::UncertainEffect, "it crashed"), false),
        (
            "another goal's segment",
            goal(),
            with(segment(vec![]), |run| run.plan.goal = Some(GoalId::random())),
            success(),
            false,
        ),
        ("an answer", goal(), chat(), success(), true),
        ("an early failure", goal(), chat(), failure(Reason::ModelError), false),
        ("a failure after a write", goal(), wrote, failure(Reason::ModelError), true),
        ("a guest's turn", goal(), changed_chat(|turn| turn.is_guest = true), success(), false),
        ("an isolated turn", goal(), changed_chat(|turn| turn.remembers = false), success(), false),
        ("a job during a wait", waiting(), job_turn(Origin::Schedule, vec![]), success(), false),
        ("a chat during a wait", waiting(), chat(), success(), true),
        (
            "a chat during a pause",
            with(goal(), |update| update.goal.status = GoalStatus::Paused),
            chat(),
            success(),
            false,
        ),
    ] {
        assert_eq!(update.is_advanced_by(&run, &run_end), counts, "{case}");
    }
}

#[test]
fn a_turn_that_worked_is_counted_and_is_evaluated_unless_it_waits() {
    let read = || vec![tool_done("read", EffectClass::Read)];
    let wait = StepResult::Wait { awaited: Awaited::Time(NOW), text: "Later.".to_owned() };
    let waits = || segment(vec![tool_step("wait", EffectClass::Internal, Some(wait.clone()))]);
    for (case, turns_before, run, run_end, expected) in [
        ("an answer", 0, segment(vec![]), success(), (1, true)),
        ("a wait", 0, waits(), success(), (1, false)),
        ("a wait in the last turn", 19, waits(), success(), (20, true)),
        ("an early failure", 0, segment(vec![]), failure(Reason::ModelError), (0, false)),
        ("a failure after a tool call", 0, segment(read()), failure(Reason::ModelError), (1, true)),
        ("an outage", 0, segment(read()), failure(Reason::ProviderOutage), (0, false)),
        ("small talk", 0, chat_turn(vec![]), success(), (0, true)),
        ("work in a chat", 0, chat_turn(read()), success(), (1, true)),
    ] {
        let mut update = with(goal(), |update| update.goal.turns_used = turns_before);
        update.after_run(&run, &run_end, &FACTS);
        assert_eq!((update.goal.turns_used, update.state.needs_evaluation), expected, "{case}");
    }
}

#[test]
fn three_failures_in_a_row_a_cancellation_or_a_loss_pause_the_goal() {
    let failed = || failure(Reason::ModelError);
    for (run_ends, reason, delay_seconds) in [
        (vec![failed(), failed()], None, 5),
        (vec![failed(), failed(), failed()], Some(GoalReason::SegmentsFailed), 25),
        (vec![failed(), failed(), success(), failed()], None, 1),
        (vec![failure(Reason::ProviderOutage); 3], None, 5),
        (vec![RunEnd::cancelled()], Some(GoalReason::Stopped), 0),
        (vec![RunEnd::goal_changed()], None, 0),
        (vec![RunEnd::lost(Reason::TooOld, "it is old")], None, 0),
        (vec![RunEnd::lost(Reason::RecoveryExhausted, "it crashed")], Some(GoalReason::Lost), 0),
    ] {
        let mut update = goal();
        for run_end in &run_ends {
            update.after_run(&segment(vec![]), run_end, &FACTS);
        }
        assert_eq!(
            (update.goal.reason, update.state.delay),
            (reason, TimeDelta::seconds(delay_seconds)),
            "{run_ends:?}"
        );
        assert_eq!(update.is_active(), reason.is_none());
    }
}

#[test]
fn an_outage_pauses_the_goal_only_after_six_hours_without_a_reply() {
    for (hours, steps, reason) in
        [(5, vec![], None), (6, vec![], Some(GoalReason::ProviderOutage)), (6, vec![reply("", &["read"])], None)]
    {
        let mut update = with(goal(), |update| update.state.outage_since = Some(NOW - TimeDelta::hours(hours)));
        update.after_run(&segment(steps), &failure(Reason::ProviderOutage), &FACTS);
        assert_eq!(update.goal.reason, reason, "after {hours}h");
    }
}

#[test]
fn only_a_current_and_undisturbed_evaluation_with_a_high_score_completes_the_goal() {
    let busy = RunEndFacts { is_session_busy: true, ..FACTS };
    let outdated = with(evaluating(), |update| update.state.evaluation = None);
    for (case, mut update, score, run_end, facts, reason) in [
        ("a high score", evaluating(), 0.95, success(), FACTS, Some(GoalReason::Verified)),
        ("a low score", evaluating(), 0.94, success(), FACTS, None),
        ("a busy session", evaluating(), 1.0, success(), busy, None),
        ("an outdated evaluation", outdated, 1.0, success(), FACTS, None),
        (
            "a failed evaluator",
            evaluating(),
            1.0,
            failure(Reason::ModelError),
            FACTS,
            Some(GoalReason::EvaluatorFailed),
        ),
        (
            "a check that cannot start",
            evaluating(),
            1.0,
            failure(Reason::CannotStart),
            FACTS,
            Some(GoalReason::CannotEvaluate),
        ),
        ("no budget", evaluating(), 1.0, failure(Reason::Budget), FACTS, Some(GoalReason::Calls)),
    ] {
        update.after_run(&evaluation(score), &run_end, &facts);
        assert_eq!(update.goal.reason, reason, "{case}");
    }
}

#[test]
fn three_segments_without_new_evidence_pause_the_goal() {
    for (stalls, has_had_a_segment, has_new_evidence, expected) in [
        (1, true, false, (2, None)),
        (2, true, false, (3, Some(GoalReason::NoProgress))),
        (2, true, true, (0, None)),
        (2, false, false, (2, None)),
    ] {
        let mut update = evaluating();
        (update.state.stalls, update.state.has_had_a_segment) = (stalls, has_had_a_segment);
        update.after_run(&evaluation(0.5), &success(), &RunEndFacts { has_new_evidence, ..FACTS });
        assert_eq!((update.state.stalls, update.goal.reason), expected);
    }
}
