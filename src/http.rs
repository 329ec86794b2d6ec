//! The one client for requests to the outside.

use std::{sync::LazyLock, time::Duration};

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
static CLIENT: LazyLock<Result<Client, String>> =
    LazyLock::new(|| builder().build().map_err(|error| format!("cannot set up TLS: {}", root_cause(&error))));

pub fn builder() -> ClientBuilder {
    Client::builder()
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
    tokio::task::spawn_blocking(|| CLIENT.clone()).await.unwrap_or_else(|error| Err(error.to_string()))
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
