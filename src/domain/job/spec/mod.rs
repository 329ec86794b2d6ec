//! A job as users write it. The same type is the TOML table, the flags of `jobs add` and the API's request body.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value};
use serde_with::{DeserializeAs, OneOrMany, Same};

use super::{
    occurrence::{MissedPolicy, OverlapPolicy},
    trigger::{
        after::{AfterOn, JobNames},
        expect::Expect,
        source::{GmailConfig, HookConfig},
    },
};
use crate::{
    calendar::{ActiveHours, At, JobAt, TimeDelta},
    domain::{
        agent::{approval::ApprovalMode, quiet::QuietMode},
        base::{problem::BadKey, secret::Secret, string_enum, text::digest},
        budget::limits::Limit,
        run::{gate::GateOn, turn::request::Reasoning},
    },
};

/// The keys that say when a job runs. A job has exactly one of them.
pub const TRIGGERS: [&str; 9] = ["at", "every", "cron", "hook", "stream", "on_exit", "after", "gmail", "manual"];
/// The keys that say what a job does. A job has exactly one of them, but one with `expect` may have none.
pub const PAYLOADS: [&str; 5] = ["run", "prompt", "prompt_file", "event", "say"];

/// Defines a list of keys, and a method of `JobSpec` that returns whether any of them is set.
macro_rules! key_group {
    (const $list:ident, fn $has_any:ident: $($key:ident),+) => {
        pub const $list: &[&str] = &[$(stringify!($key)),+];

        impl JobSpec {
            pub fn $has_any(&self) -> bool {
                $(self.$key.is_some())||+
            }
        }
    };
}

