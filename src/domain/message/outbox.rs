//! The messages in the outbox, and how a new message is prepared for sending.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    route::Route,
    split::{MessagePart, MessageText, SizeLimit},
};
use crate::{
    calendar::Timestamp,
    domain::base::{
        id::{MessageId, RunId},
        string_enum,
    },
};

/// The limit on messages waiting on one route, so that a route that is down cannot fill the disk. Beyond it, a new
/// message is recorded as failed.
pub const MAX_PENDING_PER_ROUTE: i64 = 1000;
/// The prefix of a notice that is sent again after a try with an unknown outcome.
pub const REPEAT_MARK: &str = "(Possible repeat)\n";
/// The replacement for a text that has nothing but terminal codes, because no service accepts an empty message.
const ONLY_CODES_PLACEHOLDER: &str = "(It printed only control codes for a terminal.)";

/// Matches ECMA-48 control sequences (such as colours), commands (such as links and titles) and short escapes.
pub static TERMINAL_CODE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])?").expect("the pattern is valid")
});

string_enum! {
    pub enum MessageStatus {
        Pending = "pending",
        Sending = "sending",
        Delivered = "delivered",
        Failed = "failed",
        Unknown = "unknown",
        Dismissed = "dismissed",
    }
}

#[derive(Clone, Debug)]
pub struct NewMessage {
    pub route: Route,
    pub text: String,
    /// Whether the text is Markdown. A command's output is not, so a `*` in it does not mean emphasis.
    pub is_markdown: bool,
    pub job: Option<String>,
    pub run: Option<RunId>,
    /// Whether the message is a notice from Tend itself, as opposed to the result of `run`.
    pub notice: bool,
}

impl NewMessage {
    pub fn new(route: Route, text: impl Into<String>) -> Self {
        Self { route, text: text.into(), is_markdown: true, job: None, run: None, notice: false }
    }

    /// Splits the message into parts that fit `size`. For each part, returns its piece of the text and, if that
    /// differs, the text to send. Terminal codes are removed, because no route leads to a terminal.
    pub fn parts(&self, id: &MessageId, size: Option<SizeLimit>) -> Vec<(String, Option<String>)> {
        let text = without_terminal_codes(&self.text);
        let Some(size) = size.filter(|_| !text.trim().is_empty()) else { return vec![(text.into_owned(), None)] };
        let size = SizeLimit { limit: size.limit - if self.notice { 2 * REPEAT_MARK.len() } else { 0 }, ..size };
        let if_cut = format!("[Cut here. The rest: tend outbox show {id}]");
        let parts = size.split(MessageText { text: &text, is_markdown: self.is_markdown }, &if_cut);
        parts
            .into_iter()
            .map(|MessagePart { piece, to_send }| (piece.to_owned(), (to_send != piece).then_some(to_send)))
            .collect()
    }
}

pub fn without_terminal_codes(text: &str) -> Cow<'_, str> {
    if !text.contains('\x1b') {
        return Cow::Borrowed(text);
    }
    let rest = TERMINAL_CODE.replace_all(text, "");
    if rest.trim().is_empty() { Cow::Borrowed(ONLY_CODES_PLACEHOLDER) } else { rest }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub id: MessageId,
    pub run: Option<RunId>,
    pub job: Option<String>,
    pub route: Route,
    pub text: String,
    pub notice: bool,
    pub status: MessageStatus,
    /// Why the latest try failed to deliver the message.
    pub error: Option<String>,
    pub tries: i64,
    pub created_at: Timestamp,
    pub next_try_at: Option<Timestamp>,
    pub receipts: Vec<Receipt>,
}

impl Message {
    pub fn sender(&self) -> &str {
        if self.notice { "notice" } else { self.job.as_deref().unwrap_or("tend") }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub part: i64,
    /// The service's id for the part. It is empty if the owner confirmed the delivery by hand.
    pub provider_id: String,
    /// Whether the owner confirmed the delivery by hand, because the service did not answer.
    pub confirmed: bool,
    pub at: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_for_a_terminal_go_and_the_words_between_them_stay() {
        for (printed, expected) in [
            ("\x1b[1;31mFAIL\x1b[0m a[0m\r\n", "FAIL a[0m\r\n"),
            ("\x1b[38:5:9mred\x1b(B\x1b[m\x1b[?25h\x1b[K", "red"),
            ("\x1b]8;;file:///a\x1b\\a.txt\x1b]8;;\x07", "a.txt"),
            ("\x1b]never closed\nnext line\x1b", "never closed\nnext line"),
            ("\x1b[0m\n", ONLY_CODES_PLACEHOLDER),
        ] {
            assert_eq!(without_terminal_codes(printed), expected);
        }
    }
}
