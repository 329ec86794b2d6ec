//! Finds a run's children in `/proc`, including those that an earlier gateway started, and terminates them.
//!
//! A child is identified in two ways. Its environment names its run from the moment that it starts, before its pid can
//! be stored. Its pid and start time, which are stored just afterwards, identify it if it clears its environment. Every
//! descendant of an identified child belongs to the same run, even if it has moved to another process group.

use std::{
    collections::HashSet,
    fs, io,
    path::Path,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use rustix::process::{Pid, Signal, getpgrp, kill_process_group};
use tokio::time::{Instant, sleep};

use super::{RUN_VARIABLE, table::Process};
use crate::{blocking, domain::run::journal::ChildIdentity};

/// The time between TERM and KILL.
const TERM_GRACE: Duration = Duration::from_secs(5);
/// The polling interval while groups are being terminated. No signal reports that a group's last member has exited.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The id of this host's boot.
pub static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned());

/// This gateway's instance key, which is set if there may be several gateways. Each child gets it in `TEND_SEAT`.
pub static INSTANCE_KEY: OnceLock<String> = OnceLock::new();

pub(super) const INSTANCE_KEY_VARIABLE: &str = "TEND_SEAT";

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
    terminate_matching(INSTANCE_KEY.get(), marks, children).await
}

/// Works like `end`, but terminates the processes regardless of which gateway started them.
pub async fn terminate_across_gateways(marks: &[String], children: &[ChildIdentity]) -> usize {
    terminate_matching(None, marks, children).await
}

/// Sends TERM to each matching group, and KILL after the grace period. Gives up after twice that period.
async fn terminate_matching(
    instance_key: Option<&'static String>,
    marks: &[String],
    children: &[ChildIdentity],
) -> usize {
    let variables = marks.iter().map(|mark| format!("{RUN_VARIABLE}={mark}").into_bytes()).collect();
    let search = Arc::new(Search { variables, children: children.to_vec(), instance_key });
    let mut groups: HashSet<Pid> = HashSet::new();
    let (started, mut has_killed) = (Instant::now(), false);
    loop {
        let search = search.clone();
        match blocking::run(Path::new("/proc"), move || search.run()).await.flatten() {
            Ok(FoundGroups { matching, living }) => {
                for group in matching {
                    if groups.insert(group) {
                        kill_process_group(group, Signal::TERM).ok();
                    }
                }
                let living: Vec<_> = living.intersection(&groups).collect();
                if living.is_empty() {
                    return groups.len();
                }
                if has_killed && started.elapsed() > TERM_GRACE * 2 {
                    tracing::warn!(groups = ?living, "process groups {living:?} outlive SIGKILL");
                    return groups.len();
                }
                if started.elapsed() > TERM_GRACE {
                    for &group in living {
                        kill_process_group(group, Signal::KILL).ok();
                    }
                    has_killed = true;
                }
            }
            Err(error) if started.elapsed() > TERM_GRACE * 2 => {
                tracing::warn!(%error, "cannot look for processes that are to be ended: {error}");
                return groups.len();
            }
            Err(_) => {}
        }
        sleep(GROUP_POLL_INTERVAL).await;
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
