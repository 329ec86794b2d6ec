//! A goal: an objective that is pursued in segments, until the gateway has seen proof or a limit stops it.

mod allowance;
pub mod evaluation;
pub mod evidence;
mod execution;
mod orders;
mod outcome;
mod pursuit;
mod report;
mod request;
mod steering;
mod verdict;

use std::path::PathBuf;

pub use allowance::{Allowance, Amounts, Caller, Refusal};
pub use execution::{Execution, GoalAttempt, Hold, ReplaySafety, State};
pub use orders::{GoalCommand, Order};
pub use outcome::Record;
pub use pursuit::{Awaited, Course, Pursuit};
pub use request::{GoalKeys, NewGoal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use steering::{Facts, GoalRun, Part};

use super::{id::GoalId, route::Route, session::SessionKey, spend::Cost, words};
use crate::calendar::Moment;

words! {
    pub enum GoalStatus {
        Active = "active",
        Paused = "paused",
        Completed = "completed",
        Abandoned = "abandoned",
        Exhausted = "exhausted",
    }
}

impl GoalStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Active | Self::Paused)
    }
}

words! {
    /// Why a goal is not active.
    pub enum GoalReason {
        Verified = "verified",
        Requested = "requested",
        /// By `/stop`, or by the cancel of one of its runs.
        Stopped = "stopped",
        NoProgress = "no_progress",
        SegmentsFailed = "segments_failed",
        EvaluatorFailed = "evaluator_failed",
        CannotEvaluate = "cannot_evaluate",
        /// A reload took away what judges or limits it.
        BadConfig = "bad_config",
        ProviderOutage = "provider_outage",
        /// By an effect that may or may not have happened.
        Blocked = "blocked",
        Lost = "lost",
        Turns = "turns",
        Calls = "calls",
        Tokens = "tokens",
        Cost = "cost",
        Deadline = "deadline",
    }
}

impl GoalReason {
    /// The flag that raises this budget.
    fn flag(self) -> &'static str {
        if self == Self::Deadline { "until" } else { self.word() }
    }
}

/// As people and programs see it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Goal {
    pub id: GoalId,
    pub objective: String,
    pub status: GoalStatus,
    pub reason: Option<GoalReason>,
    /// The reason in words.
    pub detail: Option<String>,
    pub agent: String,
    pub session: SessionKey,
    /// Absent where it is the agent's own.
    pub workspace: Option<PathBuf>,
    pub creator: String,
    pub route: Option<Route>,
    pub follow_up: bool,
    pub checks: Vec<Check>,
    pub criteria: Vec<Criterion>,
    pub score: Option<f64>,
    /// What the latest evaluation found missing.
    pub gap: Option<String>,
    pub budget: Allowance,
    pub turns_used: i64,
    pub calls_used: i64,
    pub tokens_used: i64,
    pub cost_used: Option<Cost>,
    pub created_at: Moment,
    pub ended_at: Option<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "GoalCheck")]
pub struct Check {
    pub command: String,
    /// Absent where the latest evaluation did not get to it.
    pub passed: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Criterion {
    pub id: usize,
    pub text: String,
    pub added_by: String,
    pub passed: bool,
    /// The recorded step that shows it, and the evaluator's words on that.
    pub step: Option<i64>,
    pub evidence: Option<String>,
}

words! {
    pub enum Happening {
        Created = "created",
        CriterionAdded = "criterion_added",
        Evaluated = "evaluated",
        FollowupInjected = "followup_injected",
        Paused = "paused",
        Resumed = "resumed",
        Completed = "completed",
        Exhausted = "exhausted",
        Abandoned = "abandoned",
        Extended = "extended",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoalEvent {
    pub seq: i64,
    pub kind: Happening,
    pub at: Moment,
    pub text: String,
}
