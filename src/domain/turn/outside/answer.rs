//! An outside agent's answer, out of all the text that it streams.
//!
//! The protocol cannot take text back, so the stream also holds narration and replies that broke off. Some agents even
//! report a good end after their model has failed. Each marks these things in its own way.

use serde_json::Value;

use super::AgentKind;

const MAX_BYTES: usize = 1024 * 1024;
/// Gemini CLI retries a call this often, and reports a good end whatever comes of the last try.
const GEMINI_RETRIES: usize = 3;

#[derive(Default)]
pub struct Answer {
    streamed: String,
    /// The blocks of text that Claude Code has finished. Unlike its stream, they leave out a reply that broke off.
    finished: String,
    /// The next text replaces what there is.
    is_outdated: bool,
    message_id: Option<String>,
    /// Codex has given up.
    has_failed: bool,
    /// How often Gemini CLI has retried its latest call to its model.
    retries: usize,
    has_reported_usage: bool,
    /// There has been text or a tool call since the last report of usage.
    awaits_usage: bool,
}

impl Answer {
    pub fn text(&self) -> &str {
        if self.finished.is_empty() { self.streamed.trim() } else { self.finished.trim() }
    }

    /// Whether the text may be an error or half of a reply, although the agent has reported a good end.
    pub fn is_broken(&self, kind: AgentKind) -> bool {
        // Where Gemini CLI reports usage at all, it does so after each reply that has come to its end.
        let is_cut = kind == AgentKind::Gemini && self.has_reported_usage && self.awaits_usage;
        self.has_failed || self.retries >= GEMINI_RETRIES || is_cut
    }

    pub fn note_text(&mut self, kind: AgentKind, text: &str, message_id: Option<String>) {
        self.clear_if_outdated();
        // Claude Code may go on in the middle of a word, but each of Codex's messages stands alone.
        if kind == AgentKind::Codex && message_id != self.message_id {
            append(&mut self.streamed, "\n\n");
        }
        (self.message_id, self.awaits_usage) = (message_id, true);
        append(&mut self.streamed, text);
    }

    /// What came before a tool call was only narration, if more text follows.
    pub fn note_tool_call(&mut self) {
        (self.is_outdated, self.retries, self.awaits_usage) = (true, 0, true);
    }

    pub fn note_usage(&mut self) {
        (self.has_reported_usage, self.awaits_usage) = (true, false);
    }

    /// `meta` is the `_meta` of a thought, or of news about the session.
    pub fn note_meta(&mut self, meta: &Value) {
        if meta["retry"] == true {
            (self.is_outdated, self.retries) = (true, self.retries + 1);
        }
        if let Some(status) = meta["codex"]["threadStatus"]["type"].as_str() {
            self.has_failed = status == "systemError";
        }
        self.is_outdated |= self.has_failed || meta["codex"]["error"]["willRetry"] == true;
    }

    /// `message` is one of the `assistant` messages of Claude Code's SDK. A subagent's has a parent.
    pub fn note_claude_message(&mut self, message: &Value) {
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

    /// Plays the events of a turn, which are parted by commas. Returns `None` for a broken answer.
    fn answer_after(kind: AgentKind, events: &str) -> Option<String> {
        let mut answer = Answer::default();
        let finished =
            |text, parent: Value| json!({"message": {"content": [{"text": text}]}, "parent_tool_use_id": parent});
        for event in events.split(", ") {
            match event.split_once(' ').unwrap_or((event, "")) {
                ("tool", _) => answer.note_tool_call(),
                ("retry", _) => answer.note_meta(&json!({"retry": true})),
                ("reconnect", _) => answer.note_meta(&json!({"codex": {"error": {"willRetry": true}}})),
                ("retract", _) => answer.note_claude_message(&json!({"supersedes": ["an id"]})),
                ("status", status) => answer.note_meta(&json!({"codex": {"threadStatus": {"type": status}}})),
                ("finished", text) => answer.note_claude_message(&finished(text, Value::Null)),
                ("subagent", text) => answer.note_claude_message(&finished(text, json!("call"))),
                ("usage", _) => answer.note_usage(),
                (message_id, text) => answer.note_text(kind, text, Some(message_id.to_owned())),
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
