//! The paths of the config file, the state folder and the files in that folder.

use std::{
    env, fs,
    io::ErrorKind,
    path::{self, PathBuf},
};

use super::Database;
use crate::{domain::base::problem::Problem, probe};

/// The paths that `systemd/tend.service` sets, without their leading slash.
const SYSTEM_CONFIG: &str = "etc/tend/config.toml";
const SYSTEM_STATE: &str = "var/lib/tend";

#[derive(Clone, Debug)]
pub struct Paths {
    pub config: PathBuf,
    /// The user named this file, so its absence is an error.
    pub config_required: bool,
    pub state: PathBuf,
}

impl Paths {
    pub fn find(config: Option<PathBuf>, state: Option<PathBuf>) -> Result<Self, Problem> {
        Ok(Self {
            config_required: config.is_some(),
            config: resolve_xdg_path(config, "XDG_CONFIG_HOME", ".config", "tend/config.toml")?,
            state: resolve_xdg_path(state, "XDG_STATE_HOME", ".local/state", "tend")?,
        })
    }

    /// Returns the system service's paths, if it is installed and these paths stand for it. They do if each of them
    /// is either named and the service's, or left at its default with nothing there.
    pub fn system_service_instead(&self, is_state_named: bool) -> Option<Self> {
        let system =
            Self { config: system_path(SYSTEM_CONFIG), config_required: true, state: system_path(SYSTEM_STATE) };
        let config_fits = if self.config_required { self.config == system.config } else { !self.has_config() };
        let state_fits = if is_state_named { self.state == system.state } else { !self.has_state() };
        // The state is no sign of the service, because it outlives a purge of the package.
        (config_fits && state_fits && may_exist(&system.config)).then_some(system)
    }

    pub fn is_system_service(&self) -> bool {
        self.state == system_path(SYSTEM_STATE)
    }

    fn has_config(&self) -> bool {
        self.config.symlink_metadata().is_ok()
    }

    fn has_state(&self) -> bool {
        [self.lock(), self.token(), self.database()].iter().any(|file| file.exists())
    }

    /// Returns the command that starts the gateway for these paths.
    pub fn start_command(&self) -> &'static str {
        if self.is_system_service() { "sudo systemctl start tend" } else { "tend serve" }
    }

    /// Returns the path at which systemd looks for Tend's user unit.
    pub fn user_unit() -> Result<PathBuf, Problem> {
        resolve_xdg_path(None, "XDG_CONFIG_HOME", ".config", "systemd/user/tend.service")
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("tend.db")
    }

    /// Returns the path of the marker file that says that the state is in PostgreSQL.
    pub fn postgres_marker(&self) -> PathBuf {
        self.state.join("in-postgres")
    }

    pub fn has_sqlite_state(&self) -> bool {
        fs::metadata(self.database()).is_ok_and(|file| file.len() > 0)
    }

    /// Rejects a config that names a different database from the one that holds the state. The jobs would otherwise
    /// stop silently, or run in two places.
    pub fn check_storage(&self, database: Option<&Database>) -> Result<(), Problem> {
        let (file, note) = (self.database(), self.postgres_marker());
        match (database, self.has_sqlite_state()) {
            (Some(_), true) => Err(Problem::failed(format!(
                "`database` is set, but there is a state in {}",
                file.display()
            ))
            .hint(
                "With the gateway stopped, `tend move` takes it into PostgreSQL. To do without it, rename that file.",
            )),
            (None, false) if note.exists() => Err(Problem::failed(
                "the state is in PostgreSQL, but `database` is not set",
            )
            .hint(format!("Set it under [gateway]. To start afresh on SQLite instead, delete {}.", note.display()))),
            _ => Ok(()),
        }
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join("control.sock")
    }

    pub fn token(&self) -> PathBuf {
        self.state.join("control.token")
    }

    pub fn metrics_token(&self) -> PathBuf {
        self.state.join("metrics.token")
    }

    /// Returns the folder of the dashboard's revoked session tokens, which has one file for each token.
    pub fn revoked_tokens(&self) -> PathBuf {
        self.state.join("signed-out")
    }

    /// Returns the folder that keeps copies of the files that steer an agent, as they were before the guarded work in
    /// progress began.
    pub fn steering_baselines(&self) -> PathBuf {
        self.state.join("baselines")
    }

    /// Returns the index that `recall` searches. It holds only copies, and is safe to delete.
    pub fn recall_index(&self) -> PathBuf {
        self.state.join("recall.db")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("log.jsonl")
    }

    /// Returns the folder of Gmail credentials, which has one file for each account.
    pub fn gmail(&self) -> PathBuf {
        self.state.join("gmail")
    }

    pub fn lock(&self) -> PathBuf {
        self.state.join("gateway.lock")
    }
}

fn system_path(path: &str) -> PathBuf {
    probe::system_root().unwrap_or_else(|| "/".into()).join(path)
}

/// Returns whether `path` exists, or is in a folder that is closed to this user.
fn may_exist(path: &path::Path) -> bool {
    path.try_exists().unwrap_or_else(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn resolve_xdg_path(given: Option<PathBuf>, variable: &str, under_home: &str, name: &str) -> Result<PathBuf, Problem> {
    let from_variable = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = from_variable.or_else(|| Some(env::home_dir()?.join(under_home)));
    let path = given.or_else(|| Some(folder?.join(name)));
    path.and_then(|path| path::absolute(path).ok())
        .ok_or_else(|| Problem::invalid("there is no home folder").hint("Give --config and --state-dir."))
}
