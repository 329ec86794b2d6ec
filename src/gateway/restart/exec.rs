//! Replaces this process with another `tend serve`, which keeps its process id.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use crate::{
    config::Paths,
    domain::base::problem::Problem,
    process::{CARRYOVER_VARIABLE, RESTART_ERROR_VARIABLE, descriptor::Descriptor},
};

/// The variable that lists which other variables came from the `env` file. A restart unsets those, so that they are
/// read from the file again.
const ENV_FILE_NAMES_VARIABLE: &str = "TEND_FROM_ENV_FILE";
const OWN_BINARY: &str = "/proc/self/exe";

/// Re-executes this program with the gateway's settings from the `env` file, such as `TZ` and a proxy, because a
/// process cannot safely change its own environment. Returns `Ok` only if there are no settings to apply.
pub fn apply_env_file_settings(paths: &Paths) -> Result<(), Problem> {
    let settings = paths.env_file_settings();
    if settings.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = settings.iter().map(|(name, _)| name.as_str()).collect();
    // After a restart that failed, the file at this program's path is not this program.
    let mut command = command_for(OWN_BINARY);
    command.env(ENV_FILE_NAMES_VARIABLE, names.join(","));
    Err(exec(command.envs(settings.iter().map(|(name, value)| (name, value.expose_secret())))))
}

/// Returns the path that this process was started with. An upgrade may have put a new binary there.
pub fn program() -> OsString {
    env::args_os().next().unwrap_or_default()
}

/// Gives the process its usual name, which the kernel otherwise takes from a path such as `/proc/self/exe`.
pub fn restore_process_name() {
    if let Some(Ok(name)) = Path::new(&program()).file_name().map(|name| CString::new(name.as_bytes())) {
        rustix::thread::set_name(&name).ok();
    }
}

/// Returns the names of the variables that are not meant for the next binary, because it reads the `env` file itself.
pub fn names_from_env_file() -> Vec<String> {
    let names = env::var(ENV_FILE_NAMES_VARIABLE).unwrap_or_default();
    names.split_terminator(',').chain([ENV_FILE_NAMES_VARIABLE]).map(str::to_owned).collect()
}

/// Executes the binary that is now at this program's path. `record` is what it has to adopt, unless the gateway has
/// drained. Returns only if the `exec` fails.
pub fn start_new_binary(record: Option<BorrowedFd>) -> Problem {
    let mut command = command_for(program());
    for name in names_from_env_file().iter().map(String::as_str).chain([CARRYOVER_VARIABLE, RESTART_ERROR_VARIABLE]) {
        command.env_remove(name);
    }
    exec(command.envs(record.map(|record| (CARRYOVER_VARIABLE, record.as_raw_fd().to_string()))))
}

/// All that is needed to execute the old binary again exactly as it was. The new file at its path may be a script that
/// changes the arguments or the environment.
#[derive(Serialize, Deserialize)]
pub struct OldBinary {
    /// The open binary, whose path an upgrade has usually given to another file.
    file: Descriptor,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
}

impl OldBinary {
    pub fn of_this_process() -> io::Result<Self> {
        let file = Descriptor(File::open(OWN_BINARY)?.into());
        Ok(Self { file, arguments: env::args_os().collect(), environment: env::vars_os().collect() })
    }

    /// Executes the old binary, which adopts its own `record` and reports `cause`. Returns only if the `exec` fails.
    pub fn start(&self, record: BorrowedFd, cause: &Problem) -> Problem {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.file.0.as_raw_fd()));
        if let Some((program, arguments)) = self.arguments.split_first() {
            command.arg0(program).args(arguments);
        }
        command.env_clear().envs(self.environment.iter().cloned());
        command.env(CARRYOVER_VARIABLE, record.as_raw_fd().to_string());
        exec(command.env(RESTART_ERROR_VARIABLE, cause.to_string().replace('\0', "")))
    }
}

/// Returns this process's own command line, for running `binary`.
fn command_for(binary: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(binary);
    command.arg0(program()).args(env::args_os().skip(1));
    command
}

fn exec(command: &mut Command) -> Problem {
    let error = command.exec();
    Problem::failed(format!("cannot restart as {}: {error}", command.get_program().display()))
}
