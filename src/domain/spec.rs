//! A job as people write it. One type is the TOML table, the flags of `jobs add` and the API's body.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    budget::Limit,
    gate::GateOn,
    intake::{AfterOn, GmailKeys, HookKeys},
    occurrence::{Missed, Overlap},
    problem::BadKey,
    quiet::QuietMode,
    secret::Secret,
    turn::request::Reasoning,
    words,
};
use crate::calendar::{ActiveHours, At, Span};

pub const TRIGGERS: [&str; 8] = ["at", "every", "cron", "hook", "stream", "on_exit", "after", "gmail"];
pub const PAYLOADS: [&str; 5] = ["run", "prompt", "prompt_file", "event", "say"];

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    /// Once: an instant, a local time ("2027-03-14 07:00") or a delay ("20m")
    #[arg(long, value_name = "TIME", help_heading = "Trigger")]
    pub at: Option<At>,
    /// On a fixed grid ("5m")
    #[arg(long, value_name = "DURATION", help_heading = "Trigger")]
    pub every: Option<Span>,
    /// By a crontab expression ("0 7 * * 1-5")
    #[arg(long, value_name = "EXPRESSION", help_heading = "Trigger")]
    pub cron: Option<String>,
    /// At each POST to /hooks/NAME that knows the secret in this file
    #[arg(long, value_name = "FILE", help_heading = "Trigger")]
    pub hook: Option<HookKeys>,
    /// With the lines that this command prints; it is kept running
    #[arg(long, value_name = "COMMAND", help_heading = "Trigger")]
    pub stream: Option<CommandLine>,
    /// Once, when this command ends; it is started now
    #[arg(long, value_name = "COMMAND", help_heading = "Trigger")]
    pub on_exit: Option<CommandLine>,
    /// When a run of that job ends, with its output
    #[arg(long, value_name = "JOB", help_heading = "Trigger")]
    pub after: Option<String>,
    /// For each new mail ("account=ADDRESS,topic=projects/…,subscription=projects/…")
    #[arg(long, value_name = "KEYS", help_heading = "Trigger")]
    pub gmail: Option<Box<GmailKeys>>,

    /// A command for `sh -c`; what it prints is delivered
    #[arg(long, value_name = "COMMAND", help_heading = "Payload")]
    pub run: Option<CommandLine>,
    /// An agent turn; its answer is delivered
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// An agent turn whose prompt is read from this file at each run
    #[arg(long, value_name = "FILE", help_heading = "Payload")]
    pub prompt_file: Option<PathBuf>,
    /// A system event for the agent's main session
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub event: Option<String>,
    /// Fixed text to deliver, with no model
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub say: Option<String>,

    /// The zone of its times ("Europe/Berlin")
    #[arg(long, value_name = "ZONE", help_heading = "Timing")]
    pub timezone: Option<String>,
    /// Skip slots outside this window ("09:00-22:00")
    #[arg(long, value_name = "WINDOW", help_heading = "Timing")]
    pub active_hours: Option<ActiveHours>,
    /// The first slot of `every`, from which the others count [default: one interval from now]
    #[arg(long, value_name = "TIME", help_heading = "Timing")]
    pub start: Option<At>,
    /// Fire exactly this much later than `cron` says
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub offset: Option<Span>,
    /// Fire on the dot, with no stagger
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub exact: Option<bool>,
    /// Fire later by a stable offset of up to this [default: 5m for hourly expressions]
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub stagger: Option<Span>,
    /// Which missed slots run: "latest" (default), "skip" or "all"
    #[arg(long, value_name = "WHICH", help_heading = "Timing")]
    pub missed: Option<Missed>,
    /// Skip a slot that cannot start within this long
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub max_late: Option<Span>,
    /// While the last run is still going: "skip" (default), "queue", "replace" or "allow"
    #[arg(long, value_name = "WHAT", help_heading = "Timing")]
    pub overlap: Option<Overlap>,
    /// Only the stream's lines in which this regular expression is found
    #[arg(long, value_name = "REGEX", help_heading = "Timing", allow_hyphen_values = true)]
    pub r#match: Option<String>,
    /// The least time between the starts of a stream's runs [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub min_gap: Option<Span>,
    /// Which ends of the other job count: "success" (default), "output" or "failure"
    #[arg(long, value_name = "WHICH", help_heading = "Timing")]
    pub after_on: Option<AfterOn>,
    /// Keep a one-shot after it has succeeded
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub keep: Option<bool>,
    /// With false, the job starts out disabled
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub enabled: Option<bool>,

    /// A command that runs first: exit 0 goes on, and a silent exit 1 skips
    #[arg(long, value_name = "COMMAND", help_heading = "Work")]
    pub gate: Option<CommandLine>,
    /// With "change", go on only when the gate prints something new
    #[arg(long, value_name = "WHEN", help_heading = "Work")]
    pub gate_on: Option<GateOn>,
    /// Run a failed command again, this many times at most
    #[arg(long, value_name = "N", help_heading = "Work")]
    pub retries: Option<u32>,
    /// End a run after this long [default: 24h for a command, 1h for a turn]
    #[arg(long, value_name = "DURATION", help_heading = "Work")]
    pub timeout: Option<Span>,
    /// The command is safe to run again after a crash
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Work")]
    pub idempotent: Option<bool>,
    /// The command's folder [default: the config's]
    #[arg(long, value_name = "DIR", help_heading = "Work")]
    pub cwd: Option<PathBuf>,
    /// Variables for its commands: plain text, or a secret from a file or from a variable of the gateway
    #[arg(skip)]
    pub env: Option<BTreeMap<String, Secret>>,
    /// The name of the only gateway that may run it, among several
    #[arg(long, value_name = "NAME", help_heading = "Work")]
    pub gateway: Option<String>,
    /// The agent of a turn or an event [default: main]
    #[arg(long, help_heading = "Work")]
    pub agent: Option<String>,
    /// A model other than the agent's
    #[arg(long, help_heading = "Work")]
    pub model: Option<String>,
    /// How much that model reasons: "off", "low", "medium" or "high" [default: the model's]
    #[arg(long, value_name = "LEVEL", help_heading = "Work")]
    pub reasoning: Option<Reasoning>,
    /// "isolated" (default), "main", "current", or the name of a lasting session
    #[arg(long, help_heading = "Work")]
    pub session: Option<String>,
    /// Only these of the agent's tools
    #[arg(long, value_name = "A,B", value_delimiter = ',', num_args = 0..=1, help_heading = "Work")]
    pub tools: Option<Vec<String>>,
    /// Leave the workspace files out of the context
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Work")]
    pub light_context: Option<bool>,
    /// The most that one run may spend, with its subagents ("tokens=50000,cost=0.25")
    #[arg(long, value_name = "LIMITS", help_heading = "Work")]
    pub budget: Option<Limit>,
    /// When an event is taken: "now" (default) or "next-heartbeat"
    #[arg(long, value_name = "WHEN", help_heading = "Work")]
    pub wake: Option<Wake>,

    /// Where the result goes: a route, "owner" (default) or "none"
    #[arg(long, value_name = "ROUTE", help_heading = "Result")]
    pub to: Option<String>,
    /// With "structured", only the heartbeat_respond tool can send anything
    #[arg(long, value_name = "MODE", help_heading = "Result")]
    pub quiet: Option<QuietMode>,
    /// The longest remark beside the quiet token that is not sent [default: 0]
    #[arg(long, value_name = "N", help_heading = "Result")]
    pub ack_max_chars: Option<usize>,
    /// Where notices of failure go: a route, or false
    #[arg(long, value_name = "ROUTE", help_heading = "Result")]
    pub alert: Option<Alert>,
    /// Disable the job after this many failures in a row; 0 for never [default: 10 that span an hour for a turn, else 0]
    #[arg(long, value_name = "N", help_heading = "Result")]
    pub disable_after: Option<u32>,
}

