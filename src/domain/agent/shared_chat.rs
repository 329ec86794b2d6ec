//! Which chats are kept apart from the owner's memory, and the folder that each of them works in.

use crate::domain::{
    catalogue::Catalogue,
    route::Route,
    session::{MAIN, SessionKey},
    text::digest,
};

/// The folder in an agent's workspace that holds one folder for each shared chat.
pub const SHARED_CHATS: &str = "shared-chats";
/// What a shared chat reads in its agent's workspace, and cannot change.
pub const LENT_TO_SHARED_CHATS: [&str; 2] = ["AGENTS.md", "skills"];
/// Leaves room for the digest within the 255 bytes of a file's name.
const MAX_READABLE_CHARS: usize = 100;

/// What the config says of a channel that listens.
#[derive(Clone, Debug)]
pub struct ListenerEntry {
    pub agent: String,
    /// It hears only one person, or sends to the direct chat of one whom it hears.
    pub is_personal: bool,
    /// The addresses of the chats that only the owner can read.
    pub private_chats: Vec<String>,
}

impl Catalogue {
    /// The chat that `session` belongs to, if others than the owner can read it and its agent also serves the owner.
    /// A thread counts as the chat that it is in.
    pub fn shared_chat(&self, session: &SessionKey) -> Option<Route> {
        let (agent, name) = session.parts();
        let (channel, address) = name.split_once(':')?;
        let chat = address.split('/').next().unwrap_or(address);
        let listener = self.routes.channels.get(channel).and_then(|channel| channel.listener.as_ref());
        let private_chats = listener.map_or(&[][..], |listener| &listener.private_chats);
        let is_private = private_chats.iter().any(|private| private == chat || private == address);
        (!is_private && self.serves_the_owner(agent)).then(|| Route::new(channel, chat))
    }

    /// An agent that only a team talks to has nothing private in its workspace, so all of its chats work there.
    fn serves_the_owner(&self, agent: &str) -> bool {
        let is_the_owners = |name: &str, listener: &ListenerEntry| {
            listener.agent == agent && (listener.is_personal || self.routes.owner.route.channel() == name)
        };
        let mut channels = self.routes.channels.iter();
        agent == MAIN
            || self.has_a_heartbeat(agent)
            || channels.any(|(name, entry)| entry.listener.iter().any(|listener| is_the_owners(name, listener)))
    }
}

/// Relative to the agent's workspace. The digest keeps apart the chats whose readable names are the same.
pub fn folder_of(chat: &Route) -> String {
    let chat = chat.to_string();
    let readable = chat.chars().take(MAX_READABLE_CHARS).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{SHARED_CHATS}/{}-{}", String::from_iter(readable), digest(&chat))
}
