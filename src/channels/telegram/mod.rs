//! The Telegram channel, which uses the Bot API. That API does not deduplicate and offers bots no history, so a send
//! with an unknown outcome cannot be checked.

mod inbound;
mod outbound;

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, future::join_all};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use self::inbound::{addressee, parse_updates};
use super::{
    ChannelSettings, Failure, InboundSink, Kind, Service, ServiceFuture, is_digits, markup, split_address,
    web::{ServiceClient, execute_redacting, items, required_id},
};
use crate::domain::{
    base::problem::BadKey,
    chat::{RemoteFile, menu::MenuEntry},
    message::{
        route::AddressFormat,
        sending::SendAttempt,
        split::{MessageText, SizeLimit},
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

struct Telegram {
    web: ServiceClient,
    token: SecretString,
    listens: bool,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let web = ServiceClient::new(keys.base_url("https://api.telegram.org")?, "", None, keys.timeout);
    Ok(Box::new(Telegram {
        web,
        token: keys.token("token", "the token that @BotFather gave you")?,
        listens: keys.listens,
    }))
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

    fn download<'a>(&'a self, file: &'a RemoteFile) -> ServiceFuture<'a, Bytes> {
        self.get_file(&file.source).boxed()
    }

    fn register_menu<'a>(&'a self, menu: &'a [MenuEntry], owner: Option<&'a str>) -> ServiceFuture<'a, ()> {
        self.set_commands(menu, owner).boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.poll(position, sink).boxed()
    }
}

impl Telegram {
    async fn request(&self, method: &str) -> Result<RequestBuilder, Failure> {
        self.web.request(Method::POST, &[&format!("bot{}", self.token.expose_secret()), method]).await
    }

    async fn call(&self, method: &str, body: Value, held_for: Duration) -> Result<Value, Failure> {
        self.execute(self.request(method).await?.json(&body).timeout(self.web.timeout + held_for)).await
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Value, Failure> {
        let mut answer = execute_redacting(request, self.token.expose_secret().rsplit(':').next()).await?;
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
            (400, _) if says("not enough rights") => {
                Failure::rejected(format!("{}; allow that in the group's permissions", failure.error)).blame_key("to")
            }
            (400, _) if says("temporarily unavailable") => Failure::not_sent(failure.error),
            (400, _) if is_about_chat => failure.blame_key("to"),
            (403, _) => failure.blame_key("to"),
            _ => failure.with_retry_after(parameters["retry_after"].as_f64()),
        })
    }

    async fn get_file(&self, id: &str) -> Result<Bytes, Failure> {
        let path = required_id(&self.call("getFile", json!({"file_id": id}), Duration::ZERO).await?["file_path"])?;
        if path.starts_with('/') {
            return Err(Failure::rejected("the Bot API server serves no files; start it without `--local`"));
        }
        let bot = format!("bot{}", self.token.expose_secret());
        let path: Vec<_> = ["file", &bot].into_iter().chain(path.split('/')).collect();
        let response = self.web.begin_download(self.web.request(Method::GET, &path).await?).await?;
        self.web.finish_download(response).await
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
            let ask =
                json!({"offset": offset, "timeout": wait.as_secs(), "allowed_updates": ["message", "callback_query"]});
            let updates = self.call("getUpdates", ask, wait).await?;
            offset = items(&updates).last().and_then(|last| last["update_id"].as_i64()).map_or(offset, |id| id + 1);
            let mut messages = parse_updates(bot, items(&updates));
            if messages.iter().any(|message| addressee(&message.text).is_some()) {
                let me = required_id(&self.call("getMe", json!({}), Duration::ZERO).await?["username"])?;
                messages.retain(|message| addressee(&message.text).is_none_or(|name| name.eq_ignore_ascii_case(&me)));
            }
            sink.commit(messages, format!("{bot} {offset}")).await?;
            self.acknowledge_presses(items(&updates)).await;
            wait = LONG_POLL_TIMEOUT;
        }
    }

    /// Stops the spinner on each pressed button. Telegram refuses that for an old press, which still counts.
    async fn acknowledge_presses(&self, updates: &[Value]) {
        let ids = updates.iter().filter_map(|update| update["callback_query"]["id"].as_str());
        join_all(ids.map(|id| self.call("answerCallbackQuery", json!({"callback_query_id": id}), Duration::ZERO)))
            .await;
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
