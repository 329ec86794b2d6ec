//! Reads Telegram's updates as messages.

use serde_json::Value;

use crate::{
    calendar::Timestamp,
    channels::{
        join_address, links,
        transfer::plain_name,
        web::{items, size_of_file, text_of},
    },
    domain::chat::{InboundMessage, Quote, RemoteFile, Unreadable},
};

/// The fields that hold a file, each with the name and the type of a file that comes without them. An animation is
/// also a `document`.
const FILES: [(&str, &str, Option<&str>); 6] = [
    ("photo", "photo", Some("image/jpeg")),
    ("document", "file", None),
    ("voice", "voice", Some("audio/ogg")),
    ("audio", "audio", None),
    ("video", "video", Some("video/mp4")),
    ("video_note", "video", Some("video/mp4")),
];
/// The fields of a message that a person sends in place of a text or a file. Service messages have others, and are
/// ignored.
const UNREADABLE: [&str; 10] =
    ["sticker", "story", "paid_media", "location", "contact", "poll", "dice", "game", "checklist", "rich_message"];
/// Telegram keeps a photo in several sizes. Models scale down or refuse one whose longer side has more pixels.
const MAX_PHOTO_SIDE: u64 = 2000;

/// Returns the messages in a batch of updates. Each file of an album is an update of its own, and they are joined.
pub fn parse_updates(bot: &str, updates: &[Value]) -> Vec<InboundMessage> {
    let mut messages: Vec<(&Value, InboundMessage)> = Vec::new();
    for update in updates {
        let parsed = parse_message(bot, &update["message"]).or_else(|| parse_press(bot, &update["callback_query"]));
        let (Some(message), album) = (parsed, &update["message"]["media_group_id"]) else { continue };
        let first = messages.iter_mut().find(|(id, first)| {
            album.is_string() && *id == album && (&first.address, &first.sender) == (&message.address, &message.sender)
        });
        match first {
            Some((_, first)) => {
                first.text = format!("{}\n{}", first.text, message.text).trim().to_owned();
                first.files.extend(message.files);
            }
            None => messages.push((album, message)),
        }
    }
    messages.into_iter().map(|(_, message)| message).collect()
}

/// Returns the name of the bot that a command such as `/new@SomeBot` is addressed to.
pub fn addressee(text: &str) -> Option<&str> {
    Some(text.strip_prefix('/')?.split_whitespace().next()?.split_once('@')?.1)
}

/// Returns an empty message from the user `from`, in the chat and under the key of `message`.
fn envelope(bot: &str, message: &Value, from: &Value) -> Option<InboundMessage> {
    let chat = text_of(&message["chat"]["id"])?;
    // An ordinary reply has a thread id too, so the id counts only in a topic message.
    let topic = text_of(&message["message_thread_id"]).filter(|_| message["is_topic_message"] == true);
    Some(InboundMessage {
        key: format!("{bot}/{chat}/{}", text_of(&message["message_id"])?),
        address: join_address(&chat, topic.as_deref()),
        sender: text_of(&from["id"]).filter(|_| from["is_bot"] != true)?,
        sender_name: text_of(&from["first_name"]),
        is_direct: message["chat"]["type"] == "private" && topic.is_none(),
        is_direct_or_its_thread: message["chat"]["type"] == "private",
        ..InboundMessage::default()
    })
}

fn parse_message(bot: &str, message: &Value) -> Option<InboundMessage> {
    Some(InboundMessage {
        is_forwarded: !message["forward_origin"].is_null(),
        text: text_with_links(message),
        written_at: message["date"].as_i64().and_then(|date| date.checked_mul(1000)).map(Timestamp::from_millis),
        files: Vec::from_iter(parse_file(message)),
        reply_to: parse_quote(message),
        unreadable: UNREADABLE.iter().any(|field| !message[field].is_null()).then_some(Unreadable::Attachment),
        ..envelope(bot, message, &message["from"])?
    })
}

/// A press has no date. The date in it is that of the message with the button.
fn parse_press(bot: &str, query: &Value) -> Option<InboundMessage> {
    let (press, command) = (envelope(bot, &query["message"], &query["from"])?, text_of(&query["data"])?);
    let key = format!("{}/{}/{command}", press.key, press.sender);
    Some(InboundMessage { key, text: command, is_command_only: true, ..press })
}

