//! Secrets: written in the file, or taken from a variable or another file.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

pub(super) use crate::domain::secret::Secret;
use crate::{
    blocking,
    domain::{catalogue::Folders, redaction::Redactor, secret::clean},
};

/// Named as a secret, one of these would be taken from every child, and its value from every result.
const EVERYDAY_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "SHELL", "TERM"];

pub const SECRETS_FILE: &str = "env";

/// For a child's environment.
#[derive(Debug)]
pub struct Variables(BTreeMap<String, SecretString>);

impl Variables {
    pub fn exposed(&self) -> Vec<(&str, OsString)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.expose_secret().into())).collect()
    }
}

/// Where the config's secrets came from, so that children can be kept from them.
#[derive(Debug, Default)]
pub struct Secrets {
    pub variables: BTreeSet<String>,
    pub files: Vec<PathBuf>,
    pub redactor: Redactor,
}

impl Secrets {
    pub(super) fn read(&mut self, secret: Secret, folders: &Folders) -> Result<SecretString, String> {
        self.read_setting(secret, folders).inspect(|secret| self.redactor.add(secret.expose_secret()))
    }

    /// A value that is written out is taken as it is, and as no secret.
    pub(super) fn variables(&mut self, keys: BTreeMap<String, Secret>, folders: &Folders) -> Result<Variables, String> {
        let one = |(name, value): (String, Secret)| match value {
            _ if name.is_empty() || name.contains(['=', '\0']) => Err(format!("{name:?} cannot name a variable")),
            Secret::Variable { env } if EVERYDAY_VARIABLES.contains(&env.as_str()) => {
                Err(format!("{env} is no secret, and every child inherits it; take it out"))
            }
            Secret::Text(text) => Ok((name, text.into())),
            secret => self.read(secret, folders).map(|value| (name, value)),
        };
        keys.into_iter().map(one).collect::<Result<_, _>>().map(Variables)
    }

    /// systemd gives that file to the gateway. Read here too, it serves `doctor` and a gateway that is started by hand.
    fn saved(&mut self, variable: &str, folders: &Folders) -> Result<String, ()> {
        let file = folders.base.join(SECRETS_FILE);
        let lines = dotenvy::from_path_iter(&file).ok().filter(|_| file.is_file()).ok_or(())?;
        let (_, value) = lines.flatten().filter(|(name, _)| name == variable).last().ok_or(())?;
        self.files.push(file);
        Ok(value)
    }

    /// For what may be written like a secret, but is none.
    pub(super) fn read_setting(&mut self, secret: Secret, folders: &Folders) -> Result<SecretString, String> {
        match secret {
            Secret::Text(text) => clean(&text, "the secret"),
            // It may well be the secret itself, so the error leaves it out.
            Secret::Variable { env } if !env.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Err("`env` takes the name of a variable, not its value".to_owned())
            }
            Secret::Variable { env } => {
                self.variables.insert(env.clone());
                let unset = |_| {
                    format!(
                        "the variable {env} is not set; set it where the gateway starts, or in the file `{SECRETS_FILE}` beside the config"
                    )
                };
                clean(
                    &env::var(&env).or_else(|_| self.saved(&env, folders)).map_err(unset)?,
                    &format!("the variable {env}"),
                )
            }
            Secret::File { file } => {
                let file = folders.resolve(&file);
                self.files.push(file.clone());
                read_file(&file)
            }
        }
    }
}

pub(super) fn read_file(file: &Path) -> Result<SecretString, String> {
    let path = file.to_owned();
    // Less than the whole load has, so that the error names this file and not the config.
    let text = blocking::wait(file, blocking::max_wait() / 2, move || fs::read_to_string(path))
        .map_err(|error| error.to_string())?
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    clean(&text, &format!("the file {}", file.display()))
}
