//! Parses and validates the `[agents.NAME.hosts."HOST"]` tables, which hold the headers that `fetch` sends to a host.

use std::collections::BTreeMap;

use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{
    Agent, models,
    secret::{Secret, Secrets},
};
use crate::{
    domain::{base::fetch_policy::AllowedHost, job::catalog::Folders, run::plan::Turn},
    http,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an [agents.NAME.hosts.\"HOST\"] table")]
pub struct HostConfig {
    /// A secret that is sent as `Authorization: Bearer TOKEN`.
    token: Option<Secret>,
    headers: BTreeMap<String, Secret>,
    /// Whether turns that work for someone other than the owner also send these headers.
    guests: bool,
}

/// The headers that `fetch` sends to one host.
#[derive(Debug)]
pub struct HostHeaders {
    /// The scheme, the host and the port, all of which an address must match.
    pub url: Url,
    pub headers: HeaderMap,
    is_for_guests: bool,
}

impl HostHeaders {
    pub fn applies_to(&self, url: &Url) -> bool {
        url.origin() == self.url.origin()
    }

    pub fn as_allowed_host(&self) -> AllowedHost {
        let name = self.url.host_str().unwrap_or_default().to_owned();
        AllowedHost::Host { name, port: self.url.port_or_known_default() }
    }
}

impl Agent {
    /// Returns the hosts whose headers `turn` may send. What a host answers to them is the owner's private data.
    pub fn hosts_for(&self, turn: &Turn) -> impl Iterator<Item = &HostHeaders> {
        let is_for_owner = !turn.is_guest && turn.shared_chat.is_none();
        self.hosts.iter().filter(move |host| is_for_owner || host.is_for_guests)
    }
}

pub fn resolve(
    tables: BTreeMap<String, HostConfig>,
    secrets: &mut Secrets,
    folders: &Folders,
) -> Result<Vec<HostHeaders>, String> {
    let mut hosts: Vec<HostHeaders> = Vec::new();
    for (name, keys) in tables {
        // The error does not quote the name, because an address may contain a token.
        let url = parse_origin(&name).ok_or(
            "name a host like \"api.example.org\" or \"http://nas.local:8123\", without a path, a login or a `*`",
        )?;
        let in_table = |error: String| format!("host {name:?}: {error}");
        if hosts.iter().any(|host| host.applies_to(&url)) {
            return Err(in_table("another table names the same host".to_owned()));
        }
        let is_for_guests = keys.guests;
        hosts.push(HostHeaders { url, headers: keys.headers(secrets, folders).map_err(in_table)?, is_for_guests });
    }
    Ok(hosts)
}

/// A host without a scheme means HTTPS, so that a secret travels unencrypted only if the owner says so.
fn parse_origin(name: &str) -> Option<Url> {
    let url =
        http::parse_http_url(&if name.contains("://") { name.to_owned() } else { format!("https://{name}") }).ok()?;
    (url.as_str() == url.origin().ascii_serialization() + "/" && !name.contains('*')).then_some(url)
}

impl HostConfig {
    fn headers(self, secrets: &mut Secrets, folders: &Folders) -> Result<HeaderMap, String> {
        let mut headers = models::headers(self.headers, secrets, folders)?;
        if let Some(token) = self.token {
            let token = secrets.read(token, folders)?;
            if token.expose_secret().contains(' ') {
                return Err("`token` has a space; give only the token, or put the whole value in `headers`".to_owned());
            }
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
                .map_err(|_| "`token` cannot be sent in a header")?;
            value.set_sensitive(true);
            if headers.insert(AUTHORIZATION, value).is_some() {
                return Err("it has both `token` and the header Authorization; keep one".to_owned());
            }
        }
        if headers.is_empty() { Err("give it `token` or `headers`".to_owned()) } else { Ok(headers) }
    }
}
