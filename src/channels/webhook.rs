//! The webhook channel. It posts JSON with the headers and signature of the Standard Webhooks specification.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use reqwest::{Url, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{ChannelSettings, Failure, Kind, Service, ServiceFuture, transfer::timeout_for, web::transport_failure};
use crate::{
    clock,
    domain::{
        base::{problem::BadKey, signature::SharedSecret},
        message::{attachment::File, failed_tool, sending::SendAttempt},
    },
    http,
};

pub const KIND: Kind = Kind {
    name: "webhook",
    keys: &["url", "secret"],
    open,
    addressing: None,
    size: None,
    senders: None,
    can_check_delivery: false,
    bundles_files: true,
};

struct Webhook {
    url: Url,
    secret: Option<SharedSecret>,
    timeout: Duration,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    Ok(Box::new(Webhook {
        url: http::parse_http_url(keys.required("url", "the address to post to")?).map_err(BadKey::at("url"))?,
        secret: keys.optional("secret").map(SharedSecret::new).transpose().map_err(BadKey::at("secret"))?,
        timeout: keys.timeout,
    }))
}

impl Service for Webhook {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        self.post(send).boxed()
    }
}

impl Webhook {
    async fn post(&self, send: &SendAttempt) -> Result<String, Failure> {
        let (id, timestamp) = (send.idempotency_key(), clock::now().seconds());
        let mut body = json!({"id": id, "job": send.job, "run": send.run, "notice": send.notice, "text": send.text});
        if !send.files.is_empty() {
            body["files"] = send.files.iter().map(encode_file).collect();
        }
        if !send.failed_tools.is_empty() {
            body["failed_tools"] = json!(send.failed_tools);
            // A program may parse the model's answer, so the line stays in the text only if there is no answer.
            let answer = failed_tool::without_line(&send.failed_tools, &send.text);
            if !answer.is_empty() {
                body["text"] = answer.into();
            }
        }
        let body = body.to_string();
        let mut request = (http::client().await.map_err(Failure::not_sent)?.post(self.url.clone()))
            .timeout(timeout_for(body.len(), self.timeout))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", timestamp);
        if let Some(secret) = &self.secret {
            request = request.header("webhook-signature", secret.sign(&id, timestamp, body.as_bytes()));
        }
        let response = request.body(body).send().await.map_err(|error| transport_failure(error, "url"))?;
        let error = format!("the receiver answered {}", response.status());
        Err(match response.status().as_u16() {
            // A receiver issues no id, so the receipt holds the id that Tend sent.
            200..300 => return Ok(id),
            // A proxy gave up waiting, and the receiver behind it may have acted.
            504 => Failure::unknown(error),
            408 | 429 | 500..600 => {
                Failure { retry_after: http::retry_after(response.headers(), clock::now()), ..Failure::not_sent(error) }
            }
            401 | 403 => Failure::rejected(error).blame_key("secret"),
            413 => Failure::rejected(format!("{error}; send something smaller, or raise the receiver's limit")),
            300..=399 | 404 | 410 => Failure::rejected(error).blame_key("url"),
            _ => Failure::rejected(error),
        })
    }
}

fn encode_file(File { attachment, content }: &File) -> Value {
    json!({
        "name": attachment.name,
        "media_type": attachment.media_type,
        "bytes": attachment.bytes,
        "content": BASE64_STANDARD.encode(content),
    })
}
