//! The request and response bodies for the gateway as a whole.

use std::{net::SocketAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Overview;
use crate::{
    bus::{Change, Progress},
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::GatewayId, string_enum},
        budget::limits::BudgetUsage,
        gateway::cluster::Cluster,
        trouble::Trouble,
    },
};

string_enum! {
    pub enum GatewayState {
        Ready = "ready",
        Draining = "draining",
        /// A restart is waiting for the calls that are in flight. Commands and hooks are served meanwhile.
        Restarting = "restarting",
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
    /// The PostgreSQL database, if one is used. While it cannot be read, `store_error` is set, and the counts and lists
    /// are empty.
    pub database: Option<String>,
    pub config_disagreement: Option<String>,
    #[serde(flatten)]
    pub cluster: Cluster,
    pub version: String,
    pub started_at: Timestamp,
    /// The current time by the gateway's clock.
    pub now: Timestamp,
    /// Today's date in the gateway's time zone. Budgets and usage are counted by this date.
    pub today: String,
    pub config: Option<PathBuf>,
    pub config_error: Option<String>,
    /// When the drain, or a restart's wait for the calls in flight, runs out.
    pub drain_until: Option<Timestamp>,
    /// The runs and `on_exit` commands of this gateway that the drain or the restart is waiting for.
    #[serde(default)]
    pub waiting_for: Vec<String>,
    /// The commands that went on running through the last restart.
    #[serde(default)]
    pub carried_over: Vec<String>,
    /// Why the last restart was given up, if it was. The binary from before it is then still running.
    pub restart_error: Option<String>,
    pub listen: Option<SocketAddr>,
    /// The reason why the store cannot be written, if it cannot.
    pub store_error: Option<String>,
    pub config_warnings: Vec<String>,
    pub scheduler_enabled: bool,
    pub degraded_channels: Vec<String>,
    pub used_up_budgets: Vec<BudgetUsage>,
    /// The number of problems that need a person's attention.
    pub troubles: i64,
    /// The problems that need a person's attention, each with the command to run next.
    pub trouble_list: Vec<Trouble>,
    #[serde(flatten)]
    pub overview: Overview,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StreamEvent {
    Progress(Progress),
    Change(Change),
    Lag(#[expect(dead_code, reason = "a reader only looks again")] Lag),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Lag {
    /// The client has fallen behind and missed events. It should fetch the lists again.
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
    /// Let running work finish first, and start none meanwhile, instead of carrying commands over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
    pub asked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignInLink {
    /// The sign-in link, which works once.
    pub url: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct SessionToken {
    /// A session token, to be sent as the bearer token.
    pub pass: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct Healthy {
    pub ok: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    #[serde(default)]
    pub models: bool,
    #[serde(rename = "for")]
    pub length: Option<TimeDelta>,
}
