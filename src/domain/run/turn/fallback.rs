//! Decides which model a turn calls next, and when, from the failed calls at the end of its journal.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::backoff,
        run::{
            end::Reason,
            journal::{Step, StepAction, StepResult},
        },
    },
};

/// Limits how often a call to a busy model is retried.
pub const MAX_RETRIES: usize = 5;
/// The delay before each retry, unless the provider asks for a longer one.
const MODEL_RETRY_DELAYS: [TimeDelta; MAX_RETRIES] = [
    TimeDelta::seconds(1),
    TimeDelta::seconds(2),
    TimeDelta::seconds(4),
    TimeDelta::seconds(8),
    TimeDelta::seconds(15),
];
/// The longest `Retry-After` that a turn waits for. The first value applies if there is a fallback, and the second if
/// there is none.
const MAX_MODEL_RETRY_AFTER: (TimeDelta, TimeDelta) = (TimeDelta::minutes(1), TimeDelta::minutes(15));

/// A model in a fallback chain, and the number of times that a call to it may be retried.
pub type ChainEntry<'a> = (&'a str, usize);

#[derive(Debug, PartialEq)]
pub enum FallbackStep<'a> {
    Call(&'a str),
    Wait(TimeDelta),
    GiveUp(Reason, String),
}

/// Returns whether to call a model, wait or give up.
///
/// `chain` is the turn's model followed by its fallbacks. A turn that has moved to a fallback does not go back, and
/// moves further on if it outgrows that model's context window. `fits` returns whether a model's window has room for
/// the turn. `can_repair` returns whether a model that has rejected or refused a request can be sent a repaired one.
pub fn next<'a>(
    steps: &[Step],
    chain: &[ChainEntry<'a>],
    now: Timestamp,
    fits: impl Fn(&str) -> bool,
    can_repair: impl Fn(&str) -> bool,
) -> FallbackStep<'a> {
    let latest = model_calls(steps).next_back().and_then(|(model, ..)| chain.iter().position(|link| link.0 == model));
    let position = latest.unwrap_or(0);
    let (model, retries) = chain[position];
    let find_fallback = || chain[position + 1..].iter().map(|link| link.0).find(|model| fits(model));
    if position > 0
        && !fits(model)
        && let Some(fallback) = find_fallback()
    {
        return FallbackStep::Call(fallback);
    }
    let Some((last, at)) = failures(steps, model).next() else { return FallbackStep::Call(model) };
    if is_rejected_or_refused(last) && can_repair(model) {
        return FallbackStep::Call(model);
    }
    let fallback = find_fallback();
    let tries = failures(steps, model).filter(|(result, _)| matches!(result, StepResult::Busy { .. })).count();
    if let StepResult::Busy { retry_after, .. } = last
        && tries <= retries
        && let wait = backoff::nth(&MODEL_RETRY_DELAYS, tries - 1).max(retry_after.unwrap_or_default())
        && wait <= if fallback.is_some() { MAX_MODEL_RETRY_AFTER.0 } else { MAX_MODEL_RETRY_AFTER.1 }
    {
        // `at` is in the future if the clock has been stepped back.
        return if (now - at).abs() < wait { FallbackStep::Wait(at + wait - now) } else { FallbackStep::Call(model) };
    }
    fallback.map_or_else(|| give_up(steps), FallbackStep::Call)
}

/// Returns the turn's failure. It counts as an outage if any of the models might have answered at another time.
fn give_up(steps: &[Step]) -> FallbackStep<'static> {
    let failures: Vec<_> = last_failures(steps).into_iter().map(|(_, result)| result).collect();
    let reason = match failures.last() {
        _ if !unavailable_models(steps).is_empty() => Reason::ProviderOutage,
        Some(StepResult::Overflow(_)) => Reason::PromptTooLarge,
        _ => Reason::ModelError,
    };
    FallbackStep::GiveUp(reason, failures.into_iter().filter_map(StepResult::error).collect::<Vec<_>>().join("; then "))
}

/// Returns the models whose last call failed, each with its error. A model that only declined one request does not
/// count as failing.
pub fn failing_models(steps: &[Step]) -> Vec<(&str, &str)> {
    let is_failing = |result: &StepResult| !matches!(result, StepResult::Refusal(_) | StepResult::Error(_));
    let failing = last_failures(steps).into_iter().filter(|(_, result)| is_failing(result));
    failing.filter_map(|(model, result)| Some((model, result.error()?))).collect()
}

/// Returns the models whose last call failed for a reason unrelated to the request: an outage or an overload.
pub fn unavailable_models(steps: &[Step]) -> Vec<&str> {
    let is_outage = |result: &StepResult| matches!(result, StepResult::Outage(_) | StepResult::Busy { .. });
    last_failures(steps).into_iter().filter(|(_, result)| is_outage(result)).map(|(model, _)| model).collect()
}

/// Returns the time between the first and the latest failed call since the last reply, or `None` if none has failed.
pub fn failing_for(steps: &[Step]) -> Option<TimeDelta> {
    let mut times = model_calls(steps).rev().take_while(|(_, result, _)| result.error().is_some()).map(|(.., at)| at);
    let latest = times.next()?;
    Some((latest - times.last().unwrap_or(latest)).max(TimeDelta::ZERO))
}

/// Returns the model that a turn tries first after an outage. It is never earlier in the chain than the last model that
/// answered.
pub fn first_model_to_retry<'a>(steps: &[Step], chain: &[&'a str]) -> Option<&'a str> {
    let position = chain.iter().position(|&model| Some(model) == last_model_to_answer(steps)).unwrap_or(0);
    chain[position..].iter().copied().find(|model| unavailable_models(steps).contains(model))
}

