//! Reads this host's processes from `/proc`. These functions block, so they must not be called on the event loop.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::Pid;

use crate::blocking;

/// Limits the wait for a process's environment. A process that is stuck on a dead mount may have its memory locked.
const MAX_ENVIRONMENT_WAIT: Duration = Duration::from_millis(500);

pub struct Process {
    pub pid: Pid,
    /// The name of the program, truncated to 15 bytes.
    pub name: String,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub start_ticks: u64,
    pub is_zombie: bool,
    is_in_disk_wait: bool,
}

impl Process {
    pub fn read(pid: Pid) -> io::Result<Option<Self>> {
        match fs::read(format!("/proc/{}/stat", pid.as_raw_pid())) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => Err(error),
            stat => Ok(stat.ok().and_then(|stat| Self::parse(pid, &stat))),
        }
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name may contain any byte. In proc_pid_stat(5), the first field after the name is number 3.
        let stat = String::from_utf8_lossy(stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let field = |number: usize| fields.split_whitespace().nth(number - 3);
        // A process that is being reaped has the group -1.
        let id = |number| Some(Pid::from_raw(field(number)?.parse::<i32>().ok()?.max(0)));
        Some(Self {
            pid,
            name: name.to_owned(),
            parent: id(4)?,
            group: id(5)?,
            start_ticks: field(22)?.parse().ok()?,
            is_zombie: field(3)? == "Z" && field(20)? == "1",
            is_in_disk_wait: field(3)? == "D",
        })
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let entries = fs::read_dir("/proc")?.flatten();
        let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        ids.filter_map(|pid| Self::read(pid).transpose()).collect()
    }

    /// Returns the process's variables, each terminated by a NUL. The result is empty if they cannot be read.
    pub fn environment(&self) -> Vec<u8> {
        let path = self.path("environ");
        let read = match self.is_in_disk_wait {
            true => blocking::wait(&path.clone(), MAX_ENVIRONMENT_WAIT, move || fs::read(path)).flatten(),
            false => fs::read(path),
        };
        read.unwrap_or_default()
    }

    /// Returns whether the process holds the write end of a pipe with one of these inodes.
    pub fn writes_to_any(&self, pipes: &[u64]) -> bool {
        let targets: Vec<_> = pipes.iter().map(|inode| PathBuf::from(format!("pipe:[{inode}]"))).collect();
        // The mode of a descriptor's link tells how the descriptor was opened.
        let is_for_writing = |link: &Path| link.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
        let mut links = fs::read_dir(self.path("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
        links.any(|link| fs::read_link(&link).is_ok_and(|target| targets.contains(&target)) && is_for_writing(&link))
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid.as_raw_pid()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_is_being_reaped_has_no_group() {
        let stat = b"7 (a) b) X 0 -1 -1 0 -1 4227084 0 0 0 0 0 0 0 0 20 0 0 0 1234 0 0";
        let process = Process::parse(Pid::from_raw(7).unwrap(), stat).unwrap();
        assert_eq!((&*process.name, process.group, process.start_ticks), ("a) b", None, 1234));
    }
}
