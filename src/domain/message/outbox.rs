//! The messages in the outbox, and how a new message is prepared for sending.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    attachment::{Attachment, File},
    button::Button,
    failed_tool::FailedTool,
    notice::Notice,
    route::Route,
    split::{MessagePart, MessageText, SizeLimit},
};
use crate::{
    calendar::Timestamp,
    domain::base::{
        id::{GoalId, MessageId, RunId},
        session_key::SessionKey,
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

string_enum! {
    /// The messages that a person thinks of as one kind.
    pub enum MessageGroup {
        /// Pending or being sent.
        Waiting = "waiting",
        /// Failed or unknown.
        Unsettled = "unsettled",
    }
}

impl MessageGroup {
    pub fn statuses(self) -> [MessageStatus; 2] {
        match self {
            Self::Waiting => [MessageStatus::Pending, MessageStatus::Sending],
            Self::Unsettled => [MessageStatus::Failed, MessageStatus::Unknown],
        }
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
    /// The conversation that shows the message, whatever its route.
    pub session: Option<SessionKey>,
    /// Whether the message is a notice from Tend itself, as opposed to the result of `run`.
    pub notice: bool,
    pub files: Vec<File>,
    pub buttons: Vec<Button>,
    /// The goal whose question the message asks.
    pub asking_goal: Option<GoalId>,
    pub reported_goal: Option<GoalId>,
    /// The tools that the first line of the text tells of.
    pub failed_tools: Vec<FailedTool>,
}

/// What one send delivers of a message. Each part gets a receipt of its own.
#[derive(Debug, Default, PartialEq)]
pub struct NewPart {
    /// The part's piece of the message's text.
    pub piece: String,
    /// The text to send, if that differs from the piece.
    pub to_send: Option<String>,
    pub files: Vec<Attachment>,
    pub buttons: Vec<Button>,
}

/// How much one send can hold on a kind of channel.
#[derive(Clone, Copy)]
pub struct PartLimits {
    pub size: Option<SizeLimit>,
    /// Whether one send can hold a text together with all of its files, as a mail can.
    pub bundles_files: bool,
}

impl PartLimits {
    pub const NONE: Self = Self { size: None, bundles_files: true };
}

impl NewMessage {
    pub fn new(route: Route, text: impl Into<String>) -> Self {
        Self {
            route,
            text: text.into(),
            is_markdown: true,
            job: None,
            run: None,
            session: None,
            notice: false,
            files: Vec::new(),
            buttons: Vec::new(),
            asking_goal: None,
            reported_goal: None,
            failed_tools: Vec::new(),
        }
    }

    pub fn from_notice(route: Route, notice: &Notice) -> Self {
        let Notice { text, job, run, buttons, asking_goal, reported_goal, .. } = notice.clone();
        Self { job, run, notice: true, buttons, asking_goal, reported_goal, ..Self::new(route, text) }
    }

    /// Splits the message into parts: the pieces of its text, of which the last has the buttons, and then each file.
    pub fn parts(&self, id: &MessageId, PartLimits { size, bundles_files }: PartLimits) -> Vec<NewPart> {
        let attachments = self.files.iter().map(|file| file.attachment.clone());
        let mut parts = self.text_parts(id, size);
        if let Some(last) = parts.last_mut() {
            last.buttons.clone_from(&self.buttons);
            if bundles_files || self.files.is_empty() {
                last.files = attachments.collect();
                return parts;
            }
        }
        parts.retain(|part| !part.piece.trim().is_empty());
        parts.extend(attachments.map(|file| NewPart { files: vec![file], ..NewPart::default() }));
        parts
    }

    /// Splits the text into parts that fit `size`. Terminal codes are removed, because no route leads to a terminal.
    fn text_parts(&self, id: &MessageId, size: Option<SizeLimit>) -> Vec<NewPart> {
        let text = without_terminal_codes(&self.text);
        let Some(size) = size.filter(|_| !text.trim().is_empty()) else {
            return vec![NewPart { piece: text.into_owned(), ..NewPart::default() }];
        };
        let size = SizeLimit { limit: size.limit - if self.notice { 2 * REPEAT_MARK.len() } else { 0 }, ..size };
        let if_cut = format!("[Cut here. The rest: tend outbox show {id}]");
        let part = |MessagePart { piece, to_send }| NewPart {
            piece: piece.to_owned(),
            to_send: (to_send != piece).then_some(to_send),
            ..NewPart::default()
        };
        size.split(MessageText { text: &text, is_markdown: self.is_markdown }, &if_cut).into_iter().map(part).collect()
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
    /// Whether the text is Markdown. A command's output is not.
    #[serde(default)]
    pub markdown: bool,
    /// Whether the message is in the inbox, and has not been marked as read.
    #[serde(default)]
    pub unread: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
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
