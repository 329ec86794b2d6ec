//! The sources from which an event-triggered job gets its events, and the plan that each event runs.

use std::str::FromStr;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::after::{AfterOn, JobNames};
use super::expect::Expectation;
use crate::{
    calendar::TimeDelta,
    domain::{
        base::{secret::Secret, text::suggest_key},
        run::{Origin, command::Command, plan::Plan},
    },
};

/// The default for a stream's `min_gap`.
pub const DEFAULT_MIN_GAP: TimeDelta = TimeDelta::seconds(30);

/// A job's event source together with the plan for its runs. It is stored with the job, so that a transaction can admit
/// an event without access to the config.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EventBinding {
    #[serde(rename = "feed")]
    pub source: EventSource,
    pub plan: Plan,
    /// When a hook's calls are due, if its job has `expect`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expectation: Option<Expectation>,
}

impl PartialEq for EventBinding {
    fn eq(&self, other: &Self) -> bool {
        json!(self) == json!(other)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum EventSource {
    Hook,
    Stream {
        command: Command,
        filter: Option<String>,
        min_gap: TimeDelta,
    },
    Exit(Command),
    After {
        #[serde(rename = "job")]
        jobs: JobNames,
        on: AfterOn,
    },
    Gmail(GmailConfig),
}

impl EventSource {
    pub fn origin(&self) -> Origin {
        match self {
            Self::Hook => Origin::Hook,
            Self::Stream { .. } => Origin::Stream,
            Self::Exit(_) => Origin::OnExit,
            Self::After { .. } => Origin::After,
            Self::Gmail(_) => Origin::Gmail,
        }
    }

    /// Returns the command that this source watches, if it has one.
    pub fn command(&self) -> Option<&Command> {
        if let Self::Stream { command, .. } | Self::Exit(command) = self { Some(command) } else { None }
    }

    /// Describes what the job waits for.
    pub fn describe(&self, job: &str) -> String {
        match self {
            Self::Hook => format!("a POST to /hooks/{job}"),
            Self::Stream { filter: None, .. } => "lines from its stream".to_owned(),
            Self::Stream { .. } => "lines from its stream that match".to_owned(),
            Self::Exit(_) => "the end of its watched command".to_owned(),
            Self::After { jobs, on } => format!("{} {}", on.describe(), jobs.describe()),
            Self::Gmail(keys) => format!("mail to {} with the label {}", keys.account, keys.label()),
        }
    }

    /// Describes what happens to an event that occurs while no gateway is running.
    pub fn describe_missed(&self) -> &'static str {
        match self {
            Self::Hook => "a call that finds no gateway fails, and its sender has to repeat it",
            Self::Stream { .. } => "its command runs only while the gateway does",
            Self::Exit(command) if command.idempotent => "an interrupted command is reported, and started again",
            Self::Exit(_) => "an interrupted command is reported, and not started again",
            Self::After { .. } => "nothing can be, as its run is admitted with the end of the other",
            Self::Gmail(_) => "mail that came meanwhile runs when the gateway is back",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { secret = { env = \"NAME\" } }")]
pub struct HookConfig {
    pub secret: Secret,
}

/// The command-line flag takes a file name rather than the secret, because other users can see a command line.
impl From<String> for HookConfig {
    fn from(file: String) -> Self {
        Self { secret: Secret::File { file: file.into() } }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with account, topic and subscription")]
pub struct GmailConfig {
    pub account: String,
    pub topic: String,
    pub subscription: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

impl GmailConfig {
    pub fn label(&self) -> &str {
        self.label.as_deref().unwrap_or("INBOX")
    }

    pub fn check(&self) -> Result<(), String> {
        if !self.account.contains('@') {
            return Err("`account` is the mailbox's address, as `tend gmail login` prints it".to_owned());
        }
        for (key, name) in [("topic", &self.topic), ("subscription", &self.subscription)] {
            let parts: Vec<_> = name.split('/').collect();
            let is_whole = matches!(parts[..], ["projects", _, kind, _] if kind.strip_suffix('s') == Some(key));
            if !is_whole || parts.iter().any(|part| !part.starts_with(char::is_alphanumeric)) {
                return Err(format!("write `{key}` in full, like \"projects/PROJECT/{key}s/NAME\""));
            }
        }
        Ok(())
    }
}

impl FromStr for Box<GmailConfig> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let keys: Map<_, _> = pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().into())).collect();
        serde_json::from_value(keys.into()).map_err(|error| suggest_key(&error.to_string()))
    }
}

/// Compiles a stream's `match` pattern.
pub fn compile_filter(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| format!("`match` is no regular expression: {error}"))
}
