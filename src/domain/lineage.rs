//! Which run a turn descends from, and so whose budget it draws on.

use serde::{Deserialize, Serialize};

use super::id::RunId;

/// The run that a series of tasks and wakes began with, and how far the series has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Lineage {
    pub root: RunId,
    pub job: Option<String>,
    pub agent: String,
    /// How many subagents deep.
    pub depth: u32,
    /// How often a result has woken the session.
    pub rounds: u32,
}
