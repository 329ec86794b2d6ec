//! The Matrix channel, which uses the client-server API. It supports only unencrypted rooms.

mod inbound;
mod listener;
mod media;

use bytes::Bytes;
use futures_util::FutureExt;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{
    ChannelSettings, DeliveryCheck, Failure, InboundSink, Kind, Service, ServiceFuture, TYPING_INTERVAL, markup,
    split_address,
    web::{ServiceClient, execute, required_id},
};
use crate::{
    calendar::TimeDelta,
    clock,
    domain::{
        base::problem::BadKey,
        chat::RemoteFile,
        message::{
            route::AddressFormat,
            sending::SendAttempt,
            split::{MessageText, SizeLimit},
        },
    },
};

pub const KIND: Kind = Kind {
    name: "matrix",
    keys: &["token", "base_url"],
    open,
    addressing: Some(AddressFormat {
        description: "a room's id such as \"!abc:example.org\", or \"!abc:example.org/$event\" for a thread",
        is_valid,
    }),
    // An event is limited to 65,536 bytes, including the fields that the server adds.
    size: Some(SizeLimit { limit: 60_000, measure: |text| content(text).to_string().len() }),
    senders: Some(AddressFormat {
        description: "one such as \"@you:example.org\"",
        is_valid: |id| id.starts_with('@') && id.contains(':'),
    }),
    can_check_delivery: true,
    bundles_files: false,
};

/// How long a repeat with the same transaction id is safe. Synapse remembers a device's transactions for 24 hours, even
/// across restarts.
const TRANSACTION_DEDUP_WINDOW: TimeDelta = TimeDelta::hours(23);

struct Matrix(ServiceClient);

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let base_url = keys.base_url(keys.required("base_url", "the address of the homeserver")?)?;
    let token = keys.token("token", "the access token of the bot's account")?;
    Ok(Box::new(Matrix(ServiceClient::new(base_url, "Bearer", Some(&token), keys.timeout))))
}

fn is_valid(address: &str) -> bool {
    let (room, thread) = split_address(address);
    room.starts_with('!') && !address.contains(char::is_whitespace) && thread.is_none_or(|event| event.starts_with('$'))
}

/// Builds the content of a message event. The empty `m.mentions` stops "@room" in the body from notifying anyone.
fn content(MessageText { text, is_markdown }: MessageText) -> Value {
    let mut content = json!({"msgtype": "m.text", "body": text, "m.mentions": {}});
    if is_markdown {
        content["format"] = json!("org.matrix.custom.html");
        content["formatted_body"] = json!(markup::html(text));
    }
    content
}

impl Service for Matrix {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        async move {
            let (room, thread) = split_address(send.route.address());
            let mut content = match send.files.first() {
                Some(file) => self.upload(file).await.map_err(Failure::before_sending)?,
                None => content(send.as_text()),
            };
            if let Some(root) = thread {
                content["m.relates_to"] = json!({
                    "rel_type": "m.thread",
                    "event_id": root,
                    "is_falling_back": true,
                    "m.in_reply_to": {"event_id": root},
                });
            }
            let request =
                self.request(Method::PUT, &["rooms", room, "send", "m.room.message", &send.idempotency_key()]).await?;
            required_id(&call(request.json(&content)).await?["event_id"])
        }
        .boxed()
    }

    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        async move {
            // A token from Synapse's admin API has no device, and its transactions are kept only in memory.
            let has_device = self.whoami().await?["device_id"].is_string();
            let is_remembered = has_device && (clock::now() - send.first_try_at).abs() < TRANSACTION_DEDUP_WINDOW;
            Ok(if is_remembered { DeliveryCheck::SafeToRepeat } else { DeliveryCheck::Inconclusive })
        }
        .boxed()
    }

    fn show_typing<'a>(&'a self, address: &'a str) -> ServiceFuture<'a, ()> {
        async move {
            let path = ["rooms", split_address(address).0, "typing", &required_id(&self.whoami().await?["user_id"])?];
            let typing = json!({"typing": true, "timeout": TYPING_INTERVAL.as_millis() + 1000});
            call(self.request(Method::PUT, &path).await?.json(&typing)).await.map(drop)
        }
        .boxed()
    }

    fn download<'a>(&'a self, file: &'a RemoteFile) -> ServiceFuture<'a, Bytes> {
        self.get_file(&file.source).boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.sync_loop(position, sink).boxed()
    }
}

impl Matrix {
    async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Failure> {
        self.0.request(method, &[&["_matrix", "client", "v3"], path].concat()).await
    }

    async fn whoami(&self) -> Result<Value, Failure> {
        call(self.request(Method::GET, &["account", "whoami"]).await?).await
    }
}

async fn call(request: RequestBuilder) -> Result<Value, Failure> {
    let answer = execute(request).await?;
    match answer.status {
        200..300 => Ok(answer.body),
        404 | 405 if answer.body["errcode"].as_str().is_none_or(|code| code == "M_UNRECOGNIZED") => {
            Err(answer.failure("error").blame_key("base_url"))
        }
        403 => Err(Failure::rejected(format!(
            "{}; invite the bot from an account in `allow`",
            answer.failure("error").error
        ))
        .blame_key("to")),
        400 if ["M_BAD_JSON", "M_TOO_LARGE"].iter().any(|code| answer.body["errcode"] == *code) => {
            Err(answer.failure("error"))
        }
        400 | 404 => Err(answer.failure("error").blame_key("to")),
        _ => Err(answer
            .failure("error")
            .with_retry_after(answer.body["retry_after_ms"].as_f64().map(|millis| millis / 1000.0))),
    }
}
