//! What a stream that has ended comes to. Only an end that is known to be good makes it a reply.

use serde_json::Value;

use super::{
    markup,
    request::Request,
    text_calls::{self, Found},
};
use crate::domain::{
    journal::{Reply, StepResult, ToolCall},
    text::{digest, quoted},
};

/// Each call is two commits, and no model means more of them at once.
pub const MAX_CALLS: usize = 100;
pub const CUT_MARK: &str = "\n[cut at the model's output limit]";

/// The providers' words for how a reply ended, in lower case.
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

/// What a provider's stream held.
#[derive(Debug, Default)]
pub struct Streamed {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The reply in the provider's own form, if it can be sent back.
    pub blocks: Option<Value>,
    pub reasoning_bytes: usize,
    /// The provider's word for how the reply ended.
    pub end: Option<String>,
    /// What the provider said beside that word.
    pub end_detail: String,
    /// Why the provider withheld the reply, where it says so in another way than by its end.
    pub refusal: Option<String>,
    /// The model may be an open one, whose server leaves reasoning and calls in the text.
    pub may_hold_markup: bool,
    /// If the reply was cut, that was more likely by the window than by a limit on the output.
    pub had_little_room: bool,
}

pub fn too_many_calls() -> StepResult {
    StepResult::Error(format!("its reply has over {MAX_CALLS} tool calls"))
}

/// A failure that another try may not meet.
pub fn passing_failure(error: impl Into<String>) -> StepResult {
    StepResult::Busy { error: error.into(), retry_after: None }
}

impl Streamed {
    /// Some servers end a reply twice. An end that is not good stands.
    pub fn end_with(&mut self, end: &str) {
        let is_good = |earlier: &String| COMPLETE.iter().any(|word| word.eq_ignore_ascii_case(earlier));
        if !end.is_empty() && self.end.as_ref().is_none_or(is_good) {
            self.end = Some(end.to_owned());
        }
    }

    pub fn into_result(self, request: &Request) -> StepResult {
        let withheld = |why: &str| StepResult::Refusal(format!("the provider withheld its reply: {}", quoted(why)));
        if let Some(why) = &self.refusal {
            return withheld(why);
        }
        let Some(end) = &self.end else { return passing_failure("its reply was cut off before the end") };
        let told = [end.as_str(), &self.end_detail].join(" ");
        // Google's compatible address adds the cause after a colon.
        match end.split(':').next().unwrap_or_default().to_lowercase().as_str() {
            end if COMPLETE.contains(&end) => self.into_reply(request),
            end if OUTPUT_LIMIT.contains(&end) => self.cut_reply(self.had_little_room),
            end if FULL_WINDOW.contains(&end) => self.cut_reply(true),
            end if REFUSED.contains(&end) => withheld(&told),
            _ => passing_failure(format!("its reply ended with: {}", quoted(&told))),
        }
    }

    fn into_reply(self, request: &Request) -> StepResult {
        let Self { text: whole, mut calls, mut blocks, reasoning_bytes, .. } = self;
        let mut text = markup::without_reasoning(&whole, self.may_hold_markup);
        let reasoning_bytes = reasoning_bytes + whole.trim().len().saturating_sub(text.len());
        if calls.is_empty() && self.may_hold_markup {
            match text_calls::find(&text, &request.tools) {
                Found::Nothing => {}
                // The blocks have no call that a result could answer.
                Found::Calls(narration, written) => (text, calls, blocks) = (narration.to_owned(), written, None),
                Found::Unreadable => {
                    return passing_failure(
                        "it wrote a tool call as text that cannot be read; turn on its server's parser for tool calls",
                    );
                }
            }
        }
        let promised_a_call = self.end.is_some_and(|end| end.starts_with("tool_"));
        if calls.len() > MAX_CALLS {
            return too_many_calls();
        } else if calls.iter().any(|call| call.name.is_empty()) || promised_a_call && calls.is_empty() {
            return passing_failure("its reply ended in a tool call that did not arrive whole");
        }
        for (place, call) in calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = made_up_id(request, place);
        }
        let original = blocks.map(|blocks| request.seal(blocks, reasoning_bytes));
        StepResult::Reply(Reply { text, calls, original, ..Reply::default() })
    }

    /// Any of its calls may be a half, or be meant together with one that never came, so none is made.
    fn cut_reply(&self, is_the_window_full: bool) -> StepResult {
        const BEFORE: &str = "before it had written an answer or a whole call";
        let text = markup::without_reasoning(&self.text, self.may_hold_markup);
        let call = markup::split_at_a_call(&text).filter(|_| self.may_hold_markup);
        match call.map_or(text.as_str(), |(narration, _)| narration.trim_end()) {
            "" if is_the_window_full => StepResult::Overflow(format!("its window was full {BEFORE}")),
            "" => StepResult::Error(format!(
                "it reached its output limit {BEFORE}; raise `max_tokens`, or lower `reasoning`"
            )),
            text => StepResult::Reply(Reply { text: format!("{text}{CUT_MARK}"), ..Reply::default() }),
        }
    }
}

/// For a call that came with no id. It differs from that of any other call in the conversation.
pub fn made_up_id(request: &Request, place: usize) -> String {
    digest(format!("{} {place}", request.messages.len()))[..9].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::turn::request::Preamble;

    /// This would take hours if each end cost as much as the one that stands is long.
    #[test]
    fn an_end_that_is_not_good_stands_however_many_follow() {
        let (mut streamed, bad) = (Streamed::default(), "É".repeat(1_000_000));
        ["STOP", &bad].into_iter().chain(std::iter::repeat_n("stop", 100_000)).for_each(|end| streamed.end_with(end));
        assert!(streamed.end == Some(bad));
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
            let streamed = Streamed { end: end.clone(), text, calls, ..Streamed::default() };
            let got = match streamed.into_result(&Request::new("", &Preamble::default(), Vec::new())) {
                StepResult::Reply(reply) => format!("{} {}", reply.text, reply.calls.len()),
                failure => json!(failure).as_object().unwrap().keys().cloned().collect(),
            };
            assert_eq!(got, expected, "{end:?}");
        }
    }
}
