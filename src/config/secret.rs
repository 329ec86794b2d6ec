//! Reads secrets, which are written inline in the config or come from a variable or a file.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use secrecy::{ExposeSecret, SecretString};

use super::environment::LoadedEnvFile;
pub(super) use crate::domain::base::secret::Secret;
use crate::{
    blocking,
    domain::{
        base::{redaction::Redactor, secret::clean},
        job::catalog::Folders,
        run::start_error::StartError,
    },
};

/// The size limit of a secret's file. It is more than a variable can hold, yet a path that names a log or a device by
/// mistake is rejected quickly.
const MAX_FILE_BYTES: u64 = 128 * 1024;
/// The timeout for a path that the config can do without, so that the gateway starts even if that path is on a dead
/// mount.
pub(super) const MAX_OPTIONAL_WAIT: Duration = Duration::from_secs(2);

pub const SECRETS_FILE: &str = "env";
/// Takes the place of a secret that a draft cannot read. It is valid as a token and as a web address.
pub(super) const STAND_IN: &str = "https://unread.invalid/";

/// Environment variables for a child process.
#[derive(Debug)]
pub struct Variables(BTreeMap<String, SecretString>);

impl Variables {
    pub fn exposed(&self) -> Vec<(&str, OsString)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.expose_secret().into())).collect()
    }
}

/// Records where the config's secrets came from, so that those variables and files can be hidden from child processes.
#[derive(Debug, Default)]
pub struct Secrets {
    pub variables: BTreeSet<String>,
    pub files: Vec<PathBuf>,
    pub redactor: Redactor,
    pub(super) env_file: LoadedEnvFile,
    /// Whether a secret that cannot be read gets a stand-in. `unread` then has the error of each.
    pub(super) tolerates_unread: bool,
    pub unread: Vec<String>,
}

impl Secrets {
    /// Reads a secret, and adds it to the redactor.
    pub(super) fn read(&mut self, secret: Secret, folders: &Folders) -> Result<SecretString, String> {
        self.read_setting(secret, folders).inspect(|secret| self.redactor.add(secret.expose_secret()))
    }

    /// Resolves an `env` table. An inline value is used as it is, and is not treated as a secret.
    pub(super) fn variables(&mut self, keys: BTreeMap<String, Secret>, folders: &Folders) -> Result<Variables, String> {
        let one = |(name, value): (String, Secret)| match value {
            _ if name.is_empty() || name.contains(['=', '\0']) => Err(format!("{name:?} cannot name a variable")),
            Secret::Text(text) => Ok((name, text.into())),
            secret => self.read(secret, folders).map(|value| (name, value)),
        };
        keys.into_iter().map(one).collect::<Result<_, _>>().map(Variables)
    }

    /// Records the sources of the jobs' secrets. Jobs read their secrets at each run, so a missing one is not an error
    /// here. The secrets that can be read are redacted from the start, also in the results of other work.
    pub(super) fn register_job_secrets<'a>(&mut self, sources: impl Iterator<Item = &'a Secret>, folders: &Folders) {
        let mut files = BTreeSet::new();
        for source in sources.filter(|source| source.check_source().is_ok()) {
            files.extend(source.file().map(|file| folders.resolve(file)));
            if let Some(name) = source.variable()
                && self.variables.insert(name.to_owned())
                && let Ok(value) = self.look_up(name)
            {
                self.redactor.add(value.expose_secret());
            }
        }
        for file in &files {
            let path = file.clone();
            match blocking::wait(file, MAX_OPTIONAL_WAIT, move || path.is_file().then(|| read_file_blocking(&path))) {
                Ok(Some(Ok(value))) => self.redactor.add(value.expose_secret()),
                Ok(_) => {}
                // This file hangs, and the remaining files may well be on the same mount.
                Err(_) => break,
            }
        }
        self.files.extend(files);
    }

    /// Looks up a variable in the gateway's environment, and then in the `env` file.
    pub fn look_up(&self, name: &str) -> Result<SecretString, String> {
        let value = env::var(name).ok().or_else(|| self.env_file.get(name).map(str::to_owned)).ok_or_else(|| {
            format!(
                "the variable {name} is not set; set it where the gateway starts, or in the file `{SECRETS_FILE}` \
                 beside the config"
            )
        })?;
        clean(&value, &format!("the variable {name}"))
    }

    /// Reads a value that may be written like a secret, without adding it to the redactor.
    pub(super) fn read_setting(&mut self, secret: Secret, folders: &Folders) -> Result<SecretString, String> {
        secret.check_source()?;
        let may_be_unread = self.tolerates_unread && !matches!(secret, Secret::Text(_));
        match self.read_source(secret, folders) {
            Err(error) if may_be_unread => {
                self.unread.push(error);
                Ok(STAND_IN.into())
            }
            read => read,
        }
    }

    fn read_source(&mut self, secret: Secret, folders: &Folders) -> Result<SecretString, String> {
        match secret {
            Secret::Text(text) => clean(&text, "the secret"),
            Secret::Variable { env } => {
                self.variables.insert(env.clone());
                self.look_up(&env)
            }
            Secret::File { file } => {
                let file = folders.resolve(&file);
                self.files.push(file.clone());
                // This timeout is shorter than that of the whole load, so that the error names this file and not the
                // config.
                let read = blocking::wait(&file.clone(), blocking::max_wait() / 2, move || read_file_blocking(&file));
                Ok(read.map_err(|error| error.to_string())??)
            }
        }
    }
}

pub(super) async fn read_file_in_background(file: PathBuf) -> Result<SecretString, StartError> {
    blocking::run(&file.clone(), move || read_file_blocking(&file)).await?
}

fn read_file_blocking(file: &Path) -> Result<SecretString, StartError> {
    let text = File::open(file).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES)));
    let text = text.map_err(|error| StartError::io(format_args!("cannot read {}", file.display()), error))?;
    if text.len() as u64 == MAX_FILE_BYTES {
        return Err(format!("the file {} is too large for a secret", file.display()).into());
    }
    Ok(clean(&text, &format!("the file {}", file.display()))?)
}
