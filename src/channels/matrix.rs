//! The Matrix channel, which uses the client-server API. It supports only unencrypted rooms.

use std::time::Duration;

use futures_util::FutureExt;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{
    ChannelSettings, DeliveryCheck, Failure, InboundSink, Kind, Service, ServiceFuture, TYPING_INTERVAL,
    bookmarks::ignore_chat_error,
    join_address, markup, split_address,
    web::{ServiceClient, execute, items, required_id, text_of},
};
use crate::{
    calendar::{TimeDelta, Timestamp},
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
const SYNC_TIMEOUT: Duration = Duration::from_secs(50);
const EVENTS_PER_PAGE: usize = 50;
const MAX_PAGES: usize = 100;
const MEMBER: &str = "m.room.member";
const EVENT_TYPES: [&str; 4] = [MEMBER, "m.room.message", "m.room.encrypted", "m.sticker"];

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
            let mut content = content(send.as_text());
            if let Some(root) = thread {
                content["m.relates_to"] = json!({"rel_type": "m.thread", "event_id": root, "is_falling_back": true, "m.in_reply_to": {"event_id": root}});
            }
            let request = self.request(Method::PUT, &["rooms", room, "send", "m.room.message", &send.idempotency_key()]).await?;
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

    async fn sync_loop(&self, position: Option<&str>, sink: &dyn InboundSink) -> Result<(), Failure> {
        let me = required_id(&self.whoami().await?["user_id"])?;
        if sink.allows(&me) {
            return Err(Failure::rejected(format!("{me} is in `allow`, but the bot needs an account of its own"))
                .blame_key("token"));
        }
        // An initial sync lists every open invitation, including those whose sender has only just been allowed. The
        // messages in that sync are history, and are not answered.
        let initial_sync = self.sync(None, 1).await?;
        let stored = position.and_then(|position| position.strip_prefix(&me)?.strip_prefix(' '));
        let mut since =
            stored.map_or_else(|| required_id(&initial_sync["next_batch"]), |since| Ok(since.to_owned()))?;
        let mut messages = self.answer_invitations(&initial_sync, &me, sink).await?;
        // The senders of these invitations, and their messages, may have been refused at the time. So these rooms are
        // read from the bot's join, not from its invitation.
        let invited_earlier: Vec<_> = rooms(&initial_sync, "invite").map(|(room, _)| room).collect();
        loop {
            sink.commit(messages, format!("{me} {since}")).await?;
            let update = match self.sync(Some(&since), EVENTS_PER_PAGE).await {
                Err(failure) if failure.is_chat_error && stored == Some(&since) => {
                    tracing::warn!(
                        error = %failure.error,
                        "the homeserver refuses the read position, so what was missed is lost: {}",
                        failure.error
                    );
                    return sink
                        .commit(Vec::new(), format!("{me} {}", required_id(&initial_sync["next_batch"])?))
                        .await;
                }
                update => update?,
            };
            messages = self.answer_invitations(&update, &me, sink).await?;
            for (room, joined) in rooms(&update, "join") {
                let events = self.events(room, &joined["timeline"], &since).await?;
                let new_events = events_since_membership(
                    &events,
                    &me,
                    if invited_earlier.contains(&room) { &["join"] } else { &["invite", "join"] },
                );
                messages.extend(self.messages(room, new_events, &me).await?);
            }
            since = required_id(&update["next_batch"])?;
        }
    }

    async fn sync(&self, since: Option<&str>, limit: usize) -> Result<Value, Failure> {
        let nothing = json!({"types": []});
        let room = json!({"timeline": {"limit": limit, "types": EVENT_TYPES}, "state": nothing, "ephemeral": nothing, "account_data": nothing});
        let filter = json!({"room": room, "presence": nothing, "account_data": nothing}).to_string();
        let wait = since.map_or(0, |_| SYNC_TIMEOUT.as_millis()).to_string();
        let query = [
            ("since", since),
            ("filter", Some(&*filter)),
            ("timeout", Some(&*wait)),
            ("set_presence", Some("offline")),
        ];
        call(self.request(Method::GET, &["sync"]).await?.query(&query).timeout(self.0.timeout + SYNC_TIMEOUT)).await
    }

    /// Joins the rooms to which allowed senders have invited the bot. Returns the other invitations as messages, so
    /// that their senders are listed as refused.
    async fn answer_invitations(
        &self,
        sync: &Value,
        me: &str,
        sink: &dyn InboundSink,
    ) -> Result<Vec<InboundMessage>, Failure> {
        let mut refused = Vec::new();
        for (room, invite) in rooms(sync, "invite") {
            let mine = items(&invite["invite_state"]["events"])
                .iter()
                .find(|event| event["type"] == MEMBER && event["state_key"] == me);
            let Some(sender) = mine.and_then(|event| text_of(&event["sender"])) else { continue };
            if !sink.allows(&sender) {
                refused.push(InboundMessage { address: room.clone(), sender, ..InboundMessage::default() });
                continue;
            }
            // A room whose server is down must not block the other rooms. The next connection retries the join.
            if let Err(failure) =
                call(self.request(Method::POST, &["rooms", room, "join"]).await?.json(&json!({}))).await
            {
                tracing::warn!(
                    %room,
                    error = %failure.error,
                    "cannot join {room}: {}; `tend channels start` tries again",
                    failure.error
                );
            }
        }
        Ok(refused)
    }

    async fn events(&self, room: &str, timeline: &Value, since: &str) -> Result<Vec<Value>, Failure> {
        let gap = timeline["prev_batch"].as_str().filter(|_| timeline["limited"] == true);
        let mut events =
            if let Some(until) = gap { self.events_between(room, since, until).await? } else { Vec::new() };
        events.extend_from_slice(items(&timeline["events"]));
        Ok(events)
    }

    async fn messages(&self, room: &str, events: &[Value], me: &str) -> Result<Vec<InboundMessage>, Failure> {
        let others: Vec<_> = events.iter().filter(|event| event["sender"] != me).collect();
        let mut messages: Vec<_> = others.iter().filter_map(|event| parse_message(room, event)).collect();
        if messages.is_empty() && !others.iter().any(|event| event["type"] == MEMBER) {
            return Ok(messages);
        }
        // Invited users count as members, because they can read all the messages once they join.
        let request =
            self.request(Method::GET, &["rooms", room, "members"]).await?.query(&[("not_membership", "leave")]);
        let members = ignore_chat_error(call(request).await, room)?;
        let is_pair = members.is_some_and(|members| items(&members["chunk"]).len() == 2);
        for message in &mut messages {
            (message.is_direct, message.is_direct_or_its_thread) = (is_pair && message.address == room, is_pair);
        }
        messages.extend((!is_pair).then(|| InboundMessage {
            address: room.to_owned(),
            is_now_shared: true,
            ..InboundMessage::default()
        }));
        Ok(messages)
    }

    async fn events_between(&self, room: &str, from: &str, until: &str) -> Result<Vec<Value>, Failure> {
        let (mut events, mut from) = (Vec::new(), from.to_owned());
        for _ in 0..MAX_PAGES {
            let query = [("dir", "f"), ("from", &from), ("to", until), ("limit", &EVENTS_PER_PAGE.to_string())];
            let page = call(self.request(Method::GET, &["rooms", room, "messages"]).await?.query(&query)).await;
            let Some(page) = ignore_chat_error(page, room)? else { break };
            events.extend_from_slice(items(&page["chunk"]));
            match text_of(&page["end"]).filter(|end| *end != from) {
                Some(end) => from = end,
                None => break,
            }
        }
        Ok(events)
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

/// Drops the history that comes with a newly joined room, which was not addressed to the bot. Returns the events since
/// the bot gained the first of `memberships` that the events show it gaining, or all events if they show none.
fn events_since_membership<'a>(events: &'a [Value], me: &str, memberships: &[&str]) -> &'a [Value] {
    let became = |membership: &str| {
        events.iter().rposition(|event| {
            let is_change = event["unsigned"]["prev_content"]["membership"] != membership;
            event["type"] == MEMBER
                && event["state_key"] == me
                && event["content"]["membership"] == membership
                && is_change
        })
    };
    &events[memberships.iter().copied().find_map(became).unwrap_or(0)..]
}

