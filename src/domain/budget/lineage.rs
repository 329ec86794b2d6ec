//! Records which run a turn descends from, and therefore whose budget it is charged to.

use serde::{Deserialize, Serialize};

use crate::domain::base::id::RunId;

/// The run that began a series of tasks and wakes, and how far that series has grown.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Lineage {
    pub root: RunId,
    pub job: Option<String>,
    pub agent: String,
    /// How many levels of subagents lie between the root and this turn.
    pub depth: u32,
    /// How many times a task's result has woken the session.
    pub rounds: u32,
}
