//! The error type that users and API clients see. It has a stable code, what is wrong, and what to do next.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{string_enum, text::suggest_key};

string_enum! {
    /// The stable, machine-readable kind of an error.
    pub enum ProblemCode {
        InvalidInput = "invalid_input",
        TooLarge = "too_large",
        TooSlow = "too_slow",
        BacklogFull = "backlog_full",
        Busy = "busy",
        SafeMode = "safe_mode",
        NotFound = "not_found",
        Conflict = "conflict",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        Draining = "draining",
        BadConfig = "bad_config",
        NoGateway = "no_gateway",
        StoreFailed = "store_failed",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub code: ProblemCode,
    pub message: String,
    pub hint: Option<String>,
    /// The key in the request's body that caused the error, such as `cron` or `budget.turns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl Problem {
    pub fn new(code: ProblemCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, key: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ProblemCode::InvalidInput, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ProblemCode::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ProblemCode::Conflict, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ProblemCode::Failed, message)
    }

    pub fn draining() -> Self {
        Self::new(ProblemCode::Draining, "the gateway is draining, and takes no new work")
            .hint("Try again once it is back.")
    }

    pub fn safe_mode() -> Self {
        Self::new(ProblemCode::SafeMode, "the gateway is in safe mode, and takes no events")
            .hint("`tend resume` ends that.")
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_key(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()).filter(|key| !key.is_empty()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, "\n{hint}"))
    }
}

/// An error in one key of a table. The caller knows which table it is and, for a file, finds the line.
#[derive(Clone, Debug)]
pub struct BadKey {
    pub key: String,
    pub message: String,
}

impl BadKey {
    /// Returns a function for `map_err` that attaches `key` to an error message.
    pub fn at(key: &str) -> impl Fn(String) -> Self {
        move |message| Self { key: key.to_owned(), message }
    }

    pub fn refuse<T>(key: &str, message: impl Into<String>) -> Result<T, Self> {
        Err(Self { key: key.to_owned(), message: message.into() })
    }

    /// Converts an error from deserialising a table.
    pub fn from_serde_error(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let key = if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() };
        let place = if key.is_empty() { "the body" } else { &key };
        Self { message: format!("{place}: {}", suggest_key(&error.inner().to_string())), key }
    }

    pub fn into_job_problem(self, job: &str) -> Problem {
        Self { message: format!("job {job:?}: {}", self.message), ..self }.into()
    }
}

impl From<BadKey> for Problem {
    fn from(BadKey { key, message }: BadKey) -> Self {
        Self::invalid(message).with_key(&key)
    }
}
