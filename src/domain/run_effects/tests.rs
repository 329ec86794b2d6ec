//! Tests of the effects of a run's end.

use super::*;
use crate::{
    calendar::TimeDelta,
    domain::{
        agent::tool::EffectClass,
        base::id::RunId,
        fixtures::{
            NOW, OWNER_CHAT, chat_turn, event, job_turn, kinds, model_step, reply, segment, tool_done, turn, with,
        },
        run::plan::TurnRequest,
    },
};

fn effects(run: &OpenRun, run_end: &RunEnd) -> Vec<Effect> {
    let latest = CurrentState { health: Health::default(), updates: run.updates, failed_events: 0, now: NOW };
    effects_of_end(run, run_end, &latest)
}

/// Returns the kinds of the effects, leaving out those that are not in `wanted`.
fn kinds_among(wanted: &[&str], run: &OpenRun, run_end: &RunEnd) -> Vec<String> {
    kinds(&effects(run, run_end)).into_iter().filter(|kind| wanted.contains(&kind.as_str())).collect()
}

fn success(output: &str) -> RunEnd {
    RunEnd::succeeded(Some(output.to_owned()))
}

fn failure(reason: Reason) -> RunEnd {
    RunEnd::failed(reason, "it broke")
}

fn slot() -> OpenRun {
    job_turn(Origin::Schedule, vec![])
}

#[test]
fn a_result_is_sent_unless_it_is_empty_or_someone_else_receives_it() {
    let terminal_chat = || with(chat_turn(vec![]), |run| run.plan.route = None);
    let task = || with(slot(), |run| (run.job, run.parent) = (None, Some(RunId::random())));
    for (case, run, run_end, expected) in [
        ("a result", slot(), success("Hi."), Some((OWNER_CHAT, "Hi."))),
        ("a blank result", slot(), success(" "), None),
        ("a quiet result", slot(), RunEnd::suppressed(Reason::Quiet, "Hi.".to_owned()), None),
        ("a waiting client", terminal_chat(), success("Hi."), None),
        (
            "a client that has left",
            with(terminal_chat(), |run| run.was_interrupted = true),
            success("Hi."),
            Some(("inbox", "Hi.")),
        ),
        ("a task", task(), success("Hi."), None),
        ("a segment", segment(vec![]), success("Hi."), None),
        (
            "an update in place of a result",
            with(slot(), |run| run.updates = UpdatePolicy::DoneOnly),
            success(""),
            Some((OWNER_CHAT, "Job \"brief\" has succeeded.")),
        ),
        (
            "a result in place of an update",
            with(slot(), |run| run.updates = UpdatePolicy::DoneOnly),
            success("Hi."),
            Some((OWNER_CHAT, "Hi.")),
        ),
    ] {
        let sent = |effect| if let Effect::Send(message) = effect { Some((message.route, message.text)) } else { None };
        let sent: Vec<_> = effects(&run, &run_end).into_iter().filter_map(sent).collect();
        assert_eq!(sent, Vec::from_iter(expected.map(|(route, text)| (Route::from(route), text.to_owned()))), "{case}");
    }
}

#[test]
fn a_success_advances_the_job_and_only_its_own_failures_disable_it() {
    let wanted = ["AdvanceWatermark", "MarkOneShotDone", "Disable", "DelayQueuedRuns", "SetHealth"];
    for (origin, disable_after, run_end, expected) in [
        (Origin::Schedule, 1, success("Hi."), vec!["AdvanceWatermark"]),
        (Origin::Manual, 1, success("Hi."), vec!["AdvanceWatermark", "MarkOneShotDone"]),
        (Origin::Schedule, 2, failure(Reason::ModelError), vec!["DelayQueuedRuns", "SetHealth"]),
        (Origin::Schedule, 1, failure(Reason::ModelError), vec!["Disable", "DelayQueuedRuns", "SetHealth"]),
        (Origin::Schedule, 1, failure(Reason::ProviderOutage), vec!["DelayQueuedRuns", "SetHealth"]),
        (Origin::Manual, 1, failure(Reason::ModelError), vec![]),
    ] {
        let run = with(job_turn(origin, vec![]), |run| run.plan.disable_after = disable_after);
        assert_eq!(kinds_among(&wanted, &run, &run_end), expected, "{origin}: {run_end:?}");
    }
}

