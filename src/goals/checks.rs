//! Runs a goal's checks, which are the owner's shell commands, in the agent's sandbox.

use crate::{
    agent::RunContext,
    calendar::TimeDelta,
    config::Config,
    domain::{
        agent::tool::EffectClass,
        base::{
            problem::{BadKey, Problem},
            text::one_line_excerpt,
        },
        effect::Effect,
        goal::{
            Goal,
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

const PREFLIGHT_SCRIPT: &str = include_str!("trial.sh");
const PREFLIGHT_TIMEOUT: TimeDelta = TimeDelta::seconds(10);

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

/// Rejects a goal if its folder is unusable or one of its checks could never start. The checks themselves are not run.
pub async fn validate_checks(config: &Config, Goal { agent, workspace, checks, .. }: &Goal) -> Result<(), Problem> {
    let workspace = Workspace::for_agent(config, agent, workspace.as_deref(), None).await;
    let workspace = workspace.map_err(String::from).map_err(BadKey::at("cwd"))?;
    for check in checks.iter().map(|check| &check.command) {
        let arguments = &["/bin/sh", "-c", PREFLIGHT_SCRIPT, "sh", check, program_of(check)].map(str::to_owned);
        let (root, limit) = (workspace.root(), PREFLIGHT_TIMEOUT);
        let confined = SandboxedCommand { config, agent, workspace: root, arguments, limit, guards_steering: false };
        let cause = match confined.run().await {
            Ok(Exit { code: Some(0), .. }) => continue,
            Ok(exit) => one_line_excerpt(&exit.stderr),
            Err(error) => error,
        };
        let problem = Problem::invalid(format!("the check {:?} cannot be started: {cause}", one_line_excerpt(check)))
            .with_key("checks");
        return Err(problem.hint(format!(
            "It runs in {}, with the gateway's PATH. In the sandbox, a program outside the system's folders needs \
             `readable` under [agents.{agent}].",
            workspace.root().display()
        )));
    }
    Ok(())
}

/// Returns the program that `command` runs, which is its first word after any variable assignments. Returns an empty
/// string if only a shell could work that out.
fn program_of(command: &str) -> &str {
    let is_plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "_./+-=:".contains(c));
    let mut words = command.split([';', '|', '&', '<', '>', '\n']).next().unwrap_or_default().split_whitespace();
    let first = words.find(|word| !is_plain(word) || !word.contains('=') || word.starts_with("PATH="));
    first.filter(|word| is_plain(word) && !word.contains('=')).unwrap_or_default()
}
