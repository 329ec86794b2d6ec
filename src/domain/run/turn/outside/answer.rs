//! Extracts an outside agent's final answer from all the text that it streams.
//!
//! The Agent Client Protocol cannot retract text, so the stream also contains narration and interrupted replies. Some
//! agents even report success after their model has failed. Each agent signals these cases in its own way.

use serde_json::Value;

use super::AgentKind;

const MAX_BYTES: usize = 1024 * 1024;
/// Gemini CLI retries a call this many times, and then reports success whether or not the last try worked.
const GEMINI_RETRIES: usize = 3;

/// Collects an outside agent's answer as the events of its turn arrive.
#[derive(Default)]
pub struct Answer {
    streamed: String,
    /// The blocks of text that Claude Code has finished. Unlike `streamed`, they leave out an interrupted reply.
    finished: String,
    /// Whether the next text replaces everything that has been collected so far.
    is_outdated: bool,
    message_id: Option<String>,
    /// Whether Codex has reported a system error.
    has_failed: bool,
    /// How often Gemini CLI has retried its latest call to its model.
    retries: usize,
    has_reported_usage: bool,
    /// Whether text or a tool call has arrived since the last usage report.
    awaits_usage: bool,
}

impl Answer {
    pub fn text(&self) -> &str {
        if self.finished.is_empty() { self.streamed.trim() } else { self.finished.trim() }
    }

    /// Returns whether the text may be an error message or a partial reply, even though the agent reported success.
    pub fn is_broken(&self, kind: AgentKind) -> bool {
        // If Gemini CLI reports usage at all, it does so after every complete reply.
        let is_cut = kind == AgentKind::Gemini && self.has_reported_usage && self.awaits_usage;
        self.has_failed || self.retries >= GEMINI_RETRIES || is_cut
    }

    pub fn record_text(&mut self, kind: AgentKind, text: &str, message_id: Option<String>) {
        self.clear_if_outdated();
        // Claude Code may start a new message in the middle of a word, but Codex's messages are separate paragraphs.
        if kind == AgentKind::Codex && message_id != self.message_id {
            append(&mut self.streamed, "\n\n");
        }
        (self.message_id, self.awaits_usage) = (message_id, true);
        append(&mut self.streamed, text);
    }

    /// Records a tool call. If more text follows, the text before the call was only narration.
    pub fn record_tool_call(&mut self) {
        (self.is_outdated, self.retries, self.awaits_usage) = (true, 0, true);
    }

    pub fn record_usage(&mut self) {
        (self.has_reported_usage, self.awaits_usage) = (true, false);
    }

    /// Records the retries and failures that are signalled in the `_meta` of a thought or of a session update.
    pub fn record_meta(&mut self, meta: &Value) {
        if meta["retry"] == true {
            (self.is_outdated, self.retries) = (true, self.retries + 1);
        }
        if let Some(status) = meta["codex"]["threadStatus"]["type"].as_str() {
            self.has_failed = status == "systemError";
        }
        self.is_outdated |= self.has_failed || meta["codex"]["error"]["willRetry"] == true;
    }

    /// Records an `assistant` message from Claude Code's SDK. A message with a parent is a subagent's, and is ignored.
    pub fn record_claude_message(&mut self, message: &Value) {
        if !message["parent_tool_use_id"].is_null() {
            return;
        }
        self.is_outdated |= message["supersedes"].get(0).is_some();
        for text in
            message["message"]["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str())
        {
            self.clear_if_outdated();
            append(&mut self.finished, text);
        }
    }

    fn clear_if_outdated(&mut self) {
        if std::mem::take(&mut self.is_outdated) {
            self.streamed.clear();
            self.finished.clear();
        }
    }
}

fn append(text: &mut String, more: &str) {
    text.push_str(&more[..more.floor_char_boundary(MAX_BYTES - text.len())]);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Replays the comma-separated events of a turn. Returns `None` if the answer is broken.
    fn answer_after(kind: AgentKind, events: &str) -> Option<String> {
        let mut answer = Answer::default();
        let finished =
            |text, parent: Value| json!({"message": {"content": [{"text": text}]}, "parent_tool_use_id": parent});
        for event in events.split(", ") {
            match event.split_once(' ').unwrap_or((event, "")) {
                ("tool", _) => answer.record_tool_call(),
                ("retry", _) => answer.record_meta(&json!({"retry": true})),
                ("reconnect", _) => answer.record_meta(&json!({"codex": {"error": {"willRetry": true}}})),
                ("retract", _) => answer.record_claude_message(&json!({"supersedes": ["an id"]})),
                ("status", status) => answer.record_meta(&json!({"codex": {"threadStatus": {"type": status}}})),
                ("finished", text) => answer.record_claude_message(&finished(text, Value::Null)),
                ("subagent", text) => answer.record_claude_message(&finished(text, json!("call"))),
                ("usage", _) => answer.record_usage(),
                (message_id, text) => answer.record_text(kind, text, Some(message_id.to_owned())),
            }
        }
        (!answer.is_broken(kind)).then(|| answer.text().to_owned())
    }

    #[test]
    fn the_answer_is_the_last_reply_that_was_finished() {
        use AgentKind::{Codex, Gemini, Other};
        for (kind, events, expected) in [
            (Other, "1 Looking., tool, 2 Al, 3 l well.", Some("All well.")),
            (Other, "1 All well., tool", Some("All well.")),
            (Other, "1 Half, 2 Whole., finished Whole.", Some("Whole.")),
            (Other, "1 One., finished One., 2 Two., finished Two., subagent Aside.", Some("One.Two.")),
            (Other, "finished Looking., 1 Looking., tool, finished Done., 2 Done.", Some("Done.")),
            (Other, "1 Wrong., finished Wrong., 2 Right., retract, finished Right.", Some("Right.")),
            (Codex, "1 Half, reconnect, 2 Who, 2 le., status idle", Some("Whole.")),
            (Codex, "1 Report., 2 More?", Some("Report.\n\nMore?")),
            (Codex, "1 Half, status systemError, 2 Overloaded.", None),
            (Gemini, "1 Whole.", Some("Whole.")),
            (Gemini, "1 Half, retry, 1 Half, retry, 1 Whole., usage", Some("Whole.")),
            (Gemini, "retry, retry, usage, tool, retry, 1 Whole., usage", Some("Whole.")),
            (Gemini, "retry, retry, retry, 1 Half, usage", None),
            (Gemini, "usage, tool, 1 Half", None),
            (Gemini, "1 Looking., usage, tool", None),
            (Other, "usage, tool, 1 Whole.", Some("Whole.")),
        ] {
            assert_eq!(answer_after(kind, events).as_deref(), expected, "{events}");
        }
    }
}
