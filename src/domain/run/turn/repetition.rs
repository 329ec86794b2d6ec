//! Detects repetition within a turn: messages that it has already sent, and tool calls that keep failing.

use serde_json::json;

use crate::domain::{
    agent::{
        quiet::{QuietMode, QuietPolicy},
        tool::{EffectClass, Tool},
    },
    message::route::Route,
    run::journal::{Step, StepAction, StepResult, ToolCall},
};

/// Limits how often the same call may fail. A server that is briefly down deserves a few tries, but after this many the
/// model is stuck in a loop.
pub const MAX_SAME_FAILURES: usize = 5;

/// Returns `text` without a quiet token at either end, or `None` if nothing else remains.
pub fn without_quiet_token(text: &str) -> Option<&str> {
    QuietPolicy { mode: QuietMode::Token, ack_max_chars: 0 }.text_to_send(text)
}

/// Returns the result that the `message` tool reports after it has queued a text for `route`.
pub fn receipt(route: &Route) -> String {
    format!("Queued for {route}.")
}

/// Returns each text that the turn has sent with the `message` tool, together with its receipt. The text of a message
/// that has only files is empty.
pub fn sent_messages(steps: &[Step]) -> impl Iterator<Item = (&str, &str)> {
    steps.iter().filter_map(|step| sent_message(step).map(|(_, text, receipt)| (text, receipt)))
}

fn sent_message(step: &Step) -> Option<(&ToolCall, &str, &str)> {
    match (&step.action, &step.result) {
        (StepAction::Tool(call), Some(StepResult::Output(receipt))) if call.name == Tool::Message.as_str() => {
            Some((call, call.arguments["text"].as_str().and_then(without_quiet_token).unwrap_or_default(), receipt))
        }
        _ => None,
    }
}

/// Returns whether the turn has already sent these files to `route`, with this text. A tool that may have changed the
/// files since makes them new.
pub fn has_sent_files(steps: &[Step], route: &Route, text: &str, paths: &[String]) -> bool {
    let unchanged =
        steps.iter().rev().take_while(|step| matches!(step.effect, EffectClass::Read | EffectClass::Internal));
    let mut sent = unchanged.filter_map(sent_message);
    sent.any(|(call, sent, sent_to)| {
        sent_to == receipt(route) && sent == text && call.arguments["files"] == json!(paths)
    })
}

pub fn has_written_to(steps: &[Step], route: &Route) -> bool {
    sent_messages(steps).any(|(_, sent_to)| sent_to == receipt(route))
}

/// Returns whether the turn has already sent `text` to `route`. Differences in whitespace are ignored.
pub fn has_sent(steps: &[Step], route: &Route, text: &str) -> bool {
    sent_messages(steps)
        .any(|(sent, sent_to)| sent_to == receipt(route) && sent.split_whitespace().eq(text.split_whitespace()))
}

/// Returns the turn's latest call and its error, if that call has failed `MAX_SAME_FAILURES` times with no success in
/// between. Identical calls in one reply count once, because the model had not yet seen any of their errors.
pub fn stuck_call(steps: &[Step]) -> Option<(&ToolCall, &str)> {
    let latest = steps.last()?;
    let (StepAction::Tool(call), Some(StepResult::Error(error))) = (&latest.action, &latest.result) else {
        return None;
    };
    let has_failed_in = |reply: &[Step]| {
        reply.iter().rev().find_map(|step| match &step.action {
            StepAction::Tool(other) if other.name == call.name && other.arguments == call.arguments => {
                Some(step.result.as_ref()?.error().is_some())
            }
            _ => None,
        })
    };
    let replies = steps.rsplit(|step| matches!(step.action, StepAction::Model { .. }));
    let failures = replies.filter_map(has_failed_in).take_while(|&has_failed| has_failed).count();
    (failures >= MAX_SAME_FAILURES).then_some((call, error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::agent::tool::EffectClass;

    /// Builds steps from a script. A space is a reply from the model, a lower-case letter is a call that fails, and the
    /// same letter in upper case is that call succeeding.
    fn steps(script: &str) -> Vec<Step> {
        let step = |c: char| {
            let call =
                ToolCall { id: String::new(), name: "read".to_owned(), arguments: json!(c.to_ascii_lowercase()) };
            let (action, result) = match c {
                ' ' => (StepAction::Model { model: String::new(), opening: None, layout: None }, None),
                'a'..='z' => (StepAction::Tool(call), Some(StepResult::Error(String::new()))),
                _ => (StepAction::Tool(call), Some(StepResult::Output(String::new()))),
            };
            Step { result, ..Step::started(0, 1, action, EffectClass::Read, Default::default()) }
        };
        script.chars().map(step).collect()
    }

    #[test]
    fn a_turn_is_stuck_once_one_call_has_failed_in_five_replies() {
        for (script, is_stuck) in [
            (" a a a a a", true),
            (" a B a B a B a B a", true),
            (" a a a a", false),
            (" a a A a a a", false),
            (" a b c d e f", false),
            (" aaaaaa", false),
        ] {
            assert_eq!(stuck_call(&steps(script)).is_some(), is_stuck, "{script}");
        }
    }
}
