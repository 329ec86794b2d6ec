//! Approvals: a person's decision to allow or deny one exact tool call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::{
        id::{ApprovalId, RunId},
        session_key::SessionKey,
        string_enum,
        text::code_block,
    },
};

/// How long a request for approval waits for an answer before it expires.
pub const APPROVAL_TIMEOUT: TimeDelta = TimeDelta::minutes(30);

string_enum! {
    pub enum ApprovalStatus {
        Pending = "pending",
        Allowed = "allowed",
        Denied = "denied",
        /// The person sent another message instead of answering.
        Superseded = "superseded",
        /// Nobody answered in time, or the turn ended.
        Expired = "expired",
    }
}

impl ApprovalStatus {
    /// Returns the text that the model gets in place of the call's result, or `None` if the call is allowed.
    pub fn refusal(self) -> Option<String> {
        let cause = match self {
            Self::Allowed => return None,
            Self::Denied => "the person denied it. Do not try it again in another way".to_owned(),
            Self::Superseded => "it is denied, since the person wrote a new message instead of approving it".to_owned(),
            Self::Pending | Self::Expired => format!("nobody approved it within {APPROVAL_TIMEOUT}"),
        };
        Some(format!("the call was not made: {cause}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ApprovalRequest {
    pub tool: String,
    pub arguments: Value,
    /// The reason why the call needs approval.
    pub rule: String,
}

impl ApprovalRequest {
    /// Returns the text of the request. It shows the arguments in full, because they are what the person approves.
    pub fn prompt(&self) -> String {
        let Self { tool, arguments, rule } = self;
        format!("May I call `{tool}`? It needs your approval, as {rule}.\n{}", code_block(&format!("{arguments:#}")))
    }

    pub fn chat_prompt(&self) -> String {
        format!("{}\nAnswer `/allow` or `/deny` within {APPROVAL_TIMEOUT}. Any other message denies it.", self.prompt())
    }

    /// Returns the error for a call that needs approval in a turn that has nobody to ask.
    pub fn unattended_error(&self) -> String {
        format!("{} needs a person's approval, as {}, and nobody attends this turn", self.tool, self.rule)
    }
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub id: ApprovalId,
    pub run: RunId,
    pub session: Option<SessionKey>,
    pub question: ApprovalRequest,
    pub status: ApprovalStatus,
    pub decided_by: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}
