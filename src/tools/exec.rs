//! Implements the `exec` tool, which runs a shell command in the workspace, inside the agent's sandbox.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{CallEnd, Outcome, SandboxedCommand, Toolbox, step_result};
use crate::{
    domain::{
        job::spec::CommandLine,
        run::{
            command::Command,
            journal::{Exit, HaltReason},
            plan::EXEC_TIMEOUT,
        },
    },
    process::HaltSignal,
    store::{Journal, Stop},
};

#[derive(Deserialize)]
pub struct Exec {
    command: String,
    background: Option<bool>,
}

impl Toolbox<'_> {
    pub(super) async fn exec(
        &self,
        journal: &Journal,
        Exec { command, background }: Exec,
        halt: &HaltSignal,
    ) -> Outcome {
        let arguments = CommandLine::Shell(command).arguments();
        let (agent, workspace) = (&self.turn.agent, self.workspace.root());
        if background == Some(true) {
            let (cwd, agent, env) = (workspace.to_owned(), Some(agent.clone()), BTreeMap::new());
            let command = Command {
                arguments,
                cwd,
                env,
                idempotent: false,
                retries: 0,
                kill_after: None,
                merges_stderr: false,
                agent,
            };
            return self.start_task(self.delegator(&journal.run).background(command)?);
        }
        let (config, arguments, guards_steering) = (self.config, &arguments, !self.may_steer());
        let confined = SandboxedCommand { config, agent, workspace, arguments, limit: EXEC_TIMEOUT, guards_steering };
        let (exit, undone) = confined.run_as_step(journal, halt).await?;
        outcome(&exit, undone)
    }
}

/// Finishes the step of an `exec` whose command a restart has carried over.
pub async fn record_exec(journal: &mut Journal, exit: &Exit, undone: Option<String>) -> Result<(), Stop> {
    let (result, effects) = step_result(outcome(exit, undone))?;
    Ok(journal.finish_step(result, effects).await?)
}

/// Formats a command's status and output as the tool's result. `undone` describes the changes that Tend has undone.
fn outcome(exit: &Exit, undone: Option<String>) -> Outcome {
    if exit.halt == Some(HaltReason::Shutdown) {
        return CallEnd::halted(HaltReason::Shutdown);
    }
    let status = exit.halt.map_or_else(|| exit.status(), |why| format!("stopped before its end: {why}"));
    let stderr = if exit.stderr.is_empty() { String::new() } else { format!("\n[stderr]\n{}", exit.stderr.trim_end()) };
    let undone = undone.map(|remark| format!("\n[{remark}]")).unwrap_or_default();
    CallEnd::with(format!("[{status}]\n{}{stderr}{undone}", exit.stdout.trim_end()), None)
}
