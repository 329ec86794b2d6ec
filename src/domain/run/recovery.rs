//! Decides what happens to a run whose gateway stopped, based on the last entry in its journal.

use super::{
    attempt::{Attempt, AttemptEnd, Checkpoint, Decision},
    command,
    end::{Reason, RunEnd},
    journal::{Step, StepAction, StepResult},
    open_run::OpenRun,
    plan::Work,
    turn::{
        conversation::{self, TurnStep},
        evidence,
    },
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::tool::EffectClass,
        base::{string_enum, text::start_of},
        message::notice::{Audience, Notice},
    },
};

/// A run that was interrupted longer ago than this is not resumed. Finishing it so late would surprise the owner more
/// than it would help.
pub const MAX_RESUME_AGE: TimeDelta = TimeDelta::hours(2);
/// This limit and the next stop a run that crashes the gateway from being resumed for ever.
const MAX_RESUMES: usize = 10;
const MAX_RESUMES_WITHOUT_PROGRESS: usize = 3;

string_enum! {
    /// What a goal does after a crash has cut a call that may have taken effect.
    #[derive(Default)]
    pub enum OnUncertain {
        #[default]
        Pause = "pause",
        Inspect = "inspect",
    }
}

/// What recovery does with one interrupted run.
#[derive(Debug)]
pub struct RecoveryDecision {
    pub checkpoint: Checkpoint,
    pub decision: Decision,
    /// How the run ends. With `None`, the run is queued again.
    pub run_end: Option<RunEnd>,
}

/// Decides whether an interrupted run is resumed or ended. `attempts` must be all of the run's attempts. Each attempt
/// that has a decision was resumed, and counts towards the limits on resumes.
pub fn decide_recovery(run: &OpenRun, attempts: &[Attempt], now: Timestamp) -> RecoveryDecision {
    let (checkpoint, decision) = classify_interruption(run);
    let last_seen = attempts.last().map_or(now, Attempt::last_seen);
    let last_progress = run.steps.iter().rev().find(|step| step.result.is_some()).map_or(0, |step| step.attempt);
    let resumed: Vec<_> = attempts.iter().filter(|attempt| attempt.decision.is_some()).collect();
    let without_progress = resumed.iter().filter(|attempt| attempt.number >= last_progress).count();
    let run_end = match (decision, run.steps.last()) {
        (Decision::BlockUncertainSideEffect, Some(step)) => {
            Some(RunEnd::lost(Reason::UncertainEffect, unknown_outcome_message(step)))
        }
        _ if run.cancel_requested && decision != Decision::ReconcileMessage => Some(RunEnd::cancelled()),
        _ if let Some(run_end) = too_old(decision, last_seen, now) => Some(run_end),
        // A saved answer gets one chance to be delivered, even if the run has used up its resumes.
        _ if decision == Decision::ReconcileMessage
            && resumed.last().is_none_or(|last| last.decision != Some(decision)) =>
        {
            None
        }
        _ if resumed.len() >= MAX_RESUMES || without_progress >= MAX_RESUMES_WITHOUT_PROGRESS => {
            let error = format!("the gateway stopped during it {} times, so it is not tried again", resumed.len() + 1);
            Some(RunEnd::lost(Reason::RecoveryExhausted, error))
        }
        _ => None,
    };
    RecoveryDecision { checkpoint, decision, run_end }
}

/// Ends a run that recovery or a stop queued again, if the downtime, a pause or a full pool then kept it waiting for
/// too long. A goal's run that a stop parked is never too old, because the goal has a deadline of its own.
pub fn too_old_to_resume(run: &OpenRun, last: &Attempt, now: Timestamp) -> Option<RunEnd> {
    let was_parked_by_stop = last.finish_reason == Some(AttemptEnd::Suspended) && run.plan.goal.is_none();
    too_old(last.decision.or(was_parked_by_stop.then_some(Decision::ResumeFromEvidence))?, last.last_seen(), now)
}

/// Ends a run that was last seen too long ago. A run whose work is done and only needs delivering is never too old.
fn too_old(decision: Decision, last_seen: Timestamp, now: Timestamp) -> Option<RunEnd> {
    (now - last_seen > MAX_RESUME_AGE && decision != Decision::ReconcileMessage)
        .then(|| lost_as_too_old(now - last_seen))
}

pub fn lost_as_too_old(age: TimeDelta) -> RunEnd {
    RunEnd::lost(Reason::TooOld, format!("it was interrupted {} ago, too long to take it up again", age.rounded()))
}

