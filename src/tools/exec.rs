//! `exec`: a shell command in the workspace, in the agent's sandbox.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{Done, LONGEST_RESULT_BYTES, Outcome, Toolbox};
use crate::{
    calendar::Span,
    config::{Agent, Api, Config},
    domain::{
        command::Command,
        id::RunId,
        journal::{Child, Exit, Halt},
        plan::EXEC_TIMEOUT,
        spec::CommandLine,
    },
    process::{HaltSignal, Launch, Program, Sandbox, temporary},
    store::Journal,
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
        let (arguments, agent, workspace) =
            (CommandLine::Shell(command).arguments(), &self.turn.agent, self.workspace.root());
        if background == Some(true) {
            let (cwd, agent) = (workspace.to_owned(), Some(agent.clone()));
            let command = Command { arguments, cwd, env: BTreeMap::new(), idempotent: false, retries: 0, agent };
            return self.start(self.delegator(&journal.run).background(command)?);
        }
        let confined = Confined { config: self.config, agent, workspace, arguments: &arguments, limit: EXEC_TIMEOUT };
        match confined.run_as_step(journal, halt).await? {
            Exit { halt: Some(Halt::Shutdown), .. } => Done::halted(Halt::Shutdown),
            exit => Done::with(report(&exit), None),
        }
    }
}

/// A command, as that agent may run it.
pub struct Confined<'a> {
    pub config: &'a Config,
    pub agent: &'a str,
    pub workspace: &'a Path,
    pub arguments: &'a [String],
    pub limit: Span,
}

impl Confined<'_> {
    /// For the step that `journal` has begun.
    pub async fn run_as_step(self, journal: &Journal, halt: &HaltSignal) -> Result<Exit, String> {
        self.run(&journal.run.id, |child| journal.note_child(child), halt).await
    }

    pub async fn run<Noted: Future<Output = ()>>(
        self,
        mark: &RunId,
        note: impl FnOnce(Option<Child>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, String> {
        let Self { config, agent: name, workspace, arguments, limit } = self;
        let (agent, _) = config.agent_at(name, None)?;
        let temporary = temporary::create(&mark.to_string());
        let temporary = temporary.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let sandbox = agent
            .sandbox
            .then(|| sandbox(config, agent, [workspace, temporary.path()]))
            .transpose()
            .map_err(|error| {
                format!(
                    "exec is refused, because there is no sandbox here ({error}). It needs Landlock, from Linux 6.2. \
                 The owner can do without by setting sandbox = false under [agents.{name}]."
                )
            })?;
        // A provider's key may be in the environment though no model of the config uses it.
        let secret_variables = config.secrets.variables.iter().cloned().chain(Api::usual_variables()).collect();
        let program = Program {
            mark: mark.to_string(),
            arguments,
            cwd: workspace,
            env: [("TMPDIR", temporary.path().into())].into_iter().chain(agent.env.exposed()).collect(),
            secret_variables: &secret_variables,
            sandbox,
        };
        let launch = Launch {
            program,
            output_bytes: LONGEST_RESULT_BYTES / 2,
            stdin: None,
            leaves_daemons: false,
            limit: limit.to_std(),
        };
        launch.run(note, halt).await
    }
}

fn sandbox(config: &Config, agent: &Agent, own: [&Path; 2]) -> Result<Sandbox, String> {
    let writable = [&agent.writable[..], &own.map(Path::to_owned)].concat();
    let sandbox = Sandbox::new(&agent.readable, &writable, &config.guarded()).map_err(|error| error.to_string())?;
    if agent.network { Ok(sandbox) } else { sandbox.without_network().map_err(|error| error.to_string()) }
}

fn report(exit: &Exit) -> String {
    let status = exit.halt.map_or_else(|| exit.status(), |why| format!("stopped before its end: {why}"));
    let stderr = if exit.stderr.is_empty() { String::new() } else { format!("\n[stderr]\n{}", exit.stderr.trim_end()) };
    format!("[{status}]\n{}{stderr}", exit.stdout.trim_end())
}
