//! The one client for requests to the outside.

mod tls;

use std::{sync::OnceLock, time::Duration};

use chrono::DateTime;
use reqwest::{
    Client, ClientBuilder, Url,
    header::{HeaderMap, RETRY_AFTER},
};

use crate::{
    calendar::{Moment, Span},
    domain::text::root_cause,
};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Built on first use, since reading the system's certificates costs more time and memory than the rest of a boot.
static CLIENT: OnceLock<Client> = OnceLock::new();

/// This may read the system's certificates, so it is not for the event loop.
pub fn builder() -> ClientBuilder {
    builder_with(tls::settings().unwrap_or_else(tls::refusing_every_server))
}

fn builder_with(tls: rustls::ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("tend/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A request is made once, to one address. On a kept connection that the peer had just closed, it could not be
        // known whether the request had arrived.
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(0)
        // A WebSocket starts as HTTP/1.1, and with no kept connections HTTP/2 would gain nothing.
        .http1_only()
}

pub async fn client() -> Result<Client, String> {
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let build = || match tls::settings() {
        Ok(tls) => builder_with(tls).build().map(|client| CLIENT.get_or_init(|| client).clone()),
        // This one is not kept, so the next request looks for the certificates again.
        Err(cause) => builder_with(tls::refusing_every_server(cause)).build(),
    };
    let built = tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())?;
    built.map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
}

/// `Retry-After` is a number of seconds or a date.
pub fn retry_after(headers: &HeaderMap, now: Moment) -> Option<Span> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || DateTime::parse_from_rfc2822(text).ok().map(|date| Moment::from_seconds(date.timestamp()) - now);
    text.parse::<u32>().ok().map(|seconds| Span::seconds(seconds.into())).or_else(until_date)
}

/// The error leaves the text out, as an address may hold a token.
pub fn web_address(text: &str) -> Result<Url, String> {
    Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "that is not a web address; start it with http:// or https://".to_owned())
}

/// Ends in a slash. One that is given with no path gets that of the service's own address.
pub fn base_url(given: Option<&str>, home: &str) -> Result<Url, String> {
    let (mut url, home) = (web_address(given.unwrap_or(home))?, web_address(home)?);
    let path = if url.path() == "/" { home.path() } else { url.path() };
    url.set_path(&format!("{}/", path.trim_end_matches('/')));
    Ok(url)
}

/// Each of `path` stays one segment, whatever is in it.
pub fn with_path(mut url: Url, path: &[&str]) -> Url {
    url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(path);
    url
}
