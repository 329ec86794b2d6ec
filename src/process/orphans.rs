//! Finds, in `/proc`, the children of a run, even those of an earlier gateway, and ends them.
//!
//! A child is known in two ways. Its environment names its run from its first instruction, before any id could be
//! stored. Its id and start time, stored just after, still know it if it clears that environment.
//! Whatever descends from a child that is known belongs to the same run, whichever group it has moved to.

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
use crate::{blocking, domain::journal::Child};

/// The time between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);
/// Nothing announces that the last member of a group has gone, so while one is being ended it is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The id of this host's boot.
pub static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned());

/// Set where there may be several gateways. Each child has it in this variable.
pub static SEAT: OnceLock<String> = OnceLock::new();
pub(super) const SEAT_VARIABLE: &str = "TEND_SEAT";

/// What the processes of some runs are known by.
struct Search {
    /// Each as `NAME=value`.
    variables: HashSet<Vec<u8>>,
    children: Vec<Child>,
    seat: Option<&'static String>,
}

/// Process groups.
struct Found {
    wanted: HashSet<Pid>,
    /// All on this host that have a member which is no zombie.
    living: HashSet<Pid>,
}

impl Search {
    fn run(&self) -> io::Result<Found> {
        let mut processes = Process::all()?;
        processes.retain(|process| process.group != Some(getpgrp()));
        let living =
            processes.iter().filter(|process| !process.is_zombie).filter_map(|process| process.group).collect();
        let (mut generation, mut others): (Vec<_>, Vec<_>) = processes
            .iter()
            .partition(|process| self.children.contains(&identity(process)) || self.has_a_mark(process));
        let mut wanted = HashSet::new();
        while !generation.is_empty() {
            wanted.extend(generation.iter().filter_map(|process| process.group).filter(|group| !group.is_init()));
            let parents: HashSet<_> = generation.iter().map(|process| Some(process.pid)).collect();
            let is_next = |process: &&Process| {
                parents.contains(&process.parent) || process.group.is_some_and(|group| wanted.contains(&group))
            };
            (generation, others) = others.into_iter().partition(is_next);
        }
        Ok(Found { wanted, living })
    }

    fn has_a_mark(&self, process: &Process) -> bool {
        if self.variables.is_empty() {
            return false;
        }
        let environment = process.environment();
        let all = || environment.split(|&byte| byte == 0);
        let its_seat =
            || all().find_map(|variable| variable.strip_prefix(SEAT_VARIABLE.as_bytes())?.strip_prefix(b"="));
        all().any(|variable| self.variables.contains(variable))
            && self.seat.zip(its_seat()).is_none_or(|(seat, its_seat)| seat.as_bytes() == its_seat)
    }
}

fn identity(process: &Process) -> Child {
    Child { pid: process.pid.as_raw_pid(), start_ticks: process.start_ticks, boot: BOOT.clone() }
}

pub(super) fn identify(pid: Pid) -> Option<Child> {
    Process::read(pid).ok().flatten().as_ref().map(identity)
}

/// Ends every group with a member that has one of `marks` or is one of `children`. It spares the children of another
/// gateway on this host, which may have taken the same run over.
pub async fn end(marks: &[String], children: &[Child]) -> usize {
    end_those_of(SEAT.get(), marks, children).await
}

/// As `end`, whichever gateway started them. Returns how many groups there were.
pub async fn end_anyones(marks: &[String], children: &[Child]) -> usize {
    end_those_of(None, marks, children).await
}

async fn end_those_of(seat: Option<&'static String>, marks: &[String], children: &[Child]) -> usize {
    let variables = marks.iter().map(|mark| format!("{RUN_VARIABLE}={mark}").into_bytes()).collect();
    let search = Arc::new(Search { variables, children: children.to_vec(), seat });
    let mut groups: HashSet<Pid> = HashSet::new();
    let (started, mut has_killed) = (Instant::now(), false);
    loop {
        let search = search.clone();
        match blocking::run(Path::new("/proc"), move || search.run()).await.flatten() {
            Ok(Found { wanted, living }) => {
                for group in wanted {
                    if groups.insert(group) {
                        kill_process_group(group, Signal::TERM).ok();
                    }
                }
                let living: Vec<_> = living.intersection(&groups).collect();
                if living.is_empty() {
                    return groups.len();
                }
                if has_killed && started.elapsed() > GRACE * 2 {
                    tracing::warn!("process groups {living:?} outlive SIGKILL");
                    return groups.len();
                }
                if started.elapsed() > GRACE {
                    for &group in living {
                        kill_process_group(group, Signal::KILL).ok();
                    }
                    has_killed = true;
                }
            }
            Err(error) if started.elapsed() > GRACE * 2 => {
                tracing::warn!("cannot look for processes that are to be ended: {error}");
                return groups.len();
            }
            Err(_) => {}
        }
        sleep(LOOK_EVERY).await;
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
        let earlier = Child { start_ticks: identity.start_ticks - 1, ..identity.clone() };
        let before_a_reboot = Child { boot: "another".to_owned(), ..identity.clone() };
        assert_eq!(end(&["run_another".to_owned()], &[earlier, before_a_reboot]).await, 0);
        assert!(bystander.try_wait().unwrap().is_none());
        assert_eq!(end(&[], &[identity]).await, 1);
        assert!(!bystander.wait().unwrap().success());
    }
}
