//! Reads Discord's messages and interactions.

use serde_json::Value;

use crate::{
    channels::{
        bookmarks::Bookmark,
        web::{items, size_of_file, text_of},
    },
    domain::chat::{InboundMessage, Quote, RemoteFile, Unreadable},
};

const PLAIN_MESSAGE: u64 = 0;
const REPLY: u64 = 19;
const IS_VOICE_MESSAGE: u64 = 1 << 13;
const THREAD_TYPES: [u64; 3] = [10, 11, 12];
const MENU_COMMAND: u64 = 2;
pub const BUTTON_PRESS: u64 = 3;

/// Returns an empty message from `user` in a chat.
fn envelope(user: &Value, chat: &Value, is_direct: bool) -> Option<InboundMessage> {
    Some(InboundMessage {
        address: text_of(chat)?,
        sender: text_of(&user["id"]).filter(|_| user["bot"] != true)?,
        sender_name: text_of(&user["username"]),
        is_direct,
        is_direct_or_its_thread: is_direct,
        ..InboundMessage::default()
    })
}

pub fn parse_message(message: &Value, is_direct: bool) -> Option<(Bookmark, Option<InboundMessage>)> {
    let (id, chat) = (text_of(&message["id"])?, text_of(&message["channel_id"])?);
    let is_user_message = [PLAIN_MESSAGE, REPLY].contains(&message["type"].as_u64().unwrap_or(PLAIN_MESSAGE));
    let (content, envelope) = (content_of(message), envelope(&message["author"], &message["channel_id"], is_direct));
    let is_voice = content["flags"].as_u64().is_some_and(|flags| flags & IS_VOICE_MESSAGE != 0);
    let is_unreadable = !items(&content["sticker_items"]).is_empty() || content["poll"].is_object();
    let inbound = envelope.filter(|_| is_user_message).map(|envelope| InboundMessage {
        key: id.clone(),
        is_forwarded: is_forward(message),
        text: text_of(&content["content"]).unwrap_or_default(),
        written_at: message["timestamp"].as_str().and_then(|at| at.parse().ok()),
        files: items(&content["attachments"]).iter().filter_map(|file| parse_file(file, is_voice)).collect(),
        reply_to: (message["type"] == REPLY).then(|| parse_quote(message)),
        // A thread has the id of the message from which it was started.
        thread_root: (!is_direct && is_in_thread(message)).then(|| chat.clone()),
        unreadable: is_unreadable.then_some(Unreadable::Attachment),
        ..envelope
    });
    Some((Bookmark { chat, last: id, is_direct }, inbound))
}

fn is_forward(message: &Value) -> bool {
    !items(&message["message_snapshots"]).is_empty()
}

/// A forward has no content of its own, only a snapshot of the original.
fn content_of(message: &Value) -> &Value {
    if is_forward(message) { &message["message_snapshots"][0]["message"] } else { message }
}

/// A message from a chat's history has no `channel_type`, but has a `position` if it is in a thread.
fn is_in_thread(message: &Value) -> bool {
    message["channel_type"].as_u64().map_or(message["position"].is_number(), |kind| THREAD_TYPES.contains(&kind))
}

fn parse_file(attachment: &Value, is_voice: bool) -> Option<RemoteFile> {
    Some(RemoteFile {
        source: text_of(&attachment["url"])?,
        name: text_of(&attachment["filename"])?,
        media_type: text_of(&attachment["content_type"]),
        bytes: size_of_file(&attachment["size"]),
        is_voice,
    })
}

/// Discord leaves out the original if it was deleted, but still gives its id.
fn parse_quote(message: &Value) -> Quote {
    let original = &message["referenced_message"];
    Quote {
        id: text_of(&message["message_reference"]["message_id"]),
        text: text_of(&content_of(original)["content"]).unwrap_or_default(),
        excerpt: None,
        is_senders_own: original["author"]["id"] == message["author"]["id"] && !is_forward(original),
    }
}

/// Reads the press of a button, or a command from the menu. In a server, the user is given as a member.
pub fn parse_interaction(interaction: &Value) -> Option<InboundMessage> {
    let (data, is_direct) = (&interaction["data"], interaction["guild_id"].is_null());
    let user = if is_direct { &interaction["user"] } else { &interaction["member"]["user"] };
    let envelope = envelope(user, &interaction["channel_id"], is_direct)?;
    let (key, text) = match interaction["type"].as_u64()? {
        BUTTON_PRESS => {
            let command = text_of(&data["custom_id"])?;
            (format!("{}/{}/{command}", text_of(&interaction["message"]["id"])?, envelope.sender), command)
        }
        MENU_COMMAND => {
            let arguments = data["options"][0]["value"].as_str().unwrap_or_default();
            (text_of(&interaction["id"])?, format!("/{} {arguments}", data["name"].as_str()?).trim_end().to_owned())
        }
        _ => return None,
    };
    Some(InboundMessage { key, text, is_command_only: true, ..envelope })
}