impl JobSpec {
    /// The keys that are set, with their values.
    pub fn keys(&self) -> Map<String, Value> {
        if let Ok(Value::Object(keys)) = serde_json::to_value(self) { keys } else { Map::new() }
    }

    pub fn from_keys(keys: Map<String, Value>) -> Result<Self, BadKey> {
        serde_path_to_error::deserialize(Value::Object(keys)).map_err(BadKey::unreadable)
    }

    /// This spec with `changes` made: null unsets a key, and a new trigger or payload replaces the old one.
    pub fn edited(&self, changes: Map<String, Value>) -> Result<Self, BadKey> {
        let mut keys = self.keys();
        for group in [&TRIGGERS[..], &PAYLOADS[..]] {
            if group.iter().any(|key| changes.get(*key).is_some_and(|value| !value.is_null())) {
                keys.retain(|key, _| !group.contains(&key.as_str()));
            }
        }
        keys.extend(changes);
        Self::from_keys(keys)
    }

    /// The variables and files that it takes secrets from.
    pub fn secret_sources(&self) -> impl Iterator<Item = &Secret> {
        let of_its_hook = self.hook.iter().map(|hook| &hook.secret);
        self.env
            .iter()
            .flat_map(BTreeMap::values)
            .chain(of_its_hook)
            .filter(|secret| !matches!(secret, Secret::Text(_)))
    }

