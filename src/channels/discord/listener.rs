//! Listens on the WebSocket of Discord's gateway.

use std::time::Duration;

use futures_util::{FutureExt, future::try_join};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{
    Discord, call,
    inbound::{BUTTON_PRESS, parse_interaction, parse_message},
};
use crate::{
    calendar::TimeDelta,
    channels::{
        Failure, InboundSink,
        bookmarks::{Bookmark, Bookmarks, ignore_chat_error},
        socket::{Frame, MAX_READ_AHEAD, Socket},
        web::{items, required_id, text_of},
    },
    domain::{base::text::start_of, chat::InboundMessage},
};

/// The intents that the bot asks for: messages in servers, direct messages, and message content.
const INTENTS: u32 = 1 << 9 | 1 << 12 | 1 << 15;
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

/// Discord accepts the response to an interaction for only this long.
const INTERACTION_TIMEOUT: Duration = Duration::from_secs(3);
const RESPOND_WITH_MESSAGE: u32 = 4;
const RESPOND_WITH_NOTHING: u32 = 6;
const EPHEMERAL: u32 = 1 << 6;
const ECHO_CHARS: usize = 200;

/// What the socket's reader passes on to be committed.
enum Received {
    SessionStart,
    SignOfLife,
    Message(Value),
    Command(Box<InboundMessage>),
}

impl Discord {
    /// Listens until the connection ends. Each connection starts a new session and catches up from the chats'
    /// histories, because a resumable session would not survive a stop of Tend.
    pub(super) async fn listen_on_socket(&self, bookmarks: Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
        let gateway = call(self.web.request(Method::GET, &["gateway", "bot"]).await?).await?;
        let starts = &gateway["session_start_limit"];
        // Discord resets the bot's token if it exceeds the limit on session starts.
        if starts["remaining"].as_u64().is_some_and(|remaining| remaining < 10) {
            let seconds = starts["reset_after"].as_f64().map(|millis| millis / 1000.0);
            return Err(Failure::rejected("the bot has used up the day's connections").with_retry_after(seconds));
        }
        let socket =
            Socket::connect(&format!("{}/?v=10&encoding=json", required_id(&gateway["url"])?.trim_end_matches('/')))
                .await?;
        let (queue, queued) = mpsc::channel(MAX_READ_AHEAD);
        // When the connection fails, what was read from it is still committed.
        let reading = self.read_socket(socket, queue, sink).map(Ok);
        try_join(reading, self.commit_all(queued, bookmarks, sink)).await?.0
    }

    /// Reads events and answers those that cannot wait for a commit, which are heartbeats and interactions.
    async fn read_socket(
        &self,
        mut socket: Socket,
        queue: mpsc::Sender<Received>,
        sink: &dyn InboundSink,
    ) -> Result<(), Failure> {
        let pass_on = |received| queue.send(received).map(drop);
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
                        pass_on(Received::SignOfLife).await;
                    }
                }
                (RECONNECT | INVALID_SESSION, _) => return Ok(()),
                (DISPATCH, Some("READY")) => {
                    pass_on(Received::SessionStart).await;
                    is_ready = true;
                }
                (DISPATCH, Some("MESSAGE_CREATE")) => pass_on(Received::Message(event["d"].clone())).await,
                (DISPATCH, Some("INTERACTION_CREATE")) if let Some(command) = parse_interaction(&event["d"]) => {
                    if let Err(Failure { error, .. }) = self.acknowledge(&event["d"], &command, sink).await {
                        tracing::warn!(%error, "cannot acknowledge a command on Discord: {error}");
                    }
                    pass_on(Received::Command(Box::new(command))).await;
                }
                _ => {}
            }
        }
    }

    /// Responds to an interaction. A command from the menu must get a message, so its sender is shown what they chose.
    /// A stranger's gets none.
    async fn acknowledge(
        &self,
        interaction: &Value,
        command: &InboundMessage,
        sink: &dyn InboundSink,
    ) -> Result<(), Failure> {
        let response = if interaction["type"] == BUTTON_PRESS {
            json!({"type": RESPOND_WITH_NOTHING})
        } else if sink.allows(&command.sender) {
            let echo = start_of(&command.text, ECHO_CHARS);
            let data = json!({"content": echo, "flags": EPHEMERAL, "allowed_mentions": {"parse": []}});
            json!({"type": RESPOND_WITH_MESSAGE, "data": data})
        } else {
            return Ok(());
        };
        let path =
            ["interactions", &required_id(&interaction["id"])?, &required_id(&interaction["token"])?, "callback"];
        call(self.web.request(Method::POST, &path).await?.json(&response).timeout(INTERACTION_TIMEOUT)).await.map(drop)
    }

    async fn commit_all(
        &self,
        mut queued: mpsc::Receiver<Received>,
        mut bookmarks: Bookmarks,
        sink: &dyn InboundSink,
    ) -> Result<(), Failure> {
        while let Some(received) = queued.recv().await {
            match received {
                Received::SessionStart => self.catch_up(&mut bookmarks, sink).await?,
                Received::SignOfLife => bookmarks.commit(Vec::new(), sink).await?,
                Received::Command(command) => bookmarks.commit(vec![*command], sink).await?,
                Received::Message(message) => {
                    let seen = parse_message(&message, message["guild_id"].is_null());
                    bookmarks.advance_and_commit(Vec::from_iter(seen), sink).await?;
                }
            }
        }
        Ok(())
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
