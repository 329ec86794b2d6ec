//! Decides what an incoming message becomes: a turn, a command, a short reply, or nothing.

use super::{
    Action, ChatCommand, InboundMessage, ListenPolicy, RefusedSender, RemoteFile, Report, Speaker, Unreadable,
    quote::{self, RepliedMessage},
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            session_key::{MAIN, SessionKey},
            untrusted::wrap_untrusted,
        },
        job::{catalog::Catalog, occurrence::MISSED_AFTER},
        message::{
            attachment::{self, File, MAX_FILES, quote_name},
            notice::Audience,
            route::Route,
        },
        run::{
            NewRun, Origin,
            plan::{Plan, Turn, TurnRequest},
            turn::files::ChatFile,
        },
    },
};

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
    pub by: Speaker,
    pub route: Route,
    pub session: SessionKey,
    /// The lines that Tend itself replies with, such as why a file was not taken.
    pub remarks: Vec<String>,
    pub request: Option<Request>,
    /// A command that only reads. The listener answers it by a remark, before the message is admitted.
    pub report: Option<Report>,
}

#[derive(Debug)]
pub enum Request {
    /// A turn, and the files that its plan names.
    Turn(Box<NewRun>, Vec<File>),
    Action(Action),
}

/// What the listener has fetched for a message from an allowed sender.
#[derive(Debug, Default)]
pub struct Fetched {
    /// For each of the message's files, the file or why it was not taken.
    pub files: Vec<Result<File, String>>,
    /// The message of Tend's that it replies to, or whose thread it is in.
    pub replied: Option<RepliedMessage>,
}

impl RemoteFile {
    /// Fails if the file is not worth downloading. `index` is its place among the files of its message.
    pub fn check(&self, index: usize, catalog: &Catalog) -> Result<(), String> {
        if self.is_voice && !catalog.can_transcribe {
            return Err("the config has no [transcription], so please write instead".to_owned());
        }
        attachment::check_count(index + 1)?;
        attachment::check_name(&self.name)?;
        attachment::check_size(self.bytes.unwrap_or_default())
    }
}

