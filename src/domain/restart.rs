//! The note that a restarting gateway leaves for the next.

use serde::{Deserialize, Serialize};

use super::{plan::Plan, route::Route};
use crate::calendar::{Moment, Span};

/// Between a restart and the next that an agent asks for.
pub const LEAST_APART: Span = Span::seconds(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sentinel {
    pub asked_by: String,
    pub asked_at: Moment,
    pub route: Route,
    pub continuation: Option<Plan>,
}
