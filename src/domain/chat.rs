//! A message from a chat, and what it becomes: a turn, a command, a short reply, or nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    catalogue::Catalogue,
    goal::{Goal, GoalCommand},
    notice::Audience,
    occurrence::LATEST_ON_TIME,
    plan::{Ask, Plan, Turn},
    route::Route,
    run::{NewRun, Origin},
    session::{MAIN, SessionKey},
    untrusted::as_untrusted,
    words,
};
use crate::calendar::Moment;

pub const HELP: &str = "Write to me, and the agent answers. These need no model:\n\n\
    - `/status`: how Tend is doing\n- `/tasks`: what is running\n- `/stop`: end this chat's turn and its tasks\n\
    - `/goal OBJECTIVE`: have the agent work until that is done\n\
    - `/goal`, `/goal pause`, `/goal resume`, `/goal extend`, `/goal clear`: see and steer the goal\n\
    - `/allow`, `/deny`: answer a request for approval\n\
    - `/new`: start this conversation afresh\n\nWhere the app keeps `/` for itself, start them with `!`.";

#[derive(Clone, Debug, Default)]
pub struct Inbound {
    /// The same each time that the service brings this message.
    pub key: String,
    /// Where an answer goes.
    pub address: String,
    pub sender: String,
    pub sender_name: Option<String>,
    /// Only the sender and the bot are in the chat, and it is no thread.
    pub is_direct: bool,
    /// Only the sender and the bot are in the chat, though this may be a thread of it.
    pub is_in_a_direct_chat: bool,
    /// Someone else wrote the text, and the sender has passed it on.
    pub is_forwarded: bool,
    pub text: String,
    pub written_at: Option<Moment>,
    pub unreadable: Option<Unreadable>,
    /// It is no message, but word that more than two people can read this chat.
    pub is_now_shared: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Unreadable {
    Attachment,
    Encrypted,
}

words! {
    /// What the operator last said of a channel's listener.
    pub enum Switch {
        Start = "start",
        Stop = "stop",
    }
}

words! {
    pub enum Listening {
        On = "on",
        /// It has no `allow` list, and only sends.
        Off = "off",
        Stopped = "stopped",
        SafeMode = "safe_mode",
    }
}

impl Listening {
    pub fn of(switch: Option<Switch>, is_safe_mode: bool) -> Self {
        match switch {
            Some(Switch::Stop) => Self::Stopped,
            None if is_safe_mode => Self::SafeMode,
            _ => Self::On,
        }
    }
}

/// How a channel that listens treats what it hears.
#[derive(Clone, Debug)]
pub struct Hearing {
    pub agent: String,
    pub allow: Vec<String>,
    /// The sender whose direct chat shares the agent's main session.
    pub owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub sender: String,
    pub name: Option<String>,
    pub chat: String,
    pub at: Moment,
}

#[derive(Debug)]
pub enum Arrival {
    Refused(Refused),
    Heard(Box<Heard>),
    NowShared(Route),
}

#[derive(Debug)]
pub struct Heard {
    pub key: String,
    pub sender: String,
    pub route: Route,
    pub session: SessionKey,
    pub apology: Option<&'static str>,
    pub request: Option<Request>,
}

#[derive(Debug)]
pub enum Request {
    Turn(Box<NewRun>),
    Command(ChatCommand, Speaker),
}

#[derive(Debug)]
pub struct Speaker {
    pub name: String,
    pub is_owner: bool,
    /// Absent on the command line.
    pub chat: Option<Route>,
    /// By the service's clock, where it tells.
    pub written_at: Option<Moment>,
}

impl Speaker {
    /// Whether they may see and steer `goal` from `session`. Any channel has an owner, who need not be the gateway's.
    pub fn has_a_say_in(&self, goal: &Goal, session: &SessionKey, catalogue: &Catalogue) -> bool {
        let Some(chat) = &self.chat else { return true };
        let is_theirs = goal.session.parts().0 == session.parts().0
            || goal.route.as_ref() == Some(chat)
            || catalogue.routes.owner.route == *chat;
        goal.session == *session || self.is_owner && is_theirs
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChatCommand {
    Goal(GoalCommand),
    New,
    Stop,
    Status,
    Tasks,
    Allow,
    Deny,
    Help,
}

impl Hearing {
    pub fn allows(&self, sender: &str) -> bool {
        self.allow.iter().any(|allowed| allowed == sender)
    }

    /// Whether this sender would still be heard in that session.
    pub fn still_leads_to(&self, sender: &str, session: &SessionKey, chat: &Route) -> bool {
        let name = if self.owner.as_deref() == Some(sender) { Some(MAIN) } else { None };
        self.allows(sender)
            && name.into_iter().chain([&*chat.to_string()]).any(|name| *session == SessionKey::new(&self.agent, name))
    }

    pub fn receive(&self, channel: &str, message: Inbound, catalogue: &Catalogue, now: Moment) -> Option<Arrival> {
        let Inbound { key, address, sender, sender_name, text, written_at, unreadable, .. } = message;
        let Inbound { is_direct, is_in_a_direct_chat, is_forwarded, is_now_shared, .. } = message;
        let route = Route::new(channel, &address);
        if is_now_shared {
            return Some(Arrival::NowShared(route));
        }
        if !self.allows(&sender) {
            return Some(Arrival::Refused(Refused { sender, name: sender_name, chat: address, at: now }));
        }
        let is_owner = is_direct && self.owner.as_ref() == Some(&sender);
        let session = if is_owner { MAIN.to_owned() } else { route.to_string() };
        let is_forwarded = is_forwarded && !text.trim().is_empty();
        let text = if is_forwarded { as_untrusted("a message that was forwarded to you", &text) } else { text };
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
            let late = written_at.filter(|at| (Moment::AT_ONCE..now - LATEST_ON_TIME).contains(at));
            let late = late.map(|at| format!("(Written earlier, {}.)\n", catalogue.zone.show(at))).unwrap_or_default();
            let aside = if unreadable.is_some() { "\n(It came with an attachment, which you cannot see.)" } else { "" };
            let turn =
                catalogue.session_turn(&self.agent, &session, Ask::Chat(format!("{late}{speaker}{text}{aside}")));
            let is_the_owners_alone = is_in_a_direct_chat && self.owner.as_ref() == Some(&sender);
            let turn = Turn { shared_chat: turn.shared_chat.filter(|_| !is_the_owners_alone), ..turn };
            let plan = Plan { alert: Some(Audience::Route(route.clone())), ..Plan::of_turn(turn, Some(route.clone())) };
            Request::Turn(Box::new(NewRun { asked_by: Some(asker), ..NewRun::new(Origin::Chat, plan) }))
        };
        let request = (!text.trim().is_empty())
            .then(|| ChatCommand::read(&text).map_or_else(turn, |command| Request::Command(command, by)));
        let apology = unreadable.map(|what| match what {
            Unreadable::Attachment => "I can only read text, so I cannot see that attachment.",
            Unreadable::Encrypted => "I cannot read encrypted messages. Please use a room without encryption.",
        });
        let session = SessionKey::new(&self.agent, &session);
        (request.is_some() || apology.is_some())
            .then(|| Arrival::Heard(Box::new(Heard { key, sender, route, session, apology, request })))
    }
}

impl ChatCommand {
    /// But for `/goal`, only a message that is the command and nothing else. Telegram adds the bot's name in a group.
    pub fn read(text: &str) -> Option<Self> {
        let command = text.trim().strip_prefix(['/', '!'])?;
        let (word, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        Some(match word.split('@').next()?.to_lowercase().as_str() {
            "goal" => Self::Goal(GoalCommand::read(rest)),
            _ if !rest.is_empty() => return None,
            "new" | "reset" => Self::New,
            "stop" => Self::Stop,
            "status" => Self::Status,
            "tasks" => Self::Tasks,
            "allow" => Self::Allow,
            "deny" => Self::Deny,
            "help" | "start" => Self::Help,
            _ => return None,
        })
    }
}