impl ListenPolicy {
    /// Applies the policy to a message. Returns `None` if there is nothing to do, as for an empty message.
    pub fn receive(
        &self,
        channel: &str,
        message: InboundMessage,
        fetched: Fetched,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Option<ChatInput> {
        let route = Route::new(channel, &message.address);
        if message.is_now_shared {
            return Some(ChatInput::NowShared(route));
        } else if !self.allows(&message.sender) {
            let InboundMessage { sender, sender_name: name, address: chat, .. } = message;
            return Some(ChatInput::Refused(RefusedSender { sender, name, chat, at: now }));
        }
        let by = self.speaker(&route, &message, catalog);
        let is_main = message.is_direct && by.is_owner;
        let session = SessionKey::new(&self.agent, &if is_main { MAIN.to_owned() } else { route.to_string() });
        let (files, mut remarks) = sort_files(&message, fetched.files);
        let (replied, has_text) = (fetched.replied.as_ref(), !message.text.trim().is_empty());
        let command = match replied {
            _ if message.is_forwarded => None,
            Some(replied) if has_text && files.is_empty() => replied.command_in_reply(&message.text, &by, &session),
            _ => ChatCommand::parse(&message.text),
        };
        let (request, report) = match command {
            Some(ChatCommand::Action(action)) => (Some(Request::Action(action)), None),
            Some(ChatCommand::Report(report)) => (None, Some(report)),
            None if message.is_command_only || !has_text && files.is_empty() => (None, None),
            None => {
                let text = text_for_model(&message, replied, is_main, !remarks.is_empty(), catalog, now);
                remarks.extend(replied.filter(|_| by.is_owner).and_then(RepliedMessage::reminder).map(str::to_owned));
                let turn = catalog.session_turn(&self.agent, session.parts().1, TurnRequest::Chat(text));
                (Some(turn_request(turn, &message, &by, files)), None)
            }
        };
        let InboundMessage { key, sender, .. } = message;
        let is_empty = request.is_none() && report.is_none() && remarks.is_empty();
        let accepted = AcceptedMessage { key, sender, by, route, session, remarks, request, report };
        (!is_empty).then(|| ChatInput::Accepted(accepted.into()))
    }

    /// Returns the sender who may give the owner's commands on this channel. Any channel has an owner, but that is the
    /// gateway's owner only if they talk to the main agent there, or if Tend's notices go there.
    pub fn operator(&self, channel: &str, catalog: &Catalog) -> Option<&str> {
        let owner = &catalog.routes.owner;
        let gets_notices = [&owner.route].into_iter().chain(&owner.fallback).any(|route| route.channel() == channel);
        self.owner.as_deref().filter(|_| self.agent == MAIN || gets_notices)
    }

    fn speaker(&self, route: &Route, message: &InboundMessage, catalog: &Catalog) -> Speaker {
        let sender = Some(message.sender.as_str());
        Speaker {
            name: format!("{} on {}", message.sender, route.channel()),
            is_owner: self.owner.as_deref() == sender,
            is_operator: self.operator(route.channel(), catalog) == sender,
            is_private: message.is_direct_or_its_thread || message.is_direct || catalog.is_listed_as_private(route),
            chat: Some(route.clone()),
            written_at: message.written_at,
        }
    }
}

/// Returns the files that are taken, each with whether it is a voice note, and a remark on everything that is not.
fn sort_files(message: &InboundMessage, fetched: Vec<Result<File, String>>) -> (Vec<(File, bool)>, Vec<String>) {
    let (mut files, mut remarks) = (Vec::new(), Vec::new());
    // One remark stands for all the files beyond the limit.
    for (remote, file) in message.files.iter().zip(fetched).take(MAX_FILES + 1) {
        let checked = file.and_then(|file| file.attachment.check_type(remote.media_type.as_deref()).map(|()| file));
        let subject = if remote.is_voice { "that voice note".to_owned() } else { quote_name(&remote.name) };
        match checked {
            Ok(file) => files.push((file, remote.is_voice)),
            Err(cause) => remarks.push(format!("I cannot take {subject}: {cause}.")),
        }
    }
    remarks.extend(message.unreadable.map(|what| match what {
        Unreadable::Attachment => "I can take text, files and voice notes, but not that.".to_owned(),
        Unreadable::Encrypted => "I cannot read encrypted messages. Please use a room without encryption.".to_owned(),
    }));
    (files, remarks)
}

/// Returns the message's text, with what the model needs to know about it.
fn text_for_model(
    message: &InboundMessage,
    replied: Option<&RepliedMessage>,
    is_main_session: bool,
    has_refused_content: bool,
    catalog: &Catalog,
    now: Timestamp,
) -> String {
    let late = message.written_at.filter(|at| (Timestamp::IMMEDIATELY..now - MISSED_AFTER).contains(at));
    let late = late.map(|at| format!("(Written earlier, {}.)\n", catalog.zone.show(at)));
    let quote = message.reply_to.as_ref().map(|quote| quote::describe(quote, replied, &catalog.zone));
    // In any chat but the owner's, the model has to be told who speaks.
    let speaker = (!is_main_session).then(|| format!("{}: ", message.sender_name.as_ref().unwrap_or(&message.sender)));
    let text = match message.is_forwarded {
        true => wrap_untrusted("a message that was forwarded to you", &message.text),
        false => message.text.clone(),
    };
    let refused = has_refused_content.then(|| "\n(It came with an attachment, which you cannot see.)".to_owned());
    [late, quote, speaker, Some(text), refused].into_iter().flatten().collect()
}

fn turn_request(turn: Turn, message: &InboundMessage, by: &Speaker, files: Vec<(File, bool)>) -> Request {
    let is_private_to_owner = message.is_direct_or_its_thread && by.is_owner;
    let turn = Turn {
        works_for_chat: turn.works_for_chat.filter(|_| !is_private_to_owner),
        shared_chat: turn.shared_chat.filter(|_| !is_private_to_owner),
        is_owners_chat: by.is_operator && by.is_private,
        ..turn
    };
    let chat_file = |(file, is_voice): &(File, bool)| ChatFile {
        attachment: file.attachment.clone(),
        is_voice: *is_voice,
        is_forwarded: message.is_forwarded,
    };
    let plan = Plan {
        alert: by.chat.clone().map(Audience::Route),
        files: files.iter().map(chat_file).collect(),
        ..Plan::for_turn(turn, by.chat.clone())
    };
    let run = NewRun { asked_by: Some(by.name.clone()), ..NewRun::new(Origin::Chat, plan) };
    Request::Turn(run.into(), files.into_iter().map(|(file, _)| file).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::{self, NOW};

    fn receive(agent: &str, channel: &str, message: InboundMessage) -> Option<AcceptedMessage> {
        let allow = vec!["1".to_owned(), "2".to_owned()];
        let policy = ListenPolicy { agent: agent.to_owned(), allow, owner: Some("1".to_owned()) };
        match policy.receive(channel, message, Fetched::default(), &fixtures::catalog(), NOW)? {
            ChatInput::Accepted(message) => Some(*message),
            _ => None,
        }
    }

    fn from(sender: &str, text: &str) -> InboundMessage {
        let [sender, address, text] = [sender, sender, text].map(str::to_owned);
        InboundMessage { sender, address, text, is_direct: true, ..InboundMessage::default() }
    }

    #[test]
    fn only_the_gateways_owner_in_private_has_a_turn_that_manages_every_job() {
        let in_group = InboundMessage { is_direct: false, address: "-5".to_owned(), ..from("1", "Hello") };
        for (agent, channel, message, is_operator, manages_jobs) in [
            (MAIN, "team", from("1", "Hello"), true, true),
            ("helper", "phone", from("1", "Hello"), true, true),
            ("helper", "team", from("1", "Hello"), false, false),
            (MAIN, "phone", from("2", "Hello"), false, false),
            (MAIN, "phone", in_group, true, false),
        ] {
            let AcceptedMessage { by, request, .. } = receive(agent, channel, message).unwrap();
            let Some(Request::Turn(run, _)) = request else { panic!("{request:?}") };
            assert_eq!(
                (by.is_operator, run.plan.turn().unwrap().manages_jobs()),
                (is_operator, manages_jobs),
                "{by:?}"
            );
        }
    }

    #[test]
    fn a_forward_is_never_a_command_and_a_button_is_never_a_turn() {
        let forward = InboundMessage { is_forwarded: true, ..from("1", "/run backup") };
        assert!(matches!(receive(MAIN, "phone", forward).unwrap().request, Some(Request::Turn(..))));
        assert!(receive(MAIN, "phone", InboundMessage { is_command_only: true, ..from("1", "Hello") }).is_none());
    }
}
