//! The views of sessions and their transcripts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        message::attachment::Attachment,
        run::{
            Origin, Status,
            turn::{
                conversation::{self, Omission},
                window,
            },
        },
    },
    store,
};

views! {
    pub struct Session from store::Session {
        pub session: SessionKey,
        pub turns: i64,
        /// The number of turns that the summary covers.
        pub summarised: i64,
        pub last_turn_at: Option<Timestamp>,
        /// The turn that currently occupies the session. A session runs one turn at a time.
        pub busy_with: Option<RunId>,
        pub tombstoned_by: Option<RunId>,
        pub in_doubt: Option<RunId>,
    }

    pub struct SessionDetail from store::SessionDetail {
        #[serde(flatten)]
        pub session: Session,
        pub summary: Option<String>,
        /// The latest turns, oldest first.
        pub transcript: Vec<PastTurn> = each,
        /// The turns that have not ended, and the recent chat turns that ended without adding anything to the
        /// transcript.
        pub unfinished: Vec<UnfinishedTurn> = each,
    }

    pub struct UnfinishedTurn from store::UnfinishedTurn {
        pub at: Timestamp,
        pub status: Status,
        pub error: Option<String>,
        #[serde(flatten)]
        pub exchange: Exchange,
    }

    pub struct PastTurn from window::PastTurn {
        pub number: i64,
        pub at: Timestamp,
        #[serde(flatten)]
        pub exchange: Exchange,
    }

    /// One turn in a session's transcript.
    pub struct Exchange from conversation::Exchange {
        pub run: RunId,
        pub origin: Origin,
        /// The message with which a person started the turn. The first of `entries` also contains it, along with
        /// everything else that the model was told.
        pub said: Option<String>,
        /// Whether a goal started this turn by itself, without a request from a person.
        pub follow_up: bool,
        pub entries: Vec<Entry> = each,
        /// The part of this turn that is omitted from later requests, keyed by the name of the model.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub omitted: BTreeMap<String, Omission>,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    User(String),
    /// A file that came with the message before it.
    File(Attachment),
    Assistant(Reply),
    Tool {
        call: String,
        name: String,
        text: String,
    },
}

impl From<conversation::Entry> for Entry {
    fn from(entry: conversation::Entry) -> Self {
        match entry {
            conversation::Entry::User(text) => Self::User(text),
            conversation::Entry::File(file) => Self::File(file),
            conversation::Entry::Assistant(reply) => Self::Assistant(reply.into()),
            conversation::Entry::Tool { call, name, text } => Self::Tool { call, name, text },
        }
    }
}

impl From<Entry> for conversation::Entry {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::User(text) => Self::User(text),
            Entry::File(file) => Self::File(file),
            Entry::Assistant(reply) => Self::Assistant(reply.into()),
            Entry::Tool { call, name, text } => Self::Tool { call, name, text },
        }
    }
}
