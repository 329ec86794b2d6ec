//! Implements the `fetch` tool: an HTTP GET that connects only to IP addresses that it has checked, and checks again
//! after each redirect.

use std::{net::SocketAddr, time::Duration};

use reqwest::{
    Response, Url,
    header::{CONTENT_TYPE, LOCATION},
};
use serde::Deserialize;

use super::truncate_result;
use crate::{
    domain::{
        base::{
            fetch_policy::{AllowedHost, may_fetch},
            html,
            text::root_cause,
            untrusted::wrap_untrusted,
        },
        run::turn::exposure::Exposure,
    },
    http,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
/// Limits the download. It is far above the limit on a result, because a page's text is often a small part of its HTML.
const MAX_BODY_BYTES: usize = 2 * 1024 * 1024;

#[derive(Deserialize)]
pub struct Fetch {
    url: String,
}

/// Fetches a page as text. `exposure` limits where a redirect may lead, and is `None` if a person approved the call.
pub async fn fetch(
    Fetch { url }: Fetch,
    allowed_hosts: &[AllowedHost],
    exposure: Option<&Exposure>,
) -> Result<String, String> {
    let following = async {
        let asked = http::parse_http_url(&url)?;
        let mut url = asked.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = get(&url, allowed_hosts).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return read(response).await;
            };
            url = http::parse_http_url(location.as_str())
                .map_err(|_| "it redirects to something that is no web address")?;
            if exposure.is_some_and(|exposure| !exposure.may_follow(&asked, &url)) {
                return Err(format!("it redirects to another site, {url}; fetch that by itself if you need it"));
            }
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    };
    tokio::time::timeout(TIMEOUT, following).await.map_err(|_| format!("it took over {}s", TIMEOUT.as_secs()))?
}

async fn get(url: &Url, allowed_hosts: &[AllowedHost]) -> Result<Response, String> {
    let (host, port) = (url.host_str().unwrap_or_default().to_owned(), url.port_or_known_default().unwrap_or_default());
    let found = tokio::net::lookup_host(format!("{host}:{port}"))
        .await
        .map_err(|error| format!("cannot find {host}: {error}"))?;
    let addresses: Vec<SocketAddr> =
        found.filter(|address| may_fetch(&host, port, address.ip(), allowed_hosts)).collect();
    if addresses.is_empty() {
        return Err(format!(
            "{host} is a private or local address, which is refused. The owner can list it in the agent's `fetchable`"
        ));
    }
    // A proxy or a second DNS lookup could lead to an address that has not been checked.
    let client =
        tokio::task::spawn_blocking(move || http::builder().no_proxy().resolve_to_addrs(&host, &addresses).build())
            .await;
    let client = client.map_err(|error| error.to_string())?.map_err(|error| root_cause(&error))?;
    client.get(url.clone()).send().await.map_err(|error| format!("the request failed: {}", root_cause(&error)))
}

async fn read(response: Response) -> Result<String, String> {
    let kind =
        response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or("text/plain").to_lowercase();
    let (status, url) = (response.status(), response.url().to_string());
    if !["text/", "json", "xml", "javascript", "yaml", "toml"].iter().any(|text| kind.contains(text)) {
        // The error is not marked as outside text, so it must leave no room for text that the server chooses.
        let kind: String =
            kind.chars().take_while(|&c| c.is_ascii_alphanumeric() || "/+-".contains(c)).take(32).collect();
        return Err(format!("it answered {status} with {kind}, which is not text"));
    }
    let body = http::read_body(response, MAX_BODY_BYTES).await;
    let body = body.map_err(|error| format!("its answer was cut off: {}", root_cause(&error)))?;
    let is_html = kind.contains("html");
    let as_text = move || if is_html { html::to_text(&body) } else { String::from_utf8_lossy(&body).into_owned() };
    let text = tokio::task::spawn_blocking(as_text).await.map_err(|error| error.to_string())?;
    Ok(format!("[{status}] {}", wrap_untrusted(&url, truncate_result(text).trim())))
}
