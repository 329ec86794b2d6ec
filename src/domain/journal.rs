//! The steps of a run. Each is committed as started before its effect begins, and again with its result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    agent::addresses::Sites,
    goal::Awaited,
    spend::Spend,
    text::end_of,
    tool::{EffectClass, Tool},
    turn::{history::Layout, request::Original},
    words,
};
use crate::calendar::{Moment, Span};

/// How much of stderr a failure quotes.
const OUTPUT_TAIL_CHARS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub number: i64,
    pub attempt: i64,
    #[serde(flatten)]
    pub action: Action,
    pub effect: EffectClass,
    /// Absent while it runs, and for good if it was interrupted: a repeat is a new step.
    pub result: Option<StepResult>,
    pub started_at: Moment,
    pub ended_at: Option<Moment>,
    /// Of a call to a model, or of an outside agent's turn.
    pub usage: Option<Spend>,
}

impl Step {
    pub fn begun(number: i64, attempt: i64, action: Action, effect: EffectClass, started_at: Moment) -> Self {
        Self { number, attempt, action, effect, result: None, started_at, ended_at: None, usage: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Model {
        model: String,
        /// Only on a turn's first call.
        opening: Option<Opening>,
        /// Absent on an evaluator's call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        layout: Option<Layout>,
    },
    /// A call to a model that summarises the session's older turns.
    Summary {
        model: String,
    },
    /// The whole turn of an outside agent.
    Acp {
        opening: Opening,
    },
    /// What joined the turn on its way: a person's message, or the results of its tasks.
    Input,
    Tool(ToolCall),
    Command {
        arguments: Vec<String>,
    },
    Gate {
        arguments: Vec<String>,
    },
    /// Of a goal.
    Check {
        command: String,
    },
    Memo,
}

impl Action {
    pub fn layout(&self) -> Option<&Layout> {
        if let Self::Model { layout, .. } = self { layout.as_ref() } else { None }
    }
}

/// The message that began a turn, kept so that a resumed turn asks the same thing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Opening {
    pub text: String,
    /// The part of it that a person wrote in a chat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub said: Option<String>,
    /// It begins a turn of a goal that no person asked for.
    #[serde(default)]
    pub follow_up: bool,
    /// The revision of the scratch that it shows.
    pub scratch_revision: Option<i64>,
    /// The last of the messages that it shows, which jobs had sent to the chat.
    pub notes_until: Option<i64>,
    /// How often a person had resumed the goal that it shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<u32>,
    /// The places that the owner's part of it names, which the turn may fetch after it has read outside text.
    #[serde(default, skip_serializing_if = "Sites::is_empty")]
    pub sites: Sites,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    Reply(Reply),
    /// What a tool hands back to the model.
    Output(String),
    /// `heartbeat_respond` or `complete_goal` was accepted, which ends the turn.
    Response {
        notify: bool,
        text: String,
    },
    /// So does `wait`.
    Wait {
        awaited: Awaited,
        text: String,
    },
    Exit(Exit),
    Error(String),
    /// A tool or an outside agent stopped before its end, and may have taken effect by then.
    Cut {
        error: String,
        deeds: Vec<Deed>,
    },
    /// A model call failed for a cause that lies with the account or the address, and that a retry would not mend.
    Outage(String),
    /// The request was longer than the model takes, though it fitted its `context_tokens`.
    Overflow(String),
    /// The provider rejected the request for what is in it, or for a length that it words in an unknown way.
    Invalid(String),
    /// The provider or the model declined to answer, by its policy.
    Refusal(String),
    /// A model call failed for a cause that may pass.
    Busy {
        error: String,
        retry_after: Option<Span>,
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

    /// Whether the provider would take the same request no better a second time, though it might take a repaired one.
    pub fn is_a_rejection(&self) -> bool {
        matches!(self, Self::Overflow(_) | Self::Invalid(_))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The same reply in its provider's own form, which goes back to the model that gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Box<Original>>,
    /// What an outside agent reported of its own tools, and the requests that it was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deeds: Vec<Deed>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deed {
    pub call: String,
    pub result: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl ToolCall {
    pub fn is_for_the_background(&self) -> bool {
        self.name == Tool::Exec.word() && self.arguments["background"] == true
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Why Tend ended it, if it did.
    pub halt: Option<Halt>,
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

    /// `cause`, followed by the tail of stderr.
    pub fn with_stderr(&self, cause: &str) -> String {
        format!("{cause}\n{}", end_of(self.stderr.trim(), OUTPUT_TAIL_CHARS)).trim_end().to_owned()
    }
}

/// `error`, followed by the tail of `stdout`. Many checks, such as those for Nagios, say there what is wrong.
pub fn with_stdout(error: &str, stdout: &str) -> String {
    format!("{error}\n{}", end_of(stdout.trim(), OUTPUT_TAIL_CHARS)).trim_end().to_owned()
}

words! {
    /// Why work is told to stop.
    pub enum Halt {
        Cancel = "cancel",
        Timeout = "timeout",
        Shutdown = "shutdown",
    }
}

/// A child's process group. An id alone may be reused, but not with the same start in the same boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Child {
    pub pid: i32,
    pub start_ticks: u64,
    pub boot: String,
}
