//! The record that a restarting gateway leaves for the process that replaces it.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{message::route::Route, run::plan::Plan},
};

/// An agent cannot request a restart sooner than this after the previous one.
pub const MIN_RESTART_INTERVAL: TimeDelta = TimeDelta::seconds(30);

/// Who requested a restart, where to report it, and the plan to run afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RestartRecord {
    pub asked_by: String,
    pub asked_at: Timestamp,
    pub route: Route,
    pub continuation: Option<Plan>,
}
