//! `tend service install` and `uninstall`, which manage a systemd user unit for this binary, this config and this
//! shell's `PATH`.

use std::{
    env,
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{
    calendar::TimeDelta,
    cli::{CliResult, Context, cannot_write},
    config::{Config, Paths, SECRETS_FILE},
    domain::base::problem::Problem,
};

const UNIT: &str = include_str!("../../../systemd/user/tend.service");
const HEADING: &str =
    "# Written by `tend service install`, which writes it anew. Put changes in `systemctl --user edit tend`.";
const SECRETS_HEADING: &str = "# Secrets for the gateway, a NAME=value on each line. After a change: tend reload\n";
/// The time that the gateway gets after its drain, to end the remaining jobs and exit.
const STOP_MARGIN: TimeDelta = TimeDelta::minutes(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a systemd unit for your user, and a file for its secrets
    Install {
        /// Replace a unit that this command did not write
        #[arg(long)]
        force: bool,
    },
    /// Remove the unit; the config, the secrets and the state are kept
    Uninstall {
        /// Also remove a unit that `service install` did not write
        #[arg(long)]
        force: bool,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> CliResult {
        match self {
            Self::Install { force } => install(context, force),
            Self::Uninstall { force } => uninstall(context, force),
        }
    }
}

fn install(context: &Context, force: bool) -> CliResult {
    let paths = &context.paths;
    let wanted = Config::secret_variable_names(paths)?;
    let (unit, secrets) = (Paths::user_unit()?, paths.config.with_file_name(SECRETS_FILE));
    if !force && fs::read_to_string(&unit).is_ok_and(|old| !old.starts_with(HEADING)) {
        return Err(Problem::conflict(format!("{} is not one that this command wrote", unit.display()))
            .hint("To replace it, give --force."));
    }
    let text = unit_for(paths)?;
    let (copied, missing) = update_secrets_file(&secrets, wanted).map_err(cannot_write(&secrets))?;
    unit.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&unit, text))
        .map_err(cannot_write(&unit))?;

    let lingers = env::var("USER").is_ok_and(|user| Path::new("/var/lib/systemd/linger").join(user).exists());
    let report = json!({"unit": unit, "secrets": secrets, "copied": copied, "missing": missing, "lingers": lingers});
    context.screen.show(&report, |_| {
        let list = |what: &str, names: &[String]| (!names.is_empty()).then(|| format!("{what} {}.", names.join(", ")));
        let lines = [
            Some(format!("Wrote {}.\nThe gateway's secrets go in {}.", unit.display(), secrets.display())),
            list("Copied there from this shell:", &copied),
            list("Fill in there:", &missing),
            Some("\nStop any gateway that you started by hand. Then:\n\n  systemctl --user daemon-reload\n  systemctl --user enable --now tend".to_owned()),
            (!lingers).then(|| "  loginctl enable-linger\n\nWithout the last, systemd stops Tend when you log out, and does not start it at boot.".to_owned()),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    })
}

fn uninstall(context: &Context, force: bool) -> CliResult {
    let unit = Paths::user_unit()?;
    let text = fs::read_to_string(&unit).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Problem::not_found(format!("there is no unit at {}", unit.display())),
        _ => Problem::failed(format!("cannot read {}: {error}", unit.display())),
    })?;
    if !force && !text.starts_with(HEADING) {
        return Err(Problem::conflict(format!("{} is not one that `service install` wrote", unit.display()))
            .hint("To remove it, give --force."));
    }
    // `systemctl enable` makes this link.
    let link = unit.with_file_name("default.target.wants/tend.service");
    for path in [&link, &unit].into_iter().filter(|path| path.symlink_metadata().is_ok()) {
        fs::remove_file(path).map_err(|error| Problem::failed(format!("cannot remove {}: {error}", path.display())))?;
    }
    context.screen.show(&json!({"unit": unit}), |_| {
        format!(
            "Removed {}. The config, the secrets and the state stay.\n\n\
             If the gateway is running, it goes on until:\n\n  systemctl --user stop tend\n  systemctl --user daemon-reload",
            unit.display()
        )
    })
}

/// Returns the text of the unit, with this binary's path, the environment and the stop timeout filled in.
fn unit_for(paths: &Paths) -> Result<String, Problem> {
    let program = env::current_exe().map_err(|error| Problem::failed(format!("cannot find this program: {error}")))?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|folder| folder.is_absolute()))
        .map(PathBuf::from)
        .unwrap_or_default();
    // A config that `TEND_CONFIG` names must exist. The default config is optional, so it is located through
    // `XDG_CONFIG_HOME` instead.
    let config = match paths.config.ancestors().nth(2).filter(|_| !paths.config_required) {
        Some(folder) => ("XDG_CONFIG_HOME", folder),
        None => ("TEND_CONFIG", &*paths.config),
    };
    let mut environment = String::new();
    for (name, value) in [("PATH", &*path), config, ("TEND_STATE_DIR", &paths.state)] {
        environment += &format!("Environment=\"{name}={}\"\n", escape_quotes(&escape_specifiers(value)?));
    }
    let body = UNIT.split_once('\n').map_or(UNIT, |(_, body)| body);
    let body = body.replace("%h/.cargo/bin/tend", &format!("\"{}\"", escape_quotes(&escape_specifiers(&program)?)));
    let body = body.replace("\nExecStart=", &format!("\n{environment}ExecStart="));
    let stop_timeout = Config::read_drain(paths)?.to_std() + STOP_MARGIN.to_std();
    let body = body.replace("\nTimeoutStopSec=6min", &format!("\nTimeoutStopSec={}", stop_timeout.as_secs()));
    Ok(format!("{HEADING}\n{body}"))
}

/// Escapes `%`, which begins a specifier in a unit. Rejects a path that has control characters or is not UTF-8.
fn escape_specifiers(path: &Path) -> Result<String, Problem> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(|text| text.replace('%', "%%")).ok_or_else(|| Problem::invalid(format!("{path:?} cannot stand in a unit")))
}

fn escape_quotes(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

/// Appends the `wanted` variables that the secrets file lacks. Returns the names that were copied from this process's
/// environment, and the names that are still missing.
fn update_secrets_file(
    file: &Path,
    wanted: impl IntoIterator<Item = String>,
) -> std::io::Result<(Vec<String>, Vec<String>)> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(file)?;
    file.set_permissions(fs::Permissions::from_mode(0o600))?;
    let old = std::io::read_to_string(&file)?;
    let mut more = if old.is_empty() {
        SECRETS_HEADING
    } else if old.ends_with('\n') {
        ""
    } else {
        "\n"
    }
    .to_owned();
    let (mut copied, mut missing) = (Vec::new(), Vec::new());
    let has = |start: String| old.lines().any(|line| line.trim_start().starts_with(&start));
    for name in wanted.into_iter().filter(|name| !has(format!("{name}="))) {
        match env::var(&name).ok().filter(|value| !value.trim().is_empty()) {
            Some(value) => {
                more += &format!("{name}=\"{}\"\n", escape_quotes(value.trim()).replace('$', "\\$"));
                copied.push(name);
            }
            None => {
                more.extend((!has(format!("# {name}="))).then(|| format!("# {name}=\n")));
                missing.push(name);
            }
        }
    }
    file.write_all(more.as_bytes()).map(|()| (copied, missing))
}
