//! Implements the `exec` tool, which runs a shell command in the workspace, inside the agent's sandbox.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{CallEnd, MAX_RESULT_BYTES, Outcome, Toolbox, record_output};
use crate::{
    blocking,
    calendar::TimeDelta,
    config::{Agent, Config},
    domain::{
        base::{id::RunId, redaction::Redactor, secret::Secret},
        job::spec::CommandLine,
        run::{
            command::Command,
            journal::{ChildIdentity, Exit, HaltReason},
            plan::EXEC_TIMEOUT,
            start_error::StartError,
        },
    },
    process::{HaltSignal, Launch, Program, Recorder, Sandbox, halted_before_start, temporary},
    store::Journal,
};

/// How much of stdout, and separately of stderr, the result of a sandboxed command holds.
const OUTPUT_BYTES: usize = MAX_RESULT_BYTES / 2;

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
            let (cwd, agent) = (workspace.to_owned(), Some(agent.clone()));
            let command = Command { arguments, cwd, env: BTreeMap::new(), idempotent: false, retries: 0, agent };
            return self.start_task(self.delegator(&journal.run).background(command)?);
        }
        let confined =
            SandboxedCommand { config: self.config, agent, workspace, arguments: &arguments, limit: EXEC_TIMEOUT };
        match confined.run_as_step(journal, halt).await? {
            Exit { halt: Some(HaltReason::Shutdown), .. } => CallEnd::halted(HaltReason::Shutdown),
            exit => CallEnd::with(report(&exit), None),
        }
    }
}

/// A command that runs with an agent's sandbox and environment.
pub struct SandboxedCommand<'a> {
    pub config: &'a Config,
    pub agent: &'a str,
    pub workspace: &'a Path,
    pub arguments: &'a [String],
    pub limit: TimeDelta,
}

impl SandboxedCommand<'_> {
    /// Runs the command for the step that `journal` has begun, and records the child there.
    pub async fn run_as_step(self, journal: &Journal, halt: &HaltSignal) -> Result<Exit, String> {
        let stored_secrets = journal.store.secrets_of_stored_jobs().await.map_err(|error| error.to_string())?;
        Ok(self.launch_as_step(journal, &stored_secrets, halt).await?)
    }

    /// Like `run_as_step`, for a caller that has read the secrets of the stored jobs.
    pub async fn launch_as_step(
        self,
        journal: &Journal,
        stored_secrets: &[Secret],
        halt: &HaltSignal,
    ) -> Result<Exit, StartError> {
        let output = &Recorder::for_step(OUTPUT_BYTES, journal.redactor.clone());
        let launch = self.launch(&journal.run.id, stored_secrets, output, |child| journal.record_child(child), halt);
        record_output(journal, output, launch).await
    }

    /// Runs a command that Tend itself has written. The secret files of stored jobs are not hidden from it.
    pub async fn run<Noted: Future<Output = ()>>(
        self,
        mark: &RunId,
        on_spawn: impl FnOnce(Option<ChildIdentity>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, String> {
        Ok(self.launch(mark, &[], &Recorder::for_result(OUTPUT_BYTES, Redactor::default()), on_spawn, halt).await?)
    }

    /// Runs the command in a sandbox that hides the files in `stored_secrets`, as well as those that the config names.
    async fn launch<Noted: Future<Output = ()>>(
        self,
        mark: &RunId,
        stored_secrets: &[Secret],
        output: &Recorder,
        on_spawn: impl FnOnce(Option<ChildIdentity>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, StartError> {
        let agent = self.config.agent(self.agent)?;
        let temporary = temporary::create(&mark.to_string()).await;
        let temporary = temporary.map_err(|error| StartError::io("cannot make a temporary folder", error))?;
        let ended = async {
            let sandbox = match halt.interrupt(self.sandbox(agent, &temporary, stored_secrets)).await {
                Ok(sandbox) => sandbox?,
                Err(why) => return Ok(halted_before_start(why, "the folders of its sandbox")),
            };
            let services = sandbox.as_ref().map(|sandbox| sandbox.denies_unix_sockets_for.clone()).unwrap_or_default();
            let program = Program {
                mark: mark.to_string(),
                arguments: self.arguments,
                cwd: self.workspace,
                env: [("TMPDIR", temporary.clone().into())].into_iter().chain(agent.env.exposed()).collect(),
                secret_variables: &self.config.secrets.variables,
                sandbox,
            };
            let launch = Launch { program, output, stdin: None, leaves_daemons: false, limit: self.limit.to_std() };
            let mut exit = launch.run(on_spawn, halt).await?;
            if !services.is_empty() && suggests_denied_socket(&exit) {
                exit.append_stderr_note(&format!(
                    "Unix sockets are denied here, because this kernel cannot keep a command from {}, by which it could \
                     leave the sandbox. The owner can allow them by adding that to `writable` under [agents.{}], or by \
                     sandbox = false.",
                    services.join(" and "),
                    self.agent
                ));
            }
            Ok(exit)
        };
        let ended = ended.await;
        temporary::remove(temporary).await;
        ended
    }

    /// Builds the agent's sandbox. Returns `None` if the agent has `sandbox = false`.
    async fn sandbox(
        &self,
        agent: &Agent,
        temporary: &Path,
        stored_secrets: &[Secret],
    ) -> Result<Option<Sandbox>, StartError> {
        if !agent.sandbox {
            return Ok(None);
        }
        let guarded = self.config.protected_paths_finder(stored_secrets);
        let mut guarded = blocking::run(&self.config.paths.state, guarded).await?;
        let (readable, closed) = agent.read_access_from(self.workspace);
        let has_network = agent.network;
        let writable = [&agent.writable[..], &[self.workspace, temporary].map(Path::to_owned)].concat();
        let build = move || {
            guarded.private.extend(closed.and_then(|folder| folder.canonicalize().ok()));
            let sandbox = Sandbox::new(&readable, &writable, &guarded).map_err(|error| error.to_string())?;
            let sandbox = if has_network { sandbox.with_network(&writable) } else { sandbox.without_network() };
            sandbox.map_err(|error| error.to_string())
        };
        let built = blocking::run(self.workspace, build).await;
        let built =
            built.map_err(|error| StartError::io("the workspace, `readable` or `writable` is out of reach", error));
        let sandbox = built?.map_err(|error| {
            format!(
                "exec is refused, because there is no sandbox here ({error}). It needs Landlock, from Linux 6.2. \
                 The owner can do without by setting sandbox = false under [agents.{}].",
                self.agent
            )
        })?;
        Ok(Some(sandbox))
    }
}

/// Guesses from a command's output whether it was refused a socket. The kernel does not report such a refusal.
fn suggests_denied_socket(exit: &Exit) -> bool {
    let complaints = [&exit.stderr].into_iter().chain((exit.code != Some(0)).then_some(&exit.stdout));
    let has_word = |text: String| ["denied", "eacces", "sock", "connect"].iter().any(|word| text.contains(word));
    complaints.map(|text| text.to_lowercase()).any(has_word)
}

/// Formats a command's status and output as the tool's result.
fn report(exit: &Exit) -> String {
    let status = exit.halt.map_or_else(|| exit.status(), |why| format!("stopped before its end: {why}"));
    let stderr = if exit.stderr.is_empty() { String::new() } else { format!("\n[stderr]\n{}", exit.stderr.trim_end()) };
    format!("[{status}]\n{}{stderr}", exit.stdout.trim_end())
}
