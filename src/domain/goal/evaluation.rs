//! Decides from an evaluation's journal what it does next: run a check, call the evaluator, or end.

use super::verdict::EvaluatorVerdict;
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{
            backoff::{self, RETRY_BACKOFF},
            text::{pluralize, truncate_middle},
        },
        run::{
            end::{Reason, RunEnd},
            journal::{Exit, Step, StepAction, StepResult},
            open_run::OpenRun,
            plan::Evaluation,
        },
    },
};

pub const CHECK_TIMEOUT: TimeDelta = TimeDelta::minutes(10);
/// How long the results of the checks stay valid. After a longer delay, such as a wait for the daily budget to reset,
/// the checks are run again before the evaluator is called.
const MAX_CHECK_AGE: TimeDelta = TimeDelta::minutes(10);
/// An evaluation fails after this many calls to the evaluator have produced no verdict.
const MAX_TRIES: usize = 3;
/// The longest `Retry-After` that an evaluation waits for. A longer one ends the evaluation, and the goal waits it out
/// as an outage.
const MAX_WAIT: TimeDelta = TimeDelta::minutes(1);
/// Limits the description of what is still missing, which is included in later prompts.
const MAX_GAP_BYTES: usize = 4000;

/// The next step of an evaluation.
pub enum EvaluationStep<'a> {
    Check(&'a str),
    CallEvaluator { model: &'a str, failures: usize },
    RetryAfter(TimeDelta),
    End(RunEnd),
}

/// The result of a finished evaluation.
pub struct EvaluationResult {
    pub checks_passed: usize,
    /// The command, status and output of the first check that failed.
    pub failure: Option<String>,
    pub verdict: Option<EvaluatorVerdict>,
}

impl Evaluation {
    /// Returns the evaluation's next step. `fallbacks` is the number of fallback models that the evaluator has. Each
    /// model gets one try, and the last one gets all the remaining tries.
    pub fn next(&self, run: &OpenRun, fallbacks: usize, now: Timestamp) -> EvaluationStep<'_> {
        if let Some(EvaluationResult { failure, verdict, .. }) = self.result(&run.steps) {
            return EvaluationStep::End(RunEnd::succeeded(failure.or(verdict.map(|verdict| verdict.gap))));
        }
        let cannot_start = |error| EvaluationStep::End(RunEnd::failed(Reason::CannotStart, error));
        if let Some(error) = check_results(&run.steps).find_map(StepResult::error) {
            return cannot_start(format!("a check cannot be started: {error}"));
        }
        let (tries, last): (Vec<_>, _) = (evaluator_results(&run.steps).collect(), run.steps.last());
        // A refusal or a `Retry-After` applies only to the model that sent it, so it is ignored while a fallback
        // remains. A garbled reply is not a refusal.
        let was_free =
            last_finished(&run.steps).and_then(|step| step.usage).is_none_or(|spend| spend.tokens.total() == 0);
        let (is_refused, asked_wait) = match tries.last().filter(|_| tries.len() > fallbacks) {
            Some(StepResult::Busy { retry_after, .. }) => (false, retry_after.unwrap_or_default()),
            Some(StepResult::Refusal(_) | StepResult::Invalid(_)) => (true, TimeDelta::ZERO),
            failure => (was_free && matches!(failure, Some(StepResult::Outage(_))), TimeDelta::ZERO),
        };
        let should_give_up = tries.len() >= MAX_TRIES || is_refused || asked_wait > MAX_WAIT;
        match (self.checks.get(check_results(&run.steps).count()), &self.model, tries.last()) {
            (Some(check), ..) => EvaluationStep::Check(check),
            (_, None, _) => cannot_start("it has no check, and no model to evaluate it".to_owned()),
            (.., Some(failure)) if should_give_up => EvaluationStep::End(evaluator_failure(failure, tries.len())),
            (.., Some(_)) if last.is_some_and(|last| last.attempt == run.attempt && last.result.is_some()) => {
                EvaluationStep::RetryAfter(backoff::nth(&RETRY_BACKOFF, tries.len() - 1).max(asked_wait))
            }
            _ if !self.checks.is_empty() && idle_since(&run.steps).is_some_and(|at| now - at > MAX_CHECK_AGE) => {
                EvaluationStep::End(RunEnd::goal_changed())
            }
            (_, Some(model), _) => EvaluationStep::CallEvaluator { model, failures: tries.len() },
        }
    }

    /// Returns the evaluation's result, or `None` if the steps do not contain one yet.
    pub fn result(&self, steps: &[Step]) -> Option<EvaluationResult> {
        let checks_passed = check_results(steps).take_while(|result| passes(result)).count();
        let (failure, verdict) = match (self.checks.get(checks_passed), check_results(steps).nth(checks_passed)) {
            (Some(check), Some(StepResult::Exit(exit))) => (Some(describe_failure(check, exit)), None),
            (Some(_), _) => return None,
            (None, _) if self.model.is_none() && checks_passed > 0 => (None, None),
            (None, _) => (None, Some(evaluator_results(steps).find_map(verdict)?)),
        };
        Some(EvaluationResult { checks_passed, failure, verdict })
    }
}

pub fn passes(result: &StepResult) -> bool {
    matches!(result, StepResult::Exit(Exit { code: Some(0), halt: None, .. }))
}

fn check_results(steps: &[Step]) -> impl Iterator<Item = &StepResult> {
    steps.iter().filter(|step| matches!(step.action, StepAction::Check { .. })).filter_map(|step| step.result.as_ref())
}

fn last_finished(steps: &[Step]) -> Option<&Step> {
    steps.iter().rfind(|step| step.ended_at.is_some())
}

fn idle_since(steps: &[Step]) -> Option<Timestamp> {
    last_finished(steps)?.ended_at
}

fn evaluator_results(steps: &[Step]) -> impl Iterator<Item = &StepResult> {
    steps.iter().filter(|step| matches!(step.action, StepAction::Model { .. })).filter_map(|step| step.result.as_ref())
}

fn verdict(result: &StepResult) -> Option<EvaluatorVerdict> {
    let StepResult::Reply(reply) = result else { return None };
    EvaluatorVerdict::parse(&reply.text)
        .map(|verdict| EvaluatorVerdict { gap: truncate_middle(&verdict.gap, MAX_GAP_BYTES), ..verdict })
}

fn describe_failure(check: &str, exit: &Exit) -> String {
    let status = exit.halt.map_or_else(|| exit.status(), |_| format!("stopped after {CHECK_TIMEOUT}"));
    let printed = format!("{}\n{}", exit.stdout.trim_end(), exit.stderr.trim_end());
    format!("The check `{check}` fails ({status}).\n{}", truncate_middle(printed.trim(), MAX_GAP_BYTES))
        .trim_end()
        .to_owned()
}

fn evaluator_failure(last: &StepResult, tries: usize) -> RunEnd {
    let reason = match last {
        StepResult::Busy { .. } | StepResult::Outage(_) => Reason::ProviderOutage,
        _ => Reason::ModelError,
    };
    let cause = last.error().unwrap_or("its answer holds no verdict that can be read");
    RunEnd::failed(reason, format!("the evaluator failed {}: {cause}", pluralize(tries as i64, "time")))
}