fn rooms<'a>(sync: &'a Value, membership: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    sync["rooms"][membership].as_object().into_iter().flatten()
}

fn parse_message(room: &str, event: &Value) -> Option<InboundMessage> {
    let (content, relation) = (&event["content"], &event["content"]["m.relates_to"]);
    let (text, unreadable) = match (event["type"].as_str()?, content["msgtype"].as_str()) {
        _ if relation["rel_type"] == "m.replace" => return None,
        ("m.room.encrypted", _) => (None, Some(Unreadable::Encrypted)),
        ("m.room.message", Some("m.text" | "m.emote")) => (text_of(&content["body"]), None),
        // A notice comes from a bot, and is never answered. A message with no type has been deleted.
        ("m.room.message", Some("m.notice") | None) => return None,
        ("m.room.message" | "m.sticker", _) => (None, Some(Unreadable::Attachment)),
        _ => return None,
    };
    Some(InboundMessage {
        key: text_of(&event["event_id"])?,
        address: join_address(room, relation["event_id"].as_str().filter(|_| relation["rel_type"] == "m.thread")),
        sender: text_of(&event["sender"])?,
        text: text.unwrap_or_default(),
        written_at: event["origin_server_ts"].as_i64().map(Timestamp::from_millis),
        unreadable,
        ..InboundMessage::default()
    })
}
