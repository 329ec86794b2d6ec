//! Updates a goal when a run that concerns it ends.

#[cfg(test)]
mod tests;

use super::{
    Caller, GoalEventKind, GoalReason, GoalUpdate, evaluation::EvaluationResult, evidence, verdict::EvaluatorVerdict,
};
use crate::domain::{
    agent::tool::EffectClass,
    base::{
        backoff::{self, RETRY_BACKOFF},
        id::RunId,
        text::{one_line_excerpt, truncate_middle},
    },
    effect::Effect,
    job::alerts,
    message::notice::{FaultKey, Notice},
    run::{
        Status,
        end::{Reason, RunEnd},
        journal::{Awaited, StepAction, StepResult},
        open_run::OpenRun,
        outage::{MAX_OUTAGE, Outage},
        plan::{Evaluation, Turn, Work},
        turn::{conversation, fallback},
    },
};

/// A goal is paused after this many consecutive segments without progress.
const MAX_STALLS: u32 = 3;
/// A goal is paused after this many consecutive segments have failed.
const MAX_FAILURES: u32 = 3;
/// The lowest score from the evaluator that can complete a goal.
const MIN_SCORE: f64 = 0.95;
/// Limits how much of the agent's latest answer is stored with the goal.
const MAX_ANSWER_BYTES: usize = 8 * 1024;

/// The facts that the store supplies when a run ends.
pub struct RunEndFacts {
    pub has_new_evidence: bool,
    /// The number of steps that are recorded as the goal's evidence, including those of this run.
    pub evidence_steps: i64,
    /// Whether another turn is in progress in the goal's session, or a person's turn is about to start.
    pub is_session_busy: bool,
}

impl GoalUpdate {
    /// Returns whether the run counts towards the goal. It does if it belongs to the goal, or if it is a turn in the
    /// goal's session that produced a result or changed something.
    pub fn is_advanced_by(&self, run: &OpenRun, run_end: &RunEnd) -> bool {
        // Messages from guests must not use up the owner's goal.
        let turn = run.plan.turn().filter(|turn| !turn.is_guest || self.state.turn.is_guest);
        let is_in_its_session = turn.and_then(Turn::persistent_session) == Some(&self.goal.session);
        // Heartbeats and jobs must not use up a goal that is waiting for something.
        let may_be_awaited = turn.is_some_and(Turn::is_chat) || run.events.iter().any(|event| event.is_task_result);
        let is_still_waiting = self.state.awaited.is_some() && !self.state.needs_evaluation && !may_be_awaited;
        match &run.plan.goal {
            // The run that continues a lost run inherits all of its steps, so they are counted when that run ends.
            _ if run_end.reason == Some(Reason::UncertainEffect) => false,
            Some(goal) => *goal == self.goal.id,
            None if is_still_waiting => false,
            None => {
                self.is_active()
                    && is_in_its_session
                    && (run_end.deliverable_output().is_some() || has_side_effects(run))
            }
        }
    }

    /// Applies the end of a run that counts towards the goal.
    pub fn after_run(&mut self, run: &OpenRun, run_end: &RunEnd, facts: &RunEndFacts) {
        self.state.has_new_evidence |= facts.has_new_evidence;
        match &run.plan.work {
            Work::Evaluation(evaluation) => self.after_evaluation(run, evaluation, run_end, facts),
            Work::Turn(turn) if run.plan.goal.is_none() => self.after_other_turn(run, turn, run_end),
            Work::Turn(turn) if turn.is_goal_turn() => self.after_segment(run, run_end),
            _ => {}
        }
    }

    /// Reports a run that was lost with an unknown outcome. An active goal needs no separate notice, because it sends
    /// one when it pauses.
    pub fn after_unknown_outcome(&mut self, run: &OpenRun, run_end: &RunEnd) {
        self.effects.extend((!self.is_active()).then(|| Effect::Notify(alerts::run_lost(run, run_end))));
    }

    pub fn after_loss(&mut self, run: &RunId, cause: &str) {
        self.pause_or_exhaust(GoalReason::Lost, format!("{run} is lost: {}", one_line_excerpt(cause)));
    }

    fn after_other_turn(&mut self, run: &OpenRun, turn: &Turn, run_end: &RunEnd) {
        let since = self.goal.created_at;
        let steps = run.steps.iter().filter(|step| step.started_at >= since);
        steps.filter_map(|step| step.usage).for_each(|spend| self.goal.charge(spend));
        if turn.is_chat() {
            self.state.awaited = None;
            self.state.stalls = 0;
        }
        // A turn without tool calls, such as small talk, does not use up one of the goal's turns.
        self.goal.turns_used += i64::from(has_used_tool(run));
        self.record_turn(run, run_end);
    }

