//! Starting a child: in a group of its own, marked as ours, and with only the variables that it is given.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    process::Stdio,
};

use tokio::process::Command;

use super::{
    RUN_VARIABLE, Sandbox,
    leader::Leader,
    orphans::{SEAT, SEAT_VARIABLE},
};
use crate::{
    blocking,
    domain::base::{inheritance, start_error::StartError},
};

/// With these, a child could speak to systemd as the gateway.
const SERVICE_VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

pub struct Program<'a> {
    /// The id of its run, or whatever else a later gateway is to know it by.
    pub mark: String,
    pub arguments: &'a [String],
    pub cwd: &'a Path,
    /// Beside these it inherits only the gateway's harmless variables, such as `PATH`.
    pub env: Vec<(&'a str, OsString)>,
    /// Variables that it does not inherit, however harmless they look.
    pub secret_variables: &'a BTreeSet<String>,
    pub sandbox: Option<Sandbox>,
}

impl Program<'_> {
    /// Waits until its folder and its program answer. This starts nothing, so it can be given up at any time.
    ///
    /// A child that hung on either would do so before its `exec`, while it still holds a copy of every descriptor of
    /// the gateway. The pipes of other commands would then stay open, and the state folder locked.
    pub(super) async fn check_paths(&self) -> Result<(), StartError> {
        let (name, cwd) = (self.name()?, self.cwd.to_owned());
        // Opening a folder reaches its server, where a look at its attributes may be answered from a cache.
        let opened = blocking::run(self.cwd, move || fs::read_dir(cwd).map(drop)).await?;
        if opened.is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)) {
            return Err(format!("its folder {} does not exist", self.cwd.display()).into());
        }
        let places = self.places_of(name);
        let read_its_start = move || {
            let program = places.into_iter().find(|place| place.is_file())?;
            File::open(program).ok()?.read(&mut [0]).ok()
        };
        blocking::run(Path::new(name), read_its_start).await?;
        Ok(())
    }

    /// Its stdout and stderr are pipes.
    pub(super) async fn spawn(self, stdin: Stdio) -> Result<Leader, StartError> {
        let mut command = Command::new(self.name()?);
        command.args(&self.arguments[1..]).current_dir(self.cwd).process_group(0);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let is_inherited = |(name, value): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            inheritance::is_harmless(&name, &value.to_string_lossy()) && !self.secret_variables.contains(&*name)
        };
        command.env_clear().envs(env::vars_os().filter(is_inherited));
        command.envs(self.env.into_iter().filter(|(name, _)| !SERVICE_VARIABLES.contains(name)));
        command.env(RUN_VARIABLE, self.mark).envs(SEAT.get().map(|seat| (SEAT_VARIABLE, seat)));
        if let Some(sandbox) = self.sandbox {
            sandbox.confine(&mut command);
        }
        let started = Leader::spawn(command, self.cwd).await;
        started.map_err(|error| StartError::io(format_args!("cannot start {:?}", self.arguments[0]), error))
    }

    fn name(&self) -> Result<&String, String> {
        self.arguments.first().ok_or_else(|| "the command is empty".to_owned())
    }

    /// Where the program is looked for, in order.
    fn places_of(&self, name: &str) -> Vec<PathBuf> {
        if name.contains('/') {
            return vec![self.cwd.join(name)];
        }
        let own_path = self.env.iter().rfind(|(name, _)| *name == "PATH").map(|(_, path)| path.clone());
        let path = own_path.or_else(|| env::var_os("PATH")).unwrap_or_default();
        env::split_paths(&path).map(|folder| self.cwd.join(folder).join(name)).collect()
    }
}