/// Returns where the run was interrupted, and what can safely be done from there.
fn classify_interruption(run: &OpenRun) -> (Checkpoint, Decision) {
    let Some(last) = run.steps.last() else { return (Checkpoint::BeforeAnyStep, Decision::RetrySafe) };
    if last.result.is_none() {
        let checkpoint = match last.action {
            StepAction::Model { .. }
            | StepAction::Summary { .. }
            | StepAction::Notes { .. }
            | StepAction::Transcription { .. } => Checkpoint::InModelCall,
            StepAction::Tool(_)
            | StepAction::Acp { .. }
            | StepAction::Input
            | StepAction::Memo
            | StepAction::SaveNotes { .. } => Checkpoint::InTool,
            StepAction::Command { .. } | StepAction::Check { .. } => Checkpoint::InCommand,
            StepAction::Gate { .. } => Checkpoint::InGate,
        };
        let inspects = run.plan.goal.is_some() && run.plan.turn().is_some_and(|turn| turn.inspects_cut_calls);
        return match last.effect {
            EffectClass::External if inspects => (checkpoint, Decision::InspectCutCall),
            EffectClass::External => (checkpoint, Decision::BlockUncertainSideEffect),
            _ => (checkpoint, Decision::RetrySafe),
        };
    }
    let has_more_to_do = match &run.plan.work {
        Work::Command(command) => !matches!(command.next(run), command::CommandStep::End(_)),
        Work::Evaluation(evaluation) => evaluation.result(&run.steps).is_none(),
        Work::Memo(_) => false,
        _ if evidence::due_reminder(run).is_some() => true,
        _ => matches!(conversation::next(run.payload_steps()), TurnStep::AskModel | TurnStep::CallTool(_)),
    };
    match has_more_to_do {
        true => (Checkpoint::StepFinished, Decision::ResumeFromEvidence),
        false => (Checkpoint::AnswerSaved, Decision::ReconcileMessage),
    }
}

/// Returns the result that the run's cut call gets when the model is to look into it, and the notice that says so.
pub fn inspect_cut_call(run: &OpenRun) -> Option<(StepResult, Notice)> {
    let (goal, cause) = (run.plan.goal.as_ref()?, unknown_outcome_message(run.steps.last()?));
    let text = format!("In {} of {goal}, {cause}. The agent is told so, and looks before it goes on.", run.id);
    let notice = Notice { run: Some(run.id.clone()), ..Notice::new(Audience::or_inbox(run.plan.alert.as_ref()), text) };
    Some((StepResult::Cut { error: conversation::CUT_BY_CRASH.to_owned(), tool_records: Vec::new() }, notice))
}