key_group!(const TIMED_KEYS, fn is_timed: at, every, cron);
key_group!(const TURN_KEYS, fn is_turn: prompt, prompt_file);

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    /// One line that says what the job is for
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub description: Option<String>,

    /// Run once, at an instant, at a local time ("2027-03-14 07:00") or after a delay ("20m"); or at each "boot"
    #[arg(long, value_name = "TIME", help_heading = "Trigger")]
    pub at: Option<JobAt>,
    /// Run at a fixed interval ("5m")
    #[arg(long, value_name = "DURATION", help_heading = "Trigger")]
    pub every: Option<TimeDelta>,
    /// Run on a crontab schedule ("0 7 * * 1-5")
    #[arg(long, value_name = "EXPRESSION", help_heading = "Trigger")]
    pub cron: Option<String>,
    /// Run on each POST to /hooks/NAME that is authenticated with the secret in this file
    #[arg(long, value_name = "FILE", help_heading = "Trigger")]
    pub hook: Option<HookConfig>,
    /// Keep this command running, and run the job with the lines that it prints
    #[arg(long, value_name = "COMMAND", help_heading = "Trigger")]
    pub stream: Option<CommandLine>,
    /// Start this command now, and run the job once when it exits
    #[arg(long, value_name = "COMMAND", help_heading = "Trigger")]
    pub on_exit: Option<CommandLine>,
    /// Run when the named job has ended, or each of several ("a,b"), with their output as input
    #[arg(long, value_name = "JOBS", help_heading = "Trigger")]
    pub after: Option<JobNames>,
    /// Run for each new mail ("account=ADDRESS,topic=projects/…,subscription=projects/…")
    #[arg(long, value_name = "KEYS", help_heading = "Trigger")]
    pub gmail: Option<Box<GmailConfig>>,
    /// Run only when `tend jobs run` asks
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Trigger")]
    pub manual: Option<bool>,

    /// A command to run with `sh -c`; its output is delivered
    #[arg(long, value_name = "COMMAND", help_heading = "Payload")]
    pub run: Option<CommandLine>,
    /// The prompt for an agent turn; the answer is delivered
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// An agent turn whose prompt is read from this file at each run
    #[arg(long, value_name = "FILE", help_heading = "Payload")]
    pub prompt_file: Option<PathBuf>,
    /// A system event for the agent's main session
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub event: Option<String>,
    /// Fixed text to deliver, without calling a model
    #[arg(long, value_name = "TEXT", help_heading = "Payload", allow_hyphen_values = true)]
    pub say: Option<String>,

    /// The time zone of the job's schedule ("Europe/Berlin")
    #[arg(long, value_name = "ZONE", help_heading = "Timing")]
    pub timezone: Option<String>,
    /// Skip slots outside this window ("09:00-22:00")
    #[arg(long, value_name = "WINDOW", help_heading = "Timing")]
    pub active_hours: Option<ActiveHours>,
    /// The first slot of `every`, from which the others count [default: one interval from now]
    #[arg(long, value_name = "TIME", help_heading = "Timing")]
    pub start: Option<At>,
    /// Fire exactly this long after each `cron` time
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub offset: Option<TimeDelta>,
    /// Fire exactly on time, with no stagger
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub exact: Option<bool>,
    /// Delay every slot by the same amount, up to this long [default: 5m for hourly expressions]
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub stagger: Option<TimeDelta>,
    /// Which missed slots run: "latest" (default), "skip" or "all"
    #[arg(long, value_name = "WHICH", help_heading = "Timing")]
    pub missed: Option<MissedPolicy>,
    /// Skip a slot that cannot start within this long
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub max_late: Option<TimeDelta>,
    /// What to do if the previous run has not ended: "skip" (default), "queue", "replace" or "allow"
    #[arg(long, value_name = "WHAT", help_heading = "Timing")]
    pub overlap: Option<OverlapPolicy>,
    /// Never run together with another job that has the same lock
    #[arg(long, value_name = "NAME", help_heading = "Timing")]
    pub lock: Option<String>,
    /// Use only the stream's lines that match this regular expression
    #[arg(long, value_name = "REGEX", help_heading = "Timing", allow_hyphen_values = true)]
    pub r#match: Option<String>,
    /// The minimum time between the starts of a stream's runs [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub min_gap: Option<TimeDelta>,
    /// How the `after` jobs must end: "success" (default), "output", "failure" or "always"
    #[arg(long, value_name = "WHICH", help_heading = "Timing")]
    pub after_on: Option<AfterOn>,
    /// Alert if the hook gets no call this often ("1d"), or at the times of a cron expression
    #[arg(long, value_name = "WHEN", help_heading = "Timing")]
    pub expect: Option<Expect>,
    /// How late an expected call may be [default: half the time between calls, at most 1h]
    #[arg(long, value_name = "DURATION", help_heading = "Timing")]
    pub grace: Option<TimeDelta>,
    /// Keep a one-shot after it has succeeded
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub keep: Option<bool>,
    /// With false, the job starts out disabled
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Timing")]
    pub enabled: Option<bool>,

    /// A command that runs first: exit 0 lets the run continue, and exit 1 with no output skips it
    #[arg(long, value_name = "COMMAND", help_heading = "Work")]
    pub gate: Option<CommandLine>,
    /// With "change", continue only if the gate's output has changed
    #[arg(long, value_name = "WHEN", help_heading = "Work")]
    pub gate_on: Option<GateOn>,
    /// Retry a failed command up to this many times
    #[arg(long, value_name = "N", help_heading = "Work")]
    pub retries: Option<u32>,
    /// End a run after this long [default: 24h for a command, 1h for a turn]
    #[arg(long, value_name = "DURATION", help_heading = "Work")]
    pub timeout: Option<TimeDelta>,
    /// Send a notice if a run takes longer than this, and let it go on
    #[arg(long, value_name = "DURATION", help_heading = "Work")]
    pub warn_after: Option<TimeDelta>,
    /// How long a command has between TERM and KILL [default: 5s]
    #[arg(long, value_name = "DURATION", help_heading = "Work")]
    pub kill_after: Option<TimeDelta>,
    /// The command is safe to run again after a crash
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Work")]
    pub idempotent: Option<bool>,
    /// The command's working folder [default: the config's folder]
    #[arg(long, value_name = "DIR", help_heading = "Work")]
    pub cwd: Option<PathBuf>,
    /// Environment variables for the job's commands: plain text, or a secret from a file or a gateway variable
    #[arg(skip)]
    pub env: Option<BTreeMap<String, Secret>>,
    /// The only gateway that may run the job, if there are several
    #[arg(long, value_name = "NAME", help_heading = "Work")]
    pub gateway: Option<String>,
    /// The agent that takes the turn or the event [default: main]
    #[arg(long, help_heading = "Work")]
    pub agent: Option<String>,
    /// The model to use instead of the agent's
    #[arg(long, help_heading = "Work")]
    pub model: Option<String>,
    /// How much the model reasons: "off", "low", "medium" or "high" [default: the model's setting]
    #[arg(long, value_name = "LEVEL", help_heading = "Work")]
    pub reasoning: Option<Reasoning>,
    /// The turn's session: "isolated" (default), "main", "current", or the name of a persistent session
    #[arg(long, help_heading = "Work")]
    pub session: Option<String>,
    /// Allow only these of the agent's tools
    #[arg(long, value_name = "A,B", value_delimiter = ',', num_args = 0..=1, help_heading = "Work")]
    pub tools: Option<Vec<String>>,
    /// Fail the run unless the turn makes a successful call of each of these tools
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Work")]
    pub must_call: Option<Vec<String>>,
    /// What the turn does about a call that needs approval: "refuse" (default), or "ask" on its route and wait
    #[arg(long, value_name = "WHAT", help_heading = "Work")]
    pub approvals: Option<ApprovalMode>,
    /// How long the turn waits for an approval, or for the answer to its question [default: 24h]
    #[arg(long, value_name = "DURATION", help_heading = "Work")]
    pub approval_timeout: Option<TimeDelta>,
    /// Leave the workspace files out of the context
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Work")]
    pub light_context: Option<bool>,
    /// The most that one run may spend, including its subagents ("tokens=50000,cost=0.25")
    #[arg(long, value_name = "LIMITS", help_heading = "Work")]
    pub budget: Option<Limit>,
    /// When the agent handles the event: "now" (default) or "next-heartbeat"
    #[arg(long, value_name = "WHEN", help_heading = "Work")]
    pub wake: Option<WakeMode>,

    /// Where the result goes: a route, "owner" (default) or "none"
    #[arg(long, value_name = "ROUTE", help_heading = "Result")]
    pub to: Option<String>,
    /// Send this file with the result; a relative path starts at `cwd`, or at a turn's workspace
    #[arg(long, value_name = "FILE", help_heading = "Result")]
    #[serde(default, deserialize_with = "one_or_many")]
    pub attach: Option<Vec<PathBuf>>,
    /// What is delivered of a command's output: "stdout" (default), or "all" to add stderr
    #[arg(long, value_name = "WHAT", help_heading = "Result")]
    pub output: Option<OutputMode>,
    /// With "structured", only the heartbeat_respond tool can send anything
    #[arg(long, value_name = "MODE", help_heading = "Result")]
    pub quiet: Option<QuietMode>,
    /// The longest remark that is still suppressed when it comes with the quiet token [default: 0]
    #[arg(long, value_name = "N", help_heading = "Result")]
    pub ack_max_chars: Option<usize>,
    /// Where failure notices go: a route, or false to turn them off
    #[arg(long, value_name = "ROUTE", help_heading = "Result")]
    pub alert: Option<Alert>,
    /// Disable the job after this many failures in a row; 0 for never [default: 10 spanning an hour for a turn, else 0]
    #[arg(long, value_name = "N", help_heading = "Result")]
    pub disable_after: Option<u32>,
}

