//! An entry of the outbox.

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

    /// Each part's piece of the text, and what is sent for it where that differs.
    pub fn parts(&self, id: &MessageId, size: Option<Size>) -> Vec<(&str, Option<String>)> {
        let Some(size) = size.filter(|_| !self.text.trim().is_empty()) else { return vec![(&self.text, None)] };
        let size = Size { limit: size.limit - if self.notice { 2 * REPEAT_MARK.len() } else { 0 }, ..size };
        let if_cut = format!("[Cut here. The rest: tend outbox show {id}]");
        let parts = size.split(Text { text: &self.text, is_markdown: self.is_markdown }, &if_cut);
        parts.into_iter().map(|Part { piece, to_send }| (piece, (to_send != piece).then_some(to_send))).collect()
    }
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
    pub provider_id: String,
    pub at: Moment,
}
