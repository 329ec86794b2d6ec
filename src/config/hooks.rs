//! The secrets of hooks. None is ever stored with its job.

use secrecy::ExposeSecret;

use super::{Config, Secrets, secret::read_file_in_background};
use crate::domain::{
    catalogue::Folders, intake::HookKeys, job::Definition, problem::BadKey, redaction::MARK, secret::Secret,
    signature::SharedSecret,
};

/// Takes a secret that is written in place out of `keys`.
pub(super) fn take_secret(
    keys: &mut HookKeys,
    secrets: &mut Secrets,
    folders: &Folders,
) -> Result<SharedSecret, BadKey> {
    let secret = secrets.read(keys.secret.clone(), folders);
    if let Secret::Text(text) = &mut keys.secret {
        MARK.clone_into(text);
    }
    secret.and_then(|secret| SharedSecret::new(secret.expose_secret())).map_err(BadKey::at("hook"))
}

impl Config {
    /// `None` for a job that has no hook. That of a job added by command is read from its file each time.
    pub async fn hook_secret(&self, job: &Definition) -> Option<Result<SharedSecret, String>> {
        let keys = job.spec.hook.as_ref()?;
        match job.source.is_stored() {
            true => Some(self.read_hook_secret(keys).await),
            false => self.hooks.get(&job.name).cloned().map(Ok),
        }
    }

    /// For a job that is added by command.
    pub async fn read_hook_secret(&self, keys: &HookKeys) -> Result<SharedSecret, String> {
        let file = keys.secret.file().ok_or("a job that is added by command takes its hook's secret from a file")?;
        SharedSecret::new(read_file_in_background(self.catalogue.folders.resolve(file)).await?.expose_secret())
    }
}
