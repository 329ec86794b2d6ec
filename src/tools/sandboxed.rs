//! Runs a command on an agent's behalf: in its sandbox, with its environment and a temporary folder of its own.

use std::path::Path;

use futures_util::future::OptionFuture;

use super::{MAX_RESULT_BYTES, SteeringGuard, record_output, skills::LinkedSkills};
use crate::{
    blocking,
    calendar::TimeDelta,
    config::{Agent, Config, real_path},
    domain::{
        agent::sandbox::lacks::{self, Lack, Offered},
        base::{id::RunId, secret::Secret},
        run::{
            command::DEFAULT_KILL_AFTER,
            journal::{ChildIdentity, Exit, HaltReason},
            start_error::StartError,
        },
    },
    process::{
        Confinement, GrantRequest, Grants, HaltSignal, Launch, LaunchOptions, Program, Recorder, Sandbox,
        halted_before_start, temporary,
    },
    store::Journal,
};

/// How much of stdout, and separately of stderr, the result of a sandboxed command holds.
const OUTPUT_BYTES: usize = MAX_RESULT_BYTES / 2;

/// A command that runs with an agent's sandbox and environment.
pub struct SandboxedCommand<'a> {
    pub config: &'a Config,
    pub agent: &'a str,
    pub workspace: &'a Path,
    pub arguments: &'a [String],
    pub limit: TimeDelta,
    /// Whether the command's changes to the steering files are undone when it ends.
    pub guards_steering: bool,
}

