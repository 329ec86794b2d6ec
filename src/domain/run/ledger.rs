//! A run as the ledger shows it to users, including whether its result was delivered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Origin, Status, UpdatePolicy, display::ShownAs, end::Reason, handover::Handover, parking::WaitsFor,
    resolution::Resolution,
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            id::{GoalId, RunId},
            session_key::SessionKey,
            string_enum,
        },
        budget::spend::Cost,
        message::{outbox::MessageStatus, route::Route},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: RunId,
    pub origin: Origin,
    pub job: Option<String>,
    /// Whether this is a dry run, which holds back every write, command and send.
    #[serde(default)]
    pub dry_run: bool,
    pub goal: Option<GoalId>,
    pub agent: Option<String>,
    pub session: Option<SessionKey>,
    pub route: Option<Route>,
    pub status: Status,
    pub reason: Option<Reason>,
    /// The word to show for the run. It tells a quiet run, a heartbeat's alert and a silence from other runs.
    #[serde(default)]
    pub shown_as: ShownAs,
    /// One line on what came of the run, or on what it waits for.
    #[serde(default)]
    pub summary: String,
    /// Whether the run has ended, and its job can be given its event again.
    #[serde(default)]
    pub can_replay: bool,
    pub due_at: Option<Timestamp>,
    /// The number of slots that this entry covers, from `due_at` to `last_due_at`.
    pub count: i64,
    pub last_due_at: Option<Timestamp>,
    pub created_at: Timestamp,
    /// A queued or waiting run does not start before this time.
    pub not_before: Option<Timestamp>,
    pub waits_for: Option<WaitsFor>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub delivery: DeliveryStatus,
    pub outcome: Option<RunOutcome>,
    pub asked_by: Option<String>,
    /// The turn that started this run.
    pub parent: Option<RunId>,
    pub notify: UpdatePolicy,
    /// The tokens that the run used. For the first run of a series, this includes the tokens of its subagents.
    pub tokens: i64,
    pub cost: Option<Cost>,
    /// How a person resolved the run after it was lost. `continued_by` names the run that continued it.
    pub resolution: Option<Resolution>,
    pub continued_by: Option<RunId>,
}

impl Run {
    /// Returns the name of the run's job, or its origin if it has no job.
    pub fn label(&self) -> &str {
        self.job.as_deref().unwrap_or(self.origin.as_str())
    }
}

string_enum! {
    /// The delivery status of a run's result.
    pub enum DeliveryStatus {
        None = "none",
        Pending = "pending",
        /// The result is waiting for a turn of the agent that started the task.
        SessionQueued = "session_queued",
        Delivered = "delivered",
        Failed = "failed",
        Unknown = "unknown",
        /// A person gave up on delivering the result.
        Dismissed = "dismissed",
    }
}

string_enum! {
    /// The overall outcome of a run that succeeded, taking the delivery of its result into account.
    pub enum RunOutcome {
        Succeeded = "succeeded",
        /// The result could not be delivered or handed over.
        Blocked = "blocked",
        /// A person gave up on delivering the result.
        Dismissed = "dismissed",
    }
}

impl DeliveryStatus {
    /// Returns the worst status among a run's messages and its handover.
    pub fn of(messages: &[MessageStatus], handover: Option<Handover>) -> Self {
        let of_message = |message: &MessageStatus| match message {
            MessageStatus::Pending | MessageStatus::Sending => Self::Pending,
            MessageStatus::Delivered => Self::Delivered,
            MessageStatus::Failed => Self::Failed,
            MessageStatus::Dismissed => Self::Dismissed,
            MessageStatus::Unknown => Self::Unknown,
        };
        let of_handover = |handover| match handover {
            Handover::Queued => Self::SessionQueued,
            Handover::Taken => Self::Delivered,
            Handover::Blocked => Self::Failed,
            Handover::Dismissed => Self::Dismissed,
        };
        let statuses: Vec<_> = messages.iter().map(of_message).chain(handover.map(of_handover)).collect();
        let worst_first =
            [Self::Unknown, Self::Failed, Self::Pending, Self::SessionQueued, Self::Dismissed, Self::Delivered];
        worst_first.into_iter().find(|delivery| statuses.contains(delivery)).unwrap_or(Self::None)
    }
}

impl RunOutcome {
    /// Returns `None` unless the run succeeded.
    pub fn of(status: Status, messages: &[MessageStatus], handover: Option<Handover>) -> Option<Self> {
        let is_blocked = messages.contains(&MessageStatus::Failed) || handover == Some(Handover::Blocked);
        let is_dismissed = messages.contains(&MessageStatus::Dismissed) || handover == Some(Handover::Dismissed);
        (status == Status::Succeeded).then_some(match (is_blocked, is_dismissed) {
            (true, _) => Self::Blocked,
            (_, true) => Self::Dismissed,
            _ => Self::Succeeded,
        })
    }
}
