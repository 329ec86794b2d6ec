//! Listens to a homeserver by syncing, and joins the rooms to which the bot is invited.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Matrix, call,
    inbound::{parse_message, text_with_links},
};
use crate::{
    channels::{
        Failure, InboundSink,
        bookmarks::ignore_chat_error,
        web::{items, required_id, text_of},
    },
    domain::chat::InboundMessage,
};

const SYNC_TIMEOUT: Duration = Duration::from_secs(50);
const EVENTS_PER_PAGE: usize = 50;
const MAX_PAGES: usize = 100;
const MEMBER: &str = "m.room.member";
const EVENT_TYPES: [&str; 4] = [MEMBER, "m.room.message", "m.room.encrypted", "m.sticker"];

impl Matrix {
    pub(super) async fn sync_loop(&self, position: Option<&str>, sink: &dyn InboundSink) -> Result<(), Failure> {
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
                for mut message in self.messages(room, new_events, &me).await? {
                    if sink.allows(&message.sender) {
                        self.complete_quote(room, &mut message).await;
                    }
                    messages.push(message);
                }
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

    /// Looks up the message that is replied to, because a reply need not repeat its text. If that fails, the reply is
    /// still worth answering.
    async fn complete_quote(&self, room: &str, message: &mut InboundMessage) {
        let Some(quote) = &mut message.reply_to else { return };
        let Some(id) = &quote.id else { return };
        let original = async { call(self.request(Method::GET, &["rooms", room, "event", id]).await?).await };
        if let Ok(original) = original.await {
            quote.text = text_with_links(&original["content"]);
            quote.is_senders_own = original["sender"] == message.sender;
        }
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
