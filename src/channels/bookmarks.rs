//! The read position for services that do not queue messages for a disconnected listener. It records the last message
//! of each chat, so that the listener can catch up from the chat's history.

use serde::{Deserialize, Serialize};

use super::{Failure, InboundSink};
use crate::domain::chat::InboundMessage;

/// The most chats that have a bookmark. Each bookmark costs one request at every connection.
const MAX_BOOKMARKS: usize = 30;

/// The bookmarks, with the chat in which an allowed sender wrote most recently first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bookmarks(pub Vec<Bookmark>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// The chat's id in the form that the service's history API takes.
    pub chat: String,
    pub last: String,
    pub is_direct: bool,
}

impl Bookmarks {
    pub fn parse(position: Option<&str>) -> Self {
        position.and_then(|position| serde_json::from_str(position).ok()).unwrap_or_default()
    }

    /// Advances the bookmarks past `seen`, which is oldest first, and commits its messages to `sink`. A chat gets a
    /// bookmark when an allowed sender writes in it. The bookmark then moves past every message, including the bot's
    /// own and those of strangers, so that no message is read twice.
    pub async fn advance_and_commit(
        &mut self,
        seen: Vec<(Bookmark, Option<InboundMessage>)>,
        sink: &dyn InboundSink,
    ) -> Result<(), Failure> {
        let mut messages = Vec::new();
        for (mut bookmark, message) in seen {
            let old = self.0.iter().position(|old| old.chat == bookmark.chat);
            // Ids grow with time. A service may redeliver an old message, which must not move the bookmark back.
            if let Some(old) = old
                .map(|at| &self.0[at])
                .filter(|old| (old.last.len(), &old.last) > (bookmark.last.len(), &bookmark.last))
            {
                bookmark = old.clone();
            }
            match (message.as_ref().is_some_and(|message| sink.allows(&message.sender)), old) {
                (true, _) => {
                    self.0.retain(|old| old.chat != bookmark.chat);
                    self.0.insert(0, bookmark);
                    self.0.truncate(MAX_BOOKMARKS);
                }
                (false, Some(at)) => self.0[at] = bookmark,
                (false, None) => {}
            }
            messages.extend(message);
        }
        self.commit(messages, sink).await
    }

    /// Commits messages without moving a bookmark, as for a button's press, which is in no chat's history.
    pub async fn commit(&self, messages: Vec<InboundMessage>, sink: &dyn InboundSink) -> Result<(), Failure> {
        sink.commit(messages, serde_json::json!(self).to_string()).await
    }
}

/// Turns a failure about the chat into `None` and a warning. A history that is unreadable because the bot has left that
/// chat must not stop the listener from reading the other chats.
pub fn ignore_chat_error<T>(history: Result<T, Failure>, chat: &str) -> Result<Option<T>, Failure> {
    match history {
        Err(failure) if failure.is_chat_error => {
            tracing::warn!(
                chat,
                error = %failure.error,
                "cannot read what was missed in the chat {chat}: {}",
                failure.error
            );
            Ok(None)
        }
        history => history.map(Some),
    }
}
