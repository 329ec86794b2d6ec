//! Updates a goal when a run that concerns it ends.

use super::{Caller, GoalReason, Happening, Pursuit, evaluation::Finding, evidence, verdict::Verdict};
use crate::domain::{
    agent::tool::EffectClass,
    base::{
        backoff::{self, RETRIES},
        id::RunId,
        text::{clip, quoted},
    },
    effect::Effect,
    job::alerts,
    message::notice::{Cause, Notice},
    run::{
        Status,
        end::{Ending, Reason},
        journal::{Action, Awaited, StepResult},
        open_run::OpenRun,
        outage::{MAX_OUTAGE, Outage},
        plan::{Evaluation, Turn, Work},
        turn::{conversation, fallback},
    },
};

/// A goal is paused after this many consecutive segments without progress.
const MOST_STALLS: u32 = 3;
/// A goal is paused after this many consecutive segments have failed.
const MOST_FAILURES: u32 = 3;
/// The lowest score from the evaluator that can complete a goal.
const LEAST_SCORE: f64 = 0.95;
/// Limits how much of the agent's latest answer is stored with the goal.
const LONGEST_ANSWER_BYTES: usize = 8 * 1024;

/// The facts that the store supplies when a run ends.
pub struct Record {
    pub has_new_evidence: bool,
    /// The number of steps that are recorded as the goal's evidence, including those of this run.
    pub steps: i64,
    /// Whether another turn is in progress in the goal's session, or a person's turn is about to start.
    pub is_session_busy: bool,
}

impl Pursuit {
    /// Returns whether the run counts towards the goal. It does if it belongs to the goal, or if it is a turn in the
    /// goal's session that produced a result or changed something.
    pub fn is_advanced_by(&self, run: &OpenRun, ending: &Ending) -> bool {
        // Messages from guests must not use up the owner's goal.
        let turn = run.plan.turn().filter(|turn| !turn.is_guest || self.course.turn.is_guest);
        let is_in_its_session = turn.and_then(Turn::lasting_session) == Some(&self.goal.session);
        // Heartbeats and jobs must not use up a goal that is waiting for something.
        let may_be_awaited = turn.is_some_and(Turn::is_chat) || run.events.iter().any(|event| event.is_a_result);
        let is_still_waiting = self.course.awaited.is_some() && !self.course.needs_evaluation && !may_be_awaited;
        match &run.plan.goal {
            // The run that continues a lost run inherits all of its steps, so they are counted when that run ends.
            _ if ending.reason == Some(Reason::UncertainEffect) => false,
            Some(goal) => *goal == self.goal.id,
            None if is_still_waiting => false,
            None => self.is_active() && is_in_its_session && (ending.result().is_some() || has_changed_things(run)),
        }
    }

    /// Applies the end of a run that counts towards the goal.
    pub fn after(&mut self, run: &OpenRun, ending: &Ending, record: &Record) {
        self.course.has_new_evidence |= record.has_new_evidence;
        match &run.plan.work {
            Work::Evaluation(evaluation) => self.after_evaluation(run, evaluation, ending, record),
            Work::Turn(turn) if run.plan.goal.is_none() => self.after_other_turn(run, turn, ending),
            Work::Turn(turn) if turn.is_segment() => self.after_segment(run, ending),
            _ => {}
        }
    }

    /// Reports a run that was lost with an unknown outcome. An active goal needs no separate notice, because it sends
    /// one when it pauses.
    pub fn after_doubt(&mut self, run: &OpenRun, ending: &Ending) {
        self.effects.extend((!self.is_active()).then(|| Effect::Notify(alerts::lost(run, ending))));
    }

    pub fn after_loss(&mut self, run: &RunId, cause: &str) {
        self.give_up(GoalReason::Lost, format!("{run} is lost: {}", quoted(cause)));
    }

    fn after_other_turn(&mut self, run: &OpenRun, turn: &Turn, ending: &Ending) {
        let since = self.goal.created_at;
        let steps = run.steps.iter().filter(|step| step.started_at >= since);
        steps.filter_map(|step| step.usage).for_each(|spend| self.goal.charge(spend));
        if turn.is_chat() {
            self.course.awaited = None;
            self.course.stalls = 0;
        }
        // A turn without tool calls, such as small talk, does not use up one of the goal's turns.
        self.goal.turns_used += i64::from(has_used_a_tool(run));
        self.note_turn(run, ending);
    }

