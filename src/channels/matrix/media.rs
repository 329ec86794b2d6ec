//! Uploads files to a homeserver's content repository, and downloads those that users send.

use bytes::Bytes;
use reqwest::{Method, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{Matrix, call};
use crate::{
    channels::{
        Failure,
        transfer::timeout_for,
        web::{execute, required_id, size_of_file},
    },
    domain::message::attachment::{File, FileKind},
};

/// The path of the media API since Matrix 1.11.
const AUTHENTICATED_MEDIA: [&str; 4] = ["_matrix", "client", "v1", "media"];
/// The path for uploads, and for downloads from an older server.
const MEDIA: [&str; 3] = ["_matrix", "media", "v3"];

impl Matrix {
    /// Uploads a file, which nobody sees yet. Returns the content of the event that shows it.
    pub(super) async fn upload(&self, File { attachment, content }: &File) -> Result<Value, Failure> {
        self.check_upload_size(content.len()).await?;
        let request = (self.0.request(Method::POST, &[&MEDIA[..], &["upload"]].concat()).await?)
            .query(&[("filename", &attachment.name)])
            .header(CONTENT_TYPE, &attachment.media_type)
            .timeout(timeout_for(content.len(), self.0.timeout));
        let answer = execute(request.body(content.clone())).await?;
        let failure = answer.failure("error");
        let url = match answer.status {
            200..300 => required_id(&answer.body["content_uri"])?,
            400 | 403..=405 => {
                return Err(Failure::rejected(format!(
                    "{}; ask the server's admin to allow the upload",
                    failure.error
                )));
            }
            _ => {
                return Err(
                    failure.with_retry_after(answer.body["retry_after_ms"].as_f64().map(|millis| millis / 1000.0))
                );
            }
        };
        Ok(json!({
            "msgtype": if attachment.kind() == FileKind::Image { "m.image" } else { "m.file" },
            "body": attachment.name,
            "filename": attachment.name,
            "url": url,
            "info": {"mimetype": attachment.media_type, "size": content.len()},
            "m.mentions": {},
        }))
    }

    /// Asks for the limit first. Synapse cuts the connection of an upload that is too large, which would look like an
    /// outage and be retried for a day.
    async fn check_upload_size(&self, bytes: usize) -> Result<(), Failure> {
        let request = self.0.request(Method::GET, &[&AUTHENTICATED_MEDIA[..], &["config"]].concat()).await?;
        match call(request).await.ok().and_then(|config| size_of_file(&config["m.upload.size"])) {
            Some(limit) if bytes > limit => Err(Failure::rejected(format!(
                "the server takes files of up to {limit} bytes; send something smaller, or raise its `max_upload_size`"
            ))),
            _ => Ok(()),
        }
    }

    /// Downloads through the bot's own homeserver, whichever server the address names.
    pub(super) async fn get_file(&self, address: &str) -> Result<Bytes, Failure> {
        let is_id =
            |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let parts = address.strip_prefix("mxc://").and_then(|rest| rest.split_once('/')).filter(|(_, id)| is_id(id));
        let (server, id) = parts.ok_or_else(|| Failure::rejected("it is not stored at a Matrix server"))?;
        let path = ["download", server, id];
        let request = self.0.request(Method::GET, &[&AUTHENTICATED_MEDIA[..], &path].concat()).await?;
        let mut response = self.0.begin_download(request).await?;
        if matches!(response.status().as_u16(), 400 | 404 | 405) {
            response = self.0.begin_download(self.0.request(Method::GET, &[MEDIA, path].concat()).await?).await?;
        }
        self.0.finish_download(response).await
    }
}
