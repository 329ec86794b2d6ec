//! The rules for incoming chat messages: who may write, the chat commands, and Tend's own replies.
//!
//! This file decides what a message becomes: a turn, a command, a short reply, or nothing.

pub mod approval;
mod command;
pub mod goal;
mod inbound;
pub mod menu;
pub mod replies;

use serde::{Deserialize, Serialize};

pub use self::{
    command::{ChatCommand, CommandContext, Speaker},
    inbound::{InboundMessage, Quote, RemoteFile, Unreadable},
};
use super::{
    base::{
        session_key::{MAIN, SessionKey},
        untrusted::wrap_untrusted,
    },
    job::{catalog::Catalog, occurrence::MISSED_AFTER},
    message::{notice::Audience, route::Route},
    run::{
        NewRun, Origin,
        plan::{Plan, Turn, TurnRequest},
    },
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

/// What an incoming message amounts to once the channel's policy has been applied.
#[derive(Debug)]
pub enum ChatInput {
    Refused(RefusedSender),
    Accepted(Box<AcceptedMessage>),
    NowShared(Route),
}

/// A message from an allowed sender, and what to do about it.
#[derive(Debug)]
pub struct AcceptedMessage {
    pub key: String,
    pub sender: String,
    pub route: Route,
    pub session: SessionKey,
    /// The reply to send if the message had content that Tend cannot read.
    pub unreadable_reply: Option<&'static str>,
    pub request: Option<Request>,
}

#[derive(Debug)]
pub enum Request {
    Turn(Box<NewRun>),
    Command(ChatCommand, Speaker),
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

    /// Applies the policy to a message. Returns `None` if there is nothing to do, as for an empty message.
    pub fn receive(
        &self,
        channel: &str,
        message: InboundMessage,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Option<ChatInput> {
        let InboundMessage { key, address, sender, sender_name, text, written_at, unreadable, .. } = message;
        let InboundMessage { is_direct, is_direct_or_its_thread, is_forwarded, is_now_shared, .. } = message;
        let route = Route::new(channel, &address);
        if is_now_shared {
            return Some(ChatInput::NowShared(route));
        }
        if !self.allows(&sender) {
            return Some(ChatInput::Refused(RefusedSender { sender, name: sender_name, chat: address, at: now }));
        }
        let is_owner = is_direct && self.owner.as_ref() == Some(&sender);
        let session = if is_owner { MAIN.to_owned() } else { route.to_string() };
        let is_forwarded = is_forwarded && !text.trim().is_empty();
        let text = if is_forwarded { wrap_untrusted("a message that was forwarded to you", &text) } else { text };
        let asker = format!("{sender} on {channel}");
        let by = Speaker {
            name: asker.clone(),
            is_owner: self.owner.as_ref() == Some(&sender),
            chat: Some(route.clone()),
            written_at,
        };
        let turn = || {
            // In any chat but the owner's, the model has to be told who speaks.
            let speaker =
                if is_owner { String::new() } else { format!("{}: ", sender_name.as_ref().unwrap_or(&sender)) };
            let late = written_at.filter(|at| (Timestamp::IMMEDIATELY..now - MISSED_AFTER).contains(at));
            let late = late.map(|at| format!("(Written earlier, {}.)\n", catalog.zone.show(at))).unwrap_or_default();
            let attachment_note =
                if unreadable.is_some() { "\n(It came with an attachment, which you cannot see.)" } else { "" };
            let turn = catalog.session_turn(
                &self.agent,
                &session,
                TurnRequest::Chat(format!("{late}{speaker}{text}{attachment_note}")),
            );
            let is_private_to_owner = is_direct_or_its_thread && self.owner.as_ref() == Some(&sender);
            let turn = Turn { shared_chat: turn.shared_chat.filter(|_| !is_private_to_owner), ..turn };
            let plan =
                Plan { alert: Some(Audience::Route(route.clone())), ..Plan::for_turn(turn, Some(route.clone())) };
            Request::Turn(Box::new(NewRun { asked_by: Some(asker), ..NewRun::new(Origin::Chat, plan) }))
        };
        let request = (!text.trim().is_empty())
            .then(|| ChatCommand::parse(&text).map_or_else(turn, |command| Request::Command(command, by)));
        let unreadable_reply = unreadable.map(|what| match what {
            Unreadable::Attachment => "I can only read text, so I cannot see that attachment.",
            Unreadable::Encrypted => "I cannot read encrypted messages. Please use a room without encryption.",
        });
        let session = SessionKey::new(&self.agent, &session);
        (request.is_some() || unreadable_reply.is_some()).then(|| {
            ChatInput::Accepted(Box::new(AcceptedMessage { key, sender, route, session, unreadable_reply, request }))
        })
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
