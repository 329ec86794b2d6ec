//! Spawns a child as the leader of a new process group, off the event loop, and detects when it exits.

use std::{
    fs, io,
    os::fd::OwnedFd,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::Path,
    process::{Child, Command},
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use rustix::{
    process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, kill_process_group, waitid, waitpid},
    thread::gettid,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::{
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    orphans::{self, Grace},
    reaper::Ownership,
};
use crate::{
    blocking,
    domain::run::journal::{ChildIdentity, Exit},
    probe,
};

/// The polling interval if SIGCHLD cannot be listened for. It also limits the wait for a killed child to exit.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A child that leads its own process group. The child is reaped last, so its id cannot be reused while the group may
/// still be signalled, and a restart finds its exit status still in the kernel. Dropping this value before the child is
/// reaped kills the group.
pub struct GroupLeader {
    pub identity: Option<ChildIdentity>,
    group: Pid,
    /// This is `None` once the child has been reaped.
    ownership: Option<Ownership>,
}

/// The gateway's ends of a child's pipes.
pub struct ChildPipes {
    pub stdin: Option<pipe::Sender>,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

impl GroupLeader {
    /// Spawns `command` on another thread, because a spawn returns only after the child's `chdir` and `exec`, and
    /// either can hang. With `merges_stderr`, the child writes both streams to the pipe of stdout, and the pipe of
    /// stderr is closed from the start.
    pub async fn spawn(mut command: Command, cwd: &Path, merges_stderr: bool) -> io::Result<(Self, ChildPipes)> {
        let ((stdout, stdout_writer), (stderr, stderr_writer)) = (io::pipe()?, io::pipe()?);
        command.stderr(if merges_stderr { stdout_writer.try_clone()? } else { stderr_writer }).stdout(stdout_writer);
        let spawner = SpawnGuard::default();
        let thread = spawner.thread.clone();
        let spawn = move || {
            let mut ownership = Ownership::for_new_child();
            thread.store(gettid().as_raw_pid(), Ordering::SeqCst);
            let spawned = command.spawn();
            thread.store(0, Ordering::SeqCst);
            let child = spawned?;
            probe::crash_point("after", "spawn");
            let group = Pid::from_child(&child);
            ownership.set_pid(group);
            Ok::<_, io::Error>((Self { identity: orphans::identify(group), group, ownership: Some(ownership) }, child))
        };
        // After a panic the child may be running, so the panic is passed on for the run to clean up as it does any
        // other.
        let spawned = blocking::run(cwd, || catch_unwind(AssertUnwindSafe(spawn))).await?;
        let (leader, Child { stdin, .. }) = spawned.unwrap_or_else(|panic| resume_unwind(panic))?;
        let pipes = ChildPipes {
            stdin: stdin.map(OwnedFd::from).map(pipe::Sender::from_owned_fd).transpose()?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
        };
        Ok((leader, pipes))
    }

    pub fn has_exited(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.group), without_reaping), Ok(None))
    }

    /// Waits for the child to exit, without reaping it. Waiting for the end of its output would not work, because one
    /// of its own children may hold the pipe open.
    pub async fn exited(&self) {
        let mut exits = signal(SignalKind::child());
        while !self.has_exited() {
            match &mut exits {
                Ok(exits) => drop(exits.recv().await),
                Err(_) => sleep(EXIT_POLL_INTERVAL).await,
            }
        }
    }

    /// Terminates the child's group and every process that has one of `marks`. If the future is dropped, another call
    /// with the same `grace` continues the termination.
    pub async fn terminate(&self, marks: &[String], grace: &mut Grace) {
        orphans::terminate_within(marks, self.identity.as_slice(), grace).await;
        // That search needs a thread and file descriptors, which the command may have used up, so also kill directly.
        kill_process_group(self.group, Signal::KILL).ok();
        timeout(EXIT_POLL_INTERVAL, self.exited()).await.ok();
    }

    /// Reaps the child if it has exited, and returns its exit code or signal.
    pub fn reap(mut self) -> Exit {
        let Ok(Some((_, status))) = waitpid(Some(self.group), WaitOptions::NOHANG) else { return Exit::default() };
        self.ownership = None;
        Exit { code: status.exit_status(), signal: status.terminating_signal(), ..Exit::default() }
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        if let Some(ownership) = self.ownership.take() {
            ownership.kill_and_reap();
        }
    }
}

/// In a restart's record, a child is its process id and its identity.
impl Serialize for GroupLeader {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.group.as_raw_pid(), &self.identity).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for GroupLeader {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (pid, identity) = Deserialize::deserialize(deserializer)?;
        let ownership = Ownership::adopt(pid).ok_or_else(|| de::Error::custom(format!("process {pid} is no child")))?;
        Ok(Self { identity, group: ownership.pid().expect("an adopted child has an id"), ownership: Some(ownership) })
    }
}

/// Holds the id of the thread that is spawning a child, or 0. Dropping it kills a child that has not reached `exec`.
/// Otherwise that child would start whenever a hung path responds, long after its run was abandoned.
#[derive(Default)]
struct SpawnGuard {
    thread: Arc<AtomicI32>,
}

impl Drop for SpawnGuard {
    fn drop(&mut self) {
        let thread = self.thread.load(Ordering::SeqCst);
        if thread != 0
            && let Ok(children) = fs::read_to_string(format!("/proc/self/task/{thread}/children"))
        {
            for child in children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
                kill_process(child, Signal::KILL).ok();
            }
        }
    }
}