fn parse_file(message: &Value) -> Option<RemoteFile> {
    let (field, stem, usual_type) = FILES.into_iter().find(|(field, ..)| !message[field].is_null())?;
    let file = if field == "photo" { best_size(items(&message[field]))? } else { &message[field] };
    let media_type = file["mime_type"].as_str().or(usual_type);
    Some(RemoteFile {
        source: text_of(&file["file_id"])?,
        name: text_of(&file["file_name"]).unwrap_or_else(|| plain_name(stem, media_type)),
        media_type: media_type.map(str::to_owned),
        bytes: size_of_file(&file["file_size"]),
        is_voice: field == "voice",
    })
}

fn best_size(sizes: &[Value]) -> Option<&Value> {
    let side = |size: &&Value| size["width"].as_u64().max(size["height"].as_u64());
    let fitting = sizes.iter().filter(|size| side(size) <= Some(MAX_PHOTO_SIDE)).max_by_key(side);
    fitting.or_else(|| sizes.iter().min_by_key(side))
}

fn parse_quote(message: &Value) -> Option<Quote> {
    let (original, external) = (&message["reply_to_message"], &message["external_reply"]);
    let excerpt = message["quote"].is_object().then(|| text_with_links(&message["quote"]));
    if external.is_object() {
        // The original is in another chat or another topic, and only the excerpt of its text is supplied.
        let id = text_of(&external["message_id"]).filter(|_| external["chat"]["id"] == message["chat"]["id"]);
        return Some(Quote { id, excerpt, ..Quote::default() });
    }
    // In a topic, a message that replies to nothing is given as a reply to the topic's creation.
    (original.is_object() && original["forum_topic_created"].is_null()).then(|| Quote {
        id: text_of(&original["message_id"]),
        text: text_with_links(original),
        excerpt,
        is_senders_own: original["from"]["id"] == message["from"]["id"]
            && original["forward_origin"].is_null()
            && original["via_bot"].is_null(),
    })
}

/// Returns a message's text or caption, with each hidden link after its words. Entities count in UTF-16 units.
fn text_with_links(message: &Value) -> String {
    let (text, entities) = match message["text"].as_str() {
        Some(text) => (text, &message["entities"]),
        None => (message["caption"].as_str().unwrap_or_default(), &message["caption_entities"]),
    };
    let units: Vec<u16> = text.encode_utf16().collect();
    let (mut shown, mut done) = (String::new(), 0);
    for entity in items(entities).iter().filter(|entity| entity["type"] == "text_link") {
        let [start, length] = ["offset", "length"].map(|field| entity[field].as_u64().unwrap_or(0) as usize);
        let end = start.saturating_add(length);
        if let (Some(before), Some(words)) = (units.get(done..start), units.get(start..end)) {
            shown += &String::from_utf16_lossy(before);
            shown += &links::reveal(&String::from_utf16_lossy(words), entity["url"].as_str().unwrap_or_default());
            done = end;
        }
    }
    shown + &String::from_utf16_lossy(&units[done..])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_link_is_placed_by_utf16_offsets_and_a_wrong_offset_is_skipped() {
        let link = |offset, length| json!({"type": "text_link", "offset": offset, "length": length, "url": "u"});
        let message = json!({"caption": "🙂 é one two", "caption_entities": [link(5, 3), link(6, 1), link(9, 99)]});
        assert_eq!(text_with_links(&message), "🙂 é one (u) two");
    }

    #[test]
    fn only_a_real_reply_is_a_quote() {
        let quote = |mut message: Value| {
            (message["from"], message["chat"]) = (json!({"id": 1}), json!({"id": -5}));
            parse_quote(&message).map(|quote| (quote.id, quote.excerpt, quote.is_senders_own))
        };
        let (id, excerpt) = (Some("7".to_owned()), Some("bit".to_owned()));
        let topic = json!({"message_id": 2, "forum_topic_created": {"name": "News"}});
        assert_eq!(quote(json!({"reply_to_message": topic})), None);
        for (chat, id) in [(-5, id.clone()), (-6, None)] {
            let external = json!({"chat": {"id": chat}, "message_id": 7});
            let message = json!({"reply_to_message": topic, "external_reply": external, "quote": {"text": "bit"}});
            assert_eq!(quote(message), Some((id, excerpt.clone(), false)));
        }
        for (origin, is_own) in [(Value::Null, true), (json!({"type": "user"}), false)] {
            let original = json!({"message_id": 7, "from": {"id": 1}, "forward_origin": origin});
            assert_eq!(quote(json!({"reply_to_message": original})), Some((id.clone(), None, is_own)));
        }
    }
}
