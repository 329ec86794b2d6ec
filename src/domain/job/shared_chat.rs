//! Decides which chats are isolated from the owner's memory, and which folder each of those chats works in.

use super::catalog::Catalog;
use crate::domain::{
    base::{
        session_key::{MAIN, SessionKey},
        text::digest,
    },
    message::route::{ListenerEntry, Route},
};

/// The folder in an agent's workspace that holds one folder for each shared chat.
pub const SHARED_CHATS: &str = "shared-chats";
/// The paths in the agent's workspace that a shared chat can read but not change. `USER.md` and `TOOLS.md` are not
/// among them, because they describe the owner and the owner's machines.
pub const SHARED_CHAT_READ_ONLY_PATHS: [&str; 5] = ["AGENTS.md", "SOUL.md", "IDENTITY.md", "skills", ".agents/skills"];
/// Limits the readable part of a folder's name, to leave room for the digest within the 255 bytes of a file name.
const MAX_READABLE_CHARS: usize = 100;

impl Catalog {
    /// Returns the chat that `session` belongs to, if people other than the owner can read it. A thread counts as the
    /// chat that contains it.
    pub fn chat_with_others(&self, session: &SessionKey) -> Option<Route> {
        let (channel, address) = session.parts().1.split_once(':')?;
        let chat = address.split('/').next().unwrap_or(address);
        (!self.is_listed_as_private(&Route::new(channel, address))).then(|| Route::new(channel, chat))
    }

    /// Returns the session's chat with others, if its agent also serves the owner.
    pub fn shared_chat(&self, session: &SessionKey) -> Option<Route> {
        self.chat_with_others(session).filter(|_| self.serves_owner(session.parts().0))
    }

    /// Returns whether the channel's `private_chats` has this chat, or the chat that contains this thread.
    pub fn is_listed_as_private(&self, route: &Route) -> bool {
        let listener = self.routes.channels.get(route.channel()).and_then(|channel| channel.listener.as_ref());
        let mut private_chats = listener.into_iter().flat_map(|listener| &listener.private_chats);
        private_chats.any(|private| private == route.chat() || private == route.address())
    }

    /// Returns whether the agent also works for the owner personally. An agent that only a team talks to has nothing
    /// private in its workspace, so all of its chats can work there.
    fn serves_owner(&self, agent: &str) -> bool {
        let is_owners = |name: &str, listener: &ListenerEntry| {
            listener.agent == agent && (listener.is_personal || self.routes.owner.route.channel() == name)
        };
        let mut channels = self.routes.channels.iter();
        agent == MAIN
            || self.has_heartbeat(agent)
            || channels.any(|(name, entry)| entry.listener.iter().any(|listener| is_owners(name, listener)))
    }
}

/// Returns a shared chat's folder, relative to the agent's workspace. The digest distinguishes chats whose readable
/// names are the same.
pub fn folder_of(chat: &Route) -> String {
    let chat = chat.to_string();
    let readable = chat.chars().take(MAX_READABLE_CHARS).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{SHARED_CHATS}/{}-{}", String::from_iter(readable), digest(&chat))
}
