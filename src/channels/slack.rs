//! The Slack channel. It sends through the Web API, and listens in Socket Mode.

use futures_util::FutureExt;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    ChannelSettings, DeliveryCheck, Failure, FailureKind, InboundSink, Kind, Service, ServiceFuture,
    bookmarks::{Bookmark, Bookmarks, ignore_chat_error},
    is_digits, join_address, markup,
    socket::{Frame, Socket},
    split_address,
    web::{ServiceClient, execute, items, required_id, text_of},
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::problem::BadKey,
        chat::{InboundMessage, Unreadable},
        message::{route::AddressFormat, sending::SendAttempt, split::SizeLimit},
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
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let base_url = keys.base_url("https://slack.com/api")?;
    let token = keys.token("token", "the bot token, which starts with xoxb-")?;
    let app_token =
        keys.listens.then(|| keys.token("app_token", "the app-level token, which starts with xapp-")).transpose()?;
    let web = |token| ServiceClient::new(base_url.clone(), "Bearer", token, keys.timeout);
    Ok(Box::new(Slack { bot: web(Some(&token)), app: web(app_token.as_ref()) }))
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
        self.post(send).boxed()
    }

    /// Searches the chat's history for the message. Its absence proves nothing, because someone may have deleted it.
    fn check_delivery<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, DeliveryCheck> {
        async move {
            let (chat, thread) = split_address(send.route.address());
            let since = (send.first_try_at - CLOCK_MARGIN).seconds().to_string();
            let history = self.history(&self.conversation(chat).await?, thread, &since).await?;
            let ours =
                history.iter().find(|message| message["metadata"]["event_payload"]["id"] == send.idempotency_key());
            Ok(ours
                .and_then(|message| text_of(&message["ts"]))
                .map_or(DeliveryCheck::Inconclusive, DeliveryCheck::Arrived))
        }
        .boxed()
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
        if send.is_markdown {
            body["blocks"] = json!([{"type": "markdown", "text": text}]);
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

    /// Listens until the connection ends. Slack redelivers an unacknowledged event for only five minutes, so each
    /// connection first catches up from the chats' histories.
    async fn listen_on_socket(&self, mut bookmarks: Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
        let opened = call(self.app.request(Method::POST, &["apps.connections.open"]).await?, "app_token").await?;
        let mut socket = Socket::connect(&required_id(&opened["url"])?).await?;
        for Bookmark { chat, last, is_direct } in bookmarks.clone().0.into_iter().rev() {
            let (channel, thread) = split_address(&chat);
            let missed = match self.history(channel, thread, &last).await {
                // Slack's docs disagree on whether a bot may read the threads of a channel.
                Err(failure) if thread.is_some() && failure.kind == FailureKind::Rejected => {
                    Err(failure.blame_key("to"))
                }
                missed => missed,
            };
            let missed = ignore_chat_error(missed, &chat)?.unwrap_or_default();
            bookmarks
                .advance_and_commit(
                    missed.iter().filter_map(|message| parse_message(channel, is_direct, message)).collect(),
                    sink,
                )
                .await?;
        }
        loop {
            let envelope = match socket.next().await? {
                Frame::Json(envelope) => envelope,
                Frame::KeepAlive => Value::Null,
                Frame::Closed { code, .. } => {
                    return Err(Failure::not_sent(format!("its socket was closed with {code}")));
                }
            };
            if envelope["type"] == "disconnect" {
                let is_turned_off = envelope["reason"] == "link_disabled";
                return if is_turned_off {
                    Err(Failure::rejected("Socket Mode is turned off in the app's settings"))
                } else {
                    Ok(())
                };
            }
            let event = &envelope["payload"]["event"];
            let received = event["channel"]
                .as_str()
                .and_then(|channel| parse_message(channel, event["channel_type"] == "im", event));
            bookmarks.advance_and_commit(Vec::from_iter(received), sink).await?;
            if let Some(id) = envelope["envelope_id"].as_str() {
                socket.send(json!({"envelope_id": id})).await?;
            }
        }
    }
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
            Failure::rejected(format!("{error}: the app needs {}", answer.body["needed"])).blame_key(token_key)
        }
        "channel_not_found" | "not_in_channel" | "is_archived" | "thread_not_found" | "user_not_found" => {
            Failure::rejected(error).blame_key("to")
        }
        // An example is `invalid_blocks`: Slack makes a block of each heading and paragraph, and allows 50 in a
        // message.
        _ => Failure::rejected_text(error),
    })
}

fn parse_message(channel: &str, is_direct: bool, message: &Value) -> Option<(Bookmark, Option<InboundMessage>)> {
    let ts = text_of(&message["ts"]).filter(|_| message["type"] == "message")?;
    let thread = message["thread_ts"].as_str().filter(|thread| *thread != ts);
    let is_user_message =
        matches!(message["subtype"].as_str(), None | Some("file_share" | "thread_broadcast" | "me_message"));
    let text = message["text"].as_str().unwrap_or_default();
    let inbound = text_of(&message["user"]).filter(|_| is_user_message && message["bot_id"].is_null()).map(|sender| {
        InboundMessage {
            key: format!("{channel}/{ts}"),
            // A direct chat is addressed by the member's id, so that its route is the same as the one in `to`.
            address: join_address(if is_direct && thread.is_none() { &sender } else { channel }, thread),
            sender,
            is_direct: is_direct && thread.is_none(),
            is_direct_or_its_thread: is_direct,
            text: markup::unescape(text),
            written_at: ts.parse::<f64>().ok().map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64)),
            unreadable: (!items(&message["files"]).is_empty()).then_some(Unreadable::Attachment),
            ..InboundMessage::default()
        }
    });
    Some((Bookmark { chat: join_address(channel, thread), last: ts, is_direct }, inbound))
}