/// Returns the error message for a step whose outcome is unknown.
fn unknown_outcome_message(step: &Step) -> String {
    let during = match &step.action {
        StepAction::Tool(call) => format!("the tool call {} {}", call.name, start_of(&call.arguments.to_string(), 300)),
        StepAction::Acp { .. } => "its outside agent's turn".to_owned(),
        _ => "its command".to_owned(),
    };
    format!("the gateway stopped during {during}, which may or may not have taken effect, and was not repeated")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        base::id::{GatewayId, GoalId},
        fixtures::{NOW, chat_turn, model_step, reply, step, tool_done, tool_step, with},
        run::Status,
    };

    /// Returns an attempt for each decision of an earlier recovery, followed by one that was last seen at `NOW`.
    fn attempts(earlier: &[Decision]) -> Vec<Attempt> {
        let attempt = |(decision, number)| Attempt {
            number,
            owner: GatewayId::default(),
            started_at: NOW,
            lease_until: NOW + Attempt::LEASE,
            ended_at: None,
            finish_reason: None,
            checkpoint: None,
            decision,
            slow_at: None,
        };
        earlier.iter().copied().map(Some).chain([None]).zip(1..).map(attempt).collect()
    }

    fn answered() -> OpenRun {
        chat_turn(vec![reply("Done.", &[])])
    }

    #[test]
    fn the_last_step_decides_what_is_safe_to_do() {
        let gate = StepAction::Gate { arguments: Vec::new() };
        let command = StepAction::Command { arguments: Vec::new() };
        for (steps, checkpoint, decision) in [
            (vec![], Checkpoint::BeforeAnyStep, Decision::RetrySafe),
            (vec![step(gate, EffectClass::Idempotent, None)], Checkpoint::InGate, Decision::RetrySafe),
            (vec![model_step(None)], Checkpoint::InModelCall, Decision::RetrySafe),
            (vec![tool_step("write", EffectClass::Idempotent, None)], Checkpoint::InTool, Decision::RetrySafe),
            (
                vec![tool_step("exec", EffectClass::External, None)],
                Checkpoint::InTool,
                Decision::BlockUncertainSideEffect,
            ),
            (
                vec![step(command, EffectClass::External, None)],
                Checkpoint::InCommand,
                Decision::BlockUncertainSideEffect,
            ),
            (
                vec![reply("", &["exec"]), tool_done("exec", EffectClass::External)],
                Checkpoint::StepFinished,
                Decision::ResumeFromEvidence,
            ),
            (vec![reply("Done.", &[])], Checkpoint::AnswerSaved, Decision::ReconcileMessage),
        ] {
            let recovery = decide_recovery(&chat_turn(steps), &attempts(&[]), NOW);
            assert_eq!((recovery.checkpoint, recovery.decision), (checkpoint, decision));
            assert_eq!(recovery.run_end.is_some(), decision == Decision::BlockUncertainSideEffect, "{checkpoint}");
        }
    }

    #[test]
    fn an_unknown_outcome_and_a_saved_answer_outrank_cancellation_and_age() {
        let cancelled = |run| OpenRun { cancel_requested: true, ..run };
        let uncertain = chat_turn(vec![tool_step("exec", EffectClass::External, None)]);
        let too_long = TimeDelta::minutes(121);
        for (run, age, expected) in [
            (chat_turn(vec![]), TimeDelta::minutes(120), None),
            (chat_turn(vec![]), too_long, Some((Status::Lost, Some(Reason::TooOld)))),
            (cancelled(chat_turn(vec![])), too_long, Some((Status::Cancelled, None))),
            (cancelled(uncertain), too_long, Some((Status::Lost, Some(Reason::UncertainEffect)))),
            (cancelled(answered()), too_long, None),
        ] {
            let run_end = decide_recovery(&run, &attempts(&[]), NOW + age).run_end;
            assert_eq!(run_end.map(|end| (end.status, end.reason)), expected, "{:?} after {age}", run.steps);
        }
    }

    #[test]
    fn a_run_that_keeps_stopping_its_gateway_is_given_up() {
        let progress_in = |attempt| chat_turn(vec![with(reply("", &["read"]), |step| step.attempt = attempt)]);
        for (case, run, earlier, is_given_up) in [
            ("two resumes without progress", chat_turn(vec![]), vec![Decision::RetrySafe; 2], false),
            ("three resumes without progress", chat_turn(vec![]), vec![Decision::RetrySafe; 3], true),
            ("nine resumes with progress", progress_in(10), vec![Decision::RetrySafe; 9], false),
            ("ten resumes with progress", progress_in(11), vec![Decision::RetrySafe; 10], true),
            ("an answer's first chance", answered(), vec![Decision::RetrySafe; 10], false),
            ("an answer that had its chance", answered(), vec![Decision::ReconcileMessage; 3], true),
        ] {
            let reason = decide_recovery(&run, &attempts(&earlier), NOW).run_end.and_then(|end| end.reason);
            assert_eq!(reason, is_given_up.then_some(Reason::RecoveryExhausted), "{case}");
        }
    }

    #[test]
    fn a_requeued_run_expires_unless_only_its_delivery_is_left() {
        for (earlier, hours, is_too_old) in [
            (&[Decision::RetrySafe][..], 2, false),
            (&[Decision::RetrySafe], 3, true),
            (&[Decision::ReconcileMessage], 3, false),
            (&[], 3, false),
        ] {
            let run_end = too_old_to_resume(&answered(), &attempts(earlier)[0], NOW + TimeDelta::hours(hours));
            assert_eq!(
                run_end.and_then(|end| end.reason),
                is_too_old.then_some(Reason::TooOld),
                "{earlier:?} after {hours}h"
            );
        }
    }

    #[test]
    fn a_run_that_a_stop_parked_expires_unless_it_works_for_a_goal() {
        for (end, has_goal, hours, is_too_old) in [
            (AttemptEnd::Suspended, false, 2, false),
            (AttemptEnd::Suspended, false, 3, true),
            (AttemptEnd::Suspended, true, 300, false),
            (AttemptEnd::Parked, false, 3, false),
        ] {
            let run = with(chat_turn(vec![]), |run| run.plan.goal = has_goal.then(GoalId::random));
            let last = Attempt { finish_reason: Some(end), ..attempts(&[]).remove(0) };
            let run_end = too_old_to_resume(&run, &last, NOW + TimeDelta::hours(hours));
            assert_eq!(run_end.is_some(), is_too_old, "{end}, goal {has_goal}, after {hours}h");
        }
    }
}
