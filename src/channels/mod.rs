//! The services that messages go to and come from. The inbox is not among them: a message is in it once it is stored.
//!
//! A new one is a module with a `KIND`, and its entry in `KINDS`.

mod bookmarks;
mod discord;
mod email;
mod json;
mod keys;
mod markup;
mod matrix;
mod ntfy;
mod slack;
mod socket;
mod tables;
mod telegram;
mod web;
mod webhook;

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, pending, ready};
pub use keys::Keys;

use crate::{
    calendar::Span,
    domain::{
        chat::Inbound,
        problem::BadKey,
        route::Addressing,
        sending::{Send, SendOutcome},
        split::Size,
    },
};

pub const KINDS: [&Kind; 7] =
    [&webhook::KIND, &telegram::KIND, &slack::KIND, &discord::KIND, &matrix::KIND, &ntfy::KIND, &email::KIND];

/// What is true of a service, whatever the account.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    /// Its own keys in the config.
    pub keys: &'static [&'static str],
    pub open: fn(&Keys) -> Result<Box<dyn Service>, BadKey>,
    /// `None` where a channel is one address.
    pub addressing: Option<Addressing>,
    /// `None` where a message may be of any length.
    pub size: Option<Size>,
    /// What the ids in `allow` look like. `None` where it only sends.
    pub senders: Option<Addressing>,
    /// Whether `Service::recall` can ever tell.
    pub recalls: bool,
}

pub fn kind(name: &str) -> Option<&'static Kind> {
    KINDS.into_iter().find(|kind| kind.name == name)
}

type Later<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// One account at a service.
pub trait Service: std::marker::Send + Sync {
    /// Makes one try, and returns the service's id of the message.
    fn send<'a>(&'a self, send: &'a Send) -> Later<'a, String>;

    /// As `send`, with no markup, after the service has refused the text with it.
    fn send_plain<'a>(&'a self, send: &'a Send) -> Later<'a, String> {
        async move { self.send(&Send { is_markdown: false, ..send.clone() }).await }.boxed()
    }

    /// What became of an earlier try whose outcome is unknown.
    fn recall<'a>(&'a self, _send: &'a Send) -> Later<'a, Recall> {
        ready(Ok(Recall::CannotTell)).boxed()
    }

    /// Shows that an answer is coming, for `TYPING_EVERY` or a little longer.
    fn show_typing<'a>(&'a self, _address: &'a str) -> Later<'a, ()> {
        ready(Ok(())).boxed()
    }

    /// Goes on from `position` until the connection ends. `Ok` means that the service asked for a new one.
    fn listen<'a>(&'a self, _position: Option<&'a str>, _inlet: &'a dyn Inlet) -> Later<'a, ()> {
        pending().boxed()
    }
}

pub const TYPING_EVERY: Duration = Duration::from_secs(4);

pub enum Recall {
    Arrived(String),
    /// It certainly did not arrive, or the service would drop a repeat.
    SafeToRepeat,
    CannotTell,
}

/// Where a listener hands in what it hears.
pub trait Inlet: Sync {
    fn allows(&self, sender: &str) -> bool;

    /// Commits the messages together with the position after them. Only then may the service be told that they were
    /// read. A call with no messages says that the connection works.
    fn take(&self, messages: Vec<Inbound>, position: String) -> Later<'_, ()>;
}

/// A request that did not succeed. No text here ever holds a token.
#[derive(Debug)]
pub struct Failure {
    pub doubt: Doubt,
    pub error: String,
    pub retry_after: Option<Span>,
    /// The chat is gone, or the bot is not in it.
    is_about_the_chat: bool,
    /// The service refused the message, and found no fault with the account or the address.
    pub is_about_the_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    NotSent,
    Rejected,
    Unknown,
}

impl Failure {
    pub fn not_sent(error: impl Into<String>) -> Self {
        Self {
            doubt: Doubt::NotSent,
            error: error.into(),
            retry_after: None,
            is_about_the_chat: false,
            is_about_the_text: false,
        }
    }

    fn rejected(error: impl Into<String>) -> Self {
        Self { doubt: Doubt::Rejected, ..Self::not_sent(error) }
    }

    fn rejected_text(error: impl Into<String>) -> Self {
        Self { is_about_the_text: true, ..Self::rejected(error) }
    }

    fn unknown(error: impl Into<String>) -> Self {
        Self { doubt: Doubt::Unknown, ..Self::not_sent(error) }
    }

    /// Names the key of the config that is probably wrong.
    fn check(self, key: &str) -> Self {
        Self {
            error: format!("{}; check `{key}`", self.error),
            is_about_the_chat: key == "to",
            is_about_the_text: false,
            ..self
        }
    }

    /// For a request that only prepares a send, and so cannot have sent it.
    pub fn before_sending(self) -> Self {
        Self { doubt: if self.doubt == Doubt::Unknown { Doubt::NotSent } else { self.doubt }, ..self }
    }
}

impl From<Failure> for SendOutcome {
    fn from(Failure { doubt, error, retry_after, .. }: Failure) -> Self {
        match doubt {
            Doubt::NotSent => Self::NotSent { error, retry_after },
            Doubt::Rejected => Self::Rejected { error },
            Doubt::Unknown => Self::Unknown { error },
        }
    }
}

/// `CHAT`, or `CHAT/THREAD`.
fn chat_and_thread(address: &str) -> (&str, Option<&str>) {
    address.split_once('/').map_or((address, None), |(chat, thread)| (chat, Some(thread)))
}

fn address_of(chat: &str, thread: Option<&str>) -> String {
    thread.map_or_else(|| chat.to_owned(), |thread| format!("{chat}/{thread}"))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
