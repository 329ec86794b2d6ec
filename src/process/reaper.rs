//! Reaps orphans when the gateway inherits them, as it does as process 1 in a container. They would otherwise stay
//! zombies. The reaper must not reap the gateway's own children, because their runs wait for their exit status.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::StreamExt;
use rustix::process::{Pid, WaitOptions, child_subreaper, getpgrp, getpid, waitpid};
use signal_hook::consts::SIGCHLD;
use signal_hook_tokio::Signals;
use tokio::time::sleep;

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
}

impl Drop for Ownership {
    fn drop(&mut self) {
        owned().remove(&self.ticket);
    }
}

/// Starts the reaper if this process inherits orphans, which means that it is process 1 or a subreaper.
pub fn start() {
    static STARTED: Once = Once::new();
    if getpid().is_init() || child_subreaper().is_ok_and(|is_set| is_set.is_some()) {
        STARTED.call_once(|| match Signals::new([SIGCHLD]) {
            Ok(exits) => drop(tokio::spawn(reap_for_ever(exits))),
            Err(error) => {
                tracing::warn!(%error, "cannot listen for the exits of orphans, which will stay zombies: {error}")
            }
        });
    }
}

async fn reap_for_ever(mut exits: Signals) {
    loop {
        let is_done = blocking::run(Path::new("/proc"), reap_orphans).await.unwrap_or(false);
        sleep(MIN_SCAN_INTERVAL).await;
        if is_done {
            exits.next().await;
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
