//! The record that a restarting gateway leaves for the process that replaces it.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{Moment, Span},
    domain::{message::route::Route, run::plan::Plan},
};

/// An agent cannot request a restart sooner than this after the previous one.
pub const LEAST_APART: Span = Span::seconds(30);

/// Who requested a restart, where to report it, and the plan to run afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sentinel {
    pub asked_by: String,
    pub asked_at: Moment,
    pub route: Route,
    pub continuation: Option<Plan>,
}
