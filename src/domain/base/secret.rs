//! A secret as it is written in the config: inline, or as the name of the variable or file that holds it.

use std::{
    io,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::env_file::is_variable_name;

/// These variables cannot be named as secrets. Tend would remove them from every child's environment, and redact their
/// values from every result.
const STANDARD_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "SHELL", "TERM"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, { env = \"NAME\" } or { file = \"path\" }")]
pub enum Secret {
    Text(String),
    Variable { env: String },
    File { file: PathBuf },
}

impl Secret {
    pub fn variable(&self) -> Option<&str> {
        if let Self::Variable { env } = self { Some(env) } else { None }
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File { file } = self { Some(file) } else { None }
    }

    /// Validates the name of the secret's variable or file, without reading either.
    pub fn check_source(&self) -> Result<(), String> {
        match self {
            // The value may be the secret itself, so the error does not quote it.
            Self::Variable { env } if !is_variable_name(env) => {
                Err("`env` takes the name of a variable, not its value".to_owned())
            }
            Self::Variable { env } if STANDARD_VARIABLES.contains(&env.as_str()) => {
                Err(format!("{env} is no secret, and every child inherits it; take it out"))
            }
            Self::File { file } if file.as_os_str().is_empty() => Err("`file` is empty; give it a path".to_owned()),
            _ => Ok(()),
        }
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Strips the byte order mark and whitespace that an editor may add, and validates that one line of text remains.
/// `place` names the secret's source in errors.
pub fn clean(text: &str, place: &str) -> Result<SecretString, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{place} is empty")),
        text if text.contains(char::is_control) => Err(format!("{place} must be one line of text")),
        text => Ok(text.into()),
    }
}

/// Generates a 256-bit secret that is safe to use in a URL or a header.
pub fn random() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
