//! The report that `doctor` produces.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::base::string_enum;

string_enum! {
    pub enum Level {
        Problem = "problem",
        Warning = "warning",
        Fixed = "fixed",
        Ok = "ok",
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub level: Level,
    pub area: String,
    pub text: String,
    /// The command to run next.
    pub next: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// True if no check found a problem. There may still be warnings.
    pub ok: bool,
    pub config_error: Option<String>,
    /// The checks, with the most severe first.
    pub checks: Vec<Check>,
}

impl Report {
    pub(super) fn add(&mut self, level: Level, area: &str, text: impl ToString, next: Option<String>) {
        self.checks.push(Check { level, area: area.to_owned(), text: text.to_string(), next });
    }
}
