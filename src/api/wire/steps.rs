//! The views of a run's steps, with their actions and results.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::view::{each, optional};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::{addresses, tool::EffectClass},
        base::id::RunId,
        budget::spend::{self, Cost, Tokens},
        message::attachment::Attachment,
        run::{
            journal::{self, HaltReason},
            turn::{history, request},
        },
    },
};

views! {
    pub struct Step from journal::Step {
        pub number: i64,
        pub attempt: i64,
        #[serde(flatten)]
        pub action: StepAction,
        pub effect: EffectClass,
        /// The result is absent while the step runs. It stays absent if the step was interrupted, because a retry is
        /// recorded as a new step.
        pub result: Option<StepResult> = optional,
        pub started_at: Timestamp,
        pub ended_at: Option<Timestamp>,
        /// The tokens and cost of a model call, or of an outside agent's turn.
        pub usage: Option<Spend> = optional,
        /// The images in the result of a tool call.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub images: Vec<Attachment>,
    }

    #[derive(Copy)]
    pub struct Spend from spend::Spend {
        pub tokens: Tokens,
        /// The cost is absent if the model has no price.
        pub cost: Option<Cost>,
        /// Whether the tokens are an estimate, because the provider did not report its usage.
        pub estimated: bool,
    }

    /// The message that began a turn. It is stored so that a resumed turn sends the same prompt.
    pub struct TurnPrompt from journal::TurnPrompt {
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
        /// The sites that the owner's part of the message names. The turn may fetch them even after reading outside
        /// text.
        #[serde(default, skip_serializing_if = "Sites::is_empty")]
        pub sites: Sites,
        /// The files that go with the message.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub files: Vec<Attachment>,
    }

    /// The hosts and web addresses that a text mentions.
    #[derive(Default)]
    pub struct Sites from addresses::Sites {
        /// The hosts, each without `www.`, and with its port unless that is the default.
        pub hosts: BTreeSet<String>,
        /// The complete addresses, each normalised and without its fragment.
        pub addresses: BTreeSet<String>,
    }

    /// How a call's request was put together.
    pub struct RequestLayout from history::RequestLayout {
        /// The hash of the system prompt and the tools.
        pub preamble: String,
        /// The number of the session's newest turn at the time when this turn started.
        pub last_turn: i64,
        pub trim: Trim,
    }

    /// What a request leaves out of the conversation.
    pub struct Trim from history::Trim {
        /// The session's turns up to and including this number are left out.
        pub until_turn: i64,
        /// If set, the turn with this number is left out too. It is the newest earlier turn that the model has not
        /// refused.
        pub previous_turn: Option<i64>,
        pub summary: bool,
        /// Whether the replies' original blocks, and with them the reasoning, are left out. The replies are then sent
        /// in a form that every provider accepts.
        pub reasoning: bool,
        /// How many bytes are cut from the current turn's tool results, oldest first.
        pub result_bytes: usize,
    }
}

impl Sites {
    fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.addresses.is_empty()
    }
}

reversible_views! {
    pub struct Reply from journal::Reply {
        pub text: String,
        pub calls: Vec<ToolCall> = each,
        /// The same reply in the provider's own format, which is sent back to the model that produced it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub original: Option<Box<OriginalReply>> = boxed,
        /// The tool calls that an outside agent reported, and its permission requests that were refused.
        #[serde(rename = "deeds", default, skip_serializing_if = "Vec::is_empty")]
        pub tool_records: Vec<ToolRecord> = each,
    }

    /// A reply in the form in which its provider sent it.
    pub struct OriginalReply from request::OriginalReply {
        /// Identifies the model by its API, address and name. The blocks can be sent back only to that model.
        pub source: String,
        /// A digest of the blocks and of the request that they answered.
        pub seal: String,
        pub blocks: Value,
        /// Roughly how many bytes the reasoning in the blocks adds to a later request.
        pub reasoning_bytes: usize,
    }

    #[schemars(inline)]
    pub struct ToolCall from journal::ToolCall {
        pub id: String,
        pub name: String,
        pub arguments: Value,
    }

    pub struct ToolRecord from journal::ToolRecord {
        pub call: String,
        pub result: String,
    }

    pub struct Exit from journal::Exit {
        pub code: Option<i32>,
        pub signal: Option<i32>,
        /// Why Tend stopped the process, if it did.
        pub halt: Option<HaltReason>,
        pub stdout: String,
        pub stderr: String,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

impl From<journal::StepAction> for StepAction {
    fn from(action: journal::StepAction) -> Self {
        use journal::StepAction as Stored;
        match action {
            Stored::Model { model, opening, layout } => {
                Self::Model { model, opening: optional(opening), layout: optional(layout) }
            }
            Stored::Summary { model } => Self::Summary { model },
            Stored::Notes { model } => Self::Notes { model },
            Stored::SaveNotes { path } => Self::SaveNotes { path },
            Stored::Transcription { model, hash } => Self::Transcription { model, hash },
            Stored::Acp { opening } => Self::Acp { opening: opening.into() },
            Stored::Input => Self::Input,
            Stored::Tool(call) => Self::Tool(call.into()),
            Stored::Command { arguments } => Self::Command { arguments },
            Stored::Gate { arguments } => Self::Gate { arguments },
            Stored::Check { command } => Self::Check { command },
            Stored::Memo => Self::Memo,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

impl From<journal::StepResult> for StepResult {
    fn from(result: journal::StepResult) -> Self {
        use journal::StepResult as Stored;
        match result {
            Stored::Reply(reply) => Self::Reply(reply.into()),
            Stored::Output(text) => Self::Output(text),
            Stored::Response { notify, text } => Self::Response { notify, text },
            Stored::Wait { awaited, text } => Self::Wait { awaited: awaited.into(), text },
            Stored::Exit(exit) => Self::Exit(exit.into()),
            Stored::Error(error) => Self::Error(error),
            Stored::Cut { error, tool_records } => Self::Cut { error, tool_records: each(tool_records) },
            Stored::Outage(error) => Self::Outage(error),
            Stored::Overflow(error) => Self::Overflow(error),
            Stored::Invalid(error) => Self::Invalid(error),
            Stored::Refusal(error) => Self::Refusal(error),
            Stored::Busy { error, retry_after } => Self::Busy { error, retry_after },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Time(Timestamp),
    Task(RunId),
    /// The agent is waiting for an answer to this question.
    Reply(String),
}

impl From<journal::Awaited> for Awaited {
    fn from(awaited: journal::Awaited) -> Self {
        match awaited {
            journal::Awaited::Time(at) => Self::Time(at),
            journal::Awaited::Task(run) => Self::Task(run),
            journal::Awaited::Reply(question) => Self::Reply(question),
        }
    }
}
