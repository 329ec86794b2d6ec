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
    Http { url: SecretString, token: Option<SecretString> },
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
                http::parse_http_url(url.expose_secret()).map_err(BadKey::at("url"))?;
                let token =
                    self.token.map(|token| secrets.read(token, folders)).transpose().map_err(BadKey::at("token"))?;
                Transport::Http { url, token }
            }
            _ => return BadKey::refuse("url", "give either `command` or `url`"),
        };
        let values = match &transport {
            Transport::Stdio { env, .. } => format!("{:?}", env.exposed()),
            Transport::Http { url, token } => token.iter().chain([url]).map(ExposeSecret::expose_secret).collect(),
        };
        Ok(McpServer {
            fingerprint: digest(format!("{name} {transport:?} {values}")),
            transport,
            timeout,
            effects: self.effects,
        })
    }
}

impl McpServer {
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
