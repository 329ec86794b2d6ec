//! Accumulates a reply while it streams in. Everything that a dialect keeps is counted here, so that no stream can
//! exhaust the memory.

use serde_json::Value;

use crate::domain::{
    budget::spend::Tokens,
    run::{
        journal::StepResult,
        turn::{json, reply::StreamedReply},
    },
};

const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;

/// The part of a reply that has been received so far.
#[derive(Default)]
pub struct ReplyDraft {
    pub reply: StreamedReply,
    pub tokens: Tokens,
    /// Whether the provider has sent its last event. It may still leave the connection open.
    pub is_finished: bool,
    /// The size of the text, the reasoning and the call arguments that have been received.
    pub written_bytes: usize,
    /// The size of the whole JSON values that the dialect has kept. Some of their content may also have arrived in
    /// pieces, and be counted in `written_bytes`.
    kept_bytes: usize,
}

impl ReplyDraft {
    /// Appends `piece` to the answer. A value that is not a string is ignored.
    pub fn push_text(&mut self, piece: &Value) {
        let piece = self.count_text(piece);
        self.reply.text += piece;
    }

    /// Counts a piece of reasoning and returns its text, which the dialect keeps in its own blocks.
    pub fn count_reasoning<'a>(&mut self, piece: &'a Value) -> &'a str {
        let piece = self.count_text(piece);
        self.reply.reasoning_bytes += piece.len();
        piece
    }

    /// Counts a piece of text towards the size limit, and returns it for the dialect to keep.
    pub fn count_text<'a>(&mut self, piece: &'a Value) -> &'a str {
        let piece = piece.as_str().unwrap_or_default();
        self.written_bytes += piece.len();
        piece
    }

    /// Counts a whole value towards the size limit, and returns a copy for the dialect to keep.
    pub fn count_value(&mut self, value: &Value) -> Value {
        self.kept_bytes += json::size(value);
        value.clone()
    }

    pub fn check_size(&self) -> Result<(), StepResult> {
        match self.written_bytes.max(self.kept_bytes) {
            0..=MAX_REPLY_BYTES => Ok(()),
            _ => Err(StepResult::Error("its reply went past 4 MiB".to_owned())),
        }
    }
}

/// Appends `piece` to the string under `key`, without copying the existing text.
pub fn append(object: &mut Value, key: &str, piece: &str) {
    let Value::Object(fields) = object else { return };
    match fields.entry(key).or_insert(Value::Null) {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}

/// Returns the items of a JSON array, or an empty slice for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
