//! Makes an HTTP GET that connects only to IP addresses that it has checked, and checks again after each redirect.

use std::{net::SocketAddr, time::Duration};

use reqwest::{
    Response, StatusCode, Url,
    header::{CONTENT_TYPE, LOCATION},
};

use crate::{
    config::HostHeaders,
    domain::{
        base::{
            fetch_policy::{AllowedHost, may_fetch},
            text::root_cause,
        },
        run::turn::exposure::Exposure,
    },
    http,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
/// Limits the download. It is far above the limit on a result, because most of a PDF or a page is not its text.
pub const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

/// What one download may reach, and with which headers.
pub struct Access<'a> {
    pub allowed_hosts: Vec<AllowedHost>,
    pub hosts: Vec<&'a HostHeaders>,
    /// Limits where a redirect may lead. It is `None` if a person approved the call.
    pub exposure: Option<&'a Exposure>,
}

pub struct Download {
    pub status: StatusCode,
    /// The address after the redirects.
    pub url: Url,
    /// The `Content-Type` header in lower case.
    pub content_type: String,
    /// The body, or its start if that is longer than `MAX_BODY_BYTES`.
    pub body: Vec<u8>,
}

pub async fn get(asked: &Url, access: &Access<'_>) -> Result<Download, String> {
    let following = async {
        let mut url = asked.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = request(&url, access).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return receive(response).await;
            };
            url = http::parse_http_url(location.as_str())
                .map_err(|_| "it redirects to something that is no web address")?;
            if access.exposure.is_some_and(|exposure| !exposure.may_follow(asked, &url)) {
                return Err(format!("it redirects to another site, {url}; fetch that by itself if you need it"));
            }
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    };
    tokio::time::timeout(TIMEOUT, following).await.map_err(|_| format!("it took over {}s", TIMEOUT.as_secs()))?
}

async fn request(url: &Url, access: &Access<'_>) -> Result<Response, String> {
    let (host, port) = (url.host_str().unwrap_or_default().to_owned(), url.port_or_known_default().unwrap_or_default());
    let found = tokio::net::lookup_host(format!("{host}:{port}"))
        .await
        .map_err(|error| format!("cannot find {host}: {error}"))?;
    let addresses: Vec<SocketAddr> =
        found.filter(|address| may_fetch(&host, port, address.ip(), &access.allowed_hosts)).collect();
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
    let headers = access.hosts.iter().find(|host| host.applies_to(url)).map(|host| host.headers.clone());
    let sent = client.get(url.clone()).headers(headers.unwrap_or_default()).send().await;
    sent.map_err(|error| format!("the request failed: {}", root_cause(&error)))
}

async fn receive(response: Response) -> Result<Download, String> {
    let content_type =
        response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or("text/plain").to_lowercase();
    let (status, url) = (response.status(), response.url().clone());
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let is_text =
        ["text/", "json", "/xml", "+xml", "javascript", "yaml", "toml"].iter().any(|it| media_type.contains(it));
    // File servers often do not know a PDF by its type.
    let may_be_pdf = ["pdf", "octet-stream"].iter().any(|ending| media_type.ends_with(ending));
    if is_text || may_be_pdf {
        let body = http::read_body(response, MAX_BODY_BYTES + 1).await;
        let body = body.map_err(|error| format!("its answer was cut off: {}", root_cause(&error)))?;
        if is_text || infer::archive::is_pdf(&body) {
            return Ok(Download { status, url, content_type, body });
        } else if media_type.ends_with("pdf") {
            return Err(format!("it answered {status} with a file that is called a PDF but is none"));
        }
    }
    // The error is not marked as outside text, so it must leave no room for text that the server chooses.
    let kind: String =
        media_type.chars().take_while(|&c| c.is_ascii_alphanumeric() || "/+-".contains(c)).take(32).collect();
    Err(format!("it answered {status} with {kind}, which is not text"))
}
