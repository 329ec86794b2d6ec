//! Parses and validates the `[models.NAME]` tables.

use std::collections::BTreeMap;

use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::secret::{Secret, Secrets};
use crate::{
    domain::{
        base::{
            problem::BadKey,
            string_enum,
            text::{digest, unknown_name_message},
        },
        budget::spend::{Cost, Price},
        job::catalog::{Folders, ModelEntry},
        run::turn::{fallback::MAX_RETRIES, request::Reasoning, window::BYTES_PER_TOKEN},
    },
    http,
};

const DEFAULT_CONTEXT_TOKENS: usize = 128_000;
/// The default context window for Ollama. It is smaller because Ollama reserves memory for the whole window.
const OLLAMA_CONTEXT_TOKENS: usize = 32_768;
/// The request fields that carry the conversation in any dialect. Tend writes them, so `extra` may not set them.
const RESERVED_FIELDS: [&str; 9] =
    ["model", "stream", "messages", "input", "contents", "system", "instructions", "systemInstruction", "tools"];

string_enum! {
    pub enum Api {
        OpenAi = "openai",
        OpenAiResponses = "openai-responses",
        Anthropic = "anthropic",
        Gemini = "gemini",
        Ollama = "ollama",
    }
}

impl Api {
    pub fn default_key_variable(self) -> Option<&'static str> {
        self.provider_defaults().1
    }

    /// Returns the provider's default base URL, and the variable that usually holds its API key.
    fn provider_defaults(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::OpenAi | Self::OpenAiResponses => ("https://api.openai.com/v1", Some("OPENAI_API_KEY")),
            Self::Anthropic => ("https://api.anthropic.com/v1", Some("ANTHROPIC_API_KEY")),
            Self::Gemini => ("https://generativelanguage.googleapis.com/v1beta", Some("GEMINI_API_KEY")),
            Self::Ollama => ("http://localhost:11434", None),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [models.NAME] table")]
pub struct ModelConfig {
    api: Api,
    name: String,
    base_url: Option<String>,
    api_key: Option<Secret>,
    context_tokens: Option<usize>,
    max_tokens: Option<u32>,
    reasoning: Option<Reasoning>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    #[serde(default)]
    extra: Map<String, Value>,
    price: Option<Price>,
    retries: Option<usize>,
    #[serde(default)]
    fallbacks: Vec<String>,
}

#[derive(Debug)]
pub struct Model {
    /// The API that is actually used. At OpenAI's own address, `openai` always becomes the Responses API.
    pub api: Api,
    pub name: String,
    /// The base URL, which ends in a slash.
    pub base_url: Url,
    /// The API key, or `Err` if the provider's default variable is not set. That error fails the model's calls, not the
    /// whole config.
    pub api_key: Result<Option<SecretString>, String>,
    pub context_tokens: usize,
    /// The most tokens that one reply may have.
    pub max_tokens: Option<u32>,
    pub reasoning: Option<Reasoning>,
    pub headers: HeaderMap,
    /// Extra fields that are merged into the body of each request.
    pub extra: Map<String, Value>,
    pub price: Option<Price>,
    pub retries: usize,
}

impl Model {
    /// Returns a digest that tags this model's replies, so that their provider-specific blocks are sent back only to
    /// the same model.
    pub fn source(&self) -> String {
        digest(format!("{} {} {}", self.api, self.base_url, self.name))
    }

    /// Returns roughly how many bytes of text fit in the model's context window.
    pub fn window_bytes(&self) -> usize {
        self.context_tokens.saturating_mul(BYTES_PER_TOKEN)
    }
}

impl ModelConfig {
    pub fn entry(&self, name: &str, all: &BTreeMap<String, Self>) -> Result<ModelEntry, BadKey> {
        for (place, fallback) in self.fallbacks.iter().enumerate() {
            if !all.contains_key(fallback) {
                return BadKey::refuse("fallbacks", unknown_name_message("model", fallback, all.keys()));
            } else if fallback == name || self.fallbacks[..place].contains(fallback) {
                return BadKey::refuse("fallbacks", format!("{fallback:?} would be tried twice; take it out"));
            }
        }
        Ok(ModelEntry { name: self.name.clone(), fallbacks: self.fallbacks.clone(), is_priced: self.price.is_some() })
    }

    /// Returns the default variable for the API key, if it applies. That key is sent only to the provider itself, never
    /// to another server that implements the same API.
    pub fn default_key_variable(&self) -> Option<&'static str> {
        let origin = |given| http::base_url(given, self.api.provider_defaults().0).map(|url| url.origin());
        self.api
            .default_key_variable()
            .filter(|_| self.api_key.is_none() && origin(self.base_url.as_deref()) == origin(None))
    }

    pub fn resolve(self, secrets: &mut Secrets, folders: &Folders) -> Result<Model, BadKey> {
        let base_url =
            http::base_url(self.base_url.as_deref(), self.api.provider_defaults().0).map_err(BadKey::at("base_url"))?;
        let usual_variable = self.default_key_variable();
        let api_key = secrets.read_api_key(self.api_key, usual_variable, folders)?;
        if self.name.trim().is_empty() {
            return BadKey::refuse("name", "`name` is empty; give the provider's name for the model");
        }
        let default_window = if self.api == Api::Ollama { OLLAMA_CONTEXT_TOKENS } else { DEFAULT_CONTEXT_TOKENS };
        let context_tokens = self.context_tokens.unwrap_or(default_window);
        let retries = self.retries.unwrap_or(MAX_RETRIES);
        if retries > MAX_RETRIES {
            return BadKey::refuse("retries", format!("`retries` is at most {MAX_RETRIES}"));
        }
        if self.max_tokens == Some(0) {
            return BadKey::refuse("max_tokens", "`max_tokens` must be more than 0");
        }
        if let Some(field) = RESERVED_FIELDS.into_iter().find(|field| self.extra.contains_key(*field)) {
            return BadKey::refuse("extra", format!("Tend writes `{field}` itself; take it out of `extra`"));
        }
        let headers = headers(self.headers, secrets, folders).map_err(BadKey::at("headers"))?;
        // OpenAI's current models accept tools only through the Responses API. Its regional hosts are subdomains.
        let is_openai = base_url.host_str().is_some_and(|host| format!(".{host}").ends_with(".api.openai.com"));
        let api = if self.api == Api::OpenAi && is_openai { Api::OpenAiResponses } else { self.api };
        // Anthropic charges a quarter more for input that it writes to its cache.
        let surcharged = |price: Price| (self.api == Api::Anthropic).then_some(Cost(price.input.0 / 4 * 5));
        let price = self.price.map(|price| Price { cache_write: price.cache_write.or(surcharged(price)), ..price });
        let Self { name, max_tokens, reasoning, extra, .. } = self;
        Ok(Model {
            api,
            name,
            base_url,
            api_key,
            context_tokens,
            max_tokens,
            reasoning,
            headers,
            extra,
            price,
            retries,
        })
    }
}

