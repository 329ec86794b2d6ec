//! The services that messages are sent to and received from. The inbox is not one of them, because a message is in the
//! inbox as soon as it is stored.
//!
//! To add a service, write a module with a `KIND` constant and list that in `KINDS`.

mod bookmarks;
mod discord;
mod email;
mod json;
mod markup;
mod matrix;
mod ntfy;
pub mod settings;
mod slack;
mod socket;
mod tables;
mod telegram;
mod web;
mod webhook;

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, pending, ready};

pub use self::settings::Keys;
use crate::{
    calendar::Span,
    domain::{
        base::problem::BadKey,
        chat::Inbound,
        message::{
            route::Addressing,
            sending::{Send, SendOutcome},
            split::Size,
        },
    },
};

pub const KINDS: [&Kind; 7] =
    [&webhook::KIND, &telegram::KIND, &slack::KIND, &discord::KIND, &matrix::KIND, &ntfy::KIND, &email::KIND];

/// The properties of a service that are the same for every account.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    /// The config keys that are specific to this kind.
    pub keys: &'static [&'static str],
    pub open: fn(&Keys) -> Result<Box<dyn Service>, BadKey>,
    /// The format of an address, or `None` if a channel of this kind has a single destination.
    pub addressing: Option<Addressing>,
    /// The size limit of a message, or `None` if a message may be of any length.
    pub size: Option<Size>,
    /// The format of the sender ids in `allow`, or `None` if this kind only sends.
    pub senders: Option<Addressing>,
    /// Whether `Service::check_delivery` can ever return a definite answer.
    pub recalls: bool,
}

pub fn kind(name: &str) -> Option<&'static Kind> {
    KINDS.into_iter().find(|kind| kind.name == name)
}

type Later<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// A client for one account at a service.
pub trait Service: std::marker::Send + Sync {
    /// Makes one attempt to send, and returns the service's id for the message.
    fn send<'a>(&'a self, send: &'a Send) -> Later<'a, String>;

    /// Like `send`, but without markup. It is called after the service has rejected the formatted text.
    fn send_plain<'a>(&'a self, send: &'a Send) -> Later<'a, String> {
        async move { self.send(&Send { is_markdown: false, ..send.clone() }).await }.boxed()
    }

    /// Finds out what happened to an earlier send attempt whose outcome is unknown.
    fn recall<'a>(&'a self, _send: &'a Send) -> Later<'a, Recall> {
        ready(Ok(Recall::CannotTell)).boxed()
    }

    /// Shows a typing indicator for `TYPING_EVERY` or a little longer.
    fn show_typing<'a>(&'a self, _address: &'a str) -> Later<'a, ()> {
        ready(Ok(())).boxed()
    }

    /// Receives messages from `position` onwards until the connection ends. `Ok` means that the service asked for a
    /// reconnect.
    fn listen<'a>(&'a self, _position: Option<&'a str>, _sink: &'a dyn Inlet) -> Later<'a, ()> {
        pending().boxed()
    }
}

pub const TYPING_EVERY: Duration = Duration::from_secs(4);

/// The result of checking on a send whose outcome is unknown.
pub enum Recall {
    Arrived(String),
    /// The message certainly did not arrive, or the service would drop a duplicate.
    SafeToRepeat,
    CannotTell,
}

/// The destination of the messages that a listener receives.
pub trait Inlet: Sync {
    fn allows(&self, sender: &str) -> bool;

    /// Commits the messages together with the read position after them. Only then may the listener acknowledge them to
    /// the service. A call with no messages reports that the connection works.
    fn take(&self, messages: Vec<Inbound>, position: String) -> Later<'_, ()>;
}

/// A request that did not succeed. Its error text never contains a token.
#[derive(Debug)]
pub struct Failure {
    pub doubt: Doubt,
    pub error: String,
    pub retry_after: Option<Span>,
    /// The chat is gone, or the bot is not in it.
    is_about_the_chat: bool,
    /// The service rejected the message itself, and not the account or the address.
    pub is_about_the_text: bool,
}

/// Whether a failed request never took effect and can be retried, was rejected, or has an unknown outcome.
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

    /// Adds a hint that names the config key that is probably wrong. The key `to` also marks the failure as being about
    /// the chat.
    fn check(self, key: &str) -> Self {
        Self {
            error: format!("{}; check `{key}`", self.error),
            is_about_the_chat: key == "to",
            is_about_the_text: false,
            ..self
        }
    }

    /// Turns an unknown outcome into `NotSent`. It is for a request that only prepares a send, and so cannot have
    /// delivered the message.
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

/// Splits an address of the form `CHAT` or `CHAT/THREAD`.
fn chat_and_thread(address: &str) -> (&str, Option<&str>) {
    address.split_once('/').map_or((address, None), |(chat, thread)| (chat, Some(thread)))
}

fn address_of(chat: &str, thread: Option<&str>) -> String {
    thread.map_or_else(|| chat.to_owned(), |thread| format!("{chat}/{thread}"))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
