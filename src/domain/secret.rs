//! A secret as it is written: in place, or as the variable or the file that holds it.

use std::{
    io,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::base::env_file::is_variable_name;

/// Named as a secret, one of these would be taken from every child, and its value from every result.
const EVERYDAY_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "SHELL", "TERM"];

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

    /// Checks the name of its variable or file, without reading either.
    pub fn check_source(&self) -> Result<(), String> {
        match self {
            // It may well be the secret itself, so the error leaves it out.
            Self::Variable { env } if !is_variable_name(env) => {
                Err("`env` takes the name of a variable, not its value".to_owned())
            }
            Self::Variable { env } if EVERYDAY_VARIABLES.contains(&env.as_str()) => {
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

/// Without what an editor puts around it.
pub fn clean(text: &str, place: &str) -> Result<SecretString, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{place} is empty")),
        text if text.contains(char::is_control) => Err(format!("{place} must be one line of text")),
        text => Ok(text.into()),
    }
}

/// 256 bits, fit for an address or a header.
pub fn random() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
