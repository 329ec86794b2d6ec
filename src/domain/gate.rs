//! A gate: a cheap command that decides whether the payload runs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    command::{self, Command},
    ending::{Ending, Reason},
    journal::{Exit, StepResult, with_stdout},
    open_run::OpenRun,
    run::Status,
    words,
};
use crate::calendar::Span;

pub const TIMEOUT: Span = Span::seconds(60);

words! {
    #[derive(Default)]
    pub enum GateOn {
        #[default]
        Success = "success",
        /// A success whose stdout differs from that before the job's last successful run.
        Change = "change",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gate {
    pub command: Command,
    pub on: GateOn,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    RunGate,
    RetryAfter(Span),
    GoOn,
    End(Ending),
}

impl Gate {
    pub fn next(&self, run: &OpenRun) -> Next {
        // A tick that has taken events owes them an answer, whatever its gate would say.
        if !run.payload_steps().is_empty() || !run.events.is_empty() {
            return Next::GoOn;
        }
        let Some(result) = run.gate_result() else { return Next::RunGate };
        match command::after_shortage(&run.steps, run.attempt) {
            Some(command::Next::Run) => return Next::RunGate,
            Some(command::Next::RetryAfter(wait)) => return Next::RetryAfter(wait),
            Some(command::Next::End(ending)) => return Next::End(ending),
            None => {}
        }
        let ending = command::ending(result, TIMEOUT.min(run.plan.timeout));
        let is_old_news = |stdout| self.on == GateOn::Change && run.gate_hash == Some(hash(stdout));
        match ending.status {
            Status::Succeeded if ending.output.as_deref().is_none_or(|stdout| !is_old_news(stdout)) => Next::GoOn,
            Status::Succeeded => Next::End(Ending::skipped(Reason::Gate, None)),
            Status::Cancelled => Next::End(Ending::cancelled()),
            _ if says_no(result) => Next::End(Ending::skipped(Reason::Gate, None)),
            _ => {
                let error = with_stdout(&ending.error.unwrap_or_default(), &ending.output.unwrap_or_default());
                Next::End(Ending::failed(Reason::GateFailed, format!("its gate: {error}")))
            }
        }
    }
}

/// A script that crashes exits 1 too, but says so on stderr.
pub fn says_no(result: &StepResult) -> bool {
    matches!(result, StepResult::Exit(Exit { code: Some(1), halt: None, stderr, .. }) if stderr.trim().is_empty())
}

pub fn hash(stdout: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(stdout))
}