/// Returns the results of the requests that `model` has rejected or refused since the last reply, newest first.
pub fn rejections<'a>(steps: &'a [Step], model: &str) -> Vec<&'a StepResult> {
    failures(steps, model).map(|(result, _)| result).filter(|result| is_rejected_or_refused(result)).collect()
}

fn is_rejected_or_refused(result: &StepResult) -> bool {
    result.is_rejection() || matches!(result, StepResult::Refusal(_))
}

/// Returns the failed calls to `model` since the last reply, newest first.
fn failures<'a>(steps: &'a [Step], model: &str) -> impl Iterator<Item = (&'a StepResult, Timestamp)> {
    let since_last_reply = model_calls(steps).rev().take_while(|(_, result, _)| result.error().is_some());
    since_last_reply.filter(move |(called, ..)| *called == model).map(|(_, result, at)| (result, at))
}

/// Returns each model whose last call failed, with the result of that call.
fn last_failures(steps: &[Step]) -> Vec<(&str, &StepResult)> {
    let mut failures = Vec::new();
    for (model, result, _) in model_calls(steps) {
        failures.retain(|&(earlier, _)| earlier != model);
        failures.extend(result.error().map(|_| (model, result)));
    }
    failures
}

pub fn last_model_to_answer(steps: &[Step]) -> Option<&str> {
    model_calls(steps).rfind(|(_, result, _)| result.error().is_none()).map(|(model, ..)| model)
}

/// Returns the model, result and end time of each finished model call, oldest first.
fn model_calls(steps: &[Step]) -> impl DoubleEndedIterator<Item = (&str, &StepResult, Timestamp)> {
    steps.iter().filter_map(|step| match &step.action {
        StepAction::Model { model, .. } | StepAction::Summary { model } | StepAction::Notes { model } => {
            Some((model.as_str(), step.result.as_ref()?, step.ended_at?))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{agent::tool::EffectClass, run::journal::Reply};

    const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

    /// Returns the next step after `calls`. Each call is a model's letter followed by `+` for a reply, `!` for a
    /// refused key, `?` for a rejected request, `-` for a refusal, or the seconds to wait. A rejected request can be
    /// repaired twice. The window of model `s` is too small.
    fn after(calls: &str, chain: &[ChainEntry<'static>]) -> FallbackStep<'static> {
        let step = |call: &str| {
            let result = match &call[1..] {
                "+" => StepResult::Reply(Reply::default()),
                "!" => StepResult::Outage(call.to_owned()),
                "?" => StepResult::Invalid(call.to_owned()),
                "-" => StepResult::Refusal(call.to_owned()),
                wait => {
                    StepResult::Busy { error: call.to_owned(), retry_after: wait.parse().ok().map(TimeDelta::seconds) }
                }
            };
            let action = StepAction::Model { model: call[..1].to_owned(), opening: None, layout: None };
            Step { result: Some(result), ended_at: Some(NOW), ..Step::started(1, 1, action, EffectClass::Read, NOW) }
        };
        let steps: Vec<_> = calls.split_whitespace().map(step).collect();
        let can_repair = |model: &str| rejections(&steps, model).len() <= 2 && !calls.contains('-');
        next(&steps, chain, NOW, |model| model != "s", can_repair)
    }

    #[test]
    fn a_busy_model_is_tried_five_times_more_and_a_refusing_one_never() {
        let (two, wait) = ([("a", 5), ("b", 5)], |seconds| FallbackStep::Wait(TimeDelta::seconds(seconds)));
        for (calls, expected) in [
            ("", FallbackStep::Call("a")),
            ("a0", wait(1)),
            ("a40", wait(40)),
            ("a0 a0 a0 a0 a0", wait(15)),
            ("a0 a0 a0 a0 a0 a+ a0", wait(1)),
            ("a0 a0 a0 a0 a0 a0", FallbackStep::Call("b")),
            ("a61", FallbackStep::Call("b")),
            ("a+ a!", FallbackStep::Call("b")),
            ("a! b+", FallbackStep::Call("b")),
            ("a! b600", wait(600)),
            ("a! b901", FallbackStep::GiveUp(Reason::ProviderOutage, "a!; then b901".to_owned())),
            ("a? a?", FallbackStep::Call("a")),
            ("a? a? a0", wait(1)),
            ("a? a? a+ a?", FallbackStep::Call("a")),
            ("a? a? a?", FallbackStep::Call("b")),
            ("a-", FallbackStep::Call("b")),
            ("a- b-", FallbackStep::GiveUp(Reason::ModelError, "a-; then b-".to_owned())),
        ] {
            assert_eq!(after(calls, &two), expected, "{calls}");
        }
        assert_eq!(after("a0", &[("a", 0)]), FallbackStep::GiveUp(Reason::ProviderOutage, "a0".to_owned()));
    }

    #[test]
    fn a_fallback_without_room_is_passed_over_and_a_turn_never_goes_back() {
        let three = [("a", 0), ("s", 0), ("b", 0)];
        for (calls, chain, expected) in [
            ("a!", &three[..], FallbackStep::Call("b")),
            ("a- s+", &three[..], FallbackStep::Call("b")),
            ("a- s+", &three[..2], FallbackStep::Call("s")),
            ("a!", &three[..2], FallbackStep::GiveUp(Reason::ProviderOutage, "a!".to_owned())),
        ] {
            assert_eq!(after(calls, chain), expected, "{calls}");
        }
    }
}
