//! Parses and validates the `[search]` table.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::secret::{Secret, Secrets};
use crate::{
    domain::{
        base::{problem::BadKey, string_enum},
        job::catalog::Folders,
    },
    http,
};

string_enum! {
    pub enum SearchKind {
        Searxng = "searxng",
        Brave = "brave",
        Tavily = "tavily",
    }
}

impl SearchKind {
    /// Returns the address of a hosted service, and the variable that usually holds its key.
    fn hosted(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Searxng => None,
            Self::Brave => Some(("https://api.search.brave.com", "BRAVE_API_KEY")),
            Self::Tavily => Some(("https://api.tavily.com", "TAVILY_API_KEY")),
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Searxng | Self::Tavily => "/search",
            Self::Brave => "/res/v1/web/search",
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [search] table")]
pub struct SearchConfig {
    #[serde(alias = "provider")]
    kind: SearchKind,
    /// The service's address. Brave and Tavily have a default.
    #[serde(alias = "base_url")]
    url: Option<Secret>,
    api_key: Option<Secret>,
}

/// The service behind the `web_search` tool.
#[derive(Debug)]
pub struct SearchService {
    pub kind: SearchKind,
    /// The address to which each search is sent.
    pub endpoint: Url,
    /// The API key, or `Err` if the usual variable is not set. That error fails each search, and not the config.
    pub api_key: Result<Option<SecretString>, String>,
}

impl SearchService {
    /// Returns how messages name the service, such as "SearXNG at http://localhost:8888".
    pub fn name(&self) -> String {
        let name = match self.kind {
            SearchKind::Searxng => "SearXNG",
            SearchKind::Brave => "Brave",
            SearchKind::Tavily => "Tavily",
        };
        format!("{name} at {}", self.endpoint.origin().ascii_serialization())
    }
}

impl SearchConfig {
    /// Returns the default variable for the API key, if it applies. That key is sent only to the service itself.
    pub fn default_key_variable(&self) -> Option<&'static str> {
        self.kind.hosted().filter(|_| self.api_key.is_none() && self.url.is_none()).map(|(_, variable)| variable)
    }

    pub fn resolve(self, secrets: &mut Secrets, folders: &Folders) -> Result<SearchService, BadKey> {
        let (kind, usual_variable) = (self.kind, self.default_key_variable());
        let url = match (self.url, kind.hosted()) {
            (Some(_), Some(_)) if self.api_key.is_none() => {
                return BadKey::refuse("url", format!("with `url`, {kind} needs `api_key` too"));
            }
            (_, None) if self.api_key.is_some() => {
                return BadKey::refuse("api_key", "SearXNG takes no key; a login for its proxy goes into `url`");
            }
            (Some(url), _) => secrets.read_setting(url, folders).map_err(BadKey::at("url"))?,
            (None, Some((url, _))) => url.into(),
            (None, None) => return BadKey::refuse("kind", "SearXNG needs `url`, such as \"http://localhost:8888\""),
        };
        let url = http::parse_http_url(url.expose_secret()).map_err(BadKey::at("url"))?;
        if let Some(password) = url.password() {
            secrets.redactor.add(password);
            secrets.redactor.add(&percent_decode_str(password).decode_utf8_lossy());
        }
        let api_key = secrets.read_api_key(self.api_key, usual_variable, folders)?;
        Ok(SearchService { kind, endpoint: with_ending(url, kind.path()), api_key })
    }
}

/// Completes the path of `url` with `ending`, of which it may already have a part. A query that was copied from a
/// browser along with the address is dropped.
fn with_ending(mut url: Url, ending: &str) -> Url {
    let path = url.path().trim_end_matches('/');
    let base = (0..=ending.len()).rev().find_map(|length| {
        path.strip_suffix(&ending[..length]).filter(|_| !ending[length..].starts_with(|c: char| c != '/'))
    });
    url.set_path(&format!("{}{ending}", base.unwrap_or(path)));
    url.set_query(None);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_any_part_of_the_services_path() {
        for (kind, given, path) in [
            (SearchKind::Searxng, "", "/search"),
            (SearchKind::Searxng, "/searx/", "/searx/search"),
            (SearchKind::Searxng, "/s", "/s/search"),
            (SearchKind::Searxng, "/search?q=%s", "/search"),
            (SearchKind::Brave, "/res/v1", "/res/v1/web/search"),
            (SearchKind::Brave, "/brave/res/v1/web/search", "/brave/res/v1/web/search"),
        ] {
            let url = format!("http://example.org{given}").parse().unwrap();
            assert_eq!(with_ending(url, kind.path()).as_str(), format!("http://example.org{path}"));
        }
    }
}
