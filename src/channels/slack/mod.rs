//! The Slack channel. It sends through the Web API, and listens in Socket Mode.

mod files;
mod inbound;
mod listener;

use bytes::Bytes;
use futures_util::FutureExt;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    ChannelSettings, DeliveryCheck, Failure, InboundSink, Kind, Service, ServiceFuture,
    bookmarks::Bookmarks,
    is_digits, markup, split_address,
    web::{ServiceClient, execute, items, required_id, text_of},
};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::problem::BadKey,
        chat::RemoteFile,
        message::{button::Button, route::AddressFormat, sending::SendAttempt, split::SizeLimit},
    },
};

pub const KIND: Kind = Kind {
    name: "slack",
    keys: &["token", "app_token", "base_url"],
    open,
    addressing: Some(AddressFormat {
        description: "a channel's or a member's id such as \"C0123ABC\", or \"C0123ABC/1700000000.000100\" for a thread",
        is_valid,
    }),
    // A Markdown block can hold 12,000 characters, but the accompanying `text`, which notifications show, should not
    // exceed 4,000.
    size: Some(SizeLimit {
        limit: 4000,
        measure: |text| markup::escape(&disable_mentions(text.text)).encode_utf16().count(),
    }),
    senders: Some(AddressFormat {
        description: "a member's id such as \"U0123ABC\"",
        is_valid: |id| id.starts_with(['U', 'W']) && is_valid(id),
    }),
    can_check_delivery: true,
    bundles_files: false,
};

const MENTIONS: [&str; 8] = ["<!here", "<!channel", "<!everyone", "<!subteam", "<@", "@here", "@channel", "@everyone"];
/// How far Slack's clock may be behind ours.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(10);
const MAX_PAGES: usize = 10;

struct Slack {
    bot: ServiceClient,
    app: ServiceClient,
    listens: bool,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let base_url = keys.base_url("https://slack.com/api")?;
    let token = keys.token("token", "the bot token, which starts with xoxb-")?;
    let app_token =
        keys.listens.then(|| keys.token("app_token", "the app-level token, which starts with xapp-")).transpose()?;
    let web = |token| ServiceClient::new(base_url.clone(), "Bearer", token, keys.timeout);
    Ok(Box::new(Slack { bot: web(Some(&token)), app: web(app_token.as_ref()), listens: keys.listens }))
}

fn is_valid(address: &str) -> bool {
    let (chat, thread) = split_address(address);
    !chat.is_empty()
        && chat.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        && thread
            .is_none_or(|ts| ts.split_once('.').is_some_and(|(seconds, rest)| is_digits(seconds) && is_digits(rest)))
}

/// Disables mentions by inserting a zero-width space. Slack acts on mentions in a Markdown block, even inside code.
fn disable_mentions(text: &str) -> String {
    MENTIONS.iter().fold(text.to_owned(), |text, mention| {
        text.replace(mention, &format!("{}\u{200b}{}", &mention[..1], &mention[1..]))
    })
}

impl Service for Slack {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        match send.files.first() {
            Some(file) => self.post_file(send, file).boxed(),
            None => self.post(send).boxed(),
        }
    }

    /// Searches the chat's history for the message. Its absence proves nothing, because someone may have deleted it.
    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        async move {
            let (chat, thread) = split_address(send.route.address());
            let since = (send.first_try_at - CLOCK_MARGIN).seconds().to_string();
            let history = self.history(&self.conversation(chat).await?, thread, &since).await?;
            let is_ours = |message: &&Value| message["metadata"]["event_payload"]["id"] == send.idempotency_key();
            let text = history.iter().find(is_ours).and_then(|message| text_of(&message["ts"]));
            let id = text.or_else(|| files::find_upload(&history, send));
            Ok(id.map_or(DeliveryCheck::Inconclusive, DeliveryCheck::Arrived))
        }
        .boxed()
    }

    fn download<'a>(&'a self, file: &'a RemoteFile) -> ServiceFuture<'a, Bytes> {
        self.get_file(file).boxed()
    }

    fn listen<'a>(&'a self, position: Option<&'a str>, sink: &'a dyn InboundSink) -> ServiceFuture<'a, ()> {
        self.listen_on_socket(Bookmarks::parse(position), sink).boxed()
    }
}

impl Slack {
    async fn post(&self, send: &SendAttempt) -> Result<String, Failure> {
        let (chat, thread) = split_address(send.route.address());
        let text = disable_mentions(&send.text);
        let mut body = json!({
            "channel": chat,
            "text": markup::escape(&text),
            "mrkdwn": false,
            "unfurl_links": false,
            "unfurl_media": false,
            "metadata": {"event_type": "tend_message", "event_payload": {"id": send.idempotency_key()}},
        });
        let actions = (self.listens && !send.buttons.is_empty()).then(|| actions_block(&send.buttons));
        // A message with blocks does not show its `text`, so a plain text with buttons needs a block too.
        if send.is_markdown || actions.is_some() {
            body["blocks"] = [text_block(&text, send.is_markdown)].into_iter().chain(actions).collect();
        }
        if let Some(thread) = thread {
            self.check_thread(chat, thread).await.map_err(Failure::before_sending)?;
            body["thread_ts"] = json!(thread);
        }
        required_id(
            &call(self.bot.request(Method::POST, &["chat.postMessage"]).await?.json(&body), "token").await?["ts"],
        )
    }

