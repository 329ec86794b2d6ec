//! The Discord channel. It sends through the REST API, and listens on the WebSocket of Discord's gateway.

mod inbound;
mod listener;

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use reqwest::{Method, RequestBuilder, multipart::Form};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::{
    ChannelSettings, DeliveryCheck, Failure, InboundSink, Kind, Service, ServiceFuture,
    bookmarks::Bookmarks,
    is_digits, split_address,
    tables::rewrite_tables,
    transfer::{form_part, timeout_for},
    web::{ServiceClient, execute, required_id},
};
use crate::{
    calendar::TimeDelta,
    clock,
    domain::{
        base::problem::BadKey,
        chat::{RemoteFile, menu::MenuEntry},
        message::{
            button::Button,
            route::AddressFormat,
            sending::SendAttempt,
            split::{MessageText, SizeLimit},
        },
    },
};

pub const KIND: Kind = Kind {
    name: "discord",
    keys: &["token", "base_url"],
    open,
    addressing: Some(AddressFormat {
        description: "the id of a channel, a thread or a direct chat, such as \"1130000000000000000\"",
        is_valid: |address| address.splitn(2, '/').all(is_digits),
    }),
    size: Some(SizeLimit { limit: 2000, measure: |text| content(text).encode_utf16().count() }),
    senders: Some(AddressFormat {
        description: "a number such as \"80350000000000000\", not a name",
        is_valid: is_digits,
    }),
    can_check_delivery: true,
    bundles_files: false,
};

/// How long a repeat with the same nonce is safe. Discord deduplicates for "a few minutes", taken here as two, and the
/// retry itself may need the remaining 30 seconds.
const NONCE_DEDUP_WINDOW: TimeDelta = TimeDelta::seconds(90);
const SUPPRESS_EMBEDS: u32 = 4;
const MISSING_PERMISSIONS: u32 = 50013;
const MAX_BUTTONS_IN_ROW: usize = 5;

const ACTION_ROW: u32 = 1;
const BUTTON: u32 = 2;
const GREY_STYLE: u32 = 2;
const STRING_OPTION: u32 = 3;
const IN_SERVERS: u32 = 0;
const IN_DIRECT_CHATS: u32 = 1;

struct Discord {
    web: ServiceClient,
    token: SecretString,
    listens: bool,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let token = keys.token("token", "the token from the application's Bot page")?;
    let web = ServiceClient::new(keys.base_url("https://discord.com/api/v10")?, "Bot", Some(&token), keys.timeout);
    let user_agent = Some(concat!("DiscordBot (tend, ", env!("CARGO_PKG_VERSION"), ")"));
    Ok(Box::new(Discord { web: ServiceClient { user_agent, ..web }, token, listens: keys.listens }))
}

/// Formats a text for Discord, which renders all Markdown except tables. Plain text therefore has to be escaped, except
/// for URLs, which an escape would break.
fn content(MessageText { text, is_markdown }: MessageText) -> String {
    if is_markdown {
        return rewrite_tables(text);
    }
    let mut escaped = String::new();
    for line in text.split_inclusive('\n') {
        for (place, word) in line.split_inclusive(' ').enumerate() {
            let is_left_alone = word.starts_with("https://") || word.starts_with("http://");
            for (index, c) in word.char_indices() {
                let is_markup = "\\*_~`|<[".contains(c) || (place, index) == (0, 0) && "#->".contains(c);
                escaped.extend((is_markup && !is_left_alone).then_some('\\').into_iter().chain([c]));
            }
        }
    }
    escaped
}

/// Returns the id of the Discord channel to post to. In Discord a thread is a channel of its own.
fn channel_of(address: &str) -> &str {
    let (chat, thread) = split_address(address);
    thread.unwrap_or(chat)
}

