//! Runs pueue, a command queue written in Rust, as the program to compare with. Its queue stays empty.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::commands::succeeds;

pub struct Pueue {
    programs: PathBuf,
    folder: TempDir,
    daemon: Option<Child>,
}

impl Pueue {
    pub fn new() -> Self {
        let (prefix, folder) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("pueue"), tempfile::tempdir().unwrap());
        if !prefix.join("bin/pueued").exists() {
            let mut install = Command::new("micromamba");
            install.args(["create", "-qy", "-c", "conda-forge", "pueue=4.0.3", "-p"]).arg(&prefix);
            assert!(install.status().expect("micromamba installs pueue").success());
        }
        let config = format!(
            "shared:\n  pueue_directory: {0}\n  runtime_directory: {0}\n  unix_socket_path: {0}/socket\n",
            folder.path().display()
        );
        fs::write(folder.path().join("config"), config).unwrap();
        Self { programs: prefix.join("bin"), folder, daemon: None }
    }

    pub fn serving() -> Self {
        let mut pueue = Self::new();
        pueue.start();
        pueue
    }

    pub fn daemon_program(&self) -> PathBuf {
        self.programs.join("pueued")
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.arg("-c").arg(self.folder.path().join("config")).env_clear().env("HOME", self.folder.path());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program("pueue");
        command.args(line.split(' '));
        command
    }

    /// Starts the daemon, and returns once it has answered `status`.
    pub fn start(&mut self) {
        self.daemon = Some(self.program("pueued").stdout(Stdio::null()).spawn().unwrap());
        crate::boot::await_socket(&self.folder.path().join("socket"));
        succeeds(self.command("status"));
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().id()
    }

    pub fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            kill_process(Pid::from_child(&daemon), Signal::TERM).unwrap();
            daemon.wait().unwrap();
        }
    }
}

impl Drop for Pueue {
    fn drop(&mut self) {
        self.stop();
    }
}
