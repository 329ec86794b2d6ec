//! A command to run, and the rule that reads its journal to decide whether to run it, wait for a retry, or end the run.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Status,
    end::{Reason, RunEnd},
    journal::{Exit, Step, StepResult},
    open_run::OpenRun,
};
use crate::{
    calendar::TimeDelta,
    domain::base::{
        backoff::{self, RETRY_BACKOFF},
        secret::Secret,
    },
};

/// The time between TERM and KILL, unless a job sets `kill_after`.
pub const DEFAULT_KILL_AFTER: TimeDelta = TimeDelta::seconds(5);
/// The limit on `kill_after`, because a gateway that is stopping waits that long.
pub const MAX_KILL_AFTER: TimeDelta = TimeDelta::hours(1);
/// The start of a line that Tend adds to a command's stderr.
const NOTE_PREFIX: &str = "[tend] ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Command {
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, Secret>,
    pub idempotent: bool,
    pub retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kill_after: Option<TimeDelta>,
    /// Whether the command writes its stderr into its stdout, so that its result has both in the order of writing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merges_stderr: bool,
    /// The agent that started the command, if any. The command runs in that agent's sandbox.
    pub agent: Option<String>,
}

/// The next step of a run that executes a command.
#[derive(Debug, PartialEq)]
pub enum CommandStep {
    Run,
    RetryAfter(TimeDelta),
    End(RunEnd),
}

impl Command {
    /// Returns the time between TERM and KILL.
    pub fn grace(&self) -> Duration {
        self.kill_after.unwrap_or(DEFAULT_KILL_AFTER).to_std()
    }

    pub fn next(&self, run: &OpenRun) -> CommandStep {
        let tries = run.payload_steps();
        let Some((last, Some(result))) = tries.last().map(|step| (step, &step.result)) else { return CommandStep::Run };
        if let Some(next) = after_shortage(tries, run.attempt) {
            return next;
        }
        let end = run_end(result, run.plan.timeout);
        let failures = tries.iter().filter(|step| step.result.is_some() && !hit_shortage(step)).count();
        // A command that was killed at its timeout may have done half of its work, so it is retried only if idempotent.
        let is_safe = end.status == Status::Failed || end.status == Status::TimedOut && self.idempotent;
        if !is_safe || failures > self.retries as usize {
            CommandStep::End(end)
        } else if last.attempt == run.attempt {
            CommandStep::RetryAfter(backoff::nth(&RETRY_BACKOFF, failures - 1))
        } else {
            CommandStep::Run
        }
    }
}

impl Exit {
    /// Appends a line from Tend to stderr, where notices, `tend why` and models all see it.
    pub fn append_stderr_note(&mut self, remark: &str) {
        if !self.stderr.is_empty() && !self.stderr.ends_with('\n') {
            self.stderr.push('\n');
        }
        self.stderr += &format!("{NOTE_PREFIX}{remark}\n");
    }

    /// Returns the lines that Tend has added to stderr.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix(NOTE_PREFIX))
    }
}

/// Returns a run's `error` without the end of stderr that follows its cause, for a reader who has seen stderr up to
/// `last_seen`. Tend's own notes stay, unless they were seen too.
pub fn without_seen_stderr(error: &str, last_seen: &str) -> String {
    let mut lines = error.lines();
    let cause = lines.next();
    let notes = lines.filter(|line| line.starts_with(NOTE_PREFIX) && !last_seen.contains(line));
    cause.into_iter().chain(notes).collect::<Vec<_>>().join("\n")
}

/// Returns the next step if the last of `tries` could not start because Tend was short of resources, and otherwise
/// `None`. Nothing has run in that case, so the command is retried regardless of its `retries`.
pub fn after_shortage(tries: &[Step], attempt: i64) -> Option<CommandStep> {
    let last = tries.last().filter(|step| hit_shortage(step))?;
    let shortages = tries.iter().filter(|step| hit_shortage(step)).count();
    Some(match RETRY_BACKOFF.get(shortages - 1) {
        None => CommandStep::End(RunEnd::failed(Reason::Shortage, last.result.as_ref()?.error()?)),
        Some(&wait) if last.attempt == attempt => CommandStep::RetryAfter(wait),
        Some(_) => CommandStep::Run,
    })
}

fn hit_shortage(step: &Step) -> bool {
    matches!(step.result, Some(StepResult::Busy { .. }))
}

/// Converts the result of a command's step into the end of its run.
pub fn run_end(result: &StepResult, timeout: TimeDelta) -> RunEnd {
    let StepResult::Exit(exit @ Exit { halt, code, stdout, .. }) = result else {
        return RunEnd::failed(Reason::CannotStart, result.error().unwrap_or_default());
    };
    let end = match halt.and_then(|why| RunEnd::halted(why, timeout)) {
        Some(halted) => halted,
        None if *code == Some(0) => RunEnd::succeeded(None),
        None => RunEnd::failed(Reason::ExitStatus, exit.status()),
    };
    RunEnd { output: Some(stdout.clone()), error: end.error.map(|error| exit.with_stderr(&error)), ..end }
}