impl JobSpec {
    pub fn is_manual(&self) -> bool {
        self.manual == Some(true)
    }

    /// Returns whether events start the job, in which case outsiders may write its input.
    pub fn takes_events(&self) -> bool {
        !self.is_timed() && !self.is_manual()
    }

    /// Returns the time of a one-shot, which is any `at` except "boot".
    pub fn one_shot_time(&self) -> Option<At> {
        self.at.and_then(JobAt::time)
    }

    /// Returns the keys that are set, with their values.
    pub fn keys(&self) -> Map<String, Value> {
        if let Ok(Value::Object(keys)) = serde_json::to_value(self) { keys } else { Map::new() }
    }

    /// Returns a text that changes whenever a key does.
    pub fn version(&self) -> String {
        digest(Value::Object(self.keys()).to_string())
    }

    pub fn from_keys(keys: Map<String, Value>) -> Result<Self, BadKey> {
        serde_path_to_error::deserialize(Value::Object(keys)).map_err(BadKey::from_serde_error)
    }

    /// Returns this spec with `changes` applied. A null unsets a key, and a new trigger or payload replaces the old
    /// one.
    pub fn edited(&self, changes: Map<String, Value>) -> Result<Self, BadKey> {
        let mut keys = self.keys();
        for group in [&TRIGGERS[..], &PAYLOADS[..]] {
            if group.iter().any(|key| changes.get(*key).is_some_and(|value| !value.is_null() && *value != false)) {
                keys.retain(|key, _| !group.contains(&key.as_str()));
            }
        }
        keys.extend(changes);
        Self::from_keys(keys)
    }

