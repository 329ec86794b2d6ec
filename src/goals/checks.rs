//! Runs a goal's checks, which are the owner's shell commands, in the agent's sandbox.

use crate::{
    agent::RunContext,
    domain::{
        agent::tool::EffectClass,
        effect::Effect,
        goal::{
            evaluation::{self, CHECK_TIMEOUT},
            evidence,
        },
        job::spec::CommandLine,
        run::{
            journal::{Exit, HaltReason, StepAction, StepResult, ToolRecord},
            plan::Evaluation,
        },
    },
    store::{Journal, Stop},
    tools::{SandboxedCommand, Workspace},
};

/// Runs one check as a journalled step.
pub(super) async fn run(
    journal: &mut Journal,
    Evaluation { agent, workspace, .. }: &Evaluation,
    command: &str,
    RunContext { config, halt, .. }: RunContext<'_>,
) -> Result<(), Stop> {
    let workspace = halt.before_spawn(Workspace::for_agent(config, agent, workspace.as_deref(), None)).await;
    let workspace = workspace.map_err(Stop::Halted)?.map_err(|error| journal.cannot_start(error))?;
    journal.begin_step(StepAction::Check { command: command.to_owned() }, EffectClass::Idempotent).await?;
    let arguments = &CommandLine::Shell(command.to_owned()).arguments();
    let (workspace, limit) = (workspace.root(), CHECK_TIMEOUT);
    let confined = SandboxedCommand { config, agent, workspace, arguments, limit, guards_steering: false };
    let ended = confined.run_as_step(journal, halt).await;
    record_check(journal, command, ended.map(|(exit, _)| exit).map_err(String::from)).await
}

/// Finishes the step of the check `command`.
pub async fn record_check(journal: &mut Journal, command: &str, ended: Result<Exit, String>) -> Result<(), Stop> {
    let result = match ended {
        Ok(Exit { halt: Some(why @ (HaltReason::Shutdown | HaltReason::Cancel)), .. }) => {
            return Err(Stop::Halted(why));
        }
        ended => ended.map_or_else(StepResult::Error, StepResult::Exit),
    };
    // A check that passes is recorded as evidence, so that the evaluator can cite it for a criterion.
    let passed = journal.run.plan.goal.clone().filter(|_| evaluation::passes(&result)).map(|goal| {
        let record = ToolRecord { call: format!("check {command}"), result: evidence::result_text(&result) };
        Effect::RecordEvidence { goal, run: journal.run.id.clone(), record: journal.redactor.redact_data(record) }
    });
    Ok(journal.finish_step(result, Vec::from_iter(passed)).await?)
}
