//! The Telegram channel, which uses the Bot API. That API does not deduplicate and offers bots no history, so a send
//! with an unknown outcome cannot be checked.

use std::time::Duration;

use futures_util::FutureExt;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    ChannelSettings, Failure, FailureKind, InboundSink, Kind, Service, ServiceFuture, is_digits, join_address, markup,
    split_address,
    web::{ServiceClient, execute_redacting, items, required_id, text_of},
};
use crate::{
    calendar::Timestamp,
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
    name: "telegram",
    keys: &["token", "base_url"],
    open,
    addressing: Some(AddressFormat {
        description: "a chat id such as \"1234567\", or \"-100123/42\" for a topic",
        is_valid,
    }),
    size: Some(SizeLimit { limit: 4096, measure }),
    senders: Some(AddressFormat { description: "a number such as \"1234567\", not a name", is_valid: is_digits }),
    can_check_delivery: false,
    bundles_files: false,
};

/// The timeout of a long poll, which is the longest that the server allows.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(50);
/// Telegram also limits the text with its tags to 32,768 bytes, which is eight bytes for each of the 4,096 characters.
const BYTES_PER_CHARACTER: usize = 8;
/// Links to a forum's General topic have this id, but the Bot API knows that topic only as the group itself.
const GENERAL_TOPIC: u32 = 1;
/// The fields of a message that a person sends in place of text. Service messages have others, and are ignored.
const ATTACHMENTS: [&str; 17] = [
    "photo",
    "document",
    "voice",
    "audio",
    "video",
    "video_note",
    "sticker",
    "animation",
    "story",
    "paid_media",
    "location",
    "contact",
    "poll",
    "dice",
    "game",
    "checklist",
    "rich_message",
];

struct Telegram {
    web: ServiceClient,
    token: SecretString,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let web = ServiceClient::new(keys.base_url("https://api.telegram.org")?, "", None, keys.timeout);
    Ok(Box::new(Telegram { web, token: keys.token("token", "the token that @BotFather gave you")? }))
}

fn is_valid(address: &str) -> bool {
    let (chat, topic) = split_address(address);
    let is_name =
        chat.strip_prefix('@').is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    (is_name || is_digits(chat.strip_prefix('-').unwrap_or(chat)))
        && topic.is_none_or(|topic| topic.parse::<u32>().is_ok())
}

/// Returns the size of a text for Telegram's limit: its length without tags in UTF-16 units, which is never less than
/// the server's count. The unrendered text must fit too, in case it is sent plain.
fn measure(text: MessageText) -> usize {
    let html = markup::telegram_html(text);
    let words =
        html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_tag, words)| words)).collect::<String>();
    let words = markup::unescape(&words);
    let units = words.encode_utf16().count().max(text.text.encode_utf16().count());
    units.max(html.len().div_ceil(BYTES_PER_CHARACTER))
}

impl Service for Telegram {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        self.post(send, json!({"text": markup::telegram_html(send.as_text()), "parse_mode": "HTML"})).boxed()
    }

    fn send_plain<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        self.post(send, json!({"text": send.text})).boxed()
    }

    fn show_typing<'a>(&'a self, address: &'a str) -> ServiceFuture<'a, ()> {
        async move {
            self.call("sendChatAction", with_address(address, json!({"action": "typing"})), Duration::ZERO)
                .await
                .map(drop)
        }
        .boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.poll(position, sink).boxed()
    }
}

impl Telegram {
    async fn post(&self, send: &SendAttempt, mut body: Value) -> Result<String, Failure> {
        self.check_topic(send.route.address()).await?;
        body["link_preview_options"] = json!({"is_disabled": true});
        required_id(
            &self.call("sendMessage", with_address(send.route.address(), body), Duration::ZERO).await?["message_id"],
        )
    }

    async fn call(&self, method: &str, body: Value, held_for: Duration) -> Result<Value, Failure> {
        let request = self.web.request(Method::POST, &[&format!("bot{}", self.token.expose_secret()), method]).await?;
        let secret = self.token.expose_secret().rsplit(':').next();
        let mut answer = execute_redacting(request.json(&body).timeout(self.web.timeout + held_for), secret).await?;
        if answer.is_success() && answer.body["ok"] == true {
            return Ok(answer.body["result"].take());
        }
        let (failure, parameters) = (answer.failure("description"), &answer.body["parameters"]);
        // An error about the markup may quote a link, with any words in it.
        let says = |word: &str| failure.error.to_lowercase().contains(word);
        let is_about_chat = (says("chat") || says("thread")) && !says("entit");
        Err(match (answer.status, parameters["migrate_to_chat_id"].as_i64()) {
            (200..300, _) => Failure::unknown("the answer is not Telegram's").blame_key("base_url"),
            (_, Some(new)) => Failure::rejected(format!("the group now has the id {new}")).blame_key("to"),
            (404, _) if !answer.body.is_null() => failure.blame_key("token"),
            (409, _) => Failure::rejected(format!(
                "{}; another program reads this bot's updates, so give Tend a `token` of its own",
                failure.error
            )),
            (400, _) if is_about_chat => failure.blame_key("to"),
            (403, _) => failure.blame_key("to"),
            _ => failure.with_retry_after(parameters["retry_after"].as_f64()),
        })
    }

