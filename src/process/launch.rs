//! Starts a command that runs once, and waits for its end.

use std::{path::PathBuf, process::Stdio, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{HaltSignal, Program, Recorder, RunningCommand};
use crate::{
    clock::Stopwatch,
    domain::run::{
        journal::{ChildIdentity, Exit, HaltReason},
        start_error::StartError,
    },
};

/// A program to run once, with its input and its limits.
pub struct Launch<'a> {
    pub program: Program<'a>,
    pub options: LaunchOptions,
    pub stdin: Option<String>,
    /// Whether stderr goes into the pipe of stdout, as after `2>&1`.
    pub merges_stderr: bool,
}

/// The settings that stay with a command while it runs, even through a restart.
#[derive(Serialize, Deserialize)]
pub struct LaunchOptions {
    /// Whether the command's children may outlive it. If not, they are terminated when it exits.
    pub leaves_daemons: bool,
    /// The command's own timeout, which is separate from the timeout of its run.
    pub limit: Duration,
    pub kill_after: Duration,
    pub output: Recorder,
    pub confinement: Option<Confinement>,
}

/// What was set up around an agent's command, and has to be dealt with when the command ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub temporary_folder: PathBuf,
    /// The workspace in which changes to the steering files are undone.
    pub guarded_workspace: Option<PathBuf>,
    /// The explanation to give if the command seems to have been refused a Unix socket.
    pub socket_remark: Option<String>,
}

/// Returns the exit of a command that was halted before it started, while it was still waiting for `what`.
pub fn halted_before_start(why: HaltReason, what: &str) -> Exit {
    let mut exit = Exit { halt: Some(why), ..Exit::default() };
    exit.append_stderr_note(&format!("It never started, as it was waiting for {what}."));
    exit
}

impl Launch<'_> {
    /// Runs the command until it ends. `on_spawn` is called with the child's identity, and is awaited while the child
    /// runs. An error means that the command could not be started.
    pub async fn run<Noted: Future<Output = ()>>(
        self,
        on_spawn: impl FnOnce(Option<ChildIdentity>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, StartError> {
        let (Self { program, options, stdin, merges_stderr }, age) = (self, Stopwatch::start());
        let stop = wait_for_stop(halt, options.limit, age);
        #[cfg(test)]
        if let Some(world) = crate::probe::world() {
            let Program { mark, arguments, env, .. } = &program;
            let key = env.iter().find(|(name, _)| *name == "TEND_IDEMPOTENCY_KEY").and_then(|(_, key)| key.to_str());
            return Ok(tokio::select! {
                biased;
                exit = world.command(&mark.parse().unwrap(), &arguments[2], key) => exit,
                why = stop => Exit { halt: Some(why), ..Exit::default() },
            });
        }
        let checked = tokio::select! {
            biased;
            why = stop => Err(why),
            checked = halt.before_spawn(program.check_paths()) => checked,
        };
        match checked {
            Ok(checked) => checked?,
            Err(why) => {
                return Ok(halted_before_start(why, &format!("its folder {} and its program", program.cwd.display())));
            }
        }
        let mark = program.mark.clone();
        let (leader, pipes) =
            program.spawn(stdin.as_ref().map_or_else(Stdio::null, |_| Stdio::piped()), merges_stderr).await?;
        let identity = leader.identity.clone();
        let running = RunningCommand::new(leader, pipes, mark, stdin.unwrap_or_default(), options, age);
        let ((), exit) = tokio::join!(on_spawn(identity), running.finish(halt));
        Ok(exit)
    }
}

/// Waits until `halt` is raised, or until a command of this `age` reaches its `limit`.
pub(super) async fn wait_for_stop(halt: &HaltSignal, limit: Duration, age: Stopwatch) -> HaltReason {
    timeout(limit.saturating_sub(age.elapsed()), halt.wait()).await.unwrap_or(HaltReason::Timeout)
}
