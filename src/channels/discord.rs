//! The Discord channel. It sends through the REST API, and listens on the WebSocket of Discord's gateway.

use std::time::Duration;

use futures_util::FutureExt;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    ChannelSettings, DeliveryCheck, Failure, InboundSink, Kind, Service, ServiceFuture,
    bookmarks::{Bookmark, Bookmarks, ignore_chat_error},
    is_digits,
    socket::{Frame, Socket},
    split_address,
    tables::rewrite_tables,
    web::{ServiceClient, execute, items, required_id, text_of},
};
use crate::{
    calendar::TimeDelta,
    clock,
    domain::{
        base::problem::BadKey,
        chat::{InboundMessage, Unreadable},
        message::{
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
/// The intents that the bot asks for: messages in servers, direct messages, and message content.
const INTENTS: u32 = 1 << 9 | 1 << 12 | 1 << 15;
const MISSING_PERMISSIONS: u32 = 50013;
const HISTORY_PAGE_SIZE: usize = 100;
/// The wait before reconnecting after a close code that Discord says not to retry. `channels start` skips the wait.
const FATAL_CLOSE_BACKOFF: TimeDelta = TimeDelta::hours(1);

const DISPATCH: u64 = 0;
const HEARTBEAT: u64 = 1;
const IDENTIFY: u64 = 2;
const RECONNECT: u64 = 7;
const INVALID_SESSION: u64 = 9;
const HELLO: u64 = 10;
const HEARTBEAT_ACK: u64 = 11;

struct Discord {
    web: ServiceClient,
    token: SecretString,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let token = keys.token("token", "the token from the application's Bot page")?;
    let web = ServiceClient::new(keys.base_url("https://discord.com/api/v10")?, "Bot", Some(&token), keys.timeout);
    let user_agent = Some(concat!("DiscordBot (tend, ", env!("CARGO_PKG_VERSION"), ")"));
    Ok(Box::new(Discord { web: ServiceClient { user_agent, ..web }, token }))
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
            let body = json!({
                "content": content(send.as_text()),
                "nonce": send.idempotency_key(),
                "enforce_nonce": true,
                "allowed_mentions": {"parse": []},
                "flags": SUPPRESS_EMBEDS,
            });
            let request =
                self.web.request(Method::POST, &["channels", channel_of(send.route.address()), "messages"]).await?;
            required_id(&call(request.json(&body)).await?["id"])
        }
        .boxed()
    }

    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        let is_remembered = (clock::now() - send.first_try_at).abs() < NONCE_DEDUP_WINDOW;
        async move { Ok(if is_remembered { DeliveryCheck::SafeToRepeat } else { DeliveryCheck::Inconclusive }) }.boxed()
    }

    fn show_typing<'a>(&'a self, address: &'a str) -> ServiceFuture<'a, ()> {
        async move {
            let request = self.web.request(Method::POST, &["channels", channel_of(address), "typing"]).await?;
            call(request.json(&json!({}))).await.map(drop)
        }
        .boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.listen_on_socket(Bookmarks::parse(position), sink).boxed()
    }
}

impl Discord {
    /// Listens until the connection ends. Each connection starts a new session and catches up from the chats'
    /// histories, because a resumable session would not survive a stop of Tend.
    async fn listen_on_socket(&self, mut bookmarks: Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
        let gateway = call(self.web.request(Method::GET, &["gateway", "bot"]).await?).await?;
        let starts = &gateway["session_start_limit"];
        // Discord resets the bot's token if it exceeds the limit on session starts.
        if starts["remaining"].as_u64().is_some_and(|remaining| remaining < 10) {
            let seconds = starts["reset_after"].as_f64().map(|millis| millis / 1000.0);
            return Err(Failure::rejected("the bot has used up the day's connections").with_retry_after(seconds));
        }
        let mut socket =
            Socket::connect(&format!("{}/?v=10&encoding=json", required_id(&gateway["url"])?.trim_end_matches('/')))
                .await?;
        let (mut sequence, mut interval, mut is_acknowledged) = (Value::Null, Duration::from_secs(45), true);
        let (mut beat_at, mut is_ready) = (Instant::now() + interval, false);
        loop {
            let event = match timeout_at(beat_at, socket.next()).await {
                Ok(frame) => match frame? {
                    Frame::Json(event) => event,
                    Frame::KeepAlive => continue,
                    Frame::Closed { code, reason } => return Err(close_failure(code, &reason)),
                },
                Err(_) if !std::mem::take(&mut is_acknowledged) => {
                    return Err(Failure::not_sent("its socket went silent"));
                }
                Err(_) => json!({"op": HEARTBEAT}),
            };
            if event["s"].is_number() {
                sequence = event["s"].clone();
            }
            match (event["op"].as_u64().unwrap_or(DISPATCH), event["t"].as_str()) {
                (HELLO, _) => {
                    interval = event["d"]["heartbeat_interval"].as_u64().map_or(interval, Duration::from_millis);
                    beat_at = Instant::now() + interval.mul_f64(fastrand::f64());
                    let properties = json!({"os": "linux", "browser": "tend", "device": "tend"});
                    let identity =
                        json!({"token": self.token.expose_secret(), "intents": INTENTS, "properties": properties});
                    socket.send(json!({"op": IDENTIFY, "d": identity})).await?;
                }
                (HEARTBEAT, _) => {
                    beat_at = Instant::now() + interval;
                    socket.send(json!({"op": HEARTBEAT, "d": sequence})).await?;
                }
                (HEARTBEAT_ACK, _) => {
                    is_acknowledged = true;
                    if is_ready {
                        bookmarks.advance_and_commit(Vec::new(), sink).await?;
                    }
                }
                (RECONNECT | INVALID_SESSION, _) => return Ok(()),
                (DISPATCH, Some("READY")) => {
                    self.catch_up(&mut bookmarks, sink).await?;
                    is_ready = true;
                }
                (DISPATCH, Some("MESSAGE_CREATE")) => {
                    if let Some(received) = parse_message(&event["d"], event["d"]["guild_id"].is_null()) {
                        bookmarks.advance_and_commit(vec![received], sink).await?;
                    }
                }
                _ => {}
            }
        }
    }

