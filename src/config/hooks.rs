//! Reads the secrets of hooks. A hook's secret is never stored with its job.

use secrecy::ExposeSecret;

use super::{Config, Secrets, secret::read_file_in_background};
use crate::domain::{
    base::{problem::BadKey, redaction::REDACTION_MARK, secret::Secret, signature::SharedSecret},
    job::{JobDefinition, catalog::Folders, trigger::source::HookConfig},
};

/// Reads a hook's secret. A secret that is written inline is replaced in `keys` by the redaction mark.
pub(super) fn take_secret(
    keys: &mut HookConfig,
    secrets: &mut Secrets,
    folders: &Folders,
) -> Result<SharedSecret, BadKey> {
    let secret = secrets.read(keys.secret.clone(), folders);
    if let Secret::Text(text) = &mut keys.secret {
        REDACTION_MARK.clone_into(text);
    }
    secret.and_then(|secret| SharedSecret::new(secret.expose_secret())).map_err(BadKey::at("hook"))
}

impl Config {
    /// Returns whether the config file has a job of this name with a hook.
    pub fn declares_hook(&self, job: &str) -> bool {
        self.hooks.contains_key(job)
    }

    /// Returns the secret of a job's hook, or `None` if the job has no hook. For a job that was added by command, the
    /// secret is read from its file on each call.
    pub async fn hook_secret(&self, job: &JobDefinition) -> Option<Result<SharedSecret, String>> {
        let keys = job.spec.hook.as_ref()?;
        match job.source.is_stored() {
            true => Some(self.read_hook_secret(keys).await),
            false => self.hooks.get(&job.name).cloned().map(Ok),
        }
    }

    /// Reads the hook secret of a job that is added by command, which must come from a file.
    pub async fn read_hook_secret(&self, keys: &HookConfig) -> Result<SharedSecret, String> {
        let file = keys.secret.file().ok_or("a job that is added by command takes its hook's secret from a file")?;
        SharedSecret::new(read_file_in_background(self.catalog.folders.resolve(file)).await?.expose_secret())
    }
}