    /// Fails if the thread does not exist. Slack would post a reply to a deleted message in the channel itself.
    async fn check_thread(&self, chat: &str, thread: &str) -> Result<(), Failure> {
        let chat = self.conversation(chat).await?;
        let query = [("channel", &*chat), ("latest", thread), ("inclusive", "true"), ("limit", "1")];
        let page =
            call(self.bot.request(Method::GET, &["conversations.history"]).await?.query(&query), "token").await?;
        if page["messages"][0]["ts"] == thread {
            Ok(())
        } else {
            Err(Failure::rejected("there is no such thread").blame_key("to"))
        }
    }

    /// Resolves a member's id to the id of the direct chat. Sending accepts a member's id, but the history API does
    /// not.
    async fn conversation(&self, chat: &str) -> Result<String, Failure> {
        if !chat.starts_with(['U', 'W']) {
            return Ok(chat.to_owned());
        }
        let request = self.bot.request(Method::POST, &["conversations.open"]).await?.json(&json!({"users": chat}));
        required_id(&call(request, "token").await?["channel"]["id"])
    }

    /// Returns the messages of a chat or a thread after the timestamp `after`, oldest first.
    async fn history(&self, chat: &str, thread: Option<&str>, after: &str) -> Result<Vec<Value>, Failure> {
        let method = if thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let (mut messages, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let query = [
                ("channel", Some(chat)),
                ("ts", thread),
                ("oldest", Some(after)),
                ("cursor", cursor.as_deref()),
                ("include_all_metadata", Some("true")),
            ];
            let page = call(self.bot.request(Method::GET, &[method]).await?.query(&query), "token").await?;
            // The first message of a thread comes with every page of its replies.
            messages
                .extend(items(&page["messages"]).iter().filter(|message| message["ts"].as_str() != thread).cloned());
            cursor = text_of(&page["response_metadata"]["next_cursor"]).filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                break;
            }
        }
        messages.sort_by_key(|message| text_of(&message["ts"]));
        Ok(messages)
    }
}

/// A plain text goes in a rich text block, because a section holds only 3,000 characters.
fn text_block(text: &str, is_markdown: bool) -> Value {
    if is_markdown {
        return json!({"type": "markdown", "text": text});
    }
    let section = json!({"type": "rich_text_section", "elements": [{"type": "text", "text": text}]});
    json!({"type": "rich_text", "elements": [section]})
}

fn actions_block(buttons: &[Button]) -> Value {
    let element = |(index, Button { label, command }): (usize, &Button)| {
        let text = json!({"type": "plain_text", "text": label});
        json!({"type": "button", "action_id": index.to_string(), "text": text, "value": command})
    };
    json!({"type": "actions", "elements": buttons.iter().enumerate().map(element).collect::<Value>()})
}

/// Makes a request and classifies its error, which Slack usually reports with the status 200. `token_key` is the config
/// key of the token that the request carries.
async fn call(request: reqwest::RequestBuilder, token_key: &str) -> Result<Value, Failure> {
    let answer = execute(request).await?;
    let Some(code) = answer.body["error"].as_str().filter(|_| answer.is_success()) else {
        return match (answer.is_success(), answer.body["ok"] == true) {
            (true, true) => Ok(answer.body),
            (true, false) => Err(Failure::unknown("the answer is not Slack's").blame_key("base_url")),
            (false, _) => Err(answer.failure("error")),
        };
    };
    let error = format!("Slack answered {code}");
    Err(match code {
        "fatal_error" | "internal_error" => Failure::unknown(error),
        "ratelimited"
        | "rate_limited"
        | "service_unavailable"
        | "request_timeout"
        | "team_added_to_org"
        | "org_login_required" => Failure { retry_after: answer.retry_after, ..Failure::not_sent(error) },
        "invalid_auth"
        | "not_authed"
        | "token_revoked"
        | "token_expired"
        | "account_inactive"
        | "not_allowed_token_type" => Failure::rejected(error).blame_key(token_key),
        "missing_scope" => {
            let advice = "add it under OAuth & Permissions, and reinstall the app";
            Failure::rejected(format!("{error}: the app needs {}; {advice}", answer.body["needed"]))
                .blame_key(token_key)
        }
        "file_upload_size_restricted" => Failure::rejected(format!("{error}; send a smaller file")),
        "file_uploads_disabled"
        | "file_uploads_except_images_disabled"
        | "file_type_not_allowed"
        | "storage_limit_reached" => {
            Failure::rejected(format!("{error}; ask the workspace's admin to allow the upload"))
        }
        "channel_not_found" | "not_in_channel" | "is_archived" | "thread_not_found" | "user_not_found" => {
            Failure::rejected(error).blame_key("to")
        }
        // An example is `invalid_blocks`: Slack makes a block of each heading and paragraph, and allows 50 in a
        // message.
        _ => Failure::rejected_text(error),
    })
}