    async fn catch_up(&self, bookmarks: &mut Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
        for Bookmark { chat, mut last, is_direct } in bookmarks.clone().0.into_iter().rev() {
            loop {
                let request = self.web.request(Method::GET, &["channels", &chat, "messages"]).await?;
                let page = call(request.query(&[("after", &last), ("limit", &HISTORY_PAGE_SIZE.to_string())])).await;
                let Some(page) = ignore_chat_error(page, &chat)? else { break };
                // A page holds the messages that directly follow `last`, but lists them newest first.
                let missed = items(&page).iter().rev().filter_map(|message| parse_message(message, is_direct));
                bookmarks.advance_and_commit(missed.collect(), sink).await?;
                match text_of(&page[0]["id"])
                    .filter(|newest| items(&page).len() == HISTORY_PAGE_SIZE && *newest != last)
                {
                    Some(newest) => last = newest,
                    None => break,
                }
            }
        }
        bookmarks.advance_and_commit(Vec::new(), sink).await
    }
}

async fn call(request: RequestBuilder) -> Result<Value, Failure> {
    let answer = execute(request).await?;
    match answer.status {
        200..300 => Ok(answer.body),
        403 if answer.body["code"] == MISSING_PERMISSIONS => {
            let advice = "give the bot Send Messages, and for a thread Send Messages in Threads";
            Err(Failure::rejected(format!("{}; {advice}", answer.failure("message").error)).blame_key("to"))
        }
        403 | 404 if !answer.body.is_null() => Err(answer.failure("message").blame_key("to")),
        _ => Err(answer.failure("message").with_retry_after(answer.body["retry_after"].as_f64())),
    }
}

fn close_failure(code: u16, reason: &str) -> Failure {
    let error = format!("Discord closed the socket with {code} {reason}");
    let fatal = |failure: Failure| Failure { retry_after: Some(FATAL_CLOSE_BACKOFF), ..failure };
    match code {
        4004 => fatal(Failure::rejected(error).blame_key("token")),
        4014 => fatal(Failure::rejected(format!(
            "{error}; turn on the Message Content intent on the application's Bot page"
        ))),
        4010..=4013 => fatal(Failure::rejected(error)),
        _ => Failure::not_sent(error),
    }
}

fn parse_message(message: &Value, is_direct: bool) -> Option<(Bookmark, Option<InboundMessage>)> {
    const PLAIN_OR_REPLY: [u64; 2] = [0, 19];
    let (author, id, chat) = (&message["author"], text_of(&message["id"])?, text_of(&message["channel_id"])?);
    let is_user_message = author["bot"] != true && PLAIN_OR_REPLY.contains(&message["type"].as_u64().unwrap_or(0));
    let has_attachment = ["attachments", "sticker_items"].iter().any(|field| !items(&message[field]).is_empty());
    let inbound = text_of(&author["id"]).filter(|_| is_user_message).map(|sender| InboundMessage {
        key: id.clone(),
        address: chat.clone(),
        sender,
        sender_name: text_of(&author["username"]),
        is_direct,
        text: text_of(&message["content"]).unwrap_or_default(),
        written_at: message["timestamp"].as_str().and_then(|at| at.parse().ok()),
        unreadable: has_attachment.then_some(Unreadable::Attachment),
        ..InboundMessage::default()
    });
    Some((Bookmark { chat, last: id, is_direct }, inbound))
}
