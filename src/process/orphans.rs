//! Finds a run's children in `/proc`, including those that an earlier gateway started, and terminates them.
//!
//! A child is identified in two ways. Its environment names its run from the moment that it starts, before its pid can
//! be stored. Its pid and start time, which are stored just afterwards, identify it if it clears its environment. Every
//! descendant of an identified child belongs to the same run, even if it has moved to another process group.

use std::{
    collections::HashSet,
    fs, io,
    path::Path,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rustix::process::{Pid, Signal, getpgrp, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{RUN_VARIABLE, table::Process};
use crate::{
    blocking,
    clock::Stopwatch,
    domain::run::{command::DEFAULT_KILL_AFTER, journal::ChildIdentity},
};

/// How long to wait for processes to end after KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The polling interval while groups are being terminated. No signal reports that a group's last member has exited. The
/// interval grows with the wait, because each poll reads all of `/proc`.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Each termination holds a clone of this, so its count of references shows whether any is in progress.
static TERMINATIONS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
static IS_GRACE_LIMITED: AtomicBool = AtomicBool::new(false);

/// The id of this host's boot.
pub static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned());

/// This gateway's instance key, which is set if there may be several gateways. Each child gets it in `TEND_SEAT`.
pub static INSTANCE_KEY: OnceLock<String> = OnceLock::new();

pub(super) const INSTANCE_KEY_VARIABLE: &str = "TEND_SEAT";

/// The time that processes get between TERM and KILL, and how much of it has passed.
#[derive(Serialize, Deserialize)]
pub struct Grace {
    kill_after: Duration,
    since_term: Option<Stopwatch>,
}

impl Grace {
    pub fn new(kill_after: Duration) -> Self {
        Self { kill_after, since_term: None }
    }

    pub fn has_begun(&self) -> bool {
        self.since_term.is_some()
    }

    fn length(&self) -> Duration {
        match IS_GRACE_LIMITED.load(Ordering::Relaxed) {
            true => self.kill_after.min(DEFAULT_KILL_AFTER.to_std()),
            false => self.kill_after,
        }
    }
}

impl Default for Grace {
    fn default() -> Self {
        Self::new(DEFAULT_KILL_AFTER.to_std())
    }
}

/// Cuts every grace period to the default, or lifts that limit. A gateway that has lost its lease cannot wait any
/// longer, because another gateway is about to take over its runs.
pub fn limit_grace(is_limited: bool) {
    IS_GRACE_LIMITED.store(is_limited, Ordering::Relaxed);
}

pub fn is_any_being_terminated() -> bool {
    Arc::strong_count(&TERMINATIONS) > 1
}

/// The criteria that identify the processes of a set of runs.
struct Search {
    /// The environment variables that mark a process, each as `NAME=value`.
    variables: HashSet<Vec<u8>>,
    children: Vec<ChildIdentity>,
    instance_key: Option<&'static String>,
}

/// The process groups that one scan of `/proc` found.
struct FoundGroups {
    /// The groups that match the search.
    matching: HashSet<Pid>,
    /// Every group on this host that has a member which is not a zombie.
    living: HashSet<Pid>,
}

impl Search {
    fn run(&self) -> io::Result<FoundGroups> {
        let mut processes = Process::all()?;
        processes.retain(|process| process.group != Some(getpgrp()));
        let living =
            processes.iter().filter(|process| !process.is_zombie).filter_map(|process| process.group).collect();
        let (mut generation, mut others): (Vec<_>, Vec<_>) =
            processes.iter().partition(|process| self.children.contains(&identity(process)) || self.has_mark(process));
        let mut matching = HashSet::new();
        while !generation.is_empty() {
            matching.extend(generation.iter().filter_map(|process| process.group).filter(|group| !group.is_init()));
            let parents: HashSet<_> = generation.iter().map(|process| Some(process.pid)).collect();
            let is_next = |process: &&Process| {
                parents.contains(&process.parent) || process.group.is_some_and(|group| matching.contains(&group))
            };
            (generation, others) = others.into_iter().partition(is_next);
        }
        Ok(FoundGroups { matching, living })
    }

    fn has_mark(&self, process: &Process) -> bool {
        if self.variables.is_empty() {
            return false;
        }
        let environment = process.environment();
        let all = || environment.split(|&byte| byte == 0);
        let process_key =
            || all().find_map(|variable| variable.strip_prefix(INSTANCE_KEY_VARIABLE.as_bytes())?.strip_prefix(b"="));
        all().any(|variable| self.variables.contains(variable))
            && self
                .instance_key
                .zip(process_key())
                .is_none_or(|(own_key, process_key)| own_key.as_bytes() == process_key)
    }
}

fn identity(process: &Process) -> ChildIdentity {
    ChildIdentity { pid: process.pid.as_raw_pid(), start_ticks: process.start_ticks, boot: BOOT_ID.clone() }
}

pub(super) fn identify(pid: Pid) -> Option<ChildIdentity> {
    Process::read(pid).ok().flatten().as_ref().map(identity)
}

/// Terminates every group with a member that has one of `marks` or is one of `children`, and returns how many there
/// were. Children of another gateway on this host are skipped, because that gateway may have taken over the same run.
pub async fn terminate(marks: &[String], children: &[ChildIdentity]) -> usize {
    terminate_within(marks, children, &mut Grace::default()).await
}

/// Works like `terminate`, with a given grace period.
pub(super) async fn terminate_within(marks: &[String], children: &[ChildIdentity], grace: &mut Grace) -> usize {
    terminate_matching(INSTANCE_KEY.get(), marks, children, grace).await
}

/// Works like `terminate`, but ends the processes regardless of which gateway started them.
pub async fn terminate_across_gateways(marks: &[String], children: &[ChildIdentity]) -> usize {
    terminate_matching(None, marks, children, &mut Grace::default()).await
}

/// Sends TERM to each matching group, and KILL after the grace period. If `grace` has already begun, the groups get no
/// second TERM, which could interrupt their cleaning up.
async fn terminate_matching(
    instance_key: Option<&'static String>,
    marks: &[String],
    children: &[ChildIdentity],
    grace: &mut Grace,
) -> usize {
    let _in_progress = TERMINATIONS.clone();
    let variables = marks.iter().map(|mark| format!("{RUN_VARIABLE}={mark}").into_bytes()).collect();
    let search = Arc::new(Search { variables, children: children.to_vec(), instance_key });
    let mut groups: HashSet<Pid> = HashSet::new();
    let (started, mut since_kill) = (Stopwatch::start(), None::<Stopwatch>);
    loop {
        let search = search.clone();
        match blocking::run(Path::new("/proc"), move || search.run()).await.flatten() {
            Ok(FoundGroups { matching, living }) => {
                let got_term_earlier = groups.is_empty() && grace.has_begun();
                for group in matching {
                    if living.contains(&group) && groups.insert(group) && !got_term_earlier {
                        kill_process_group(group, Signal::TERM).ok();
                    }
                }
                let living: Vec<_> = living.intersection(&groups).collect();
                if living.is_empty() {
                    return groups.len();
                }
                if since_kill.is_some_and(|since| since.elapsed() > KILL_TIMEOUT) {
                    tracing::warn!(groups = ?living, "process groups {living:?} outlive SIGKILL");
                    return groups.len();
                }
                if grace.since_term.get_or_insert_with(Stopwatch::start).elapsed() >= grace.length() {
                    for &group in living {
                        kill_process_group(group, Signal::KILL).ok();
                    }
                    since_kill.get_or_insert_with(Stopwatch::start);
                }
            }
            Err(error) if started.elapsed() > grace.length() + KILL_TIMEOUT => {
                tracing::warn!(%error, "cannot look for processes that are to be ended: {error}");
                return groups.len();
            }
            Err(_) => {}
        }
        sleep((started.elapsed() / 50).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::CommandExt, process::Command};

    use super::*;

    #[tokio::test]
    async fn a_process_that_only_reused_the_id_is_left_alone() {
        let mut bystander = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let identity = identify(Pid::from_child(&bystander)).unwrap();
        let earlier = ChildIdentity { start_ticks: identity.start_ticks - 1, ..identity.clone() };
        let before_reboot = ChildIdentity { boot: "another".to_owned(), ..identity.clone() };
        assert_eq!(terminate(&["run_another".to_owned()], &[earlier, before_reboot]).await, 0);
        assert!(bystander.try_wait().unwrap().is_none());
        assert_eq!(terminate(&[], &[identity]).await, 1);
        assert!(!bystander.wait().unwrap().success());
    }
}