    fn after_segment(&mut self, run: &OpenRun, ending: &Ending) {
        if ending.reason == Some(Reason::ProviderOutage) {
            // A rate limit may let some calls through. If this run had a reply, the outage is timed afresh.
            self.course.outage_since.take_if(|_| fallback::last_to_answer(&run.steps).is_some());
            return self.wait_out(run, ending);
        }
        let has_worked =
            ending.status == Status::Succeeded || ending.reason == Some(Reason::EmptyAnswer) || has_used_a_tool(run);
        if has_worked {
            self.course.awaited = None;
            self.goal.turns_used += 1;
            self.note_turn(run, ending);
        }
        let has_finished = ending.status == Status::Succeeded
            || matches!(
                ending.reason,
                Some(Reason::TooManyCalls | Reason::AgentError | Reason::Budget | Reason::EmptyAnswer)
            );
        if matches!(ending.status, Status::Cancelled | Status::Lost) {
            self.after_break(run, ending);
        } else if has_worked && has_finished {
            self.after_whole_segment(run);
        } else {
            self.count_failure(ending);
        }
    }

    fn after_whole_segment(&mut self, run: &OpenRun) {
        let course = &mut self.course;
        course.forget_setbacks();
        course.has_had_a_segment = true;
        if conversation::opening(&run.steps).is_none_or(|opening| opening.resumes == Some(course.resumes)) {
            course.is_asked = false;
            course.note = None;
        } else {
            // A person resumed the goal while this segment was running. Their request and note are kept for the next
            // segment.
            course.awaited = None;
        }
        if let Some(Awaited::Reply(question)) = self.course.awaited.clone().filter(|_| self.is_active()) {
            self.tell(self.goal.question(&question));
        }
    }

    /// Records a turn's answer and what it waits for. A turn that ends by waiting does not claim to have finished, so
    /// it is evaluated only if the budget allows no further turn.
    fn note_turn(&mut self, run: &OpenRun, ending: &Ending) {
        let last_calls = run.steps.iter().rev().take_while(|step| matches!(step.action, Action::Tool(_)));
        let awaited = last_calls.filter(|_| ending.status == Status::Succeeded).find_map(|step| match &step.result {
            Some(StepResult::Wait { awaited, .. }) => Some(awaited.clone()),
            _ => None,
        });
        let course = &mut self.course;
        course.evaluation = None;
        course.needs_evaluation = awaited.is_none() || self.goal.used_up(self.now).is_some();
        course.answer = clip(ending.output.as_deref().unwrap_or_default(), LONGEST_ANSWER_BYTES);
        if awaited.is_some() {
            course.awaited = awaited;
            if run.plan.goal.is_none() {
                course.is_asked = false;
            }
        }
    }

    /// Handles a run that was cancelled or lost.
    fn after_break(&mut self, run: &OpenRun, ending: &Ending) {
        let error = ending.error.as_deref().unwrap_or_default();
        match (ending.status, ending.reason) {
            (_, Some(Reason::GoalChanged | Reason::Interrupted | Reason::TooOld)) => {}
            (_, Some(Reason::RecoveryExhausted)) if run.plan.turn().is_some() => {
                let reset = self.goal.session.reset_command();
                self.after_loss(&run.id, &format!("{error}. Its session takes no turn until `{reset}`"));
            }
            (Status::Lost, _) => self.after_loss(&run.id, error),
            _ => self.give_up(GoalReason::Stopped, format!("{} was cancelled", run.id)),
        }
    }

    fn count_failure(&mut self, ending: &Ending) {
        let error = quoted(ending.error.as_deref().unwrap_or_default());
        let course = &mut self.course;
        course.delay = backoff::nth(&RETRIES, course.failures as usize);
        course.failures += 1;
        course.setback = Some(error.clone());
        if course.failures >= MOST_FAILURES {
            self.give_up(GoalReason::SegmentsFailed, format!("{MOST_FAILURES} segments in a row failed: {error}"));
        }
    }

    /// Delays the next run during a provider outage, or pauses the goal if the outage has lasted too long.
    fn wait_out(&mut self, run: &OpenRun, ending: &Ending) {
        let error = quoted(ending.error.as_deref().unwrap_or_default());
        let since = *self.course.outage_since.get_or_insert(self.now);
        let outage = Outage::new(self.now - since, &run.steps);
        let Some(wait) = outage.wait() else {
            return self.give_up(GoalReason::ProviderOutage, format!("no model answered for {MAX_OUTAGE}: {error}"));
        };
        self.course.delay = wait;
        if let Some(&(model, _)) = fallback::failing(&run.steps).first().filter(|_| outage.is_reported()) {
            let text = format!("Model \"{model}\" is failing, and {} waits for it: {error}", self.goal.id);
            self.effects.push(Effect::Fault(Cause::Model(model.to_owned()), Notice::new(self.audience(), text)));
        }
        self.course.setback = Some(error);
    }

