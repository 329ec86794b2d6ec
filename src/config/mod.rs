//! The config, which is read, validated as a whole, and then immutable. A reload creates a new one.

mod agents;
mod budget;
mod channels;
mod database;
mod declared;
mod environment;
mod file;
mod hooks;
mod load;
mod mcp;
mod models;
pub mod paths;
pub mod protected_paths;
mod secret;
mod source;
pub mod zones;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use secrecy::{ExposeSecret, SecretString};

pub use self::{
    agents::Agent,
    channels::{Channel, SECRET_KEYS},
    database::Database,
    declared::DeclaredJob,
    environment::JobEnvironment,
    file::{GatewayConfig, SchedulerConfig, host_name},
    mcp::{McpServer, Transport},
    models::{Api, Model},
    paths::Paths,
    protected_paths::ProtectedPaths,
    secret::{SECRETS_FILE, Secrets},
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{problem::Problem, signature::SharedSecret},
        budget::limits::Budget,
        gateway::retention::RetentionConfig,
        job::{JobDefinition, catalog::Catalog},
    },
};

/// The active config. A piece of work clones the `Arc` when it begins, and keeps those settings until it ends.
pub type CurrentConfig = tokio::sync::watch::Receiver<Arc<Config>>;

#[derive(Debug)]
pub struct Config {
    pub paths: Paths,
    /// The text of the config file, or `None` if there is no file.
    text: Option<SecretString>,
    pub gateway: GatewayConfig,
    pub database: Option<Database>,
    /// A digest of the settings that all gateways on the database must agree on, or `None` with SQLite.
    pub digest: Option<String>,
    pub saved_at: Timestamp,
    pub scheduler: SchedulerConfig,
    pub retention: RetentionConfig,
    pub models: BTreeMap<String, Model>,
    pub agents: BTreeMap<String, Agent>,
    pub mcp: BTreeMap<String, Arc<McpServer>>,
    /// The gateway's budget, followed by the agents' budgets.
    pub budgets: Vec<Budget>,
    pub channels: BTreeMap<String, Channel>,
    pub catalog: Catalog,
    /// The declared jobs and the heartbeats.
    pub jobs: Vec<DeclaredJob>,
    /// The hook secrets, by job name.
    hooks: BTreeMap<String, SharedSecret>,
    pub secrets: Secrets,
    pub warnings: Vec<String>,
}

impl Config {
    pub fn has_file(&self) -> bool {
        self.text.is_some()
    }

    pub fn definitions(&self) -> impl Iterator<Item = Result<JobDefinition, Problem>> {
        self.jobs.iter().map(|job| job.define(&self.catalog))
    }

    /// Returns whether this config looks completely saved, since half of a file may well be valid. It must have every
    /// job of `old`, and either start with the old text or end with the same line.
    pub fn looks_fully_saved(&self, old: &Self) -> bool {
        let [text, old_text] = [self, old].map(|config| config.text.as_ref().map_or("", ExposeSecret::expose_secret));
        let [last_line, old_last_line] = [text, old_text].map(|text| text.trim_end().lines().next_back());
        let names: HashSet<_> = self.jobs.iter().map(|job| &job.name).collect();
        (text.starts_with(old_text) || last_line == old_last_line)
            && old.jobs.iter().all(|job| names.contains(&job.name))
    }
}
