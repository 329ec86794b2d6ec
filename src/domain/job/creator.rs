//! What a job keeps of the agent's turn that created it.

use serde::{Deserialize, Serialize};

use crate::domain::{agent::addresses::Sites, base::session_key::SessionKey, run::plan::Turn};

/// The agent turn that created a job. The job inherits that turn's restrictions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobCreator {
    pub agent: String,
    /// The conversation that `session = "current"` refers to.
    pub session: Option<SessionKey>,
    /// Whether the creating turn was a guest. If it was, the job's turns are guests too.
    pub is_guest: bool,
    /// Whether `session` belongs to a group or thread that only the owner reads. If so, the job gets the owner's
    /// memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_a_private_chat: bool,
    /// The sites that the job may fetch. This is set only if the prompt was written with outside text in the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_down: Option<Box<Sites>>,
}

impl JobCreator {
    pub fn from_turn(turn: &Turn) -> Self {
        let session = turn.conversation().cloned();
        Self {
            agent: turn.agent.clone(),
            is_guest: turn.is_guest,
            is_in_a_private_chat: turn.works_for_chat.is_none() && session.as_ref().is_some_and(SessionKey::is_chat),
            session,
            handed_down: None,
        }
    }
}
