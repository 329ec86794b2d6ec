//! The settings in a channel's config table that are specific to its kind.

use std::{collections::BTreeMap, time::Duration};

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use crate::{domain::base::problem::BadKey, http};

/// The settings from which a channel is opened. Any of `values` may have been written as a secret in the config.
pub struct ChannelSettings {
    pub values: BTreeMap<String, SecretString>,
    /// How long to wait for the service to respond.
    pub timeout: Duration,
    pub listens: bool,
}

impl ChannelSettings {
    pub(super) fn optional(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(ExposeSecret::expose_secret)
    }

    /// Returns the value of a key that must be set. `what` describes the value, or where to get it, for the error
    /// message.
    pub(super) fn required(&self, key: &str, what: &str) -> Result<&str, BadKey> {
        self.optional(key).map_or_else(|| BadKey::refuse(key, format!("it needs `{key}`: {what}")), Ok)
    }

    /// Returns a required token, and validates that it can be used unescaped in a header or a path.
    pub(super) fn token(&self, key: &str, what: &str) -> Result<SecretString, BadKey> {
        match self.required(key, what)? {
            token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
            _ => BadKey::refuse(key, format!("`{key}` has a space or an odd character in it; give only {what}")),
        }
    }

    pub(super) fn base_url(&self, default_url: &str) -> Result<Url, BadKey> {
        http::base_url(self.optional("base_url"), default_url).map_err(BadKey::at("base_url"))
    }
}
