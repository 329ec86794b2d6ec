//! A gate is a cheap command that runs first and decides whether the job's main work runs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Status,
    command::{self, Command},
    end::{Reason, RunEnd},
    journal::{Exit, StepResult, with_stdout},
    open_run::OpenRun,
};
use crate::{calendar::TimeDelta, domain::base::string_enum};

/// Limits how long a gate may run. The job's own timeout applies if it is shorter.
pub const TIMEOUT: TimeDelta = TimeDelta::seconds(60);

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
pub enum GateStep {
    RunGate,
    RetryAfter(TimeDelta),
    Proceed,
    End(RunEnd),
}

impl Gate {
    pub fn next(&self, run: &OpenRun) -> GateStep {
        // A heartbeat that has taken system events must handle them, whatever its gate would decide.
        if !run.payload_steps().is_empty() || !run.events.is_empty() {
            return GateStep::Proceed;
        }
        let Some(result) = run.gate_result() else { return GateStep::RunGate };
        match command::after_shortage(&run.steps, run.attempt) {
            Some(command::CommandStep::Run) => return GateStep::RunGate,
            Some(command::CommandStep::RetryAfter(wait)) => return GateStep::RetryAfter(wait),
            Some(command::CommandStep::End(run_end)) => return GateStep::End(run_end),
            None => {}
        }
        let run_end = command::run_end(result, TIMEOUT.min(run.plan.timeout));
        let is_unchanged = |stdout| self.on == GateOn::Change && run.gate_hash == Some(hash(stdout));
        match run_end.status {
            Status::Succeeded if run_end.output.as_deref().is_none_or(|stdout| !is_unchanged(stdout)) => {
                GateStep::Proceed
            }
            Status::Succeeded => GateStep::End(RunEnd::skipped(Reason::Gate, None)),
            Status::Cancelled => GateStep::End(RunEnd::cancelled()),
            _ if has_declined(result) => GateStep::End(RunEnd::skipped(Reason::Gate, None)),
            _ => {
                let error = with_stdout(&run_end.error.unwrap_or_default(), &run_end.output.unwrap_or_default());
                GateStep::End(RunEnd::failed(Reason::GateFailed, format!("its gate: {error}")))
            }
        }
    }
}

/// Returns whether the gate declined the run, by exiting with 1 and an empty stderr. A script that crashes also exits
/// with 1, but writes to stderr.
pub fn has_declined(result: &StepResult) -> bool {
    matches!(result, StepResult::Exit(Exit { code: Some(1), halt: None, stderr, .. }) if stderr.trim().is_empty())
}

pub fn hash(stdout: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(stdout))
}
