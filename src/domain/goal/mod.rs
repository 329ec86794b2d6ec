//! The rules for goals: how one is created, continued, evaluated and reported.
//!
//! A goal is an objective that an agent works on until the gateway has verified it or a limit stops it. Each turn that
//! the goal starts is called a segment.

pub mod actions;
pub mod budget;
pub mod evaluation;
pub mod evidence;
mod execution;
pub mod next;
mod outcome;
mod report;
mod request;
pub mod update;
mod verdict;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    actions::{GoalAction, GoalCommand},
    budget::{BudgetAmounts, CallRefusal, Caller, GoalBudget},
    execution::{Execution, ExecutionState, GoalAttempt, GoalWaitReason, ReplaySafety},
    next::{GoalFacts, GoalRun, GoalRunRole},
    outcome::RunEndFacts,
    request::NewGoal,
    update::{GoalState, GoalUpdate},
};
use super::{
    base::{id::GoalId, session_key::SessionKey},
    budget::spend::Cost,
    message::route::Route,
};
use crate::{calendar::Timestamp, domain::base::string_enum};

string_enum! {
    pub enum GoalStatus {
        Active = "active",
        Paused = "paused",
        Completed = "completed",
        Abandoned = "abandoned",
        Exhausted = "exhausted",
    }
}

impl GoalStatus {
    /// Returns whether the goal has not ended yet. A session has at most one open goal.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Active | Self::Paused)
    }
}

string_enum! {
    /// Why a goal is not active.
    pub enum GoalReason {
        Verified = "verified",
        Requested = "requested",
        /// Someone sent `/stop`, or cancelled one of the goal's runs.
        Stopped = "stopped",
        NoProgress = "no_progress",
        SegmentsFailed = "segments_failed",
        EvaluatorFailed = "evaluator_failed",
        CannotEvaluate = "cannot_evaluate",
        /// A config reload removed something that is needed to evaluate the goal or to enforce its budget.
        BadConfig = "bad_config",
        ProviderOutage = "provider_outage",
        /// A run was lost during an action whose outcome is unknown.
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
    /// Returns the name of the command-line flag that raises this limit.
    fn flag(self) -> &'static str {
        if self == Self::Deadline { "until" } else { self.as_str() }
    }
}

/// A goal's objective, status, progress and budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Goal {
    pub id: GoalId,
    pub objective: String,
    pub status: GoalStatus,
    pub reason: Option<GoalReason>,
    /// A readable explanation of `reason`.
    pub detail: Option<String>,
    pub agent: String,
    pub session: SessionKey,
    /// The folder that the goal works in. It is absent if the goal uses the agent's own workspace.
    pub workspace: Option<PathBuf>,
    pub creator: String,
    pub route: Option<Route>,
    pub follow_up: bool,
    pub checks: Vec<Check>,
    pub criteria: Vec<Criterion>,
    pub score: Option<f64>,
    /// What was still missing, according to the latest evaluation.
    pub gap: Option<String>,
    pub budget: GoalBudget,
    pub turns_used: i64,
    pub calls_used: i64,
    pub tokens_used: i64,
    pub cost_used: Option<Cost>,
    pub created_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    pub command: String,
    /// Whether the check passed in the latest evaluation. It is absent if the check was not run.
    pub passed: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Criterion {
    pub id: usize,
    pub text: String,
    pub added_by: String,
    pub passed: bool,
    /// The number of the recorded step that proves the criterion. `evidence` is the evaluator's comment on that step.
    pub step: Option<i64>,
    pub evidence: Option<String>,
}

string_enum! {
    pub enum GoalEventKind {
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
    pub kind: GoalEventKind,
    pub at: Timestamp,
    pub text: String,
}
