//! As process 1, such as in a container, the gateway inherits every orphan, and has to reap them or they stay zombies.
//! It must not reap a child of its own, since the run that owns that child waits for its exit status.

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

/// The least time between two looks at `/proc`, however fast children exit.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// The children that the gateway has started, by their tickets. One that is just being spawned has no id yet.
static OWNED: Mutex<BTreeMap<u64, Option<Pid>>> = Mutex::new(BTreeMap::new());

fn owned() -> MutexGuard<'static, BTreeMap<u64, Option<Pid>>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, the reaper leaves a child alone.
pub(super) struct Ownership {
    ticket: u64,
}

impl Ownership {
    pub fn of_a_new_child() -> Self {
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

/// Starts to reap, if this process is one that inherits orphans.
pub fn start() {
    static STARTED: Once = Once::new();
    if getpid().is_init() || child_subreaper().is_ok_and(|is_set| is_set.is_some()) {
        STARTED.call_once(|| match Signals::new([SIGCHLD]) {
            Ok(exits) => drop(tokio::spawn(reap_for_ever(exits))),
            Err(error) => tracing::warn!("cannot listen for the exits of orphans, which will stay zombies: {error}"),
        });
    }
}

async fn reap_for_ever(mut exits: Signals) {
    loop {
        let is_done = blocking::run(Path::new("/proc"), reap_orphans).await.unwrap_or(false);
        sleep(LOOK_EVERY).await;
        if is_done {
            exits.next().await;
        }
    }
}

/// Returns false if it has to look again, because a zombie may belong to a spawn that has not yet returned.
fn reap_orphans() -> bool {
    let Ok(processes) = Process::all() else { return false };
    let (owned, mut is_done) = (owned(), true);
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
