//! The request and response bodies that are not plain domain types. Their field names are part of the public API.

#[macro_use]
pub mod view;

mod conversations;
mod gateway;
mod goals;
mod jobs;
mod mcp;
mod overview;
mod recall;
mod run_query;
mod runs;
mod sessions;
mod steps;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    conversations::*, gateway::*, goals::*, jobs::*, mcp::*, overview::*, recall::*, run_query::*, runs::*,
    sessions::*, steps::*,
};
pub use crate::store::Page;
use crate::{
    calendar::TimeDelta,
    domain::{
        base::{OPERATOR, id::MessageId, session_key::SessionKey},
        budget::spend::UsageGrouping,
        goal::BudgetAmounts,
        job::spec::CommandLine,
        message::outbox::MessageStatus,
        run::{UpdatePolicy, resolution::Resolution},
    },
};

#[derive(Serialize, JsonSchema)]
pub struct AgentView {
    pub name: String,
    pub model: Option<String>,
    /// True for an outside agent, which needs no model.
    pub acp: bool,
    /// The name of the agent's heartbeat job, if it has one.
    pub heartbeat: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignedIn {
    pub account: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendText {
    pub text: String,
    pub to: Option<String>,
    /// Files that have been uploaded to `/files`. With one, the text may be empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<UploadedFile>,
}

/// A file that has been uploaded. The answer to the upload can be passed as it is.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UploadedFile {
    pub name: String,
    pub hash: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// An option's text or number, or any other answer.
    pub text: String,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    pub text: String,
    pub session: Option<String>,
    /// Files that have been uploaded to `/files`. With one, the text may be empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<UploadedFile>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wake {
    pub text: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplaceScratch {
    pub text: String,
    /// The expected revision. The request fails if the scratch is at another one.
    pub revision: Option<i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requester {
    pub asked_by: Option<String>,
}

impl Requester {
    pub fn name(self) -> String {
        self.asked_by.unwrap_or_else(|| OPERATOR.to_owned())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct AllQuery {
    #[serde(default)]
    pub all: bool,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default)]
pub struct UsageQuery {
    /// Group by day, job, agent or model
    #[arg(long, default_value_t = UsageQuery::default().by, value_name = "WHAT")]
    pub by: UsageGrouping,
    /// How many days to cover, including today
    #[arg(long, default_value_t = UsageQuery::default().days, value_name = "N")]
    pub days: u16,
}

impl Default for UsageQuery {
    fn default() -> Self {
        Self { by: UsageGrouping::Day, days: 30 }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CommandReply {
    pub text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    pub run: CommandLine,
    pub cwd: Option<PathBuf>,
    pub timeout: Option<TimeDelta>,
    pub to: Option<String>,
    pub notify: Option<UpdatePolicy>,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub notify: UpdatePolicy,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    pub resolution: Resolution,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResetSession {
    pub session: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SessionReset {
    pub session: SessionKey,
    pub turns_forgotten: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddCriterion {
    pub text: String,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeGoal {
    pub note: Option<String>,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendGoal {
    #[serde(default)]
    pub budget: BudgetAmounts,
    pub asked_by: Option<String>,
}

/// Selects the undelivered messages to retry or dismiss.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageSelection {
    /// Select only messages to this route, or to any address of this channel.
    pub route: Option<String>,
    /// Select only messages with this status: failed, unknown or pending.
    pub status: Option<MessageStatus>,
}

/// Says which messages in the inbox to mark, and how.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MarkMessages {
    Read(Vec<MessageId>),
    Unread(Vec<MessageId>),
    /// Marks this message and all earlier ones as read.
    ReadUntil(MessageId),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UpdatedCount {
    pub count: i64,
}
