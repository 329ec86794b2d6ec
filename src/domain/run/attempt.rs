//! Attempts. An attempt is one gateway's claim on a run, and is held under a lease.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::{id::GatewayId, string_enum},
};

string_enum! {
    pub enum AttemptEnd {
        Finished = "finished",
        /// The run was parked to wait for a retry, an approval, its tasks or its budget.
        Parked = "parked",
        /// The run was parked because its gateway was about to restart or stop. Unlike any other parked run, it still
        /// counts as in progress, so a change to its job does not hold it back or withdraw it.
        Suspended = "suspended",
        /// The worker had to release the run, for example at shutdown, and recorded that it did.
        Interrupted = "interrupted",
        /// The gateway died.
        Crashed = "crashed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub number: i64,
    pub owner: GatewayId,
    pub started_at: Timestamp,
    pub lease_until: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub finish_reason: Option<AttemptEnd>,
    pub checkpoint: Option<Checkpoint>,
    pub decision: Option<Decision>,
    /// When the run had worked for its `warn_after`, if that was during this attempt.
    pub slow_at: Option<Timestamp>,
}

impl Attempt {
    /// How long a claim stays valid after its last renewal.
    pub const LEASE: TimeDelta = TimeDelta::seconds(60);
    pub const LEASE_RENEWAL_INTERVAL: TimeDelta = TimeDelta::seconds(5);

    /// Returns the last time at which the owning gateway was known to be working on the attempt.
    pub fn last_seen(&self) -> Timestamp {
        self.ended_at.unwrap_or(self.lease_until - Self::LEASE)
    }
}

string_enum! {
    /// The point in a run at which an attempt stopped.
    pub enum Checkpoint {
        BeforeAnyStep = "before_any_step",
        InModelCall = "in_model_call",
        InTool = "in_tool",
        InCommand = "in_command",
        InGate = "in_gate",
        StepFinished = "step_finished",
        AnswerSaved = "answer_saved",
    }
}

string_enum! {
    /// What recovery decided to do with a run whose attempt stopped early.
    pub enum Decision {
        RetrySafe = "retry_safe",
        ResumeFromEvidence = "resume_from_evidence",
        ReconcileMessage = "reconcile_message",
        BlockUncertainSideEffect = "block_uncertain_side_effect",
        /// The call may have taken effect. A goal's agent with `on_uncertain = "inspect"` is told so, and goes on.
        InspectCutCall = "inspect_cut_call",
    }
}

impl Checkpoint {
    /// Returns the phrase that completes the sentence "it stopped …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::BeforeAnyStep => "before any step",
            Self::InModelCall => "in a call to the model",
            Self::InTool => "in a tool call",
            Self::InCommand => "in its command",
            Self::InGate => "in its gate",
            Self::StepFinished => "between two steps",
            Self::AnswerSaved => "with its result saved",
        }
    }
}

impl Decision {
    /// Returns the clause that follows the description of the attempt's checkpoint.
    pub fn describe(self) -> &'static str {
        match self {
            Self::RetrySafe => "which was safe to repeat",
            Self::ResumeFromEvidence => "so it could go on from there",
            Self::ReconcileMessage => "so only the delivery was left",
            Self::InspectCutCall => "which may have taken effect, so the agent was told to look",
            Self::BlockUncertainSideEffect => "which may have taken effect, and was not repeated",
        }
    }
}
