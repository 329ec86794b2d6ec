//! Runs a command to completion and captures its output.

use std::{future::pending, path::Path, pin::pin, process::Stdio, time::Duration};

use futures_util::FutureExt;
use rustix::fs::fstat;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStderr, ChildStdout},
    time::{sleep, timeout},
};

use super::{HaltSignal, Program, Recorder, leader::GroupLeader, table::Process};
use crate::{
    blocking,
    domain::run::{
        journal::{ChildIdentity, Exit, HaltReason},
        output::Stream,
        start_error::StartError,
    },
};

/// How long to wait for remaining output after a command exits. The pipes stay open for longer only if a process that
/// holds them has left the process group and cleared its environment.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The maximum number of processes that a remark names as keeping a command's output open.
const MAX_HOLDERS_NAMED: usize = 3;

/// A program to run once, with its input and its limits.
pub struct Launch<'a> {
    pub program: Program<'a>,
    pub output: &'a Recorder,
    pub stdin: Option<&'a str>,
    /// Whether the command's children may outlive it. If not, they are terminated when it exits.
    pub leaves_daemons: bool,
    /// The command's own timeout, which is separate from the timeout of its run.
    pub limit: Duration,
}

struct Running<'a> {
    leader: GroupLeader,
    pipes: Pipes<'a>,
    mark: String,
    leaves_daemons: bool,
}

struct Pipes<'a> {
    stdout: ChildStdout,
    stderr: ChildStderr,
    output: &'a Recorder,
}

/// Returns the exit of a command that was halted before it started, while it was still waiting for `what`.
pub fn halted_before_start(why: HaltReason, what: &str) -> Exit {
    let mut exit = Exit { halt: Some(why), ..Exit::default() };
    exit.append_stderr_note(&format!("It never started, as it was waiting for {what}."));
    exit
}

impl<'a> Launch<'a> {
    /// Runs the command until it ends. `on_spawn` is called with the child's identity, and is awaited while the child
    /// runs. An error means that the command could not be started.
    pub async fn run<Noted: Future<Output = ()>>(
        self,
        on_spawn: impl FnOnce(Option<ChildIdentity>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, StartError> {
        let (stdin, limit) = (self.stdin, self.limit);
        let mut stop = pin!(async { timeout(limit, halt.wait()).await.unwrap_or(HaltReason::Timeout) });
        #[cfg(test)]
        if let Some(world) = crate::probe::world() {
            let Program { mark, arguments, env, .. } = &self.program;
            let key = env.iter().find(|(name, _)| *name == "TEND_IDEMPOTENCY_KEY").and_then(|(_, key)| key.to_str());
            return Ok(tokio::select! {
                biased;
                exit = world.command(&mark.parse().unwrap(), &arguments[2], key) => exit,
                why = stop => Exit { halt: Some(why), ..Exit::default() },
            });
        }
        tokio::select! {
            biased;
            why = &mut stop => {
                let paths = format!("its folder {} and its program", self.program.cwd.display());
                return Ok(halted_before_start(why, &paths));
            }
            checked = self.program.check_paths() => checked?,
        }
        let running = self.spawn().await?;
        let ((), exit) =
            tokio::join!(on_spawn(running.leader.identity.clone()), running.finish(stdin.unwrap_or_default(), stop));
        Ok(exit)
    }

    async fn spawn(self) -> Result<Running<'a>, StartError> {
        let mark = self.program.mark.clone();
        let mut leader = self.program.spawn(self.stdin.map_or_else(Stdio::null, |_| Stdio::piped())).await?;
        let stdout = leader.child.stdout.take().expect("stdout is piped");
        let stderr = leader.child.stderr.take().expect("stderr is piped");
        Ok(Running {
            leader,
            pipes: Pipes { stdout, stderr, output: self.output },
            mark,
            leaves_daemons: self.leaves_daemons,
        })
    }
}

impl Running<'_> {
    /// Waits for the command to finish. A command that may leave daemons is finished when it has exited and its output
    /// is closed, as in a shell's `$(…)`. Any other command is finished when it has exited.
    async fn finish(self, input: &str, stop: impl Future<Output = HaltReason>) -> Exit {
        let Self { mut leader, mut pipes, mark, leaves_daemons } = self;
        let stdin = leader.child.stdin.take();
        // A command need not read its input.
        let feeding = async {
            if let Some(mut stdin) = stdin {
                stdin.write_all(input.as_bytes()).await.ok();
            }
            pending().await
        };
        let mut halt = match leaves_daemons {
            true => tokio::select! {
                biased;
                _ = pipes.read().then(|()| leader.child.wait()) => None,
                why = stop => Some(why),
                never = feeding => never,
            },
            false => tokio::select! {
                biased;
                () = pipes.read().then(|()| leader.exited()) => None,
                () = leader.exited().then(|()| sleep(OUTPUT_DRAIN_TIMEOUT)) => None,
                why = stop => Some(why),
                never = feeding => never,
            },
        };
        // A gateway that was frozen sees the timeout first, even if the command ended by itself long before.
        let mut holders = None;
        if halt.is_some() && leader.has_exited() {
            if !leaves_daemons || pipes.drain().await {
                halt = None;
            } else {
                holders = Some(pipes.describe_holders().await);
            }
        }
        if halt.is_some() || !leaves_daemons {
            let marks = [mark];
            // Keep reading meanwhile, so that a child's final output does not block it on a full pipe.
            tokio::select! {
                () = leader.terminate(&marks) => {}
                never = pipes.read().then(|()| pending()) => never,
            }
            pipes.drain().await;
        }
        let (stdout, stderr) = pipes.output.close();
        let mut exit = Exit { halt, stdout, stderr, ..leader.status() };
        if let Some(holders) = holders {
            exit.append_stderr_note(&format!(
                "The command had ended ({}), but {holders} kept its output open. To leave a process running, start it \
                 with `>/dev/null 2>&1 &`.",
                exit.status()
            ));
        }
        exit
    }
}

impl Pipes<'_> {
    async fn read(&mut self) {
        tokio::join!(
            self.output.read(Stream::Stdout, &mut self.stdout),
            self.output.read(Stream::Stderr, &mut self.stderr)
        );
    }

    /// Reads the remaining output for a short time, and returns whether both pipes have closed.
    async fn drain(&mut self) -> bool {
        timeout(OUTPUT_DRAIN_TIMEOUT, self.read()).await.is_ok()
    }

    /// Describes the processes that can still write to the pipes. Only their program names are given, because their
    /// arguments may contain secrets.
    fn describe_holders(&self) -> impl Future<Output = String> + use<> {
        let inodes: Vec<_> = [fstat(&self.stdout), fstat(&self.stderr)].iter().flatten().map(|it| it.st_ino).collect();
        let find = move || {
            let holders = Process::all().into_iter().flatten().filter(|process| process.writes_to_any(&inodes));
            let name = |process: Process| format!("its child {:?} (pid {})", process.name, process.pid.as_raw_pid());
            holders.take(MAX_HOLDERS_NAMED).map(name).collect::<Vec<_>>()
        };
        async {
            let names = blocking::run(Path::new("/proc"), find).await.unwrap_or_default();
            if names.is_empty() { "a child that the gateway's user cannot see".to_owned() } else { names.join(" and ") }
        }
    }
}
