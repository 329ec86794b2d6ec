//! Reaps the children that no work waits for, which would otherwise stay zombies: those that were given up, and the
//! orphans that the gateway inherits as process 1 in a container. The reaper must not reap any other child, because its
//! run waits for its exit status.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, child_subreaper, getpgrp, getpid, kill_process_group, waitid,
    waitpid,
};
use tokio::{
    signal::unix::{self, SignalKind},
    time::sleep,
};

use super::table::Process;
use crate::blocking;

/// The minimum time between two scans of `/proc`, however fast children exit.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(200);

/// The children that the gateway has started, keyed by ticket. A child that is still being spawned has no pid yet.
static OWNED: Mutex<BTreeMap<u64, Option<Pid>>> = Mutex::new(BTreeMap::new());

fn owned() -> MutexGuard<'static, BTreeMap<u64, Option<Pid>>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A guard that keeps the reaper from reaping one child for as long as the guard exists.
pub(super) struct Ownership {
    ticket: u64,
}

impl Ownership {
    pub fn for_new_child() -> Self {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
        owned().insert(ticket, None);
        Self { ticket }
    }

    pub fn set_pid(&mut self, pid: Pid) {
        owned().insert(self.ticket, Some(pid));
    }

    /// Takes over a child that the binary before a restart started. Returns `None` if there is no such child.
    pub fn adopt(pid: i32) -> Option<Self> {
        let pid = Pid::from_raw(pid.max(0))?;
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).ok()?;
        let mut ownership = Self::for_new_child();
        ownership.set_pid(pid);
        Some(ownership)
    }

    pub fn pid(&self) -> Option<Pid> {
        owned().get(&self.ticket).copied().flatten()
    }

    /// Kills the child's group, and reaps the child on another thread, because even a killed process may be stuck.
    pub fn kill_and_reap(self) {
        let Some(pid) = self.pid() else { return };
        kill_process_group(pid, Signal::KILL).ok();
        let reap = move || {
            waitpid(Some(pid), WaitOptions::empty()).ok();
            drop(self);
        };
        thread::Builder::new().name("reaper".to_owned()).spawn(reap).ok();
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        owned().remove(&self.ticket);
    }
}

/// Returns the ids of the children that have not been reaped yet.
pub fn children() -> Vec<i32> {
    owned().values().flatten().map(|pid| pid.as_raw_pid()).collect()
}

/// Kills and reaps those of the previous binary's `children` that have not been adopted.
pub fn end_unadopted(children: &[i32]) {
    let adopted = self::children();
    let unadopted = children.iter().filter(|pid| !adopted.contains(pid));
    unadopted.filter_map(|&pid| Ownership::adopt(pid)).for_each(Ownership::kill_and_reap);
}

/// Starts to reap orphans if this process inherits them, which means that it is process 1 or a subreaper.
pub fn start() {
    static STARTED: Once = Once::new();
    // Listening matters even without orphans. If the gateway's parent has left SIGCHLD ignored, the kernel discards every
    // exit status until a handler is set.
    STARTED.call_once(|| match unix::signal(SignalKind::child()) {
        Ok(exits) if getpid().is_init() || child_subreaper().is_ok_and(|is_set| is_set.is_some()) => {
            tokio::spawn(reap_for_ever(exits));
        }
        Ok(_) => {}
        Err(error) => tracing::warn!(%error, "cannot listen for the exits of children: {error}"),
    });
}

async fn reap_for_ever(mut exits: unix::Signal) {
    loop {
        let is_done = blocking::run(Path::new("/proc"), reap_orphans).await.unwrap_or(false);
        sleep(MIN_SCAN_INTERVAL).await;
        if is_done {
            exits.recv().await;
        }
    }
}

/// Reaps the zombies that no run owns. Returns false if another scan is needed, because the scan failed or a zombie may
/// belong to a spawn that has not yet returned.
fn reap_orphans() -> bool {
    let Ok(processes) = Process::all() else { return false };
    let owned = owned();
    let mut is_done = true;
    let is_spawning = owned.values().any(Option::is_none);
    for zombie in processes.iter().filter(|process| process.is_zombie && process.parent == Some(getpid())) {
        // A new child is in the gateway's group at first, and then leads its own.
        let may_be_new = is_spawning && [Some(zombie.pid), Some(getpgrp())].contains(&zombie.group);
        if owned.values().any(|&pid| pid == Some(zombie.pid)) {
            continue;
        } else if may_be_new {
            is_done = false;
        } else {
            waitpid(Some(zombie.pid), WaitOptions::NOHANG).ok();
        }
    }
    is_done
}
