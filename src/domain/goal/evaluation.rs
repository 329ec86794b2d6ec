//! Decides from an evaluation's journal what it does next: run a check, call the evaluator, or end.

use super::verdict::Verdict;
use crate::{
    calendar::{Moment, Span},
    domain::{
        base::{
            backoff::{self, RETRIES},
            text::{clip, counted},
        },
        run::{
            end::{Ending, Reason},
            journal::{Action, Exit, Step, StepResult},
            open_run::OpenRun,
            plan::Evaluation,
        },
    },
};

pub const CHECK_TIMEOUT: Span = Span::minutes(10);
/// How long the results of the checks stay valid. After a longer delay, such as a wait for the daily budget to reset,
/// the checks are run again before the evaluator is called.
const CHECKS_HOLD_FOR: Span = Span::minutes(10);
/// An evaluation fails after this many calls to the evaluator have produced no verdict.
const MOST_TRIES: usize = 3;
/// The longest `Retry-After` that an evaluation waits for. A longer one ends the evaluation, and the goal waits it out
/// as an outage.
const LONGEST_WAIT: Span = Span::minutes(1);
/// Limits the description of what is still missing, which is included in later prompts.
const LONGEST_GAP_BYTES: usize = 4000;

/// The next step of an evaluation.
pub enum Next<'a> {
    Check(&'a str),
    Ask { model: &'a str, failures: usize },
    RetryAfter(Span),
    End(Ending),
}

/// The result of a finished evaluation.
pub struct Finding {
    pub checks_passed: usize,
    /// The command, status and output of the first check that failed.
    pub failure: Option<String>,
    pub verdict: Option<Verdict>,
}

impl Evaluation {
    /// Returns the evaluation's next step. `fallbacks` is the number of fallback models that the evaluator has. Each
    /// model gets one try, and the last one gets all the remaining tries.
    pub fn next(&self, run: &OpenRun, fallbacks: usize, now: Moment) -> Next<'_> {
        if let Some(Finding { failure, verdict, .. }) = self.finding(&run.steps) {
            return Next::End(Ending::succeeded(failure.or(verdict.map(|verdict| verdict.gap))));
        }
        let cannot_start = |error| Next::End(Ending::failed(Reason::CannotStart, error));
        if let Some(error) = checked(&run.steps).find_map(StepResult::error) {
            return cannot_start(format!("a check cannot be started: {error}"));
        }
        let (tries, last): (Vec<_>, _) = (asked(&run.steps).collect(), run.steps.last());
        // A refusal or a `Retry-After` applies only to the model that sent it, so it is ignored while a fallback
        // remains. A garbled reply is not a refusal.
        let was_free =
            last_finished(&run.steps).and_then(|step| step.usage).is_none_or(|spend| spend.tokens.total() == 0);
        let (is_refused, asked_wait) = match tries.last().filter(|_| tries.len() > fallbacks) {
            Some(StepResult::Busy { retry_after, .. }) => (false, retry_after.unwrap_or_default()),
            Some(StepResult::Refusal(_) | StepResult::Invalid(_)) => (true, Span::ZERO),
            failure => (was_free && matches!(failure, Some(StepResult::Outage(_))), Span::ZERO),
        };
        let should_give_up = tries.len() >= MOST_TRIES || is_refused || asked_wait > LONGEST_WAIT;
        match (self.checks.get(checked(&run.steps).count()), &self.model, tries.last()) {
            (Some(check), ..) => Next::Check(check),
            (_, None, _) => cannot_start("it has no check, and no model to evaluate it".to_owned()),
            (.., Some(failure)) if should_give_up => Next::End(give_up(failure, tries.len())),
            (.., Some(_)) if last.is_some_and(|last| last.attempt == run.attempt && last.result.is_some()) => {
                Next::RetryAfter(backoff::nth(&RETRIES, tries.len() - 1).max(asked_wait))
            }
            _ if !self.checks.is_empty() && idle_since(&run.steps).is_some_and(|at| now - at > CHECKS_HOLD_FOR) => {
                Next::End(Ending::goal_changed())
            }
            (_, Some(model), _) => Next::Ask { model, failures: tries.len() },
        }
    }

    /// Returns the evaluation's result, or `None` if the steps do not contain one yet.
    pub fn finding(&self, steps: &[Step]) -> Option<Finding> {
        let checks_passed = checked(steps).take_while(|result| passes(result)).count();
        let (failure, verdict) = match (self.checks.get(checks_passed), checked(steps).nth(checks_passed)) {
            (Some(check), Some(StepResult::Exit(exit))) => (Some(describe_failure(check, exit)), None),
            (Some(_), _) => return None,
            (None, _) if self.model.is_none() && checks_passed > 0 => (None, None),
            (None, _) => (None, Some(asked(steps).find_map(verdict)?)),
        };
        Some(Finding { checks_passed, failure, verdict })
    }
}

pub fn passes(result: &StepResult) -> bool {
    matches!(result, StepResult::Exit(Exit { code: Some(0), halt: None, .. }))
}

fn checked(steps: &[Step]) -> impl Iterator<Item = &StepResult> {
    steps.iter().filter(|step| matches!(step.action, Action::Check { .. })).filter_map(|step| step.result.as_ref())
}

fn last_finished(steps: &[Step]) -> Option<&Step> {
    steps.iter().rfind(|step| step.ended_at.is_some())
}

fn idle_since(steps: &[Step]) -> Option<Moment> {
    last_finished(steps)?.ended_at
}

fn asked(steps: &[Step]) -> impl Iterator<Item = &StepResult> {
    steps.iter().filter(|step| matches!(step.action, Action::Model { .. })).filter_map(|step| step.result.as_ref())
}

fn verdict(result: &StepResult) -> Option<Verdict> {
    let StepResult::Reply(reply) = result else { return None };
    Verdict::read(&reply.text).map(|verdict| Verdict { gap: clip(&verdict.gap, LONGEST_GAP_BYTES), ..verdict })
}

fn describe_failure(check: &str, exit: &Exit) -> String {
    let status = exit.halt.map_or_else(|| exit.status(), |_| format!("stopped after {CHECK_TIMEOUT}"));
    let printed = format!("{}\n{}", exit.stdout.trim_end(), exit.stderr.trim_end());
    format!("The check `{check}` fails ({status}).\n{}", clip(printed.trim(), LONGEST_GAP_BYTES)).trim_end().to_owned()
}

fn give_up(last: &StepResult, tries: usize) -> Ending {
    let reason = match last {
        StepResult::Busy { .. } | StepResult::Outage(_) => Reason::ProviderOutage,
        _ => Reason::ModelError,
    };
    let cause = last.error().unwrap_or("its answer holds no verdict that can be read");
    Ending::failed(reason, format!("the evaluator failed {}: {cause}", counted(tries as i64, "time")))
}