    fn after_segment(&mut self, run: &OpenRun, run_end: &RunEnd) {
        if run_end.reason == Some(Reason::ProviderOutage) {
            // A rate limit may let some calls through. If this run had a reply, the outage is timed afresh.
            self.state.outage_since.take_if(|_| fallback::last_model_to_answer(&run.steps).is_some());
            return self.wait_out_outage(run, run_end);
        }
        let has_worked =
            run_end.status == Status::Succeeded || run_end.reason == Some(Reason::EmptyAnswer) || has_used_tool(run);
        if has_worked {
            self.state.awaited = None;
            self.goal.turns_used += 1;
            self.record_turn(run, run_end);
        }
        let has_finished = run_end.status == Status::Succeeded
            || matches!(
                run_end.reason,
                Some(Reason::TooManyCalls | Reason::AgentError | Reason::Budget | Reason::EmptyAnswer)
            );
        if matches!(run_end.status, Status::Cancelled | Status::Lost) {
            self.after_cancel_or_loss(run, run_end);
        } else if has_worked && has_finished {
            self.after_finished_segment(run);
        } else {
            self.count_failure(run_end);
        }
    }

    fn after_finished_segment(&mut self, run: &OpenRun) {
        let state = &mut self.state;
        state.reset_backoff();
        state.has_had_a_segment = true;
        if conversation::turn_prompt(&run.steps).is_none_or(|prompt| prompt.resumes == Some(state.resumes)) {
            state.is_asked = false;
            state.note = None;
        } else {
            // A person resumed the goal while this segment was running. Their request and note are kept for the next
            // segment.
            state.awaited = None;
        }
        if let Some(Awaited::Reply(question)) = self.state.awaited.clone().filter(|_| self.is_active()) {
            let notice = Notice::new(self.audience(), self.goal.question_notice(&question));
            let (run, asking_goal) = (Some(run.id.clone()), Some(self.goal.id.clone()));
            self.effects.push(Effect::Notify(Notice { run, asking_goal, ..notice }));
        }
    }

    /// Records a turn's answer and what it waits for. A turn that ends by waiting does not claim to have finished, so
    /// it is evaluated only if the budget allows no further turn.
    fn record_turn(&mut self, run: &OpenRun, run_end: &RunEnd) {
        let last_calls = run.steps.iter().rev().take_while(|step| matches!(step.action, StepAction::Tool(_)));
        let awaited = last_calls.filter(|_| run_end.status == Status::Succeeded).find_map(|step| match &step.result {
            Some(StepResult::Wait { awaited, .. }) => Some(awaited.clone()),
            _ => None,
        });
        let state = &mut self.state;
        state.evaluation = None;
        state.needs_evaluation = awaited.is_none() || self.goal.exhausted_limit(self.now).is_some();
        state.answer = truncate_middle(run_end.output.as_deref().unwrap_or_default(), MAX_ANSWER_BYTES);
        if awaited.is_some() {
            state.awaited = awaited;
            if run.plan.goal.is_none() {
                state.is_asked = false;
            }
        }
    }

    /// Handles a run that was cancelled or lost.
    fn after_cancel_or_loss(&mut self, run: &OpenRun, run_end: &RunEnd) {
        let error = run_end.error.as_deref().unwrap_or_default();
        match (run_end.status, run_end.reason) {
            (_, Some(Reason::GoalChanged | Reason::Interrupted | Reason::TooOld)) => {}
            (_, Some(Reason::RecoveryExhausted)) if run.plan.turn().is_some() => {
                let reset = self.goal.session.reset_command();
                self.after_loss(&run.id, &format!("{error}. Its session takes no turn until `{reset}`"));
            }
            (Status::Lost, _) => self.after_loss(&run.id, error),
            _ => self.pause_or_exhaust(GoalReason::Stopped, format!("{} was cancelled", run.id)),
        }
    }

    fn count_failure(&mut self, run_end: &RunEnd) {
        let error = one_line_excerpt(run_end.error.as_deref().unwrap_or_default());
        let state = &mut self.state;
        state.delay = backoff::nth(&RETRY_BACKOFF, state.failures as usize);
        state.failures += 1;
        state.setback = Some(error.clone());
        if state.failures >= MAX_FAILURES {
            self.pause_or_exhaust(
                GoalReason::SegmentsFailed,
                format!("{MAX_FAILURES} segments in a row failed: {error}"),
            );
        }
    }

    /// Delays the next run during a provider outage, or pauses the goal if the outage has lasted too long.
    fn wait_out_outage(&mut self, run: &OpenRun, run_end: &RunEnd) {
        let error = one_line_excerpt(run_end.error.as_deref().unwrap_or_default());
        let since = *self.state.outage_since.get_or_insert(self.now);
        let outage = Outage::new(self.now - since, &run.steps);
        let Some(wait) = outage.wait() else {
            return self
                .pause_or_exhaust(GoalReason::ProviderOutage, format!("no model answered for {MAX_OUTAGE}: {error}"));
        };
        self.state.delay = wait;
        if let Some(&(model, _)) = fallback::failing_models(&run.steps).first().filter(|_| outage.should_report()) {
            let text = format!("Model \"{model}\" is failing, and {} waits for it: {error}", self.goal.id);
            self.effects
                .push(Effect::ReportFault(FaultKey::Model(model.to_owned()), Notice::new(self.audience(), text)));
        }
        self.state.setback = Some(error);
    }

