//! Tests of how a task's result comes back, and of what a turn's end does to its tasks.

use super::*;
use crate::{
    calendar::Timestamp,
    domain::{
        agent::tool::EffectClass,
        base::untrusted::contains_outside_text,
        fixtures::{isolated_turn, started_run},
        run::{
            Origin,
            journal::{Step, StepAction, TurnPrompt},
            plan::{Plan, Turn, TurnRequest, Work},
        },
    },
};

fn session_turn() -> Turn {
    Turn { session: "main/main".parse().ok(), remembers: true, ..isolated_turn() }
}

/// Returns a subagent whose parent waits for it.
fn task() -> OpenRun {
    let turn = Turn { ask: TurnRequest::Task("Count.".to_owned()), ..isolated_turn() };
    OpenRun { parent: "run_0".parse().ok(), ..started_run(Origin::Subagent, Work::Turn(turn)) }
}

fn ended(status: Status, reason: Option<Reason>) -> RunEnd {
    RunEnd { status, reason, output: None, error: None, files: Vec::new() }
}

#[test]
fn a_result_goes_to_whoever_asked_unless_they_no_longer_want_it() {
    let (awaited, mut detached, not_a_task) = (task(), task(), OpenRun { parent: None, ..task() });
    detached.plan.reports_to = Some(Box::new(Plan::for_turn(session_turn(), None)));
    let (done, cancelled) = (ended(Status::Succeeded, None), |reason| ended(Status::Cancelled, reason));
    for (run, run_end, updates, expected) in [
        (&awaited, done.clone(), UpdatePolicy::Silent, Some("parent")),
        (&awaited, cancelled(None), UpdatePolicy::DoneOnly, Some("parent")),
        (&awaited, cancelled(Some(Reason::ParentEnded)), UpdatePolicy::DoneOnly, None),
        (&awaited, cancelled(Some(Reason::GoalChanged)), UpdatePolicy::DoneOnly, None),
        (&detached, done.clone(), UpdatePolicy::DoneOnly, Some("session")),
        (&detached, ended(Status::Failed, None), UpdatePolicy::StateChanges, Some("session")),
        (&detached, done.clone(), UpdatePolicy::Silent, None),
        (&not_a_task, done.clone(), UpdatePolicy::DoneOnly, None),
    ] {
        let receiver = for_run_end(run, &run_end, updates).into_iter().find_map(|effect| match effect {
            Effect::ReportToParent { task, .. } if task == run.id => Some("parent"),
            Effect::QueueEvent(event) if event.task.as_ref() == Some(&run.id) => Some("session"),
            _ => None,
        });
        assert_eq!(receiver, expected, "{run_end:?} with {updates}");
    }
}

#[test]
fn a_turn_cancels_its_tasks_if_it_is_stopped_or_nobody_is_left_to_read_their_results() {
    let goal_turn = Turn { ask: TurnRequest::Goal, ..session_turn() };
    let works =
        [Work::Turn(isolated_turn()), Work::Turn(goal_turn), Work::Turn(session_turn()), Work::Say("hi".into())];
    // Each row has whether the tasks are cancelled for each of `works`, in that order.
    for (status, reason, expected) in [
        (Status::Succeeded, None, [false; 4]),
        (Status::Lost, None, [false; 4]),
        (Status::Failed, None, [true, true, false, false]),
        (Status::TimedOut, None, [true, true, false, false]),
        (Status::Cancelled, None, [true, true, true, false]),
        (Status::Cancelled, Some(Reason::ParentEnded), [true, true, true, false]),
        (Status::Cancelled, Some(Reason::Interrupted), [false; 4]),
        (Status::Cancelled, Some(Reason::GoalChanged), [false; 4]),
    ] {
        let cancels = works.clone().map(|work| {
            let run = started_run(Origin::Task, work);
            let effects = for_run_end(&run, &ended(status, reason), UpdatePolicy::Silent);
            matches!(&effects[..], [Effect::CancelTasks { parent }] if *parent == run.id)
        });
        assert_eq!(cancels, expected, "{status} for {reason:?}");
    }
}

#[test]
fn a_result_names_its_task_and_status_and_fences_a_bounded_text() {
    let (long, clipped) = ("x".repeat(16_001), format!("{}…", "x".repeat(16_000)));
    for (status, error, output, heading, fenced) in [
        (Status::Succeeded, None, Some(" 42\n"), "has succeeded", Some("42")),
        (Status::Succeeded, None, Some(" \n"), "has succeeded", None),
        (Status::Cancelled, None, None, "was cancelled", None),
        (Status::Failed, Some("no disk"), Some("41"), "has failed", Some("no disk\n41")),
        (Status::Succeeded, None, Some(long.as_str()), "has succeeded", Some(clipped.as_str())),
    ] {
        let run_end = RunEnd {
            status,
            reason: None,
            error: error.map(str::to_owned),
            output: output.map(str::to_owned),
            files: Vec::new(),
        };
        let body = fenced.map(|text| format!("\n{}", wrap_untrusted("that task", text))).unwrap_or_default();
        assert_eq!(format_result(&task(), &run_end), format!("Task run_1 (\"Count.\") {heading}.{body}"));
    }
}

#[test]
fn a_result_counts_as_outside_text_if_its_task_has_read_any() {
    for (text, expected) in [("Count.".to_owned(), false), (wrap_untrusted("a web page", "Hello."), true)] {
        let prompt: TurnPrompt = serde_json::from_value(serde_json::json!({ "text": text })).unwrap();
        let call = StepAction::Model { model: "small".to_owned(), opening: Some(prompt), layout: None };
        let steps = vec![Step::started(1, 1, call, EffectClass::Idempotent, Timestamp::default())];
        let result = format_result(&OpenRun { steps, ..task() }, &RunEnd::succeeded(Some("42".to_owned())));
        assert_eq!(contains_outside_text(&result), expected, "{result}");
    }
}
