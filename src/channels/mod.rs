//! The services that messages are sent to and received from. The inbox is not one of them, because a message is in the
//! inbox as soon as it is stored.
//!
//! To add a service, write a module with a `KIND` constant and list that in `KINDS`.

mod bookmarks;
mod discord;
mod email;
mod json;
mod links;
mod markup;
mod matrix;
mod ntfy;
pub mod settings;
mod slack;
mod socket;
mod tables;
mod telegram;
mod transfer;
mod web;
mod webhook;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, pending, ready};

pub use self::settings::ChannelSettings;
use crate::{
    calendar::TimeDelta,
    domain::{
        base::problem::BadKey,
        chat::{InboundMessage, RemoteFile, menu::MenuEntry},
        message::{
            route::AddressFormat,
            sending::{SendAttempt, SendOutcome},
            split::SizeLimit,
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
    pub open: fn(&ChannelSettings) -> Result<Box<dyn Service>, BadKey>,
    /// The format of an address, or `None` if a channel of this kind has a single destination.
    pub addressing: Option<AddressFormat>,
    /// The size limit of a message, or `None` if a message may be of any length.
    pub size: Option<SizeLimit>,
    /// The format of the sender ids in `allow`, or `None` if this kind only sends.
    pub senders: Option<AddressFormat>,
    /// Whether `Service::check_delivery` can ever return a definite answer.
    pub can_check_delivery: bool,
    /// Whether one send can hold a text together with its files. If not, each file is sent by itself.
    pub bundles_files: bool,
}

pub fn kind(name: &str) -> Option<&'static Kind> {
    KINDS.into_iter().find(|kind| kind.name == name)
}

type ServiceFuture<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// A client for one account at a service.
pub trait Service: std::marker::Send + Sync {
    /// Makes one attempt to send, and returns the service's id for the message.
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String>;

    /// Like `send`, but without markup. It is called after the service has rejected the formatted text.
    fn send_plain<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        async move { self.send(&SendAttempt { is_markdown: false, ..send.clone() }).await }.boxed()
    }

    /// Finds out what happened to an earlier send attempt whose outcome is unknown.
    fn check_delivery<'a>(&'a self, _send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        ready(Ok(DeliveryCheck::Inconclusive)).boxed()
    }

    /// Shows a typing indicator for `TYPING_INTERVAL` or a little longer.
    fn show_typing<'a>(&'a self, _address: &'a str) -> ServiceFuture<'a, ()> {
        ready(Ok(())).boxed()
    }

    /// Downloads a file that came with a message, and stops once it has more than `MAX_FILE_BYTES`. A failure of the
    /// kind `Rejected` is final, and its error is shown to the sender. Any other may be retried.
    fn download<'a>(&'a self, _file: &'a RemoteFile) -> ServiceFuture<'a, Bytes> {
        ready(Err(Failure::rejected("this kind of channel receives no files"))).boxed()
    }

    /// Registers the chat commands, if the service has a menu for them. `owner` is the sender who may give the owner's
    /// commands, if there is one.
    fn register_menu<'a>(&'a self, _menu: &'a [MenuEntry], _owner: Option<&'a str>) -> ServiceFuture<'a, ()> {
        ready(Ok(())).boxed()
    }

    /// Receives messages from `position` onwards until the connection ends. `Ok` means that the service asked for a
    /// reconnect.
    fn listen<'a>(&'a self, _position: Option<&'a str>, _sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        pending().boxed()
    }
}

pub const TYPING_INTERVAL: Duration = Duration::from_secs(4);

/// The result of checking on a send whose outcome is unknown.
pub enum DeliveryCheck {
    Arrived(String),
    /// The message certainly did not arrive, or the service would drop a duplicate.
    SafeToRepeat,
    Inconclusive,
}

/// The destination of the messages that a listener receives.
pub trait InboundSink: Sync {
    fn allows(&self, sender: &str) -> bool;

    /// Commits the messages together with the read position after them. Only then may the listener acknowledge them to
    /// the service. A call with no messages reports that the connection works.
    fn commit(&self, messages: Vec<InboundMessage>, position: String) -> ServiceFuture<'_, ()>;
}

/// A request that did not succeed. Its error text never contains a token.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub error: String,
    pub retry_after: Option<TimeDelta>,
    /// The chat is gone, or the bot is not in it.
    is_chat_error: bool,
    /// The service rejected the message itself, and not the account or the address.
    pub is_content_error: bool,
}

/// Whether a failed request never took effect and can be retried, was rejected, or has an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    NotSent,
    Rejected,
    Unknown,
}

impl Failure {
    pub fn not_sent(error: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::NotSent,
            error: error.into(),
            retry_after: None,
            is_chat_error: false,
            is_content_error: false,
        }
    }

    fn rejected(error: impl Into<String>) -> Self {
        Self { kind: FailureKind::Rejected, ..Self::not_sent(error) }
    }

    fn rejected_text(error: impl Into<String>) -> Self {
        Self { is_content_error: true, ..Self::rejected(error) }
    }

    fn unknown(error: impl Into<String>) -> Self {
        Self { kind: FailureKind::Unknown, ..Self::not_sent(error) }
    }

    /// Adds a hint that names the config key that is probably wrong. The key `to` also marks the failure as being about
    /// the chat.
    fn blame_key(self, key: &str) -> Self {
        Self {
            error: format!("{}; check `{key}`", self.error),
            is_chat_error: key == "to",
            is_content_error: false,
            ..self
        }
    }

    /// Turns an unknown outcome into `NotSent`. It is for a request that only prepares a send, and so cannot have
    /// delivered the message.
    pub fn before_sending(self) -> Self {
        Self { kind: if self.kind == FailureKind::Unknown { FailureKind::NotSent } else { self.kind }, ..self }
    }
}

impl From<Failure> for SendOutcome {
    fn from(Failure { kind, error, retry_after, .. }: Failure) -> Self {
        match kind {
            FailureKind::NotSent => Self::NotSent { error, retry_after },
            FailureKind::Rejected => Self::Rejected { error },
            FailureKind::Unknown => Self::Unknown { error },
        }
    }
}

/// Splits an address of the form `CHAT` or `CHAT/THREAD`.
fn split_address(address: &str) -> (&str, Option<&str>) {
    address.split_once('/').map_or((address, None), |(chat, thread)| (chat, Some(thread)))
}

fn join_address(chat: &str, thread: Option<&str>) -> String {
    thread.map_or_else(|| chat.to_owned(), |thread| format!("{chat}/{thread}"))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
