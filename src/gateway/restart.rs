//! Replaces this process with a new `tend serve`, which keeps its process id.

use std::{env, os::unix::process::CommandExt, process::Command};

use secrecy::ExposeSecret;

use crate::{config::Paths, domain::base::problem::Problem, log_buffer::LogBuffer};

/// The variable that lists which other variables came from the `env` file. A restart unsets those, so that they are
/// read from the file again.
const ENV_FILE_NAMES_VAR: &str = "TEND_FROM_ENV_FILE";

/// Re-executes this program with the gateway's settings from the `env` file, such as `TZ` and a proxy, because a
/// process cannot safely change its own environment. Returns `Ok` only if there are no settings to apply.
pub fn reexec_with_env_settings(paths: &Paths) -> Result<(), Problem> {
    let settings = paths.env_file_settings();
    if settings.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = settings.iter().map(|(name, _)| name.as_str()).collect();
    let mut command = current_command();
    command.env(ENV_FILE_NAMES_VAR, names.join(","));
    Err(exec(command.envs(settings.iter().map(|(name, value)| (name, value.expose_secret())))))
}

/// Flushes the log and re-executes this program. Returns only if the `exec` fails.
pub fn reexec(log_buffer: &LogBuffer) -> Problem {
    tracing::info!("restarting");
    log_buffer.flush();
    let mut command = current_command();
    for name in env::var(ENV_FILE_NAMES_VAR).unwrap_or_default().split_terminator(',').chain([ENV_FILE_NAMES_VAR]) {
        command.env_remove(name);
    }
    exec(&mut command)
}

/// Rebuilds this process's command line. The command uses the path that the process was started with, because an
/// upgrade may have put a new binary there.
fn current_command() -> Command {
    let mut arguments = env::args_os();
    let mut command = Command::new(arguments.next().unwrap_or_default());
    command.args(arguments);
    command
}

fn exec(command: &mut Command) -> Problem {
    let error = command.exec();
    Problem::failed(format!("cannot restart as {}: {error}", command.get_program().display()))
        .hint("Start it again with `tend serve`.")
}