    pub fn is_turn(&self) -> bool {
        self.prompt.is_some() || self.prompt_file.is_some()
    }

    pub fn is_timed(&self) -> bool {
        self.at.is_some() || self.every.is_some() || self.cron.is_some()
    }

    /// This spec, with `defaults` for the keys that it leaves out.
    pub fn or(&self, defaults: &Self) -> Self {
        let mut spec = self.clone();
        macro_rules! fill {
            ($($key:ident),+) => { $(spec.$key = spec.$key.or_else(|| defaults.$key.clone());)+ };
        }
        fill!(timezone, keep, enabled, timeout, idempotent, cwd, agent, model, session, tools, light_context, wake);
        fill!(to, quiet, alert, disable_after, missed, max_late, overlap, gate, gate_on, retries, budget);
        fill!(r#match, min_gap, after_on, reasoning, ack_max_chars);
        if spec.exact.is_none() && spec.stagger.is_none() && spec.offset.is_none() {
            fill!(exact, stagger, offset);
        }
        if spec.every.is_some() || spec.cron.is_some() {
            fill!(active_hours);
        }
        if spec.every.is_some() {
            fill!(start);
        }
        for (name, value) in defaults.env.iter().flatten() {
            spec.env.get_or_insert_default().entry(name.clone()).or_insert_with(|| value.clone());
        }
        spec
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command: a string for `sh -c`, or a list of strings")]
pub enum CommandLine {
    Shell(String),
    Arguments(Vec<String>),
}

impl CommandLine {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Shell(script) => script.trim().is_empty(),
            Self::Arguments(arguments) => arguments.first().is_none_or(|program| program.trim().is_empty()),
        }
    }

    pub fn arguments(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".to_owned(), "-c".to_owned(), script.clone()],
            Self::Arguments(arguments) => arguments.clone(),
        }
    }
}

impl From<String> for CommandLine {
    fn from(script: String) -> Self {
        Self::Shell(script)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a route, or false")]
pub enum Alert {
    Switch(bool),
    To(String),
}

impl From<String> for Alert {
    fn from(text: String) -> Self {
        text.parse().map_or(Self::To(text), Self::Switch)
    }
}

words! {
    pub enum Wake {
        Now = "now",
        NextHeartbeat = "next-heartbeat",
    }
}
