//! The rules of `recall`, which searches notes, transcripts and past results.
//!
//! Each note, turn and result is a **document**, and is cut into **passages** of about a paragraph. A search ranks
//! passages, and looks only in the **scopes** that its turn's audience may see.

pub mod documents;
pub mod hits;
pub mod ids;
mod passages;
pub mod ranking;
pub mod scope;
pub mod words;

use serde::{Deserialize, Serialize};

use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey, string_enum},
        message::route::Route,
    },
};

/// How many passages a search returns, unless it asks for another number.
pub const DEFAULT_LIMIT: usize = 25;
/// How many passages a search returns at most. Each is checked against the store.
pub const MAX_LIMIT: usize = 1000;

string_enum! {
    /// What a document is.
    pub enum Kind {
        Notes = "notes",
        Chats = "chats",
        Results = "results",
    }
}

string_enum! {
    pub enum Speaker {
        User = "user",
        Agent = "agent",
    }
}

/// What a search asks for.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Any text. If it is blank, the search lists the range of time from its start.
    pub query: String,
    pub kind: Option<Kind>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub only_trusted: bool,
    pub offset: usize,
    pub limit: usize,
}

impl Search {
    pub fn is_listing(&self) -> bool {
        self.query.trim().is_empty() && (self.since.is_some() || self.until.is_some())
    }

    /// Returns whether a document from one of the range's days lies in the range. A note counts for its whole day.
    pub fn covers(&self, kind: Kind, at: Timestamp) -> bool {
        kind == Kind::Notes || self.since.is_none_or(|since| since <= at) && self.until.is_none_or(|until| at <= until)
    }
}

/// A row of the store that a document was made from. Its run's id shows whether `seq` still means the same row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    pub run: RunId,
}

/// Where a document comes from. `chat` is the chat that its turn worked for, if others than the owner read that chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Note { folder: String, path: String },
    Turn { record: Record, session: SessionKey, chat: Option<Route> },
    Result { record: Record, agent: String, job: Option<String>, chat: Option<Route>, is_guest: bool },
}

impl Source {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Note { .. } => Kind::Notes,
            Self::Turn { .. } => Kind::Chats,
            Self::Result { .. } => Kind::Results,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Note { .. } => None,
            Self::Turn { record, .. } | Self::Result { record, .. } => Some(record),
        }
    }

    /// Returns the name that people and models are shown, such as `memory/2027-03-14.md` or `job brief`.
    pub fn name(&self) -> String {
        match self {
            Self::Note { path, .. } => path.clone(),
            Self::Turn { session, .. } => format!("session {session}"),
            Self::Result { job: Some(job), .. } => format!("job {job}"),
            Self::Result { record, .. } => format!("task {}", record.run),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Document {
    pub source: Source,
    pub at: Timestamp,
    pub passages: Vec<Passage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    pub text: String,
    /// The Markdown heading that the passage stands under. Its words find the passage too.
    pub heading: String,
    pub speaker: Option<Speaker>,
    /// Whether it is outside text, or a model wrote it after reading some. A note's mark is read at each search.
    pub is_exposed: bool,
}

/// How much of the store's history has been read into the index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadPosition {
    pub last_turn: Option<Record>,
    pub last_run: Option<Record>,
    /// The `seq` of each run up to `last_run` that had not ended yet.
    pub open_runs: Vec<i64>,
}