    /// Fails if the address names a topic in a group that has no topics. Telegram would ignore the topic, and show the
    /// message to everyone.
    async fn check_topic(&self, address: &str) -> Result<(), Failure> {
        let (chat, Some(_)) = split_address(address) else { return Ok(()) };
        match self.call("getChat", json!({"chat_id": chat}), Duration::ZERO).await {
            Ok(chat) if chat["type"].as_str().is_some_and(|kind| kind != "private") && chat["is_forum"] != true => {
                Err(Failure::rejected("that group has no topics").blame_key("to"))
            }
            Err(failure) if failure.kind != FailureKind::Rejected => Err(failure.before_sending()),
            _ => Ok(()),
        }
    }

    /// Long-polls for updates. Requesting an offset acknowledges all updates before it. After a week without updates
    /// Telegram restarts the ids, so the offset may also decrease.
    async fn poll(&self, position: Option<&str>, sink: &dyn InboundSink) -> Result<(), Failure> {
        // The position includes the bot's id, because another bot's offset would acknowledge updates that nobody has
        // read.
        let bot = self.token.expose_secret().split_once(':').map_or("", |(id, _)| id);
        let mut offset =
            position.and_then(|position| position.strip_prefix(bot)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0_i64);
        // The first poll does not wait, so that it shows immediately that the connection works.
        let mut wait = Duration::ZERO;
        loop {
            let ask = json!({"offset": offset, "timeout": wait.as_secs(), "allowed_updates": ["message"]});
            let updates = self.call("getUpdates", ask, wait).await?;
            offset = items(&updates).last().and_then(|last| last["update_id"].as_i64()).map_or(offset, |id| id + 1);
            let mut messages: Vec<_> =
                items(&updates).iter().filter_map(|update| parse_message(bot, &update["message"])).collect();
            if messages.iter().any(|message| addressee(&message.text).is_some()) {
                let me = required_id(&self.call("getMe", json!({}), Duration::ZERO).await?["username"])?;
                messages.retain(|message| addressee(&message.text).is_none_or(|name| name.eq_ignore_ascii_case(&me)));
            }
            sink.commit(messages, format!("{bot} {offset}")).await?;
            wait = LONG_POLL_TIMEOUT;
        }
    }
}

fn with_address(address: &str, mut body: Value) -> Value {
    let (chat, topic) = split_address(address);
    body["chat_id"] = chat.parse::<i64>().map_or_else(|_| json!(chat), |id| json!(id));
    if let Some(topic) = topic.and_then(|topic| topic.parse::<u32>().ok()).filter(|&topic| topic != GENERAL_TOPIC) {
        body["message_thread_id"] = json!(topic);
    }
    body
}

/// Returns the name of the bot that a command such as `/new@SomeBot` is addressed to.
fn addressee(text: &str) -> Option<&str> {
    Some(text.strip_prefix('/')?.split_whitespace().next()?.split_once('@')?.1)
}

fn parse_message(bot: &str, message: &Value) -> Option<InboundMessage> {
    let (chat, from) = (text_of(&message["chat"]["id"])?, &message["from"]);
    // An ordinary reply has a thread id too, so the id counts only in a topic message.
    let topic = text_of(&message["message_thread_id"]).filter(|_| message["is_topic_message"] == true);
    Some(InboundMessage {
        key: format!("{bot}/{chat}/{}", text_of(&message["message_id"])?),
        address: join_address(&chat, topic.as_deref()),
        sender: text_of(&from["id"]).filter(|_| from["is_bot"] != true)?,
        sender_name: text_of(&from["first_name"]),
        is_direct: message["chat"]["type"] == "private" && topic.is_none(),
        is_direct_or_its_thread: message["chat"]["type"] == "private",
        is_forwarded: !message["forward_origin"].is_null(),
        text: text_of(&message["text"]).or_else(|| text_of(&message["caption"])).unwrap_or_default(),
        written_at: message["date"].as_i64().and_then(|date| date.checked_mul(1000)).map(Timestamp::from_millis),
        unreadable: ATTACHMENTS.iter().any(|field| !message[field].is_null()).then_some(Unreadable::Attachment),
        ..InboundMessage::default()
    })
}
