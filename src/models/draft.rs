//! A reply while it streams in. All that a dialect keeps of it is counted here, so that no stream can fill the memory.

use serde_json::Value;

use crate::domain::{
    journal::StepResult,
    spend::Tokens,
    turn::{json, reply::Streamed},
};

const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub struct Draft {
    pub reply: Streamed,
    pub tokens: Tokens,
    /// The provider has sent its last event, though it may leave the connection open.
    pub is_over: bool,
    /// Of the text, the reasoning and the arguments.
    pub written_bytes: usize,
    /// Of whole values, some of which a dialect may also have been sent in pieces.
    kept_bytes: usize,
}

impl Draft {
    /// Adds to the answer. Anything but text adds nothing.
    pub fn say(&mut self, piece: &Value) {
        let piece = self.count(piece);
        self.reply.text += piece;
    }

    /// Notes a piece of reasoning, which the dialect keeps in its own blocks.
    pub fn reason<'a>(&mut self, piece: &'a Value) -> &'a str {
        let piece = self.count(piece);
        self.reply.reasoning_bytes += piece.len();
        piece
    }

    /// Notes a piece of text that the dialect keeps.
    pub fn count<'a>(&mut self, piece: &'a Value) -> &'a str {
        let piece = piece.as_str().unwrap_or_default();
        self.written_bytes += piece.len();
        piece
    }

    /// Notes a whole value that the dialect keeps.
    pub fn keep(&mut self, value: &Value) -> Value {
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

/// Adds `piece` to the text under `key`, in time that does not grow with that text.
pub fn append(object: &mut Value, key: &str, piece: &str) {
    let Value::Object(fields) = object else { return };
    match fields.entry(key).or_insert(Value::Null) {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
