//! Approvals: a person's decision to allow or deny one exact tool call, or their answer to a call of `ask`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{question::Question, tool::Tool};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{
            id::{ApprovalId, RunId},
            problem::{BadKey, Problem},
            session_key::SessionKey,
            string_enum,
            text::{code_block, start_of},
        },
        message::button::Button,
    },
};

/// How long the turn of a chat or a goal waits for an approval. It keeps its session busy meanwhile.
pub const ATTENDED_TIMEOUT: TimeDelta = TimeDelta::minutes(30);
/// How long a job's turn waits for an approval or an answer, unless `approval_timeout` is set.
pub const DEFAULT_UNATTENDED_TIMEOUT: TimeDelta = TimeDelta::hours(24);
const ANSWER_SHOWN_CHARS: usize = 200;
const MAX_UNATTENDED_TIMEOUT: TimeDelta = TimeDelta::days(30);

string_enum! {
    /// What a job's turn does about a call that needs approval.
    pub enum ApprovalMode {
        Refuse = "refuse",
        Ask = "ask",
    }
}

pub fn check_timeout(timeout: TimeDelta) -> Result<(), BadKey> {
    if timeout == TimeDelta::ZERO || timeout > MAX_UNATTENDED_TIMEOUT {
        return BadKey::refuse(
            "approval_timeout",
            format!("`approval_timeout` is more than 0s, and at most {MAX_UNATTENDED_TIMEOUT}"),
        );
    }
    Ok(())
}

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
    pub fn refusal(self, timeout: TimeDelta) -> Option<String> {
        let cause = match self {
            Self::Allowed => return None,
            Self::Denied => "the person denied it. Do not try it again in another way".to_owned(),
            Self::Superseded => "it is denied, since the person wrote a new message instead of approving it".to_owned(),
            Self::Pending | Self::Expired => format!("nobody approved it within {timeout}"),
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

    /// Returns the request's text in the chat that its turn belongs to.
    pub fn chat_prompt(&self) -> String {
        format!("{}\nAnswer `/allow` or `/deny` within {ATTENDED_TIMEOUT}. Any other message denies it.", self.prompt())
    }

    /// Returns the text of a request that arrives out of the blue, so that it has to say who asks and name its id.
    pub fn named_prompt(&self, id: &ApprovalId, asker: &str, timeout: TimeDelta) -> String {
        match self.as_question() {
            Some(question) => format!(
                "{asker} asks: {}\n\nWithin {timeout}, reply to this, or answer with `/answer {id} TEXT` or \
                 `tend approvals answer {id} TEXT`.",
                question.text()
            ),
            None => format!(
                "{asker} asks: {}\nWithin {timeout}, answer `/allow {id}` or `/deny {id}`, or use `tend approvals`.",
                self.prompt()
            ),
        }
    }

    pub fn buttons(&self, id: &ApprovalId) -> Vec<Button> {
        match self.as_question() {
            Some(question) => question.buttons(id),
            None => vec![Button::new("Allow", format!("/allow {id}")), Button::new("Deny", format!("/deny {id}"))],
        }
    }

    /// Returns the question, if this is a call of `ask`. Such a call is not approved but answered.
    pub fn as_question(&self) -> Option<Question> {
        (self.tool == Tool::Ask.as_str()).then(|| Question::deserialize(&self.arguments).ok())?
    }

    /// Returns the error for a call that needs approval in a turn that has nobody to ask.
    pub fn unattended_error(&self) -> String {
        format!(
            "{} needs a person's approval, as {}, and nobody attends this turn. A job with approvals = \"ask\" can \
             wait for one",
            self.tool, self.rule
        )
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
    /// The answer to a question. A question that has one counts as allowed.
    pub answer: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

/// What a person says to a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Allow,
    Deny,
    Answer(String),
}

impl Approval {
    /// Returns the status and the answer that the request has after `response`. Fails if it is no longer open, or if the
    /// response does not suit it.
    pub fn respond(&self, response: &Response) -> Result<(ApprovalStatus, Option<String>), Problem> {
        let Self { id, status, .. } = self;
        if *status != ApprovalStatus::Pending {
            let status = if self.answer.is_some() { "answered" } else { status.as_str() };
            return Err(Problem::conflict(format!("{id} is {status} already")).hint("See `tend approvals list`."));
        }
        match (response, self.question.as_question()) {
            (Response::Deny, _) => Ok((ApprovalStatus::Denied, None)),
            (Response::Allow, None) => Ok((ApprovalStatus::Allowed, None)),
            (Response::Answer(given), Some(question)) => {
                Ok((ApprovalStatus::Allowed, Some(question.answer(given).map_err(Problem::invalid)?)))
            }
            (Response::Allow, Some(_)) => Err(Problem::invalid(format!("{id} is a question, so it needs an answer"))),
            (Response::Answer(_), None) => Err(Problem::invalid(format!("{id} is no question; allow it or deny it"))),
        }
    }

    /// Returns the sentence that confirms what was decided.
    pub fn confirmation(&self) -> String {
        match (&self.answer, self.question.as_question()) {
            (Some(answer), _) => format!("The answer is \"{}\"", start_of(answer, ANSWER_SHOWN_CHARS)),
            (None, Some(_)) => "The question is left unanswered".to_owned(),
            (None, None) => format!("The call of `{}` is {}", self.question.tool, self.status),
        }
    }
}
