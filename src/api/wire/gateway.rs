//! Of the gateway as a whole.

use std::{net::SocketAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    bus::{Change, Progress},
    calendar::{Moment, Span},
    domain::{budget::Standing, cluster::Cluster, id::GatewayId, trouble::Trouble, words},
    store::Overview,
};

words! {
    pub enum GatewayState {
        Ready = "ready",
        Draining = "draining",
        Paused = "paused",
        SafeMode = "safe_mode",
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GatewayStatus {
    pub state: GatewayState,
    pub pid: u32,
    pub gateway: GatewayId,
    pub name: String,
    /// In PostgreSQL. While that cannot be read, `store_error` is set, and the counts and lists are empty.
    pub database: Option<String>,
    pub config_disagreement: Option<String>,
    #[serde(flatten)]
    pub cluster: Cluster,
    pub version: String,
    pub started_at: Moment,
    /// By the gateway's clock.
    pub now: Moment,
    /// The date in its zone, by which budgets and usage go.
    pub today: String,
    pub config: Option<PathBuf>,
    pub config_error: Option<String>,
    pub listen: Option<SocketAddr>,
    /// Why the store takes no writes.
    pub store_error: Option<String>,
    pub config_warnings: Vec<String>,
    pub scheduler_enabled: bool,
    pub degraded_channels: Vec<String>,
    pub used_up_budgets: Vec<Standing>,
    /// How many things need a person.
    pub troubles: i64,
    /// What those are, each with the command to type.
    pub trouble_list: Vec<Trouble>,
    #[serde(flatten)]
    pub overview: Overview,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum News {
    Progress(Progress),
    Change(Change),
    Lag(#[expect(dead_code, reason = "a reader only looks again")] Lag),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Lag {
    /// The listener has fallen behind, and should read the lists again.
    Missed { count: u64 },
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub jobs: usize,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restart {
    #[serde(rename = "continue")]
    pub continuation: Option<String>,
    pub to: Option<String>,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignInLink {
    /// It works once.
    pub url: String,
    pub expires_at: Moment,
}

#[derive(Serialize, JsonSchema)]
pub struct Pass {
    /// Good as a bearer token.
    pub pass: String,
    pub expires_at: Moment,
}

#[derive(Serialize, JsonSchema)]
pub struct Healthy {
    pub ok: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    #[serde(default)]
    pub models: bool,
    #[serde(rename = "for")]
    pub length: Option<Span>,
}
