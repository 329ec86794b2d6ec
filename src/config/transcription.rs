//! Parses and validates the `[transcription]` table.

use reqwest::Url;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::{
    Api,
    secret::{Secret, Secrets},
};
use crate::{
    domain::{base::problem::BadKey, budget::spend::Cost, job::catalog::Folders},
    http,
};

const OPENAI_URL: &str = "https://api.openai.com/v1";
const DEFAULT_MODEL: &str = "gpt-transcribe";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [transcription] table")]
pub struct TranscriptionConfig {
    /// The address before /audio/transcriptions. The default is OpenAI's.
    base_url: Option<String>,
    /// The service's name for its speech model.
    #[serde(alias = "name")]
    model: Option<String>,
    api_key: Option<Secret>,
    /// The spoken language, such as "de". Without it, the service guesses.
    language: Option<String>,
    price_per_minute: Option<Cost>,
}

/// The service that turns speech into text.
#[derive(Debug)]
pub struct Transcriber {
    pub base_url: Url,
    pub model: String,
    /// The API key, or `Err` if OpenAI's variable is not set. That error fails each transcription, and not the config.
    pub api_key: Result<Option<SecretString>, String>,
    pub language: Option<String>,
    pub price_per_minute: Option<Cost>,
}

impl TranscriptionConfig {
    /// Returns the default variable for the API key, if it applies. That key is sent only to OpenAI itself.
    pub fn default_key_variable(&self) -> Option<&'static str> {
        let origin = |given| http::base_url(given, OPENAI_URL).map(|url| url.origin());
        Api::OpenAi
            .default_key_variable()
            .filter(|_| self.api_key.is_none() && origin(self.base_url.as_deref()) == origin(None))
    }

    pub fn resolve(self, secrets: &mut Secrets, folders: &Folders) -> Result<Transcriber, BadKey> {
        let base_url = http::base_url(self.base_url.as_deref(), OPENAI_URL).map_err(BadKey::at("base_url"))?;
        if base_url.path().trim_end_matches('/').ends_with("/audio/transcriptions") {
            return BadKey::refuse("base_url", "Tend adds /audio/transcriptions to `base_url`; leave that part out");
        }
        let is_code =
            |language: &str| language == "auto" || language.split('-').next().is_some_and(|code| code.len() <= 3);
        if !self.language.as_deref().is_none_or(is_code) {
            return BadKey::refuse("language", "`language` is a code, such as \"de\" for German");
        }
        for (key, value) in [("model", &self.model), ("language", &self.language)] {
            if value.as_ref().is_some_and(|value| value.trim().is_empty()) {
                return BadKey::refuse(key, format!("`{key}` is empty; give it a value, or take it out"));
            }
        }
        let usual_variable = self.default_key_variable();
        Ok(Transcriber {
            base_url,
            model: self.model.unwrap_or_else(|| DEFAULT_MODEL.to_owned()),
            api_key: secrets.read_api_key(self.api_key, usual_variable, folders)?,
            language: self.language,
            price_per_minute: self.price_per_minute,
        })
    }
}
