//! A command, and what its journal says is next: to run it, to wait for a retry, or to end.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    ending::{Ending, Reason},
    journal::{Exit, StepResult},
    open_run::OpenRun,
    run::Status,
    waits::{self, RETRIES},
};
use crate::calendar::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Command {
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub idempotent: bool,
    pub retries: u32,
    /// The agent that started it, in whose sandbox it runs.
    pub agent: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Run,
    RetryAfter(Span),
    End(Ending),
}

impl Command {
    pub fn next(&self, run: &OpenRun) -> Next {
        let tries = run.payload_steps();
        let Some((last, Some(result))) = tries.last().map(|step| (step, &step.result)) else { return Next::Run };
        let ending = ending(result, run.plan.timeout);
        let failures = tries.iter().filter(|step| step.result.is_some()).count();
        // A command that was cut at its timeout may have done half of its work.
        let is_safe = ending.status == Status::Failed || ending.status == Status::TimedOut && self.idempotent;
        if !is_safe || failures > self.retries as usize {
            Next::End(ending)
        } else if last.attempt == run.attempt {
            Next::RetryAfter(waits::nth(&RETRIES, failures - 1))
        } else {
            Next::Run
        }
    }
}

pub fn ending(result: &StepResult, timeout: Span) -> Ending {
    let StepResult::Exit(exit @ Exit { halt, code, stdout, .. }) = result else {
        return Ending::failed(Reason::CannotStart, result.error().unwrap_or_default());
    };
    let ending = match halt.and_then(|why| Ending::halted(why, timeout)) {
        Some(halted) => halted,
        None if *code == Some(0) => Ending::succeeded(None),
        None => Ending::failed(Reason::ExitStatus, exit.status()),
    };
    Ending { output: Some(stdout.clone()), error: ending.error.map(|error| exit.with_stderr(&error)), ..ending }
}
