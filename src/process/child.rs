//! Follows a running command to its end: feeds its input, captures its output, and terminates it when it has to stop.

use std::{future::pending, path::Path, time::Duration};

use futures_util::FutureExt;
use rustix::fs::fstat;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    time::{sleep, timeout},
};

use super::{
    HaltSignal, LaunchOptions, Recorder,
    descriptor::Descriptor,
    launch::wait_for_stop,
    leader::{ChildPipes, GroupLeader},
    orphans::Grace,
    table::Process,
};
use crate::{
    blocking,
    clock::Stopwatch,
    domain::run::{
        journal::{Exit, HaltReason},
        output::Stream,
    },
};

/// How long to wait for remaining output after a command exits. The pipes stay open for longer only if a process that
/// holds them has left the process group and cleared its environment.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The maximum number of processes that a remark names as keeping a command's output open.
const MAX_HOLDERS_NAMED: usize = 3;

/// A command that has been started. All its progress is kept in this value and none in a future, so a restart can
/// suspend the command at any moment and pass it to the next binary.
#[derive(Serialize, Deserialize)]
pub struct RunningCommand {
    pub options: LaunchOptions,
    leader: GroupLeader,
    mark: String,
    age: Stopwatch,
    /// This is `None` once all the input has been written.
    input: Option<Input>,
    pipes: Pipes,
    /// This is set once the command's processes are being terminated.
    termination: Option<Termination>,
}

#[derive(Serialize, Deserialize)]
struct Input {
    pipe: Descriptor<pipe::Sender>,
    text: String,
    written_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Pipes {
    stdout: Descriptor<pipe::Receiver>,
    stderr: Descriptor<pipe::Receiver>,
}

#[derive(Serialize, Deserialize)]
struct Termination {
    /// Why the command was stopped. It is `None` if the command has exited and only its children are terminated.
    halt: Option<HaltReason>,
    /// The processes that kept the output open after the command had exited.
    holders: Option<String>,
    grace: Grace,
}

impl RunningCommand {
    pub(super) fn new(
        leader: GroupLeader,
        ChildPipes { stdin, stdout, stderr }: ChildPipes,
        mark: String,
        input: String,
        options: LaunchOptions,
        age: Stopwatch,
    ) -> Box<Self> {
        let input = stdin.map(|pipe| Input { pipe: Descriptor(pipe), text: input, written_bytes: 0 });
        let [stdout, stderr] = [stdout, stderr].map(Descriptor);
        Box::new(Self { options, leader, mark, age, input, pipes: Pipes { stdout, stderr }, termination: None })
    }

    /// Waits for the command to finish, and returns how it did. This never returns if the command is suspended.
    pub async fn finish(mut self: Box<Self>, halt: &HaltSignal) -> Exit {
        if halt.unless_suspending(self.run_to_end(halt)).await.is_none() {
            return halt.suspend(self).await;
        }
        let Self { options, leader, termination, .. } = *self;
        let (halt, holders) = termination.map(|it| (it.halt, it.holders)).unwrap_or_default();
        let (stdout, stderr) = options.output.close();
        let mut exit = Exit { halt, stdout, stderr, ..leader.reap() };
        if let Some(holders) = holders {
            exit.append_stderr_note(&format!(
                "The command had ended ({}), but {holders} kept its output open. To leave a process running, start it \
                 with `>/dev/null 2>&1 &`.",
                exit.status()
            ));
        }
        exit
    }

    async fn run_to_end(&mut self, halt: &HaltSignal) {
        if self.termination.is_none() {
            self.termination = self.wait_for_exit_or_stop(halt).await;
        }
        let Some(Termination { grace, .. }) = &mut self.termination else { return };
        self.input = None;
        // Keep reading meanwhile, so that a child's final output does not block it on a full pipe.
        tokio::select! {
            () = self.leader.terminate(std::slice::from_ref(&self.mark), grace) => {}
            never = self.pipes.read(&self.options.output).then(|()| pending()) => never,
        }
        self.pipes.drain(&self.options.output).await;
    }

    /// Waits until the command is finished or has to stop, and returns the termination that is then needed, if any. A
    /// command that may leave daemons is finished when it has exited and its output is closed, as in a shell's `$(…)`.
    /// Any other command is finished when it has exited.
    async fn wait_for_exit_or_stop(&mut self, halt: &HaltSignal) -> Option<Termination> {
        let Self {
            options: LaunchOptions { leaves_daemons, limit, kill_after, output, .. },
            leader,
            input,
            pipes,
            age,
            ..
        } = self;
        let mut halt = tokio::select! {
            biased;
            () = pipes.read(output).then(|()| leader.exited()) => None,
            () = leader.exited().then(|()| sleep(OUTPUT_DRAIN_TIMEOUT)), if !*leaves_daemons => None,
            why = wait_for_stop(halt, *limit, *age) => Some(why),
            never = feed(input).then(|()| pending()) => never,
        };
        // A gateway that was frozen sees the timeout first, even if the command ended by itself long before.
        let mut holders = None;
        if halt.is_some() && leader.has_exited() {
            if !*leaves_daemons || pipes.drain(output).await {
                halt = None;
            } else {
                holders = Some(pipes.describe_holders().await);
            }
        }
        (halt.is_some() || !*leaves_daemons).then(|| Termination { halt, holders, grace: Grace::new(*kill_after) })
    }
}

/// Writes the rest of the input, and then closes the pipe. An error is ignored, as a command need not read its input.
async fn feed(input: &mut Option<Input>) {
    while let Some(Input { pipe, text, written_bytes }) = input {
        match pipe.0.write(&text.as_bytes()[*written_bytes..]).await {
            Ok(count @ 1..) if *written_bytes + count < text.len() => *written_bytes += count,
            _ => *input = None,
        }
    }
}

impl Pipes {
    async fn read(&mut self, output: &Recorder) {
        tokio::join!(output.read(Stream::Stdout, &mut self.stdout.0), output.read(Stream::Stderr, &mut self.stderr.0));
    }

    /// Reads the remaining output for a short time, and returns whether both pipes have closed.
    async fn drain(&mut self, output: &Recorder) -> bool {
        timeout(OUTPUT_DRAIN_TIMEOUT, self.read(output)).await.is_ok()
    }

    /// Describes the processes that can still write to the pipes. Only their program names are given, because their
    /// arguments may contain secrets.
    fn describe_holders(&self) -> impl Future<Output = String> + use<> {
        let inodes: Vec<_> =
            [fstat(&self.stdout.0), fstat(&self.stderr.0)].iter().flatten().map(|it| it.st_ino).collect();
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
