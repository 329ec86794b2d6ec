//! What the end of a run means to a goal.

use super::{
    Awaited, Caller, GoalReason, Happening, Pursuit,
    evaluation::{Evaluation, Finding},
    evidence,
    verdict::Verdict,
};
use crate::domain::{
    alerts, conversation,
    effect::Effect,
    ending::{Ending, Reason},
    fallback,
    id::RunId,
    journal::{Action, StepResult},
    notice::{Cause, Notice},
    open_run::OpenRun,
    outage::{MAX_OUTAGE, Outage},
    plan::{Turn, Work},
    run::Status,
    text::quoted,
    tool::EffectClass,
    waits::{self, RETRIES},
    window::clip,
};

const MOST_STALLS: u32 = 3;
const MOST_FAILURES: u32 = 3;
const LEAST_SCORE: f64 = 0.95;
const LONGEST_ANSWER_BYTES: usize = 8 * 1024;

/// What the store knows as a run ends.
pub struct Record {
    pub has_new_evidence: bool,
    /// The goal's evidence, this run's included.
    pub steps: i64,
    /// Another turn is going in the goal's session, or a person's is about to.
    pub is_session_busy: bool,
}

impl Pursuit {
    /// Whether the run is its own, or a turn of its session that has said or done something.
    pub fn is_advanced_by(&self, run: &OpenRun, ending: &Ending) -> bool {
        // What outsiders send must not use up the owner's goal.
        let turn = run.plan.turn().filter(|turn| !turn.is_guest || self.course.turn.is_guest);
        let is_in_its_session = turn.and_then(Turn::lasting_session) == Some(&self.goal.session);
        // Nor must heartbeats and jobs use up one that waits.
        let may_be_awaited = turn.is_some_and(Turn::is_chat) || run.events.iter().any(|event| event.is_a_result);
        let is_left_alone = self.course.awaited.is_some() && !self.course.needs_evaluation && !may_be_awaited;
        match &run.plan.goal {
            // The run that goes on from a lost one has all of its steps.
            _ if ending.reason == Some(Reason::UncertainEffect) => false,
            Some(goal) => *goal == self.goal.id,
            None if is_left_alone => false,
            None => self.is_active() && is_in_its_session && (ending.result().is_some() || has_changed_things(run)),
        }
    }

    pub fn after(&mut self, run: &OpenRun, ending: &Ending, record: &Record) {
        self.course.has_new_evidence |= record.has_new_evidence;
        match &run.plan.work {
            Work::Evaluation(evaluation) => self.after_evaluation(run, evaluation, ending, record),
            Work::Turn(turn) if run.plan.goal.is_none() => self.after_other_turn(run, turn, ending),
            Work::Turn(turn) if turn.is_segment() => self.after_segment(run, ending),
            _ => {}
        }
    }

    /// An active goal says so itself, as it pauses.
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
        // Small talk beside a goal takes none of its turns.
        self.goal.turns_used += i64::from(has_used_a_tool(run));
        self.note_turn(run, ending);
    }

    fn after_segment(&mut self, run: &OpenRun, ending: &Ending) {
        if ending.reason == Some(Reason::ProviderOutage) {
            // A rate limit may let some calls through, and the outage began after the last of them.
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
        let has_come_to_an_end = ending.status == Status::Succeeded
            || matches!(
                ending.reason,
                Some(Reason::TooManyCalls | Reason::AgentError | Reason::Budget | Reason::EmptyAnswer)
            );
        if matches!(ending.status, Status::Cancelled | Status::Lost) {
            self.after_break(run, ending);
        } else if has_worked && has_come_to_an_end {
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
            // A person resumed the goal while this was running, and that is for the next segment.
            course.awaited = None;
        }
        if let Some(Awaited::Reply(question)) = self.course.awaited.clone().filter(|_| self.is_active()) {
            self.tell(self.goal.question(&question));
        }
    }

    /// A turn that ends in a wait has claimed nothing, so it is evaluated only if it was the last.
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

    fn after_break(&mut self, run: &OpenRun, ending: &Ending) {
        let error = ending.error.as_deref().unwrap_or_default();
        match (ending.status, ending.reason) {
            (_, Some(Reason::GoalChanged | Reason::Interrupted | Reason::TooOld)) => {}
            (_, Some(Reason::RecoveryExhausted)) if run.plan.turn().is_some() => {
                let cure = self.goal.session.reset_command();
                self.after_loss(&run.id, &format!("{error}. Its session takes no turn until `{cure}`"));
            }
            (Status::Lost, _) => self.after_loss(&run.id, error),
            _ => self.give_up(GoalReason::Stopped, format!("{} was cancelled", run.id)),
        }
    }

    fn count_failure(&mut self, ending: &Ending) {
        let (course, error) = (&mut self.course, quoted(ending.error.as_deref().unwrap_or_default()));
        course.delay = waits::nth(&RETRIES, course.failures as usize);
        course.failures += 1;
        course.setback = Some(error.clone());
        if course.failures >= MOST_FAILURES {
            self.give_up(GoalReason::SegmentsFailed, format!("{MOST_FAILURES} segments in a row failed: {error}"));
        }
    }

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
        let (finding, error) = (evaluation.finding(&run.steps), quoted(ending.error.as_deref().unwrap_or_default()));
        // Where the agent's own model is down, or the evaluator only asks for a wait, no fault lies with the evaluator.
        let is_an_outage = evaluation.model == self.course.turn.model
            || matches!(
                run.steps.last().and_then(|step| step.result.as_ref()),
                Some(StepResult::Busy { retry_after: Some(_), .. })
            );
        match (ending.status, ending.reason) {
            // That turn may be undoing what the checks saw, and another evaluation follows it.
            (Status::Succeeded, _) if record.is_session_busy => {}
            // With the evaluator that a reload has brought may have come criteria, which this could not judge.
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

    fn take(&mut self, Finding { checks_passed, failure, verdict }: Finding, steps_recorded: i64) {
        let (goal, course) = (&mut self.goal, &mut self.course);
        for (place, check) in goal.checks.iter_mut().enumerate() {
            check.passed = (place <= checks_passed).then_some(place < checks_passed);
        }
        // An evaluator may put one gap in ever new words, so only what a check prints can show a change.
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

/// What an outside agent did before it ran out of time is not known, and counts as work.
fn has_used_a_tool(run: &OpenRun) -> bool {
    run.payload_steps().iter().any(|step| match step.action {
        Action::Acp { .. } => !matches!(step.result, Some(StepResult::Error(_))),
        _ => matches!(step.action, Action::Tool(_)),
    })
}

fn has_changed_things(run: &OpenRun) -> bool {
    run.payload_steps().iter().any(|step| matches!(step.effect, EffectClass::Idempotent | EffectClass::External))
}
