//! An entry of the outbox.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    id::{MessageId, RunId},
    route::Route,
    split::{Part, Size, Text},
    words,
};
use crate::calendar::Moment;

/// A route that is down must not fill the disk. Past this many waiting, a new message fails, visibly.
pub const MOST_WAITING_ON_A_ROUTE: i64 = 1000;
pub const REPEAT_MARK: &str = "(Possible repeat)\n";
/// No service takes an empty message.
const ONLY_CODES: &str = "(It printed only control codes for a terminal.)";
/// ECMA-48's control sequences, such as colours; its commands, such as a link or a title; and its short escapes.
static TERMINAL_CODE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])?").expect("the pattern is valid")
});

words! {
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
    /// What a command printed is not: a `*` in it is no emphasis.
    pub is_markdown: bool,
    pub job: Option<String>,
    pub run: Option<RunId>,
    /// It is Tend's own word, and no result of `run`.
    pub notice: bool,
}

impl NewMessage {
    pub fn new(route: Route, text: impl Into<String>) -> Self {
        Self { route, text: text.into(), is_markdown: true, job: None, run: None, notice: false }
    }

    /// Each part's piece of the text, and what is sent for it where that differs. No route leads to a terminal, so
    /// codes for one are left out.
    pub fn parts(&self, id: &MessageId, size: Option<Size>) -> Vec<(String, Option<String>)> {
        let text = without_terminal_codes(&self.text);
        let Some(size) = size.filter(|_| !text.trim().is_empty()) else { return vec![(text.into_owned(), None)] };
        let size = Size { limit: size.limit - if self.notice { 2 * REPEAT_MARK.len() } else { 0 }, ..size };
        let if_cut = format!("[Cut here. The rest: tend outbox show {id}]");
        let parts = size.split(Text { text: &text, is_markdown: self.is_markdown }, &if_cut);
        parts
            .into_iter()
            .map(|Part { piece, to_send }| (piece.to_owned(), (to_send != piece).then_some(to_send)))
            .collect()
    }
}

fn without_terminal_codes(text: &str) -> Cow<'_, str> {
    if !text.contains('\x1b') {
        return Cow::Borrowed(text);
    }
    let rest = TERMINAL_CODE.replace_all(text, "");
    if rest.trim().is_empty() { Cow::Borrowed(ONLY_CODES) } else { rest }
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
    /// Why the latest try did not deliver it.
    pub error: Option<String>,
    pub tries: i64,
    pub created_at: Moment,
    pub next_try_at: Option<Moment>,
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
    /// Empty where the owner confirmed the arrival.
    pub provider_id: String,
    /// The service gave no answer, and the owner has said that it arrived.
    pub confirmed: bool,
    pub at: Moment,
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
            ("\x1b[0m\n", ONLY_CODES),
        ] {
            assert_eq!(without_terminal_codes(printed), expected);
        }
    }
}