    fn after_evaluation(&mut self, run: &OpenRun, evaluation: &Evaluation, run_end: &RunEnd, facts: &RunEndFacts) {
        if self.state.evaluation.as_ref() != Some(&run.id) {
            return;
        }
        self.state.evaluation = None;
        let finding = evaluation.result(&run.steps);
        let error = one_line_excerpt(run_end.error.as_deref().unwrap_or_default());
        // The failure is an outage, and not the evaluator's fault, if the evaluator uses the agent's own model or if
        // the provider only asked for a wait.
        let is_outage = evaluation.model == self.state.turn.model
            || matches!(
                run.steps.last().and_then(|step| step.result.as_ref()),
                Some(StepResult::Busy { retry_after: Some(_), .. })
            );
        match (run_end.status, run_end.reason) {
            // The other turn may be undoing what the checks saw, so the result is ignored. Another evaluation follows.
            (Status::Succeeded, _) if facts.is_session_busy => {}
            // A reload has added an evaluator, and criteria may have been added since. This run had no model to judge
            // them, so its result is ignored.
            (Status::Succeeded, _) if evaluation.model.is_none() && self.state.evaluator.is_some() => {}
            (Status::Succeeded, _) if let Some(finding) = finding => {
                self.apply_evaluation(finding, facts.evidence_steps)
            }
            (Status::Cancelled | Status::Lost, _) => self.after_cancel_or_loss(run, run_end),
            (_, Some(Reason::Budget)) => {
                self.exhaust(
                    self.goal.limit_blocking_call(Caller::Evaluator, 0, self.now).unwrap_or(GoalReason::Calls),
                );
            }
            (_, Some(Reason::ProviderOutage)) if is_outage => self.wait_out_outage(run, run_end),
            (_, Some(Reason::ProviderOutage | Reason::ModelError)) => {
                self.pause_or_exhaust(GoalReason::EvaluatorFailed, error)
            }
            _ => self.pause_or_exhaust(GoalReason::CannotEvaluate, error),
        }
    }

    /// Stores an evaluation's result, and then either completes the goal or checks whether it has stalled.
    fn apply_evaluation(
        &mut self,
        EvaluationResult { checks_passed, failure, verdict }: EvaluationResult,
        steps_recorded: i64,
    ) {
        let (goal, state) = (&mut self.goal, &mut self.state);
        for (place, check) in goal.checks.iter_mut().enumerate() {
            check.passed = (place <= checks_passed).then_some(place < checks_passed);
        }
        // An evaluator may word the same gap differently each time, so only a change in a check's output counts as
        // progress.
        let has_changed =
            failure.iter().zip(&goal.gap).any(|(now, last)| evidence::normalize(now) != evidence::normalize(last));
        let gap = failure.or_else(|| verdict.as_ref()?.apply(&mut goal.criteria, steps_recorded, MIN_SCORE));
        goal.score = verdict.as_ref().map(|EvaluatorVerdict { score, .. }| *score).or(Some(f64::from(gap.is_none())));
        goal.gap.clone_from(&gap);
        state.needs_evaluation = false;
        if state.failures == 0 {
            state.reset_backoff();
        }
        self.log.push((GoalEventKind::Evaluated, goal.evaluation_summary()));
        match gap {
            None => self.complete(GoalReason::Verified, self.goal.verification_summary(verdict.is_some())),
            Some(_) => self.count_stall(has_changed),
        }
    }

    fn count_stall(&mut self, has_check_changed: bool) {
        let state = &mut self.state;
        if state.has_new_evidence || has_check_changed {
            state.stalls = 0;
        } else if state.has_had_a_segment {
            state.stalls += 1;
        }
        (state.has_had_a_segment, state.has_new_evidence) = (false, false);
        if state.stalls >= MAX_STALLS {
            self.pause_or_exhaust(GoalReason::NoProgress, format!("{MAX_STALLS} segments in a row made no progress"));
        }
    }
}

/// Returns whether the run called a tool. An outside agent's turn counts unless it ended in an error, because Tend
/// cannot know what the agent did before a timeout.
fn has_used_tool(run: &OpenRun) -> bool {
    run.payload_steps().iter().any(|step| match step.action {
        StepAction::Acp { .. } => !matches!(step.result, Some(StepResult::Error(_))),
        _ => matches!(step.action, StepAction::Tool(_)),
    })
}

fn has_side_effects(run: &OpenRun) -> bool {
    let (_, steps) = conversation::split_at_prompt(run.payload_steps());
    steps.iter().any(|step| matches!(step.effect, EffectClass::Idempotent | EffectClass::External))
}
