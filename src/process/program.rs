//! Starts a child in its own process group, marked as Tend's, and with only the environment that it is meant to have.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{
    CARRYOVER_VARIABLE, RESTART_ERROR_VARIABLE, RUN_VARIABLE, Sandbox,
    leader::{ChildPipes, GroupLeader},
    orphans::{INSTANCE_KEY, INSTANCE_KEY_VARIABLE},
};
use crate::{
    blocking,
    domain::{base::inheritance, run::start_error::StartError},
};

/// These variables are meant for the gateway's own process, and are never passed on. The first three would let a child
/// speak to systemd as the gateway.
pub const GATEWAY_VARIABLES: [&str; 5] =
    ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", CARRYOVER_VARIABLE, RESTART_ERROR_VARIABLE];

/// A program to start, with its folder, environment and sandbox.
pub struct Program<'a> {
    /// The value by which a later gateway identifies the child. It is usually the id of the child's run.
    pub mark: String,
    pub arguments: &'a [String],
    pub cwd: &'a Path,
    /// The variables to set. Apart from these, the child inherits only the gateway's harmless ones, such as `PATH`.
    pub env: Vec<(&'a str, OsString)>,
    /// Variables that the child never inherits, even if they look harmless.
    pub secret_variables: &'a BTreeSet<String>,
    pub sandbox: Option<Sandbox>,
}

impl Program<'_> {
    /// Waits until the working folder and the program file respond. This starts nothing, so it is safe to cancel.
    ///
    /// A child that hung on either path would hang before its `exec`, while it still holds a copy of every descriptor
    /// of the gateway. The pipes of other commands would then stay open, and the state folder would stay locked.
    pub(super) async fn check_paths(&self) -> Result<(), StartError> {
        let (name, cwd) = (self.name()?, self.cwd.to_owned());
        // Opening a folder contacts its file server, whereas reading its attributes may be answered from a cache.
        let opened = blocking::run(self.cwd, move || fs::read_dir(cwd).map(drop)).await?;
        if opened.is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)) {
            return Err(format!("its folder {} does not exist", self.cwd.display()).into());
        }
        let candidates = self.candidate_paths(name);
        let read_first_byte = move || {
            let program = candidates.into_iter().find(|path| path.is_file())?;
            File::open(program).ok()?.read(&mut [0]).ok()
        };
        blocking::run(Path::new(name), read_first_byte).await?;
        Ok(())
    }

    /// Starts the program with its stdout and stderr piped.
    pub(super) async fn spawn(
        self,
        stdin: Stdio,
        merges_stderr: bool,
    ) -> Result<(GroupLeader, ChildPipes), StartError> {
        let mut command = Command::new(self.name()?);
        command.args(&self.arguments[1..]).current_dir(self.cwd).process_group(0);
        command.stdin(stdin);
        let is_inherited = |(name, value): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            inheritance::is_safe_to_inherit(&name, &value.to_string_lossy()) && !self.secret_variables.contains(&*name)
        };
        command.env_clear().envs(env::vars_os().filter(is_inherited));
        command.envs(self.env.into_iter().filter(|(name, _)| !GATEWAY_VARIABLES.contains(name)));
        command
            .env(RUN_VARIABLE, self.mark)
            .envs(INSTANCE_KEY.get().map(|instance_key| (INSTANCE_KEY_VARIABLE, instance_key)));
        if let Some(sandbox) = self.sandbox {
            sandbox.confine(&mut command);
        }
        let started = GroupLeader::spawn(command, self.cwd, merges_stderr).await;
        started.map_err(|error| StartError::io(format_args!("cannot start {:?}", self.arguments[0]), error))
    }

    fn name(&self) -> Result<&String, String> {
        self.arguments.first().ok_or_else(|| "the command is empty".to_owned())
    }

    /// Returns the paths at which the program is searched for, in order.
    fn candidate_paths(&self, name: &str) -> Vec<PathBuf> {
        if name.contains('/') {
            return vec![self.cwd.join(name)];
        }
        let own_path = self.env.iter().rfind(|(name, _)| *name == "PATH").map(|(_, path)| path.clone());
        let path = own_path.or_else(|| env::var_os("PATH")).unwrap_or_default();
        env::split_paths(&path).map(|folder| self.cwd.join(folder).join(name)).collect()
    }
}
