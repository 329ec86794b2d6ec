//! One gateway's claim on a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{id::GatewayId, words};
use crate::calendar::{Moment, Span};

words! {
    pub enum AttemptEnd {
        Finished = "finished",
        /// The run went to wait: for a retry, an approval, its tasks or its budget.
        Parked = "parked",
        /// Its worker had to let go, as in a shutdown, and said so.
        Interrupted = "interrupted",
        /// The gateway died.
        Crashed = "crashed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub number: i64,
    pub owner: GatewayId,
    pub started_at: Moment,
    pub lease_until: Moment,
    pub ended_at: Option<Moment>,
    pub finish_reason: Option<AttemptEnd>,
    pub checkpoint: Option<Checkpoint>,
    pub decision: Option<Decision>,
}

impl Attempt {
    pub const LEASE: Span = Span::seconds(60);
    pub const RENEWED_EVERY: Span = Span::seconds(5);

    /// When its owner was last known to be working on it.
    pub fn last_seen(&self) -> Moment {
        self.ended_at.unwrap_or(self.lease_until - Self::LEASE)
    }
}

words! {
    /// Where an attempt stopped.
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

words! {
    pub enum Decision {
        RetrySafe = "retry_safe",
        ResumeFromEvidence = "resume_from_evidence",
        ReconcileMessage = "reconcile_message",
        BlockUncertainSideEffect = "block_uncertain_side_effect",
    }
}

impl Checkpoint {
    /// The words that follow "it stopped".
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
    /// The words that follow those of its checkpoint.
    pub fn describe(self) -> &'static str {
        match self {
            Self::RetrySafe => "which was safe to repeat",
            Self::ResumeFromEvidence => "so it could go on from there",
            Self::ReconcileMessage => "so only the delivery was left",
            Self::BlockUncertainSideEffect => "which may have taken effect, and was not repeated",
        }
    }
}
