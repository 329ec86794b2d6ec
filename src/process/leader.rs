//! A child of the gateway, which leads a process group: spawning it off the event loop, and seeing it exit.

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
    domain::journal::{Child, Exit},
    probe,
};

/// Only while there is no descriptor to listen for SIGCHLD with.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// It is reaped last. Until then its id cannot be reused, so the group that is signalled is ours. Dropping it before
/// that kills the group.
pub struct Leader {
    pub child: process::Child,
    pub identity: Option<Child>,
    group: Pid,
    _ownership: Ownership,
}

impl Leader {
    /// A spawn returns only after the child's `chdir` and `exec`, either of which can hang.
    pub async fn spawn(mut command: Command, cwd: &Path) -> io::Result<Self> {
        let (runtime, spawner) = (Handle::current(), Spawner::default());
        let thread = spawner.thread.clone();
        let spawn = move || {
            let (_runtime, mut ownership) = (runtime.enter(), Ownership::of_a_new_child());
            thread.store(gettid().as_raw_pid(), Ordering::SeqCst);
            let spawned = command.spawn();
            thread.store(0, Ordering::SeqCst);
            let child = spawned?;
            probe::crash_point("after", "spawn");
            let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new child has an id");
            ownership.set_pid(group);
            Ok(Self { child, identity: orphans::identify(group), group, _ownership: ownership })
        };
        // After a panic the child may be running, which the run has to deal with as for any panic of its own.
        let spawned = blocking::run(cwd, || catch_unwind(AssertUnwindSafe(spawn))).await?;
        spawned.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn has_exited(&self) -> bool {
        let only_a_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.group), only_a_look), Ok(None))
    }

    /// It leaves the child unreaped. The end of its output would not do, since a child of its own may hold that open.
    pub async fn exited(&self) {
        let mut exits = Signals::new([SIGCHLD]);
        while !self.has_exited() {
            match &mut exits {
                Ok(exits) => drop(exits.next().await),
                Err(_) => sleep(LOOK_EVERY).await,
            }
        }
    }

    /// Ends its group, and whatever has one of `marks`.
    pub async fn end(&self, marks: &[String]) {
        orphans::end(marks, self.identity.as_slice()).await;
        // That search needs a thread and descriptors, which the command itself may have used up.
        self.kill_group();
        timeout(LOOK_EVERY, self.exited()).await.ok();
    }

    /// Reaps it, if it has exited.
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

impl Drop for Leader {
    fn drop(&mut self) {
        self.kill_group();
    }
}

/// The id of the thread that is in a spawn, or else 0. Dropping it kills a child that is still short of its `exec`,
/// which would otherwise start its command whenever the path answers, long after its run has been given up.
#[derive(Default)]
struct Spawner {
    thread: Arc<AtomicI32>,
}

impl Drop for Spawner {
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
