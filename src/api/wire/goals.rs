//! The views of goals.

use std::path::PathBuf;

use super::ToolRecord;
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            id::{GoalId, RunId},
            session_key::SessionKey,
        },
        budget::spend::Cost,
        goal::{self, Execution, GoalReason, GoalStatus, evidence},
        message::route::Route,
    },
    store,
};

/// A goal that has just been set.
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct GoalSet {
    #[serde(flatten)]
    pub detail: GoalDetail,
    /// What the checks lacked when they were tried in the sandbox, and which key gives it.
    #[serde(default)]
    pub warnings: Vec<String>,
}

views! {
    pub struct GoalView from store::GoalView {
        #[serde(flatten)]
        pub goal: Goal,
        pub execution: Execution,
    }

    pub struct GoalDetail from store::GoalDetail {
        #[serde(flatten)]
        pub view: GoalView,
        /// The agent's latest answer.
        pub answer: String,
        pub evidence: Vec<Evidence> = each,
    }

    pub struct Evidence from evidence::Evidence {
        /// The number of the step, counted across all of the goal's runs.
        pub step: i64,
        pub run: RunId,
        #[serde(flatten)]
        pub record: ToolRecord,
    }
}

reversible_views! {
    /// A goal's objective, status, progress and budget.
    pub struct Goal from goal::Goal {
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
        pub checks: Vec<GoalCheck> = each,
        pub criteria: Vec<Criterion> = each,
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

    pub struct GoalCheck from goal::Check {
        pub command: String,
        /// Whether the check passed in the latest evaluation. It is absent if the check was not run.
        pub passed: Option<bool>,
    }

    pub struct Criterion from goal::Criterion {
        pub id: usize,
        pub text: String,
        pub added_by: String,
        pub passed: bool,
        /// The number of the recorded step that proves the criterion. `evidence` is the evaluator's comment on that
        /// step.
        pub step: Option<i64>,
        pub evidence: Option<String>,
    }

    pub struct GoalBudget from goal::GoalBudget {
        pub turns: i64,
        pub calls: i64,
        pub tokens: Option<i64>,
        pub cost: Option<Cost>,
        pub until: Option<Timestamp>,
    }
}
