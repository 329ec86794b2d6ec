//! Parses and validates the `[mcp.NAME]` tables.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::secret::{Secret, Secrets, Variables};
use crate::{
    calendar::TimeDelta,
    domain::{
        agent::tool::{EffectClass, matches_pattern},
        base::{problem::BadKey, text::digest},
        job::{catalog::Folders, spec::CommandLine},
    },
    http,
};

const DEFAULT_TIMEOUT: TimeDelta = TimeDelta::minutes(5);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an [mcp.NAME] table")]
pub struct McpConfig {
    command: Option<CommandLine>,
    url: Option<Secret>,
    token: Option<Secret>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    #[serde(default)]
    scopes: Vec<String>,
    redirect_uri: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, Secret>,
    #[serde(default)]
    effects: BTreeMap<String, EffectClass>,
    timeout: Option<TimeDelta>,
}

#[derive(Debug)]
pub struct McpServer {
    pub transport: Transport,
    /// The timeout of each call.
    pub timeout: TimeDelta,
    /// A hash of the settings. When it changes, the server has to be restarted.
    pub fingerprint: String,
    effects: BTreeMap<String, EffectClass>,
}

#[derive(Debug)]
pub enum Transport {
    Stdio { arguments: Vec<String>, cwd: PathBuf, env: Variables },
    Http { url: SecretString, token: Option<SecretString>, oauth: Option<OAuthSettings> },
}

/// How to sign in to a server. Every server with a `url` and no `token` has these settings.
#[derive(Clone, Debug)]
pub struct OAuthSettings {
    /// A digest of the `url`, to which a sign-in is bound.
    pub address: String,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
    pub scopes: Vec<String>,
    pub redirect_uri: Option<String>,
}

impl McpConfig {
    pub fn resolve(self, name: &str, secrets: &mut Secrets, folders: &Folders) -> Result<McpServer, BadKey> {
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if name.contains('.') {
            return BadKey::refuse("", "a server's name cannot have a dot, which parts it from a tool's");
        } else if timeout == TimeDelta::ZERO {
            return BadKey::refuse("timeout", "`timeout` must be more than 0s");
        } else if self.effects.values().any(|&class| class == EffectClass::Internal) {
            return BadKey::refuse("effects", "a server's tool is \"read\", \"idempotent\" or \"external\"");
        }
        self.check_oauth_keys()?;
        let transport = match (self.command, self.url) {
            (Some(command), None) if command.is_empty() => return BadKey::refuse("command", "`command` is empty"),
            (Some(_), None) if self.token.is_some() => {
                return BadKey::refuse("token", "`token` applies only with `url`; use `env`");
            }
            (Some(command), None) => {
                let env = secrets.variables(self.env, folders).map_err(BadKey::at("env"))?;
                Transport::Stdio { arguments: command.arguments(), cwd: folders.base.clone(), env }
            }
            (None, Some(_)) if !self.env.is_empty() => {
                return BadKey::refuse("env", "`env` applies only with `command`; use `token`");
            }
            (None, Some(url)) => {
                let url = secrets.read(url, folders).map_err(BadKey::at("url"))?;
                let address = http::parse_http_url(url.expose_secret()).map_err(BadKey::at("url"))?;
                let token =
                    self.token.map(|token| secrets.read(token, folders)).transpose().map_err(BadKey::at("token"))?;
                let client_secret = self.client_secret.map(|secret| secrets.read(secret, folders)).transpose();
                let oauth = OAuthSettings {
                    address: digest(address.as_str()),
                    client_id: self.client_id.map(|id| id.trim().to_owned()),
                    client_secret: client_secret.map_err(BadKey::at("client_secret"))?,
                    scopes: self.scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(Into::into).collect(),
                    redirect_uri: self.redirect_uri.map(|uri| uri.trim().to_owned()),
                };
                Transport::Http { url, oauth: token.is_none().then_some(oauth), token }
            }
            _ => return BadKey::refuse("url", "give either `command` or `url`"),
        };
        let values = match &transport {
            Transport::Stdio { env, .. } => format!("{:?}", env.exposed()),
            Transport::Http { url, token, oauth } => {
                let client_secret = oauth.iter().flat_map(|oauth| &oauth.client_secret);
                token.iter().chain([url]).chain(client_secret).map(ExposeSecret::expose_secret).collect()
            }
        };
        Ok(McpServer {
            fingerprint: digest(format!("{name} {transport:?} {values}")),
            transport,
            timeout,
            effects: self.effects,
        })
    }

    fn check_oauth_keys(&self) -> Result<(), BadKey> {
        let keys = [
            ("client_id", self.client_id.is_some()),
            ("client_secret", self.client_secret.is_some()),
            ("scopes", !self.scopes.is_empty()),
            ("redirect_uri", self.redirect_uri.is_some()),
        ];
        let Some((key, _)) = keys.into_iter().find(|&(_, is_set)| is_set) else { return Ok(()) };
        if self.url.is_none() || self.token.is_some() {
            return BadKey::refuse(key, format!("`{key}` is for a sign-in, which needs a `url` and no `token`"));
        } else if self.client_id.as_ref().is_some_and(|id| id.trim().is_empty()) {
            return BadKey::refuse("client_id", "`client_id` is empty");
        } else if self.client_secret.is_some() && self.client_id.is_none() {
            return BadKey::refuse("client_secret", "`client_secret` needs `client_id`");
        }
        self.redirect_uri
            .iter()
            .try_for_each(|uri| http::parse_http_url(uri).map(drop))
            .map_err(BadKey::at("redirect_uri"))
    }
}

impl McpServer {
    pub fn oauth(&self) -> Option<&OAuthSettings> {
        if let Transport::Http { oauth, .. } = &self.transport { oauth.as_ref() } else { None }
    }

    pub fn tools_with_declared_effect(&self) -> impl Iterator<Item = &String> {
        self.effects.keys()
    }

    /// Returns a tool's effect class from `effects`, where the longest matching name wins. What a server claims about
    /// its own tools is not trusted.
    pub fn effect_of(&self, tool: &str) -> EffectClass {
        let by_start = self.effects.iter().rfind(|(name, _)| matches_pattern(name, tool));
        self.effects.get(tool).or(by_start.map(|(_, class)| class)).copied().unwrap_or(EffectClass::External)
    }
}
