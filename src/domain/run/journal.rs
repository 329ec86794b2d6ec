//! The journal holds the steps of a run. Each step is committed as started before its effect begins, and committed
//! again with its result.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::turn::{history::RequestLayout, request::OriginalReply};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::{
            addresses::Sites,
            tool::{EffectClass, Tool},
        },
        base::{id::RunId, string_enum, text::end_of},
        budget::spend::Spend,
        message::attachment::Attachment,
    },
};

/// An error message quotes at most this many characters from the end of stderr or stdout.
const OUTPUT_TAIL_CHARS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Step {
    pub number: i64,
    pub attempt: i64,
    pub action: StepAction,
    pub effect: EffectClass,
    /// The result is absent while the step runs. It stays absent if the step was interrupted, because a retry is
    /// recorded as a new step.
    pub result: Option<StepResult>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// The tokens and cost of a model call, or of an outside agent's turn.
    pub usage: Option<Spend>,
    /// The images in the result of a tool call.
    pub images: Vec<Attachment>,
}

impl Step {
    pub fn started(number: i64, attempt: i64, action: StepAction, effect: EffectClass, started_at: Timestamp) -> Self {
        Self {
            number,
            attempt,
            action,
            effect,
            result: None,
            started_at,
            ended_at: None,
            usage: None,
            images: Vec::new(),
        }
    }

    /// Returns the text that the step has added to its turn, if it is an input step.
    pub fn input_text(&self) -> Option<&str> {
        match (&self.action, &self.result) {
            (StepAction::Input, Some(StepResult::Output(text))) => Some(text),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StepAction {
    Model {
        model: String,
        /// The message that began the turn. Only the turn's first call has it.
        opening: Option<TurnPrompt>,
        /// How the request was built from the history. An evaluator's call has no layout.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        layout: Option<RequestLayout>,
    },
    /// A call to a model that summarises the session's older turns.
    Summary {
        model: String,
    },
    /// A call to a model that takes notes from the turns that are about to be summarised.
    Notes {
        model: String,
    },
    /// The write that appends those notes to this file.
    SaveNotes {
        path: String,
    },
    /// A call to a service that turns the file with this hash into text.
    Transcription {
        model: String,
        hash: String,
    },
    /// The whole turn of an outside agent.
    Acp {
        opening: TurnPrompt,
    },
    /// Input that joined the turn while it was running: a person's message, or the results of the turn's tasks.
    Input,
    Tool(ToolCall),
    Command {
        arguments: Vec<String>,
    },
    Gate {
        arguments: Vec<String>,
    },
    /// A check command of a goal.
    Check {
        command: String,
    },
    Memo,
}

impl StepAction {
    /// Returns whether the step summarises the session's older turns, or saves notes from them.
    pub fn is_compaction(&self) -> bool {
        matches!(self, Self::Summary { .. } | Self::Notes { .. } | Self::SaveNotes { .. })
    }

    pub fn layout(&self) -> Option<&RequestLayout> {
        if let Self::Model { layout, .. } = self { layout.as_ref() } else { None }
    }
}

/// The message that began a turn. It is stored so that a resumed turn sends the same prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TurnPrompt {
    pub text: String,
    /// The part of the message that a person wrote in a chat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub said: Option<String>,
    /// Whether the message begins a goal's turn that no person asked for.
    #[serde(default)]
    pub follow_up: bool,
    /// The revision of the heartbeat's scratch that the message includes.
    pub scratch_revision: Option<i64>,
    /// Identifies the newest of the included messages that jobs had sent to the chat.
    pub notes_until: Option<i64>,
    /// How many times a person had resumed the goal when this turn began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<u32>,
    /// The sites that the owner's part of the message names. The turn may fetch them even after reading outside text.
    #[serde(default, skip_serializing_if = "Sites::is_empty")]
    pub sites: Sites,
    /// Whether the session's earlier turns, which the model is shown too, hold outside text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_outside_text: bool,
    /// The files that go with the message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    Reply(Reply),
    /// The output that a tool returns to the model.
    Output(String),
    /// A call of `heartbeat_respond` or `complete_goal` was accepted, which ends the turn.
    Response {
        notify: bool,
        text: String,
    },
    /// A call of `wait` was accepted, which ends the turn.
    Wait {
        awaited: Awaited,
        text: String,
    },
    Exit(Exit),
    Error(String),
    /// A tool or an outside agent was stopped before it finished, and may already have had an effect.
    Cut {
        error: String,
        #[serde(rename = "deeds")]
        tool_records: Vec<ToolRecord>,
    },
    /// A model call failed because of a problem with the account or the address, which a retry would not fix.
    Outage(String),
    /// The request was too long for the model, even though it fitted the configured `context_tokens`.
    Overflow(String),
    /// The provider rejected the request's content, or rejected its length with an error that Tend does not recognise.
    Invalid(String),
    /// The provider or the model refused to answer because of its policy.
    Refusal(String),
    /// A model call failed for a reason that may be temporary.
    Busy {
        error: String,
        retry_after: Option<TimeDelta>,
    },
}

impl StepResult {
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(error) | Self::Outage(error) | Self::Overflow(error) => Some(error),
            Self::Invalid(error) | Self::Refusal(error) => Some(error),
            Self::Cut { error, .. } | Self::Busy { error, .. } => Some(error),
            _ => None,
        }
    }

    pub fn error_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Error(error) | Self::Outage(error) | Self::Overflow(error) => Some(error),
            Self::Invalid(error) | Self::Refusal(error) => Some(error),
            Self::Cut { error, .. } | Self::Busy { error, .. } => Some(error),
            _ => None,
        }
    }

    /// Returns whether the provider rejected the request itself. Sending it again would fail, but a repaired request
    /// might succeed.
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Overflow(_) | Self::Invalid(_))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The same reply in the provider's own format, which is sent back to the model that produced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Box<OriginalReply>>,
    /// The tool calls that an outside agent reported, and its permission requests that were refused.
    #[serde(rename = "deeds", default, skip_serializing_if = "Vec::is_empty")]
    pub tool_records: Vec<ToolRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl ToolCall {
    pub fn is_background_exec(&self) -> bool {
        self.name == Tool::Exec.as_str() && self.arguments["background"] == true
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolRecord {
    pub call: String,
    pub result: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Time(Timestamp),
    Task(RunId),
    /// The agent is waiting for an answer to this question.
    Reply(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Why Tend stopped the process, if it did.
    pub halt: Option<HaltReason>,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    pub fn status(&self) -> String {
        match (self.code, self.signal) {
            (Some(code), _) => format!("exit status {code}"),
            (_, signal) => format!("ended by signal {}", signal.unwrap_or_default()),
        }
    }

    /// Returns `cause`, followed by the end of stderr.
    pub fn with_stderr(&self, cause: &str) -> String {
        format!("{cause}\n{}", end_of(self.stderr.trim(), OUTPUT_TAIL_CHARS)).trim_end().to_owned()
    }
}

/// Returns `error`, followed by the end of `stdout`. Many checks, such as Nagios plugins, report their problem there.
pub fn with_stdout(error: &str, stdout: &str) -> String {
    format!("{error}\n{}", end_of(stdout.trim(), OUTPUT_TAIL_CHARS)).trim_end().to_owned()
}

string_enum! {
    /// The reason why running work is asked to stop.
    pub enum HaltReason {
        Cancel = "cancel",
        Timeout = "timeout",
        Shutdown = "shutdown",
    }
}

/// Identifies a child's process group. A pid can be reused, so the start time and the boot id are stored with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChildIdentity {
    pub pid: i32,
    pub start_ticks: u64,
    pub boot: String,
}
