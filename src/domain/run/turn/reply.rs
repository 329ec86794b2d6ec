//! Turns a finished stream into a reply or a failure. A reply counts as complete only if its finish reason is known to
//! mean success.

use serde_json::Value;

use super::{
    markup,
    request::Request,
    text_calls::{self, TextCalls},
};
use crate::domain::{
    base::text::{digest, one_line_excerpt},
    run::journal::{Reply, StepResult, ToolCall},
};

/// Limits the tool calls in one reply. Each call costs two commits, and no model makes more than this on purpose.
pub const MAX_CALLS: usize = 100;
pub const OUTPUT_LIMIT_MARK: &str = "\n[cut at the model's output limit]";

/// This list and the next three classify the providers' finish reasons, in lower case.
const COMPLETE: [&str; 11] = [
    "stop",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "stop_sequence",
    "complete",
    "completed",
    "tool_calls",
    "tool_use",
    "function_call",
];
const OUTPUT_LIMIT: [&str; 4] = ["length", "max_tokens", "max_output_tokens", "continuation"];
const FULL_WINDOW: [&str; 2] = ["model_length", "model_context_window_exceeded"];
const REFUSED: [&str; 15] = [
    "refusal",
    "content_filter",
    "content_filtered",
    "sensitive",
    "guardrail_intervened",
    "error_toxic",
    "safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "spii",
    "image_safety",
    "model_armor",
    "escalation",
];

/// The content that has been collected from a provider's stream.
#[derive(Debug, Default)]
pub struct StreamedReply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The reply in the provider's own form, if it can be sent back.
    pub blocks: Option<Value>,
    pub reasoning_bytes: usize,
    /// The provider's finish reason.
    pub finish_reason: Option<String>,
    /// Any explanation that came with the finish reason.
    pub finish_detail: String,
    /// Why the provider withheld the reply, if it reported that separately from the finish reason.
    pub refusal: Option<String>,
    /// Whether the model may be an open-weight one, whose server leaves reasoning and calls in the text.
    pub may_hold_markup: bool,
    /// Whether a truncated reply is more likely to have filled the window than to have reached an output limit.
    pub window_was_nearly_full: bool,
}

pub fn too_many_calls() -> StepResult {
    StepResult::Error(format!("its reply has over {MAX_CALLS} tool calls"))
}

/// Returns a transient failure, which a retry may fix.
pub fn transient_failure(error: impl Into<String>) -> StepResult {
    StepResult::Busy { error: error.into(), retry_after: None }
}

impl StreamedReply {
    /// Records a finish reason. Some servers send two, and a later one never replaces one that does not mean success.
    pub fn set_finish_reason(&mut self, end: &str) {
        let is_good = |earlier: &String| COMPLETE.iter().any(|word| word.eq_ignore_ascii_case(earlier));
        if !end.is_empty() && self.finish_reason.as_ref().is_none_or(is_good) {
            self.finish_reason = Some(end.to_owned());
        }
    }

    pub fn into_result(self, request: &Request) -> StepResult {
        let withheld =
            |why: &str| StepResult::Refusal(format!("the provider withheld its reply: {}", one_line_excerpt(why)));
        if let Some(why) = &self.refusal {
            return withheld(why);
        }
        let Some(end) = &self.finish_reason else { return transient_failure("its reply was cut off before the end") };
        let reason = [end.as_str(), &self.finish_detail].join(" ");
        // Google's OpenAI-compatible endpoint appends the cause after a colon.
        match end.split(':').next().unwrap_or_default().to_lowercase().as_str() {
            end if COMPLETE.contains(&end) => self.into_reply(request),
            end if OUTPUT_LIMIT.contains(&end) => self.truncated_reply(self.window_was_nearly_full),
            end if FULL_WINDOW.contains(&end) => self.truncated_reply(true),
            end if REFUSED.contains(&end) => withheld(&reason),
            _ => transient_failure(format!("its reply ended with: {}", one_line_excerpt(&reason))),
        }
    }

