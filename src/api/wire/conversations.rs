//! The views of sessions as conversations, for a chat window.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        chat::display::TurnPart,
        message::{attachment::Attachment, outbox::Message},
        run::{Origin, Status},
    },
    store,
};

views! {
    pub struct ListedConversation from store::ListedConversation {
        pub session: SessionKey,
        pub title: String,
        /// When the latest turn began or ended, or the latest message came.
        pub active_at: Timestamp,
    }

    /// One page of a conversation, counted from its end.
    pub struct Conversation from store::Conversation {
        pub session: Session,
        pub title: String,
        /// Oldest first, with the turns that have not ended last. Those that failed or were stopped are included.
        pub turns: Vec<ConversationTurn> = each,
        /// What was sent for this conversation in the time of these turns, such as reminders and files.
        pub messages: Vec<Message>,
        /// The cursor of the page of earlier turns.
        pub next: Option<String>,
    }

    pub struct ConversationTurn from store::ConversationTurn {
        pub run: RunId,
        pub at: Timestamp,
        pub origin: Origin,
        /// The status is absent once the run has been pruned.
        pub status: Option<Status>,
        pub error: Option<String>,
        /// The message with which a person began the turn.
        pub said: Option<String>,
        /// Whether a goal began this turn by itself.
        pub follow_up: bool,
        /// What the model was told, if no person began the turn.
        pub opening: Option<String>,
        /// The files that came with the message.
        pub files: Vec<Attachment>,
        pub parts: Vec<TurnPart>,
        /// What the model had written when the turn was stopped or broke off.
        pub partial_text: Option<String>,
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationTitle {
    /// With null or an empty text, the conversation is titled by its first message.
    pub title: Option<String>,
}
