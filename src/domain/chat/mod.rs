//! The rules for incoming chat messages: who may write, the chat commands, and Tend's own replies.
//!
//! This file has a channel's listen policy. `receive` decides what a message becomes.

pub mod approval;
mod command;
pub mod display;
pub mod goal;
mod inbound;
pub mod menu;
pub mod quote;
mod receive;
pub mod replies;
pub mod settings;
pub mod shell_advice;
mod speaker;
pub mod steering;
pub mod unseen;

use serde::{Deserialize, Serialize};

pub use self::{
    command::{Action, ChatCommand, MessageOutcome, OwnerAction, Report},
    inbound::{InboundMessage, Quote, RemoteFile, Unreadable},
    receive::{AcceptedMessage, ChatInput, Fetched, Request},
    speaker::{CommandContext, Speaker},
};
use super::{
    base::session_key::{MAIN, SessionKey},
    message::route::Route,
};
use crate::{calendar::Timestamp, domain::base::string_enum};

/// Limits how many turns may be queued in one session, because each will cost a model call.
const MAX_QUEUED_CHAT_TURNS: i64 = 100;

string_enum! {
    /// The operator's latest command to start or stop a channel's listener.
    pub enum ListenerSwitch {
        Start = "start",
        Stop = "stop",
    }
}

string_enum! {
    /// Whether a channel is listening for messages, and if it is not, the reason.
    pub enum ListenerMode {
        On = "on",
        /// The channel has no `allow` list, so it only sends.
        Off = "off",
        Stopped = "stopped",
        SafeMode = "safe_mode",
    }
}

impl ListenerMode {
    pub fn of(switch: Option<ListenerSwitch>, is_safe_mode: bool) -> Self {
        match switch {
            Some(ListenerSwitch::Stop) => Self::Stopped,
            None if is_safe_mode => Self::SafeMode,
            _ => Self::On,
        }
    }
}

/// The settings that decide whose messages a channel accepts, and which agent and session get them.
#[derive(Clone, Debug)]
pub struct ListenPolicy {
    pub agent: String,
    pub allow: Vec<String>,
    /// The sender whose direct chat shares the agent's main session.
    pub owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RefusedSender {
    pub sender: String,
    pub name: Option<String>,
    pub chat: String,
    pub at: Timestamp,
}

impl ListenPolicy {
    pub fn allows(&self, sender: &str) -> bool {
        self.allow.iter().any(|allowed| allowed == sender)
    }

    /// Returns whether a message from `sender` in `chat` would still be accepted and routed to `session`.
    pub fn still_routes_to(&self, sender: &str, session: &SessionKey, chat: &Route) -> bool {
        let name = if self.owner.as_deref() == Some(sender) { Some(MAIN) } else { None };
        self.allows(sender)
            && name.into_iter().chain([&*chat.to_string()]).any(|name| *session == SessionKey::new(&self.agent, name))
    }
}

/// Returns whether a session with this many queued turns takes no further turn from a chat.
pub fn is_queue_full(queued_turns: i64) -> bool {
    queued_turns >= MAX_QUEUED_CHAT_TURNS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_queues_at_most_a_hundred_turns() {
        for (queued_turns, is_full) in [(0, false), (99, false), (100, true), (101, true)] {
            assert_eq!(is_queue_full(queued_turns), is_full, "{queued_turns}");
        }
    }
}
