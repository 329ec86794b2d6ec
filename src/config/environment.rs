//! Reads the `env` file beside the config, and builds the environment of a job's command.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::{Config, Paths, SECRETS_FILE, secret::read_file_in_background};
use crate::{
    blocking,
    domain::{
        base::{env_file, inheritance::PROXY_VARIABLES, redaction::Redactor, secret::Secret},
        run::start_error::StartError,
    },
};

/// The variables that, with the proxy variables, configure the gateway itself. Libraries read them from the process's
/// environment.
const GATEWAY_SETTINGS: [&str; 7] =
    ["TEND_LOG", "TEND_LOG_FORMAT", "TEND_SKIP_CRON", "TZ", "TZDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The `env` file, as it was when the config was loaded.
#[derive(Debug, Default)]
pub(super) struct LoadedEnvFile {
    path: PathBuf,
    values: BTreeMap<String, SecretString>,
    errors: Vec<String>,
}

impl LoadedEnvFile {
    /// Reads the file. An unreadable file is only a warning, because the service manager may have read it for the
    /// gateway.
    pub fn read(path: &Path) -> Self {
        let mut saved = Self { path: path.to_owned(), ..Self::default() };
        let file = path.to_owned();
        match blocking::wait(path, blocking::max_wait() / 2, move || fs::read_to_string(file)).flatten() {
            Ok(text) => {
                let parsed = env_file::parse(&text);
                saved.values = parsed.variables.into_iter().map(|(name, value)| (name, value.into())).collect();
                let fault = |line| format!("line {line} is not NAME=value, and is left out");
                saved.errors = parsed.bad_lines.into_iter().map(fault).collect();
            }
            // A folder named `env` is most likely a Python virtual environment.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {}
            Err(error) => saved.errors.push(format!("cannot be read ({error}); let the gateway's user read it")),
        }
        saved
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(ExposeSecret::expose_secret)
    }

    /// Returns warnings about the file's errors, and about values that the gateway's own environment overrides.
    /// `is_secret` says whether the config uses a variable as a secret.
    pub fn warnings(&self, is_secret: impl Fn(&str) -> bool) -> Vec<String> {
        let mut warnings = self.errors.clone();
        for (name, value) in &self.values {
            let own = env::var(name).ok();
            if own.is_none_or(|own| own == value.expose_secret()) {
                continue;
            } else if is_gateway_setting(name) {
                warnings
                    .push(format!("{name} changes at a restart, and only if it is not set where the gateway starts"));
            } else if is_secret(name) {
                warnings.push(format!("{name} is not taken from here, since it is also set where the gateway starts"));
            }
        }
        warnings.into_iter().map(|warning| format!("{}: {warning}", self.path.display())).collect()
    }
}

fn is_gateway_setting(name: &str) -> bool {
    GATEWAY_SETTINGS.iter().chain(&PROXY_VARIABLES).any(|setting| setting.eq_ignore_ascii_case(name))
}

fn is_unset_gateway_setting(name: &str) -> bool {
    is_gateway_setting(name) && env::var_os(name).is_none()
}

impl Paths {
    /// Returns the variables in the `env` file that configure the gateway itself and are not set in its environment.
    pub fn env_file_settings(&self) -> Vec<(String, SecretString)> {
        let saved = LoadedEnvFile::read(&self.config.with_file_name(SECRETS_FILE)).values.into_iter();
        saved.filter(|(name, _)| is_unset_gateway_setting(name)).collect()
    }
}

pub struct JobEnvironment {
    variables: BTreeMap<String, OsString>,
    /// Redacts the secrets that were read for this command.
    pub redactor: Redactor,
}

impl JobEnvironment {
    pub fn exposed(&self) -> impl Iterator<Item = (&str, OsString)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.clone()))
    }
}

impl Config {
    /// Returns the names of the gateway settings that were added to the `env` file after this process started.
    pub fn settings_awaiting_restart(&self) -> Vec<String> {
        self.secrets.env_file.values.keys().filter(|name| is_unset_gateway_setting(name)).cloned().collect()
    }

    /// Builds the environment of a job's command. It starts from the gateway's variables and the `env` file, removes
    /// every variable that is used as a secret, and adds the job's `own` variables, whose files are read at this point.
    /// `stored` holds the secrets of the jobs that the config does not declare.
    pub async fn job_environment(
        &self,
        own: &BTreeMap<String, Secret>,
        stored: &[Secret],
    ) -> Result<JobEnvironment, StartError> {
        let gateway_variables = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let saved =
            self.secrets.env_file.values.iter().map(|(name, value)| (name.clone(), value.expose_secret().into()));
        let mut variables: BTreeMap<_, _> = gateway_variables.chain(saved).collect();
        let job_secret_names = stored.iter().chain(own.values()).filter_map(Secret::variable);
        for name in self.secrets.variables.iter().map(String::as_str).chain(job_secret_names) {
            variables.remove(name);
        }
        let mut redactor = Redactor::default();
        for (name, source) in own {
            let secret = match source {
                Secret::Text(text) => {
                    variables.insert(name.clone(), text.into());
                    continue;
                }
                Secret::Variable { env } => self.secrets.look_up(env).map_err(StartError::from),
                Secret::File { file } => read_file_in_background(self.catalog.folders.resolve(file)).await,
            };
            let secret =
                secret.map_err(|error| StartError { cause: format!("`env.{name}`: {}", error.cause), ..error })?;
            redactor.add(secret.expose_secret());
            variables.insert(name.clone(), secret.expose_secret().into());
        }
        Ok(JobEnvironment { variables, redactor })
    }
}