    /// Returns whether the two specs differ in nothing but their description.
    pub fn behaves_like(&self, other: &Self) -> bool {
        Self { description: other.description.clone(), ..self.clone() } == *other
    }

    /// Returns the names of the jobs that this job follows.
    pub fn upstreams(&self) -> &[String] {
        self.after.as_ref().map_or(&[], JobNames::names)
    }

    pub fn has_payload(&self) -> bool {
        self.run.is_some() || self.is_turn() || self.event.is_some() || self.say.is_some()
    }

    /// Returns whether the job does nothing but wait for the calls of work that runs elsewhere.
    pub fn only_expects_calls(&self) -> bool {
        self.expect.is_some() && !self.has_payload()
    }

    /// Returns whether `tend pause` can keep the job from firing. It stops neither a person nor the alarm for a call.
    pub fn is_held_by_pause(&self) -> bool {
        !self.is_manual() && !self.only_expects_calls()
    }

    /// Returns the variables and files from which the job reads secrets.
    pub fn secret_sources(&self) -> impl Iterator<Item = &Secret> {
        let of_its_hook = self.hook.iter().map(|hook| &hook.secret);
        self.env
            .iter()
            .flat_map(BTreeMap::values)
            .chain(of_its_hook)
            .filter(|secret| !matches!(secret, Secret::Text(_)))
    }

    /// Returns this spec with the keys that it leaves out filled in from `defaults`.
    pub fn or_defaults(&self, defaults: &Self) -> Self {
        let mut spec = self.clone();
        macro_rules! fill {
            ($($key:ident),+) => { $(spec.$key = spec.$key.or_else(|| defaults.$key.clone());)+ };
        }
        fill!(timezone, keep, enabled, timeout, idempotent, cwd, agent, model, session, tools, light_context, wake);
        fill!(kill_after, lock, warn_after, output);
        fill!(to, quiet, alert, disable_after, missed, max_late, overlap, gate, gate_on, retries, budget);
        fill!(r#match, min_gap, after_on, reasoning, ack_max_chars);
        fill!(grace, approvals, approval_timeout);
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

/// Reads a list of paths, or a single path without the brackets.
fn one_or_many<'de, D: Deserializer<'de>>(written: D) -> Result<Option<Vec<PathBuf>>, D::Error> {
    let paths = Option::<OneOrMany<Same>>::deserialize_as(written);
    paths.map_err(|_| D::Error::custom("expected a path, or a list of paths"))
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

string_enum! {
    /// When an agent handles a system event.
    pub enum WakeMode {
        Now = "now",
        NextHeartbeat = "next-heartbeat",
    }
}

string_enum! {
    /// Which of a command's streams make up its result.
    pub enum OutputMode {
        Stdout = "stdout",
        All = "all",
    }
}
