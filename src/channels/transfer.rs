//! Moves a file's bytes to or from a service over HTTP.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response, Url, header::LOCATION, multipart::Part};

use super::{
    Failure,
    web::{ServiceClient, transport_failure},
};
use crate::{
    domain::message::attachment::{File, MAX_FILE_BYTES, check_size},
    http,
};

/// The slowest connection over which a file still gets through, which is about one megabit a second.
const MIN_BYTES_PER_SECOND: usize = 128 * 1024;
const MAX_REDIRECTS: usize = 3;

/// Returns the time for a request that carries `bytes`. A channel's `timeout` is meant for a text, and an upload that
/// it cut short would have an unknown outcome.
pub fn timeout_for(bytes: usize, timeout: Duration) -> Duration {
    timeout + Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64)
}

pub fn form_part(File { attachment, content }: &File) -> Result<Part, Failure> {
    let part = Part::stream(content.clone()).file_name(attachment.name.clone());
    part.mime_str(&attachment.media_type).map_err(|error| Failure::rejected(error.to_string()))
}

impl ServiceClient {
    /// Begins a request to an address that the service has supplied. It carries no token, because the host may be
    /// anyone's. Without TLS, only the configured server is accepted.
    pub async fn request_without_token(&self, method: Method, url: &str) -> Result<RequestBuilder, Failure> {
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "https" || url.origin() == self.base_url.origin());
        let url = url.ok_or_else(|| Failure::rejected("the service gave the file an address without HTTPS"))?;
        Ok(http::client().await.map_err(Failure::not_sent)?.request(method, url))
    }

    /// Starts a download, and returns as soon as the response's headers have arrived.
    pub async fn begin_download(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let sending = request.timeout(timeout_for(MAX_FILE_BYTES, self.timeout)).send();
        let response = tokio::time::timeout(self.timeout, sending).await;
        let response = response.map_err(|_| Failure::not_sent("the service does not answer"))?;
        response.map_err(|error| transport_failure(error, "base_url"))
    }

    /// Follows a response's redirects, without the token, and reads the file.
    pub async fn finish_download(&self, mut response: Response) -> Result<Bytes, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let Some(next) = redirect_target(&response) else { break };
            response = self.begin_download(self.request_without_token(Method::GET, next.as_str()).await?).await?;
        }
        read_file(response).await
    }
}

pub fn redirect_target(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

/// Reads a file from a response, and stops as soon as it is known to be too large. An error leaves out the response's
/// body, which may quote a token.
async fn read_file(mut response: Response) -> Result<Bytes, Failure> {
    let error = format!("the service answered {}", response.status().as_u16());
    match response.status().as_u16() {
        200 => {}
        404 | 410 => return Err(Failure::rejected(format!("{error}, so it no longer has the file"))),
        408 | 429 | 500.. => return Err(Failure::not_sent(error)),
        _ => return Err(Failure::rejected(error)),
    }
    let announced = response.content_length().unwrap_or(0).try_into().unwrap_or(usize::MAX);
    check_size(announced).map_err(Failure::rejected)?;
    let mut content = Vec::with_capacity(announced);
    while let Some(chunk) = response.chunk().await.map_err(|error| transport_failure(error, "base_url"))? {
        check_size(content.len() + chunk.len()).map_err(Failure::rejected)?;
        content.extend_from_slice(&chunk);
    }
    Ok(content.into())
}

/// Names a file that came without a name. The extension matters, because a transcription service reads the format
/// from it.
pub fn plain_name(stem: &str, media_type: Option<&str>) -> String {
    let extension = match media_type.and_then(|full| full.split(';').next()).unwrap_or_default() {
        "image/jpeg" => "jpg",
        "audio/mpeg" => "mp3",
        "audio/mp4" | "audio/x-m4a" => "m4a",
        "audio/x-wav" => "wav",
        "video/quicktime" => "mov",
        "text/plain" => "txt",
        other => other.split_once('/').map_or("", |(_, subtype)| subtype),
    };
    let is_usable = !extension.is_empty() && extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_usable { format!("{stem}.{extension}") } else { stem.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nameless_file_gets_the_extension_of_its_type() {
        for (media_type, expected) in [
            (Some("audio/ogg; codecs=opus"), "file.ogg"),
            (Some("audio/mpeg"), "file.mp3"),
            (Some("application/octet-stream"), "file"),
            (Some("image/../x"), "file"),
            (None, "file"),
        ] {
            assert_eq!(plain_name("file", media_type), expected);
        }
    }
}
