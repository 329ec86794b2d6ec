//! The top level of the config file as it is written, with its `[gateway]` and `[scheduler]` tables.

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroU16};

use reqwest::Url;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Deserializer, de::Error};
use toml::Spanned;

use super::{
    Database, Secrets,
    agents::AgentConfig,
    budget::BudgetConfig,
    channels::ChannelConfig,
    mcp::McpConfig,
    models::ModelConfig,
    search::SearchConfig,
    secret::{STAND_IN, Secret},
    transcription::TranscriptionConfig,
};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::{problem::BadKey, text::check_name},
        gateway::{
            crash_loop::CrashLoop,
            peer::{MAX_LEASE, MIN_LEASE},
            retention::RetentionConfig,
        },
        job::{
            catalog::{Folders, GoalConfig, Project},
            spec::JobSpec,
        },
        run::attempt::Attempt,
    },
    http,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Tend's config")]
pub struct ConfigFile {
    /// Further files with jobs and other named tables, such as "jobs.d/*.toml".
    #[schemars(with = "Vec<String>")]
    pub include: Patterns,
    pub timezone: Option<String>,
    pub owner: Option<String>,
    pub owner_fallback: Option<String>,
    pub routes: BTreeMap<String, String>,
    pub gateway: GatewayConfig,
    pub scheduler: SchedulerConfig,
    pub retention: RetentionConfig,
    pub models: BTreeMap<String, ModelConfig>,
    pub agents: BTreeMap<String, AgentConfig>,
    pub mcp: BTreeMap<String, McpConfig>,
    pub goals: GoalConfig,
    pub projects: BTreeMap<String, Project>,
    pub transcription: Option<TranscriptionConfig>,
    pub search: Option<SearchConfig>,
    pub channels: BTreeMap<String, ChannelConfig>,
    pub job_defaults: JobSpec,
    pub jobs: BTreeMap<String, Box<JobSpec>>,
}

/// The entries of `include`, each with its place in the file.
#[derive(Default)]
pub struct Patterns(pub Vec<Spanned<String>>);

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(written: D) -> Result<Self, D::Error> {
        Vec::deserialize(written).map(Self).map_err(|_| D::Error::custom("write a list, like [\"jobs.d/*.toml\"]"))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [gateway] table")]
pub struct GatewayConfig {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    /// The public URLs at which `listen` is reached, through a proxy or a host name.
    #[serde(deserialize_with = "web_addresses")]
    #[schemars(with = "Vec<String>")]
    pub public_urls: Vec<Url>,
    pub drain: TimeDelta,
    /// The most commands that run at once. Agent turns have a separate pool of the same size.
    pub max_runs: NonZeroU16,
    pub crash_loop: CrashLoop,
    pub(super) budget: BudgetConfig,
    /// The address of a PostgreSQL database. If it is not set, the state is kept in SQLite.
    pub(super) database: Option<Secret>,
    /// This gateway's name among the gateways that share a database. The default is the host name.
    pub(super) name: Option<String>,
    /// How long this gateway may be silent before the other gateways take over its work.
    pub(super) lease: Option<TimeDelta>,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            listen: None,
            public_urls: Vec::new(),
            drain: TimeDelta::minutes(5),
            max_runs: const { NonZeroU16::new(8).unwrap() },
            crash_loop: CrashLoop::default(),
            budget: BudgetConfig::default(),
            database: None,
            name: None,
            lease: None,
        }
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl GatewayConfig {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(host_name)
    }

    pub fn lease(&self) -> TimeDelta {
        self.lease.unwrap_or(Attempt::LEASE)
    }

    /// Validates `name` and `lease`, then removes the database's address from the settings and parses it.
    pub(super) fn take_database(
        &mut self,
        secrets: &mut Secrets,
        folders: &Folders,
    ) -> Result<Option<Database>, BadKey> {
        self.name.iter().try_for_each(|name| check_name("gateway", name)).map_err(BadKey::at("name"))?;
        if !(MIN_LEASE..=MAX_LEASE).contains(&self.lease()) {
            return BadKey::refuse("lease", format!("`lease` is from {MIN_LEASE} to {MAX_LEASE}"));
        }
        let Some(address) = self.database.take() else { return Ok(None) };
        let address = secrets.read(address, folders);
        if secrets.tolerates_unread && address.as_ref().is_ok_and(|address| address.expose_secret() == STAND_IN) {
            return Ok(None);
        }
        let database = address.and_then(|address| Database::parse(address.expose_secret(), folders));
        let database = database.map_err(|cause| BadKey::at("database")(format!("`database`: {cause}")))?;
        database.password_to_redact().iter().for_each(|password| secrets.redactor.add(password));
        Ok(Some(database))
    }
}

fn address<'de, D: Deserializer<'de>>(written: D) -> Result<Option<SocketAddr>, D::Error> {
    let address = String::deserialize(written).ok().and_then(|text| text.trim().parse().ok());
    address.map(Some).ok_or_else(|| D::Error::custom("write an IP address and a port, like \"127.0.0.1:7433\""))
}

fn web_addresses<'de, D: Deserializer<'de>>(written: D) -> Result<Vec<Url>, D::Error> {
    let texts = Vec::<String>::deserialize(written);
    let texts = texts.map_err(|_| D::Error::custom("write a list, like [\"https://tend.example.org\"]"))?;
    texts.iter().map(|text| http::base_url(None, text).map_err(D::Error::custom)).collect()
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [scheduler] table")]
pub struct SchedulerConfig {
    pub enabled: bool,
    pub boot_delay: TimeDelta,
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self { enabled: true, boot_delay: TimeDelta::minutes(2) }
    }
}