#[test]
fn a_one_shot_is_retired_however_it_ends_unless_it_was_withdrawn() {
    for (run_end, expected) in [
        (success("Hi."), Some(DisabledReason::Done)),
        (RunEnd::skipped(Reason::Gate, None), Some(DisabledReason::Skipped)),
        (failure(Reason::ModelError), Some(DisabledReason::Failed)),
        (RunEnd::withdrawn(), None),
    ] {
        let retired = |effect| if let Effect::RetireOneShot { why, .. } = effect { Some(why) } else { None };
        let effects = effects(&OpenRun { is_one_shot: true, ..slot() }, &run_end);
        assert_eq!(effects.into_iter().find_map(retired), expected, "{run_end:?}");
    }
}

#[test]
fn a_turn_is_remembered_unless_it_was_a_quiet_tick_or_did_nothing() {
    let tick = || turn(Origin::Heartbeat, TurnRequest::Checklist { prompt: None }, vec![reply("Fine.", &[])]);
    let unanswered = || chat_turn(vec![model_step(None)]);
    let acted = || chat_turn(vec![reply("", &["exec"]), tool_done("exec", EffectClass::External)]);
    let refused = chat_turn(vec![model_step(Some(StepResult::Refusal("policy".to_owned())))]);
    for (case, run, run_end, expected) in [
        ("an answer", chat_turn(vec![reply("Hi.", &[])]), success("Hi."), vec!["AppendTurn"]),
        ("an alert", tick(), success("The disk is full."), vec!["AppendTurn", "RecordAlert"]),
        ("a quiet tick", tick(), RunEnd::suppressed(Reason::Quiet, "Fine.".to_owned()), vec![]),
        ("an early failure", unanswered(), failure(Reason::ModelError), vec![]),
        ("a failure after a tool call", acted(), failure(Reason::ModelError), vec!["AppendTurn"]),
        ("a refusal", refused, failure(Reason::ModelError), vec!["AppendTurn"]),
        (
            "an interruption",
            unanswered(),
            RunEnd { reason: Some(Reason::Interrupted), ..RunEnd::cancelled() },
            vec!["AppendTurn"],
        ),
        ("repeated crashes", unanswered(), RunEnd::lost(Reason::RecoveryExhausted, "it crashed"), vec!["Tombstone"]),
    ] {
        assert_eq!(kinds_among(&["AppendTurn", "RecordAlert", "Tombstone"], &run, &run_end), expected, "{case}");
    }
}

#[test]
fn an_event_is_retried_only_after_a_failure_without_side_effects() {
    let acted = vec![tool_done("exec", EffectClass::External)];
    for (failed_turns, steps, run_end, expected) in [
        (0, vec![], success(""), &["consumed"][..]),
        (0, vec![], failure(Reason::ModelError), &["retried in 30s"]),
        (1, vec![], failure(Reason::ModelError), &["retried in 1m"]),
        (2, vec![], failure(Reason::ModelError), &["dropped", "forwarded"]),
        (2, vec![], failure(Reason::ProviderOutage), &["retried in 5m"]),
        (0, acted, failure(Reason::ModelError), &["dropped", "forwarded"]),
        (0, vec![], failure(Reason::PromptTooLarge), &["dropped", "forwarded"]),
        (0, vec![], RunEnd::cancelled(), &["dropped", "forwarded"]),
    ] {
        let events = vec![event(TimeDelta::minutes(5), failed_turns)];
        let effects = effects(&OpenRun { events, ..turn(Origin::Wake, TurnRequest::Events, steps) }, &run_end);
        let describe = |effect: &Effect| match effect {
            Effect::RequeueEvent { wait, .. } => Some(format!("retried in {wait}")),
            Effect::DropEvent { is_consumed, .. } => Some(if *is_consumed { "consumed" } else { "dropped" }.to_owned()),
            Effect::Notify(notice) if notice.text.contains("The build broke.") => Some("forwarded".to_owned()),
            _ => None,
        };
        assert_eq!(effects.iter().filter_map(describe).collect::<Vec<_>>(), expected, "{failed_turns}: {run_end:?}");
        assert!(matches!(effects.last(), Some(Effect::Wake { .. })), "{effects:?}");
    }
}
