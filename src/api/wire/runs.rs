//! The views of runs, of the approvals that they wait for, and of what they have used.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Step;
use crate::{
    calendar::Timestamp,
    domain::{
        agent::approval::{self, ApprovalStatus},
        base::{
            id::{ApprovalId, RunId},
            session_key::SessionKey,
        },
        budget::spend::Cost,
        job::JobChange,
        message::outbox::Message,
        run::{Status, attempt::Attempt, dry_run, input, ledger::Run, output::chunks::Chunk},
    },
    store,
};

/// One page of what a run's commands have printed.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunOutput {
    pub run: RunId,
    pub status: Status,
    pub items: Vec<Chunk>,
    /// The cursor of the following page. It is null on the last page, which has no items.
    pub next: Option<String>,
}

/// An event in the stream of a run's output.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum OutputEvent {
    /// The first event, with the cursor at which the stream begins.
    Start {
        run: RunId,
        cursor: String,
    },
    Output(Chunk),
    /// The last event. A stream that stops without it is to be resumed from the latest cursor.
    End {
        run: Box<RunDetail>,
    },
}

views! {
    pub struct RunDetail from store::RunDetail {
        #[serde(flatten)]
        pub run: Run,
        pub input: Option<Input> = optional,
        pub attempts: Vec<Attempt>,
        pub steps: Vec<Step> = each,
        pub messages: Vec<Message>,
        /// The names of the variables that were given to this run by hand.
        #[serde(default)]
        pub env: Vec<String>,
        /// What a dry run has held back so far. Any other run has null.
        pub held_back: Option<HeldBack> = optional,
        /// For a lost run, the command that it would go on with.
        pub command: Option<Vec<String>>,
        /// For a lost run, the latest edit or removal of its job since it was planned. The run keeps its own plan.
        pub job_change: Option<JobChange>,
    }

    pub struct HeldBack from dry_run::HeldBack {
        pub gate: Option<ResolvedCommand> = optional,
        pub command: Option<ResolvedCommand> = optional,
        pub calls: Vec<HeldCall> = each,
        /// The text that would be delivered to the run's `route`, or queued as a system event for `session`.
        pub text: Option<String>,
        pub session: Option<SessionKey>,
        /// What would keep the job from working, such as a missing folder.
        pub warnings: Vec<String>,
    }

    pub struct HeldCall from dry_run::HeldCall {
        pub tool: String,
        pub arguments: Value,
        /// What the model was told.
        pub result: String,
    }

    pub struct ResolvedCommand from dry_run::ResolvedCommand {
        pub arguments: Vec<String>,
        pub cwd: PathBuf,
        pub env: Vec<ResolvedVariable> = each,
        /// The names of the other variables that the command gets from the gateway and its `env` file.
        pub inherited: Vec<String>,
    }

    pub struct ResolvedVariable from dry_run::ResolvedVariable {
        pub name: String,
        /// A secret has no value here, only the file or variable that it is read from.
        pub value: Option<String>,
        pub secret_from: Option<String>,
        /// Why the secret cannot be read.
        pub error: Option<String>,
    }

    pub struct Input from input::Input {
        /// Where the text came from. Tend itself writes this description.
        pub source: String,
        pub text: String,
        /// The chain of jobs whose runs led to this input, in order.
        pub via: Vec<String>,
    }

    pub struct Backfill from store::Backfill {
        pub runs: Vec<BackfillRun> = each,
        /// The number of slots that were left out because they have succeeded. `open` counts the slots that were left
        /// out because they are still to run.
        pub succeeded: usize,
        pub open: usize,
        /// The lost runs whose slots were left out because the run may have taken effect. Each is unresolved or,
        /// without `force`, abandoned.
        pub uncertain: Vec<RunId>,
    }

    pub struct BackfillRun from store::BackfillRun {
        pub id: RunId,
        pub due_at: Timestamp,
    }

    pub struct Usage from store::Usage {
        /// The day, job, agent or model that this row sums up.
        pub name: String,
        /// The goal's objective, if `name` is the id of a goal.
        pub objective: Option<String>,
        pub calls: i64,
        pub input: i64,
        pub cached: i64,
        pub output: i64,
        pub tokens: i64,
        /// The cost of the calls to models that have a price.
        pub cost: Option<Cost>,
    }

    pub struct Approval from approval::Approval {
        pub id: ApprovalId,
        pub run: RunId,
        pub session: Option<SessionKey>,
        #[serde(flatten)]
        pub question: ApprovalRequest,
        pub status: ApprovalStatus,
        pub decided_by: Option<String>,
        /// The answer to a call of `ask`, which then counts as allowed.
        pub answer: Option<String>,
        pub created_at: Timestamp,
        pub expires_at: Timestamp,
    }
}

reversible_views! {
    pub struct ApprovalRequest from approval::ApprovalRequest {
        pub tool: String,
        pub arguments: Value,
        /// The reason why the call needs approval.
        pub rule: String,
    }
}