impl Service for Discord {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        async move {
            let mut body = json!({
                "content": content(send.as_text()),
                "nonce": send.idempotency_key(),
                "enforce_nonce": true,
                "allowed_mentions": {"parse": []},
                "flags": SUPPRESS_EMBEDS,
            });
            if self.listens && !send.buttons.is_empty() {
                body["components"] = send.buttons.chunks(MAX_BUTTONS_IN_ROW).map(action_row).collect();
            }
            let request =
                self.web.request(Method::POST, &["channels", channel_of(send.route.address()), "messages"]).await?;
            let request = match send.files.first() {
                Some(file) => {
                    body["attachments"] = json!([{"id": 0, "filename": file.attachment.name}]);
                    let form = Form::new().text("payload_json", body.to_string()).part("files[0]", form_part(file)?);
                    request.multipart(form).timeout(timeout_for(file.content.len(), self.web.timeout))
                }
                None => request.json(&body),
            };
            required_id(&call(request).await?["id"])
        }
        .boxed()
    }

    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        // Discord compares the nonce only after the repeat's upload, which must therefore fit in the window too.
        let upload = timeout_for(send.files.iter().map(|file| file.content.len()).sum(), Duration::ZERO);
        let is_remembered = (clock::now() - send.first_try_at).abs().to_std() + upload < NONCE_DEDUP_WINDOW.to_std();
        async move { Ok(if is_remembered { DeliveryCheck::SafeToRepeat } else { DeliveryCheck::Inconclusive }) }.boxed()
    }

    fn show_typing<'a>(&'a self, address: &'a str) -> ServiceFuture<'a, ()> {
        async move {
            let request = self.web.request(Method::POST, &["channels", channel_of(address), "typing"]).await?;
            call(request.json(&json!({}))).await.map(drop)
        }
        .boxed()
    }

    /// An attachment's address is signed, and needs no token.
    fn download<'a>(&'a self, file: &'a RemoteFile) -> ServiceFuture<'a, Bytes> {
        async move {
            let request = self.web.request_without_token(Method::GET, &file.source).await?;
            self.web.finish_download(self.web.begin_download(request).await?).await
        }
        .boxed()
    }

    fn register_menu<'a>(&'a self, menu: &'a [MenuEntry], owner: Option<&'a str>) -> ServiceFuture<'a, ()> {
        async move {
            let application = call(self.web.request(Method::GET, &["applications", "@me"]).await?).await?;
            let path = ["applications", &required_id(&application["id"])?, "commands"];
            let entries = menu.iter().filter(|entry| owner.is_some() || !entry.is_for_owner);
            let commands: Value = entries.map(application_command).collect();
            call(self.web.request(Method::PUT, &path).await?.json(&commands)).await.map(drop)
        }
        .boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.listen_on_socket(Bookmarks::parse(position), sink).boxed()
    }
}

fn action_row(buttons: &[Button]) -> Value {
    let component = |Button { label, command }: &Button| json!({"type": BUTTON, "style": GREY_STYLE, "label": label, "custom_id": command});
    json!({"type": ACTION_ROW, "components": buttons.iter().map(component).collect::<Value>()})
}

/// A bot cannot offer a command to a single user, so the owner's commands are at least kept out of servers.
fn application_command(MenuEntry { name, arguments, description, is_for_owner }: &MenuEntry) -> Value {
    let contexts: &[u32] = if *is_for_owner { &[IN_DIRECT_CHATS] } else { &[IN_SERVERS, IN_DIRECT_CHATS] };
    let is_required = !arguments.ends_with(']');
    let option = json!({"type": STRING_OPTION, "name": "text", "description": arguments, "required": is_required});
    let options = Vec::from_iter((!arguments.is_empty()).then_some(option));
    json!({"name": name, "description": description, "contexts": contexts, "options": options})
}

async fn call(request: RequestBuilder) -> Result<Value, Failure> {
    let answer = execute(request).await?;
    match answer.status {
        200..300 => Ok(answer.body),
        403 if answer.body["code"] == MISSING_PERMISSIONS => {
            let advice = "give the bot Send Messages and Attach Files, and for a thread Send Messages in Threads";
            Err(Failure::rejected(format!("{}; {advice}", answer.failure("message").error)).blame_key("to"))
        }
        403 | 404 if !answer.body.is_null() => Err(answer.failure("message").blame_key("to")),
        _ => Err(answer.failure("message").with_retry_after(answer.body["retry_after"].as_f64())),
    }
}
