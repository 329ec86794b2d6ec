//! Listens to Slack in Socket Mode.

use std::{collections::VecDeque, pin::pin};

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Slack, call,
    inbound::{parse_message, parse_press, parse_slash_command},
};
use crate::channels::{
    Failure, FailureKind, InboundSink,
    bookmarks::{Bookmark, Bookmarks, ignore_chat_error},
    socket::{Frame, MAX_READ_AHEAD, Socket},
    split_address,
    web::required_id,
};

impl Slack {
    /// Listens until the connection ends. Slack redelivers an unacknowledged event for only five minutes, so each
    /// connection first catches up from the chats' histories.
    pub(super) async fn listen_on_socket(
        &self,
        mut bookmarks: Bookmarks,
        sink: &dyn InboundSink,
    ) -> Result<(), Failure> {
        let opened = call(self.app.request(Method::POST, &["apps.connections.open"]).await?, "app_token").await?;
        let mut socket = Socket::connect(&required_id(&opened["url"])?).await?;
        self.catch_up(&mut bookmarks, sink).await?;
        let mut read_ahead = VecDeque::new();
        loop {
            let envelope = match read_ahead.pop_front() {
                Some(envelope) => envelope?,
                None => open_envelope(socket.next().await, &mut socket).await?,
            };
            if envelope["type"] == "disconnect" {
                let is_turned_off = envelope["reason"] == "link_disabled";
                return if is_turned_off {
                    Err(Failure::rejected("Socket Mode is turned off in the app's settings"))
                } else {
                    Ok(())
                };
            }
            let mut committing = pin!(commit(&envelope, &mut bookmarks, sink));
            loop {
                let has_ended = read_ahead.back().is_some_and(ends_connection);
                let may_read = !has_ended && read_ahead.len() < MAX_READ_AHEAD;
                tokio::select! {
                    biased;
                    committed = &mut committing => break committed?,
                    frame = socket.next(), if may_read => read_ahead.push_back(open_envelope(frame, &mut socket).await),
                }
            }
            if !is_interaction(&envelope) {
                // A failure waits its turn, because the interactions that were read ahead will not be sent again.
                read_ahead.extend(acknowledge(&envelope, &mut socket).await.err().map(Err));
            }
        }
    }

    async fn catch_up(&self, bookmarks: &mut Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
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
        Ok(())
    }
}

fn ends_connection(read: &Result<Value, Failure>) -> bool {
    !read.as_ref().is_ok_and(|envelope| envelope["type"] != "disconnect")
}

fn is_interaction(envelope: &Value) -> bool {
    envelope["type"] == "interactive" || envelope["type"] == "slash_commands"
}

/// Returns the envelope in a frame. An interaction is acknowledged at once, because Slack shows its sender an error
/// after three seconds, and would not deliver it again anyway.
async fn open_envelope(frame: Result<Frame, Failure>, socket: &mut Socket) -> Result<Value, Failure> {
    match frame? {
        Frame::Json(envelope) if is_interaction(&envelope) => acknowledge(&envelope, socket).await.map(|()| envelope),
        Frame::Json(envelope) => Ok(envelope),
        Frame::KeepAlive => Ok(Value::Null),
        Frame::Closed { code, .. } => Err(Failure::not_sent(format!("its socket was closed with {code}"))),
    }
}

async fn acknowledge(envelope: &Value, socket: &mut Socket) -> Result<(), Failure> {
    match envelope["envelope_id"].as_str() {
        Some(id) => socket.send(json!({"envelope_id": id})).await,
        None => Ok(()),
    }
}

async fn commit(envelope: &Value, bookmarks: &mut Bookmarks, sink: &dyn InboundSink) -> Result<(), Failure> {
    let (payload, event) = (&envelope["payload"], &envelope["payload"]["event"]);
    match envelope["type"].as_str() {
        Some("interactive") => bookmarks.commit(Vec::from_iter(parse_press(payload)), sink).await,
        Some("slash_commands") => bookmarks.commit(Vec::from_iter(parse_slash_command(payload)), sink).await,
        _ => {
            let parse = |channel| parse_message(channel, event["channel_type"] == "im", event);
            bookmarks.advance_and_commit(Vec::from_iter(event["channel"].as_str().and_then(parse)), sink).await
        }
    }
}