impl Secrets {
    /// Reads `api_key`, or else the provider's usual variable. The inner error says that this variable is not set.
    pub(super) fn read_api_key(
        &mut self,
        api_key: Option<Secret>,
        usual_variable: Option<&str>,
        folders: &Folders,
    ) -> Result<Result<Option<SecretString>, String>, BadKey> {
        Ok(match (api_key, usual_variable) {
            (Some(secret), _) => Ok(Some(self.read(secret, folders).map_err(BadKey::at("api_key"))?)),
            (None, Some(variable)) => self.read(Secret::Variable { env: variable.to_owned() }, folders).map(Some),
            (None, _) => Ok(None),
        })
    }
}

pub(super) fn headers(
    keys: BTreeMap<String, Secret>,
    secrets: &mut Secrets,
    folders: &Folders,
) -> Result<HeaderMap, String> {
    let header = |(name, value): (String, Secret)| {
        let name = HeaderName::try_from(&name).map_err(|_| format!("{name:?} cannot name a header"))?;
        // An inline value such as a title must not be redacted wherever it occurs, but an inline credential must be.
        let is_key = ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.as_str().contains(word));
        let is_secret = is_key || !matches!(value, Secret::Text(_));
        let value = if is_secret { secrets.read(value, folders)? } else { secrets.read_setting(value, folders)? };
        // A server may quote only a part: what follows a scheme such as `Bearer`, or the value of one cookie.
        let text = value.expose_secret();
        let credential = text.split_once(' ').filter(|&(scheme, _)| is_secret || matches!(scheme, "Bearer" | "Basic"));
        let cookies = text.split(';').filter(|_| name == "cookie").filter_map(|cookie| cookie.split_once('='));
        credential.into_iter().chain(cookies).for_each(|(_, part)| secrets.redactor.add(part.trim()));
        let mut value = HeaderValue::from_bytes(value.expose_secret().as_bytes())
            .map_err(|_| format!("the value of {name} cannot be sent in a header; keep it to one line"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    keys.into_iter().map(header).collect()
}
