//! The config, which is read, validated as a whole, and then immutable. A reload creates a new one.

mod agents;
mod budget;
mod channels;
mod database;
mod declared;
mod document;
mod draft;
mod environment;
mod file;
mod hooks;
mod hosts;
mod includes;
mod load;
mod location;
mod mcp;
mod models;
pub mod paths;
pub mod protected_paths;
mod search;
mod secret;
mod source;
mod transcription;
pub mod zones;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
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
    hosts::HostHeaders,
    includes::Includes,
    location::{BeforeRead, Location, NamePattern},
    mcp::{McpServer, OAuthSettings, Transport},
    models::{Api, Model},
    paths::Paths,
    protected_paths::{ProtectedPaths, real_path},
    search::{SearchKind, SearchService},
    secret::{SECRETS_FILE, Secrets},
    transcription::Transcriber,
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
    /// The text of the config file and of each file that it includes. It is empty if there is no file.
    texts: BTreeMap<PathBuf, SecretString>,
    pub includes: Includes,
    pub gateway: GatewayConfig,
    pub database: Option<Database>,
    /// A digest of the settings that all gateways on the database must agree on, or `None` with SQLite.
    pub digest: Option<String>,
    pub saved_at: Timestamp,
    pub scheduler: SchedulerConfig,
    pub retention: RetentionConfig,
    pub models: BTreeMap<String, Model>,
    pub transcription: Option<Transcriber>,
    pub search: Option<SearchService>,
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
        !self.texts.is_empty()
    }

    /// Returns the file that declares a job or a heartbeat. For any other name, this is the main file.
    pub fn file_of(&self, job: &str) -> &Path {
        self.includes.job_files.get(job).map_or(&self.paths.config, |&index| &self.includes.files[index])
    }

    pub fn definitions(&self) -> impl Iterator<Item = Result<JobDefinition, Problem>> {
        self.jobs.iter().map(|job| job.define(&self.catalog))
    }

    /// Returns whether this config looks completely saved, since half of a file may well be valid. It must have every
    /// job of `old`, and each file must either start with its old text or end with the same line.
    pub fn looks_fully_saved(&self, old: &Self) -> bool {
        let is_whole = |old_path: &PathBuf| {
            let path = if *old_path == old.paths.config { &self.paths.config } else { old_path };
            let [text, old_text] = [self.texts.get(path), old.texts.get(old_path)]
                .map(|text| text.map_or("", ExposeSecret::expose_secret));
            let [last_line, old_last_line] = [text, old_text].map(|text| text.trim_end().lines().next_back());
            text.starts_with(old_text) || last_line == old_last_line
        };
        let names: HashSet<_> = self.jobs.iter().map(|job| &job.name).collect();
        old.texts.keys().all(is_whole) && old.jobs.iter().all(|job| names.contains(&job.name))
    }
}