    fn into_reply(self, request: &Request) -> StepResult {
        let Self { text: whole, mut calls, mut blocks, reasoning_bytes, .. } = self;
        let mut text = markup::without_reasoning(&whole, self.may_hold_markup);
        let reasoning_bytes = reasoning_bytes + whole.trim().len().saturating_sub(text.len());
        if calls.is_empty() && self.may_hold_markup {
            match text_calls::find(&text, &request.tools) {
                TextCalls::Nothing => {}
                // The original blocks are dropped, because they contain no call that a tool result could refer to.
                TextCalls::Calls(narration, written) => (text, calls, blocks) = (narration.to_owned(), written, None),
                TextCalls::Unreadable => {
                    return transient_failure(
                        "it wrote a tool call as text that cannot be read; turn on its server's parser for tool calls",
                    );
                }
            }
        }
        let promised_call = self.finish_reason.is_some_and(|end| end.starts_with("tool_"));
        if calls.len() > MAX_CALLS {
            return too_many_calls();
        } else if calls.iter().any(|call| call.name.is_empty()) || promised_call && calls.is_empty() {
            return transient_failure("its reply ended in a tool call that did not arrive whole");
        }
        for (place, call) in calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = generate_call_id(request, place);
        }
        let original = blocks.map(|blocks| request.seal(blocks, reasoning_bytes));
        StepResult::Reply(Reply { text, calls, original, ..Reply::default() })
    }

    /// Handles a truncated reply. None of its calls is made, because any of them may be incomplete or may depend on a
    /// call that never arrived.
    fn truncated_reply(&self, is_window_full: bool) -> StepResult {
        const BEFORE: &str = "before it had written an answer or a whole call";
        let text = markup::without_reasoning(&self.text, self.may_hold_markup);
        let call = markup::split_at_call(&text).filter(|_| self.may_hold_markup);
        match call.map_or(text.as_str(), |(narration, _)| narration.trim_end()) {
            "" if is_window_full => StepResult::Overflow(format!("its window was full {BEFORE}")),
            "" => StepResult::Error(format!(
                "it reached its output limit {BEFORE}; raise `max_tokens`, or lower `reasoning`"
            )),
            text => StepResult::Reply(Reply { text: format!("{text}{OUTPUT_LIMIT_MARK}"), ..Reply::default() }),
        }
    }
}

/// Generates an id for a call that arrived without one. The id is unique within the conversation.
pub fn generate_call_id(request: &Request, place: usize) -> String {
    digest(format!("{} {place}", request.messages.len()))[..9].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::run::turn::request::Preamble;

    /// This test would take hours if each `set_finish_reason` took time proportional to the stored reason's length.
    #[test]
    fn an_end_that_is_not_good_stands_however_many_follow() {
        let (mut streamed, bad) = (StreamedReply::default(), "É".repeat(1_000_000));
        ["STOP", &bad]
            .into_iter()
            .chain(std::iter::repeat_n("stop", 100_000))
            .for_each(|end| streamed.set_finish_reason(end));
        assert!(streamed.finish_reason == Some(bad));
    }

    #[test]
    fn only_a_known_good_end_is_a_success() {
        let call = ToolCall { id: String::new(), name: "read".to_owned(), arguments: json!({}) };
        for (end, text, calls, expected) in [
            (Some("stop"), "Fine.", 0, "Fine. 0"),
            (Some("eos_token"), "<think>Hm.</think>Fine.", 0, "Fine. 0"),
            (Some("STOP"), "", 2, " 2"),
            (Some("length"), "The disk is fi", 1, "The disk is fi\n[cut at the model's output limit] 0"),
            (Some("MAX_TOKENS"), "<think>Hm", 0, "error"),
            (Some("model_context_window_exceeded"), "", 0, "overflow"),
            (Some("content_filter: OTHER"), "The", 0, "refusal"),
            (Some("error"), "The disk is fi", 0, "busy"),
            (Some("MALFORMED_FUNCTION_CALL"), "", 0, "busy"),
            (Some("a word of next year"), "Fine.", 0, "busy"),
            (Some("tool_calls"), "Let me look.", 0, "busy"),
            (Some("tool_calls"), "", 101, "error"),
            (None, "The disk is fi", 0, "busy"),
        ] {
            let (end, text, calls) = (end.map(str::to_owned), text.to_owned(), vec![call.clone(); calls]);
            let streamed = StreamedReply { finish_reason: end.clone(), text, calls, ..StreamedReply::default() };
            let got = match streamed.into_result(&Request::new("", &Preamble::default(), Vec::new())) {
                StepResult::Reply(reply) => format!("{} {}", reply.text, reply.calls.len()),
                failure => json!(failure).as_object().unwrap().keys().cloned().collect(),
            };
            assert_eq!(got, expected, "{end:?}");
        }
    }
}
