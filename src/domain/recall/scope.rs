//! Decides who may recall what. A document is filed under some scopes, an audience may see some scopes, and a search
//! finds the document only if the two have a scope in common.

use super::{Kind, Source};
use crate::domain::{
    agent::tool::Tool,
    base::{
        session_key::{MAIN, SessionKey},
        text::digest,
    },
    message::route::Route,
    run::plan::Turn,
};

/// A **shelf**, or a part of one. A shelf holds a folder's notes, an agent's transcripts or an agent's results.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub kind: Kind,
    holder: String,
    part: Option<String>,
}

impl Scope {
    pub fn folder(folder: &str) -> Self {
        Self::whole(Kind::Notes, folder)
    }

    fn whole(kind: Kind, holder: &str) -> Self {
        Self { kind, holder: holder.to_owned(), part: None }
    }

    fn chat(kind: Kind, agent: &str, chat: &Route) -> Self {
        Self { part: Some(format!("chat {chat}")), ..Self::whole(kind, agent) }
    }

    fn session(session: &SessionKey) -> Self {
        Self { part: Some(format!("session {session}")), ..Self::whole(Kind::Chats, session.parts().0) }
    }

    fn guest_job(agent: &str, job: &str) -> Self {
        Self { part: Some(format!("guest {job}")), ..Self::whole(Kind::Results, agent) }
    }

    pub fn shelf(&self) -> String {
        format!("{} {}", self.kind, self.holder)
    }

    /// Returns the single word that stands for the part in the index, or `None` for a whole shelf. It ends in a digit,
    /// so no stemmer shortens it.
    pub fn part_word(&self) -> Option<String> {
        self.part.as_ref().map(|part| digest(part) + "0")
    }
}

impl Source {
    /// Returns the document's shelf, followed by the parts of it that the document is in.
    pub fn scopes(&self) -> Vec<Scope> {
        let (agent, chat, own) = match self {
            Self::Note { folder, .. } => return vec![Scope::folder(folder)],
            Self::Turn { session, chat, .. } => (session.parts().0, chat, Some(Scope::session(session))),
            Self::Result { agent, job, chat, is_guest, .. } => {
                (agent.as_str(), chat, job.as_ref().filter(|_| *is_guest).map(|job| Scope::guest_job(agent, job)))
            }
        };
        let of_chat = chat.as_ref().map(|chat| Scope::chat(self.kind(), agent, chat));
        [Some(Scope::whole(self.kind(), agent)), of_chat, own].into_iter().flatten().collect()
    }
}

/// What the people for whom a search is made may see.
#[derive(Clone, Debug)]
pub struct Audience {
    /// The scopes of transcripts and results.
    pub history: Vec<Scope>,
    /// Whether it may see the notes of the folder that it works in.
    pub sees_notes: bool,
    chat: Option<Route>,
}

impl Audience {
    /// The owner sees everything of the agent's.
    pub fn owner_of(agent: &str) -> Self {
        let history = [Kind::Chats, Kind::Results].map(|kind| Scope::whole(kind, agent)).to_vec();
        Self { history, sees_notes: true, chat: None }
    }

    /// A guest sees only what its own job and session have done before, and a chat with others only what it has done.
    pub fn of_turn(turn: &Turn, job: Option<&str>) -> Self {
        let (agent, chat) = (&turn.agent, turn.works_for_chat.clone());
        let own_session = turn.persistent_session().filter(|session| session.parts().1 != MAIN).map(Scope::session);
        let history = match &chat {
            _ if turn.is_guest => own_session.into_iter().chain(job.map(|job| Scope::guest_job(agent, job))).collect(),
            Some(chat) => {
                let of_chat = [Kind::Chats, Kind::Results].map(|kind| Scope::chat(kind, agent, chat));
                let is_the_chats = |_: &Scope| turn.persistent_session().is_some_and(SessionKey::is_chat);
                of_chat.into_iter().chain(own_session.filter(is_the_chats)).collect()
            }
            None => Self::owner_of(agent).history,
        };
        let [asks_to_read, asks_to_recall] = [Tool::Read, Tool::Recall].map(|tool| turn.approve.has(tool.as_str()));
        Self { history, sees_notes: !turn.is_guest && (asks_to_recall || !asks_to_read), chat }
    }

    /// Returns whether `source` is from a chat with people other than this audience, whose words are outside text here.
    pub fn is_stranger_to(&self, source: &Source) -> bool {
        match source {
            Source::Turn { chat, .. } | Source::Result { chat, .. } => chat.is_some() && *chat != self.chat,
            Source::Note { .. } => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{base::id::RunId, fixtures, recall::Record, run::plan::TurnRequest};

    fn sources() -> Vec<(&'static str, Source)> {
        let record = || Record { seq: 1, run: RunId::random() };
        let turn = |session: &str, chat: Option<&str>| Source::Turn {
            record: record(),
            session: SessionKey::named(session, MAIN),
            chat: chat.map(Route::from),
        };
        let result = |job: &str, chat: Option<&str>, is_guest| Source::Result {
            record: record(),
            agent: MAIN.to_owned(),
            job: Some(job.to_owned()),
            chat: chat.map(Route::from),
            is_guest,
        };
        vec![
            ("main", turn("main", None)),
            ("support", turn("support", None)),
            ("group", turn("phone:-1", Some("phone:-1"))),
            ("topic", turn("phone:-1/7", Some("phone:-1"))),
            ("private-topic", turn("phone:-1/8", None)),
            ("friend", turn("phone:2", Some("phone:2"))),
            ("coder", turn("coder/main", None)),
            ("brief", result("brief", None, false)),
            ("groups-job", result("quiz", Some("phone:-1"), false)),
            ("hook", result("hook", None, true)),
        ]
    }

    #[test]
    fn each_audience_sees_only_its_own() {
        let owners = "main support group topic private-topic friend brief groups-job hook";
        for (session, chat, is_guest, job, seen, sees_notes) in [
            (Some("main"), None, false, None, owners, true),
            (None, None, false, Some("brief"), owners, true),
            (Some("phone:-1/7"), Some("phone:-1"), false, None, "group topic groups-job", true),
            (None, Some("phone:-1"), false, Some("quiz"), "group topic groups-job", true),
            (Some("support"), Some("phone:2"), false, None, "friend", true),
            (Some("coder/main"), None, false, None, "coder", true),
            (None, None, true, Some("hook"), "hook", false),
            (Some("main"), None, true, Some("hook"), "hook", false),
            (Some("support"), None, true, None, "support", false),
            // A guest's job may have the name that one of the owner's jobs had.
            (None, None, true, Some("brief"), "", false),
        ] {
            let session = session.map(|session| SessionKey::named(session, MAIN));
            let turn = Turn {
                agent: session.as_ref().map_or(MAIN, |session| session.parts().0).to_owned(),
                remembers: session.is_some(),
                session,
                works_for_chat: chat.map(Route::from),
                is_guest,
                ..fixtures::catalog().session_turn(MAIN, MAIN, TurnRequest::Events)
            };
            let audience = Audience::of_turn(&turn, job);
            let is_seen = |source: &Source| source.scopes().iter().any(|scope| audience.history.contains(scope));
            let found: Vec<_> = sources().into_iter().filter(|(_, source)| is_seen(source)).map(|it| it.0).collect();
            assert_eq!((found.join(" ").as_str(), audience.sees_notes), (seen, sees_notes), "{turn:?}");
        }
    }
}