    fn after_evaluation(&mut self, run: &OpenRun, evaluation: &Evaluation, ending: &Ending, record: &Record) {
        if self.course.evaluation.as_ref() != Some(&run.id) {
            return;
        }
        self.course.evaluation = None;
        let finding = evaluation.finding(&run.steps);
        let error = quoted(ending.error.as_deref().unwrap_or_default());
        // The failure is an outage, and not the evaluator's fault, if the evaluator uses the agent's own model or if
        // the provider only asked for a wait.
        let is_an_outage = evaluation.model == self.course.turn.model
            || matches!(
                run.steps.last().and_then(|step| step.result.as_ref()),
                Some(StepResult::Busy { retry_after: Some(_), .. })
            );
        match (ending.status, ending.reason) {
            // The other turn may be undoing what the checks saw, so the result is ignored. Another evaluation follows.
            (Status::Succeeded, _) if record.is_session_busy => {}
            // A reload has added an evaluator, and criteria may have been added since. This run had no model to judge
            // them, so its result is ignored.
            (Status::Succeeded, _) if evaluation.model.is_none() && self.course.evaluator.is_some() => {}
            (Status::Succeeded, _) if let Some(finding) = finding => self.take(finding, record.steps),
            (Status::Cancelled | Status::Lost, _) => self.after_break(run, ending),
            (_, Some(Reason::Budget)) => {
                self.exhaust(self.goal.lacks(Caller::Evaluator, 0, self.now).unwrap_or(GoalReason::Calls));
            }
            (_, Some(Reason::ProviderOutage)) if is_an_outage => self.wait_out(run, ending),
            (_, Some(Reason::ProviderOutage | Reason::ModelError)) => self.give_up(GoalReason::EvaluatorFailed, error),
            _ => self.give_up(GoalReason::CannotEvaluate, error),
        }
    }

    /// Stores an evaluation's result, and then either completes the goal or checks whether it has stalled.
    fn take(&mut self, Finding { checks_passed, failure, verdict }: Finding, steps_recorded: i64) {
        let (goal, course) = (&mut self.goal, &mut self.course);
        for (place, check) in goal.checks.iter_mut().enumerate() {
            check.passed = (place <= checks_passed).then_some(place < checks_passed);
        }
        // An evaluator may word the same gap differently each time, so only a change in a check's output counts as
        // progress.
        let has_changed =
            failure.iter().zip(&goal.gap).any(|(now, last)| evidence::essence(now) != evidence::essence(last));
        let gap = failure.or_else(|| verdict.as_ref()?.apply(&mut goal.criteria, steps_recorded, LEAST_SCORE));
        goal.score = verdict.as_ref().map(|Verdict { score, .. }| *score).or(Some(f64::from(gap.is_none())));
        goal.gap.clone_from(&gap);
        course.needs_evaluation = false;
        if course.failures == 0 {
            course.forget_setbacks();
        }
        self.log.push((Happening::Evaluated, goal.standing()));
        match gap {
            None => self.complete(GoalReason::Verified, self.goal.proof(verdict.is_some())),
            Some(_) => self.count_stall(has_changed),
        }
    }

    fn count_stall(&mut self, has_a_check_changed: bool) {
        let course = &mut self.course;
        if course.has_new_evidence || has_a_check_changed {
            course.stalls = 0;
        } else if course.has_had_a_segment {
            course.stalls += 1;
        }
        (course.has_had_a_segment, course.has_new_evidence) = (false, false);
        if course.stalls >= MOST_STALLS {
            self.give_up(GoalReason::NoProgress, format!("{MOST_STALLS} segments in a row made no progress"));
        }
    }
}

/// Returns whether the run called a tool. An outside agent's turn counts unless it ended in an error, because there is
/// no telling what the agent did before a timeout.
fn has_used_a_tool(run: &OpenRun) -> bool {
    run.payload_steps().iter().any(|step| match step.action {
        Action::Acp { .. } => !matches!(step.result, Some(StepResult::Error(_))),
        _ => matches!(step.action, Action::Tool(_)),
    })
}

fn has_changed_things(run: &OpenRun) -> bool {
    run.payload_steps().iter().any(|step| matches!(step.effect, EffectClass::Idempotent | EffectClass::External))
}
