//! A gate is a cheap command that runs first and decides whether the job's main work runs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Status,
    command::{self, Command},
    end::{Ending, Reason},
    journal::{Exit, StepResult, with_stdout},
    open_run::OpenRun,
};
use crate::{calendar::Span, domain::base::string_enum};

/// Limits how long a gate may run. The job's own timeout applies if it is shorter.
pub const TIMEOUT: Span = Span::seconds(60);

string_enum! {
    /// The result of a gate that lets the job run.
    #[derive(Default)]
    pub enum GateOn {
        #[default]
        Success = "success",
        /// The gate succeeds, and its stdout differs from what it printed before the job's last successful run.
        Change = "change",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gate {
    pub command: Command,
    pub on: GateOn,
}

/// The next step of a run that has a gate.
#[derive(Debug, PartialEq)]
pub enum Next {
    RunGate,
    RetryAfter(Span),
    GoOn,
    End(Ending),
}

impl Gate {
    pub fn next(&self, run: &OpenRun) -> Next {
        // A heartbeat that has taken system events must handle them, whatever its gate would decide.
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
        let is_unchanged = |stdout| self.on == GateOn::Change && run.gate_hash == Some(hash(stdout));
        match ending.status {
            Status::Succeeded if ending.output.as_deref().is_none_or(|stdout| !is_unchanged(stdout)) => Next::GoOn,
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

/// Returns whether the gate declined the run, by exiting with 1 and an empty stderr. A script that crashes also exits
/// with 1, but writes to stderr.
pub fn says_no(result: &StepResult) -> bool {
    matches!(result, StepResult::Exit(Exit { code: Some(1), halt: None, stderr, .. }) if stderr.trim().is_empty())
}

pub fn hash(stdout: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(stdout))
}
