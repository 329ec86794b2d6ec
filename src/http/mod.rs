//! The HTTP client that outgoing requests share, and helpers for URLs and headers.

mod tls;

use std::{sync::OnceLock, time::Duration};

use chrono::DateTime;
use reqwest::{
    Client, ClientBuilder, Response, Url,
    header::{HeaderMap, RETRY_AFTER},
};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::text::root_cause,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The client is built on first use, because reading the system's certificates costs more time and memory than the rest
/// of a boot.
static CLIENT: OnceLock<Client> = OnceLock::new();

/// Returns a client builder with Tend's settings. It may read the system's certificates, so do not call it on the event
/// loop.
pub fn builder() -> ClientBuilder {
    builder_with(tls::settings().unwrap_or_else(tls::refusing_every_server))
}

fn builder_with(tls: rustls::ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("tend/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A request is made once, to one address, on a new connection. If the peer had just closed a pooled connection,
        // there would be no way to know whether the request had arrived.
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(0)
        // A WebSocket starts as HTTP/1.1, and without pooled connections HTTP/2 would gain nothing.
        .http1_only()
}

pub async fn client() -> Result<Client, String> {
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let build = || match tls::settings() {
        Ok(tls) => builder_with(tls).build().map(|client| CLIENT.get_or_init(|| client).clone()),
        // This client is not cached, so the next request looks for the certificates again.
        Err(cause) => builder_with(tls::refusing_every_server(cause)).build(),
    };
    let built = tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())?;
    built.map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
}

/// Returns the delay in the `Retry-After` header, which holds either a number of seconds or a date.
pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<TimeDelta> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || DateTime::parse_from_rfc2822(text).ok().map(|date| Timestamp::from_seconds(date.timestamp()) - now);
    text.parse::<u32>().ok().map(|seconds| TimeDelta::seconds(seconds.into())).or_else(until_date)
}

/// Parses an HTTP or HTTPS URL. The error does not quote the text, because a URL may contain a token.
pub fn parse_http_url(text: &str) -> Result<Url, String> {
    Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "that is not a web address; start it with http:// or https://".to_owned())
}

/// Returns `given`, or else `default_url`, with a trailing slash. A given URL that has no path gets the path of
/// `default_url`.
pub fn base_url(given: Option<&str>, default_url: &str) -> Result<Url, String> {
    let (mut url, default_url) = (parse_http_url(given.unwrap_or(default_url))?, parse_http_url(default_url)?);
    let path = if url.path() == "/" { default_url.path() } else { url.path() };
    url.set_path(&format!("{}/", path.trim_end_matches('/')));
    Ok(url)
}

/// Reads the body until it ends, or until it has at least `max_bytes`.
pub async fn read_body(mut response: Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(body)
}

/// Returns the value of the first parameter with this name in a URL's query.
pub fn query_value(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Appends `path` to a URL. Each element is escaped, so that it stays one segment whatever it contains.
pub fn with_path(mut url: Url, path: &[&str]) -> Url {
    url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(path);
    url
}
