//! The ntfy channel. Each message carries its key as a tag, so that it can be found in the server's cache.

use std::time::Duration;

use futures_util::FutureExt;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{
    ChannelSettings, DeliveryCheck, Failure, Kind, Service, ServiceFuture,
    tables::rewrite_tables,
    transfer::timeout_for,
    web::{ServiceClient, ServiceResponse, execute, items, required_id, text_of},
};
use crate::domain::{
    base::problem::BadKey,
    message::{
        route::AddressFormat,
        sending::SendAttempt,
        split::{MessageText, SizeLimit},
    },
};

pub const KIND: Kind = Kind {
    name: "ntfy",
    keys: &["token", "base_url"],
    open,
    addressing: Some(AddressFormat {
        description: "a topic of up to 64 letters, digits, \"-\" and \"_\"",
        is_valid: |topic| {
            (1..=64).contains(&topic.len())
                && topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        },
    }),
    // The server turns a message of 4,096 bytes or more into an attachment.
    size: Some(SizeLimit { limit: 4095, measure: |text| body(text).len().max(text.text.len()) }),
    senders: None,
    can_check_delivery: true,
    bundles_files: false,
};

/// How long to wait before searching the server's cache. A busy server writes its cache in batches, a second apart.
const CACHE_WRITE_DELAY: Duration = Duration::from_secs(2);
const ATTACHMENTS_NOT_ALLOWED: u32 = 40014;

struct Ntfy(ServiceClient);

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let token =
        keys.optional("token").map(|_| keys.token("token", "an access token, which starts with tk_")).transpose()?;
    Ok(Box::new(Ntfy(ServiceClient::new(keys.base_url("https://ntfy.sh")?, "Bearer", token.as_ref(), keys.timeout))))
}

/// Returns the body to send. Tables are rewritten, because some of ntfy's apps show Markdown unrendered.
fn body(MessageText { text, is_markdown }: MessageText) -> String {
    if is_markdown { rewrite_tables(text) } else { text.to_owned() }
}

impl Service for Ntfy {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        async move {
            let file = send.files.first();
            let query = [
                ("tags", Some(&*send.idempotency_key())),
                ("title", send.job.as_deref()),
                ("markdown", (send.is_markdown && file.is_none()).then_some("yes")),
                // With a name, even a short text is kept as a file. A header could not hold every name.
                ("filename", file.map(|file| &*file.attachment.name)),
            ];
            let method = if file.is_some() { Method::PUT } else { Method::POST };
            let content = file.map_or_else(|| body(send.as_text()).into(), |file| file.content.clone());
            let request = self.0.request(method, &[send.route.address()]).await?.query(&query);
            let request = request.timeout(timeout_for(content.len(), self.0.timeout));
            required_id(&call(request.body(content)).await?.body["id"])
        }
        .boxed()
    }

    /// Searches the server's cache for the message. Its absence proves that it did not arrive only if an earlier
    /// message from Tend is still cached, because the cache may be turned off, have expired, or have been lost in a
    /// restart.
    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        async move {
            tokio::time::sleep(CACHE_WRITE_DELAY).await;
            let request = self
                .0
                .request(Method::GET, &[send.route.address(), "json"])
                .await?
                .query(&[("poll", "1"), ("since", "all")]);
            let cached: Vec<Value> = call(request).await?.text.lines().flat_map(serde_json::from_str).collect();
            let ours =
                cached.iter().find(|message| items(&message["tags"]).iter().any(|tag| *tag == send.idempotency_key()));
            Ok(match ours.and_then(|message| text_of(&message["id"])) {
                Some(id) => DeliveryCheck::Arrived(id),
                None if cached
                    .iter()
                    .any(|message| send.last_receipt.as_deref().is_some_and(|id| message["id"] == id)) =>
                {
                    DeliveryCheck::SafeToRepeat
                }
                None => DeliveryCheck::Inconclusive,
            })
        }
        .boxed()
    }
}

async fn call(request: RequestBuilder) -> Result<ServiceResponse, Failure> {
    match execute(request).await? {
        answer if answer.is_success() => Ok(answer),
        answer if answer.body["code"] == ATTACHMENTS_NOT_ALLOWED => Err(Failure::rejected(format!(
            "{}; set `attachment-cache-dir` and `base-url` on the ntfy server",
            answer.failure("error").error
        ))),
        answer if answer.status == 403 => Err(answer.failure("error").blame_key("token")),
        answer => Err(answer.failure("error")),
    }
}