impl SandboxedCommand<'_> {
    /// Runs the command for the step that `journal` has begun, and records the child there. Returns the command's exit,
    /// and a description of any changes to the steering files that were undone.
    pub async fn run_as_step(self, journal: &Journal, halt: &HaltSignal) -> Result<(Exit, Option<String>), StartError> {
        let stored_secrets = journal.store.secrets_of_stored_jobs().await.map_err(|error| error.to_string())?;
        let guard = self.guards_steering.then(|| halt.before_spawn(SteeringGuard::begin(self.config, self.workspace)));
        let guard = match OptionFuture::from(guard).await.transpose() {
            Ok(guard) => guard.transpose()?,
            Err(why) => return Ok((halted_before_start(why, "its workspace"), None)),
        };
        let output = &Recorder::for_step(OUTPUT_BYTES, journal.redactor.clone());
        let launch = self.launch(&journal.run.id, &stored_secrets, output, |child| journal.record_child(child), halt);
        let ended = record_output(journal, output, launch).await;
        let undone = OptionFuture::from(guard.map(|guard| guard.end(journal))).await.flatten();
        ended.map(|exit| (exit, undone))
    }

    /// Runs the command outside any run, with the files in `stored_secrets` hidden from it.
    pub async fn run(self, stored_secrets: &[Secret]) -> Result<Exit, String> {
        let output = &Recorder::for_result(OUTPUT_BYTES, self.config.secrets.redactor.clone());
        Ok(self.launch(&RunId::random(), stored_secrets, output, |_| async {}, &HaltSignal::default()).await?)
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
        let mut confinement = Confinement {
            temporary_folder: temporary.map_err(|error| StartError::io("cannot make a temporary folder", error))?,
            guarded_workspace: self.guards_steering.then(|| self.workspace.to_owned()),
            socket_remark: None,
        };
        let ended = async {
            let temporary = confinement.temporary_folder.clone();
            let (sandbox, grants) = match halt.before_spawn(self.sandbox(agent, &temporary, stored_secrets)).await {
                Ok(sandbox) => sandbox?.unzip(),
                Err(why) => return Ok(halted_before_start(why, "the folders of its sandbox")),
            };
            confinement.socket_remark = sandbox.as_ref().and_then(|sandbox| self.socket_remark(sandbox));
            let terminals = sandbox.as_ref().is_none_or(|sandbox| sandbox.has_terminals);
            let mut env = vec![("TMPDIR", temporary.into())];
            env.extend(grants.iter().flat_map(|grants| grants.variables.clone()));
            env.extend(agent.env.exposed());
            let program = Program {
                mark: mark.to_string(),
                arguments: self.arguments,
                cwd: self.workspace,
                env,
                secret_variables: &self.config.secrets.variables,
                sandbox,
            };
            let options = LaunchOptions {
                leaves_daemons: false,
                limit: self.limit.to_std(),
                kill_after: DEFAULT_KILL_AFTER.to_std(),
                output: output.clone(),
                confinement: Some(confinement.clone()),
            };
            let mut exit = Launch { program, options, stdin: None, merges_stderr: false }.run(on_spawn, halt).await?;
            if matches!(exit.halt, None | Some(HaltReason::Timeout)) {
                self.explain_lacks(&mut exit, grants, Offered { network: agent.network, terminals }).await;
            }
            Ok(exit)
        };
        let mut ended = ended.await;
        clean_up_after(confinement, ended.as_mut().ok()).await;
        ended
    }

    /// Adds a note to `exit` for each thing that the command seems to have lacked, with the key that gives it.
    async fn explain_lacks(&self, exit: &mut Exit, grants: Option<Grants>, offered: Offered) {
        // A pipeline such as `make 2>&1 | tail` hides both the status and the stream of an error.
        let output = format!("{}\n{}", exit.stderr, exit.stdout);
        let find = move || lacks::find(&output, offered, |path, complaint| grants.as_ref()?.judge(path, complaint));
        // The output may name a dead mount, which must not count as a hang of the workspace.
        for lack in blocking::run(Path::new("the paths in a command's output"), find).await.unwrap_or_default() {
            if exit.code != Some(0) || !matches!(lack, Lack::Program(_)) {
                exit.append_stderr_note(&lack.explain(self.agent));
            }
        }
    }

    /// Explains why the sandbox denies Unix sockets, if it does.
    fn socket_remark(&self, Sandbox { denies_unix_sockets_for: services, .. }: &Sandbox) -> Option<String> {
        (!services.is_empty()).then(|| {
            format!(
                "Unix sockets are denied here, because this kernel cannot keep a command from {}, by which it could \
                 leave the sandbox. The owner can allow them by adding that to `writable` under [agents.{}], or by \
                 sandbox = false.",
                services.join(" and "),
                self.agent
            )
        })
    }

    /// Builds the agent's sandbox. Returns `None` if the agent has `sandbox = false`.
    async fn sandbox(
        &self,
        agent: &Agent,
        temporary: &Path,
        stored_secrets: &[Secret],
    ) -> Result<Option<(Sandbox, Grants)>, StartError> {
        if !agent.sandbox {
            return Ok(None);
        }
        let guarded = self.config.protected_paths_finder(stored_secrets);
        let guarded = blocking::run(&self.config.paths.state, guarded).await?;
        let (lent, closed_workspace) = agent.lent_to(self.workspace);
        let linked_skills = LinkedSkills::new(self.config);
        let mut request = GrantRequest {
            agent: self.agent.to_owned(),
            folder: self.workspace.to_owned(),
            temporary_folder: temporary.to_owned(),
            state: self.config.paths.state.clone(),
            owners_home: self.config.catalog.folders.home.clone(),
            search_path: agent.env.exposed().into_iter().find(|(name, _)| *name == "PATH").map(|(_, path)| path),
            readable: agent.readable.clone(),
            linked_skills: Vec::new(),
            writable: agent.writable.clone(),
            has_network: agent.network,
            closed_workspace,
            workspaces: self.config.agents.values().map(|agent| agent.workspace.clone()).collect(),
        };
        let build = move || {
            let workspace = request.closed_workspace.as_ref().unwrap_or(&request.folder);
            request.linked_skills = linked_skills.folders(workspace);
            // One of these paths may be a link that a command has made, so it must not lead out of the workspace.
            request.readable.extend(lent.into_iter().filter(|path| real_path(path).starts_with(real_path(workspace))));
            let grants = Grants::prepare(&request, guarded)?;
            let sandbox = Sandbox::granting(&grants).map_err(|error| error.to_string()).and_then(|sandbox| {
                let sandbox = if request.has_network {
                    sandbox.with_network(&grants.writable)
                } else {
                    sandbox.without_network()
                };
                sandbox.map_err(|error| error.to_string())
            });
            Ok(sandbox.map(|sandbox| (sandbox, grants)))
        };
        let built = blocking::run(self.workspace, build).await;
        let built = built
            .map_err(|error| StartError::io("the workspace, `readable` or `writable` is out of reach", error))?
            .map_err(|error| StartError::io("cannot prepare the sandbox's folders", error));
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

/// Removes a command's temporary folder. If the command seems to have been refused a socket, adds the reason to `exit`.
pub async fn clean_up_after(confinement: Confinement, exit: Option<&mut Exit>) {
    if let Some((exit, remark)) = exit.zip(confinement.socket_remark).filter(|(exit, _)| suggests_denied_socket(exit)) {
        exit.append_stderr_note(&remark);
    }
    temporary::remove(confinement.temporary_folder).await;
}

/// Guesses from a command's output whether it was refused a socket. The kernel does not report such a refusal.
fn suggests_denied_socket(exit: &Exit) -> bool {
    let complaints = [&exit.stderr].into_iter().chain((exit.code != Some(0)).then_some(&exit.stdout));
    let has_word = |text: String| ["denied", "eacces", "sock", "connect"].iter().any(|word| text.contains(word));
    complaints.map(|text| text.to_lowercase()).any(has_word)
}
