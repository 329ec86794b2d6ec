//! A command, from its start to its end.

use std::{os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use rustix::process::Pid;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStderr, ChildStdout},
    time::{sleep, timeout},
};

use super::{HaltSignal, Program, orphans, output::Output, program::exit_of};
use crate::domain::journal::{Child, Exit, Halt};

/// The pipes stay open only if a process that holds them has left both the group and the environment behind.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(200);

pub struct Launch<'a> {
    pub program: Program<'a>,
    /// How much of stdout is kept, and again of stderr.
    pub output_bytes: usize,
    pub stdin: Option<&'a str>,
    /// Otherwise whatever it has started ends with it.
    pub leaves_daemons: bool,
    /// Its own timeout, apart from that of its run.
    pub limit: Duration,
}

struct Running {
    child: tokio::process::Child,
    mark: String,
    leaves_daemons: bool,
    group: Pid,
    stdout: (ChildStdout, Output),
    stderr: (ChildStderr, Output),
}

impl Launch<'_> {
    /// `note` is told of the child while that runs. An error means that it could not be started.
    pub async fn run<Noted: Future<Output = ()>>(
        self,
        note: impl FnOnce(Option<Child>) -> Noted,
        halt: &HaltSignal,
    ) -> Result<Exit, String> {
        let (stdin, limit, leaves_daemons) = (self.stdin, self.limit, self.leaves_daemons);
        let stop = async { timeout(limit, halt.wait()).await.unwrap_or(Halt::Timeout) };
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
        let running = self.spawn()?;
        let mark = running.mark.clone();
        let ((), exit) = tokio::join!(note(running.identity()), running.finish(stdin.unwrap_or_default(), stop));
        if !leaves_daemons {
            orphans::end(&[mark], &[]).await;
        }
        Ok(exit)
    }

    fn spawn(self) -> Result<Running, String> {
        let mark = self.program.mark.clone();
        let (mut child, group) = self.program.spawn(self.stdin.map_or_else(Stdio::null, |_| Stdio::piped()))?;
        let stdout = (child.stdout.take().expect("stdout is piped"), Output::keeping(self.output_bytes));
        let stderr = (child.stderr.take().expect("stderr is piped"), Output::keeping(self.output_bytes));
        Ok(Running { child, mark, leaves_daemons: self.leaves_daemons, group, stdout, stderr })
    }
}

impl Running {
    fn identity(&self) -> Option<Child> {
        orphans::identify(self.group)
    }

    /// One that may leave daemons is over when it has exited and its output is closed, as in a shell's `$(…)`.
    async fn finish(mut self, input: &str, stop: impl Future<Output = Halt>) -> Exit {
        let stdin = self.child.stdin.take();
        // A command need not read its input.
        let feeding = async {
            if let Some(mut stdin) = stdin {
                stdin.write_all(input.as_bytes()).await.ok();
            }
            std::future::pending().await
        };
        let (group, leaves_daemons) = (self.group, self.leaves_daemons);
        // What it leaves running may hold its output open, and is ended anyway.
        let left_behind = async {
            exit_of(group).await;
            sleep(LAST_OUTPUT_WITHIN).await;
        };
        // The leader is reaped last. Until then its id cannot be reused, so the group that is signalled is ours.
        let to_the_end = async {
            self.read_output().await;
            self.child.wait().await.ok();
        };
        let (is_over, halt) = tokio::select! {
            biased;
            () = to_the_end => (true, None),
            () = left_behind, if !leaves_daemons => (false, None),
            why = stop => (false, Some(why)),
            never = feeding => never,
        };
        if !is_over {
            self.end_all().await;
        }
        let status = self.child.try_wait().ok().flatten();
        Exit {
            code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            halt,
            stdout: self.stdout.1.into_text(),
            stderr: self.stderr.1.into_text(),
        }
    }

    async fn read_output(&mut self) {
        tokio::join!(self.stdout.1.read(&mut self.stdout.0), self.stderr.1.read(&mut self.stderr.0));
    }

    async fn end_all(&mut self) {
        let (marks, children) = ([self.mark.clone()], Vec::from_iter(self.identity()));
        // Reading goes on meanwhile, so that a child's last words do not block it on a full pipe.
        let reading = async {
            self.read_output().await;
            std::future::pending().await
        };
        tokio::select! {
            _ = orphans::end(&marks, &children) => {}
            () = reading => {}
        }
        timeout(LAST_OUTPUT_WITHIN, self.read_output()).await.ok();
    }
}
