//! Spawns a child as the leader of a new process group, off the event loop, and detects when it exits.

use std::{
    fs, io,
    os::unix::process::ExitStatusExt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use futures_util::StreamExt;
use rustix::{
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid},
    thread::gettid,
};
use signal_hook::consts::SIGCHLD;
use signal_hook_tokio::Signals;
use tokio::{
    process::{self, Command},
    runtime::Handle,
    time::{sleep, timeout},
};

use super::{orphans, reaper::Ownership};
use crate::{
    blocking,
    domain::run::journal::{ChildIdentity, Exit},
    probe,
};

/// The polling interval when no file descriptor is available to listen for SIGCHLD. It also limits the wait for a
/// killed child to exit.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A child that leads its own process group. The child is reaped last, so its id cannot be reused while the group may
/// still be signalled. Dropping this value before the child is reaped kills the group.
pub struct GroupLeader {
    pub child: process::Child,
    pub identity: Option<ChildIdentity>,
    group: Pid,
    _ownership: Ownership,
}

impl GroupLeader {
    /// Spawns `command` on another thread. A spawn returns only after the child's `chdir` and `exec`, and either can
    /// hang.
    pub async fn spawn(mut command: Command, cwd: &Path) -> io::Result<Self> {
        let (runtime, spawner) = (Handle::current(), SpawnGuard::default());
        let thread = spawner.thread.clone();
        let spawn = move || {
            let _runtime = runtime.enter();
            let mut ownership = Ownership::for_new_child();
            thread.store(gettid().as_raw_pid(), Ordering::SeqCst);
            let spawned = command.spawn();
            thread.store(0, Ordering::SeqCst);
            let child = spawned?;
            probe::crash_point("after", "spawn");
            let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new child has an id");
            ownership.set_pid(group);
            Ok(Self { child, identity: orphans::identify(group), group, _ownership: ownership })
        };
        // After a panic the child may be running, so the panic is passed on for the run to clean up as it does any
        // other.
        let spawned = blocking::run(cwd, || catch_unwind(AssertUnwindSafe(spawn))).await?;
        spawned.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn has_exited(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.group), without_reaping), Ok(None))
    }

    /// Waits for the child to exit, without reaping it. Waiting for the end of its output would not work, because one
    /// of its own children may hold the pipe open.
    pub async fn exited(&self) {
        let mut exits = Signals::new([SIGCHLD]);
        while !self.has_exited() {
            match &mut exits {
                Ok(exits) => drop(exits.next().await),
                Err(_) => sleep(EXIT_POLL_INTERVAL).await,
            }
        }
    }

    /// Terminates the child's group and every process that has one of `marks`.
    pub async fn terminate(&self, marks: &[String]) {
        orphans::terminate(marks, self.identity.as_slice()).await;
        // That search needs a thread and file descriptors, which the command may have used up, so also kill directly.
        self.kill_group();
        timeout(EXIT_POLL_INTERVAL, self.exited()).await.ok();
    }

    /// Reaps the child if it has exited, and returns its exit code or signal.
    pub fn status(&mut self) -> Exit {
        let status = self.child.try_wait().ok().flatten();
        let (code, signal) = (status.and_then(|status| status.code()), status.and_then(|status| status.signal()));
        Exit { code, signal, ..Exit::default() }
    }

    fn kill_group(&self) {
        let is_unreaped = self.child.id().is_some();
        if is_unreaped {
            kill_process_group(self.group, Signal::KILL).ok();
        }
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        self.kill_group();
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
