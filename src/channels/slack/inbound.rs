//! Reads Slack's events and interactions as messages.

use serde_json::Value;

use crate::{
    calendar::Timestamp,
    channels::{
        bookmarks::Bookmark,
        join_address, links, markup,
        transfer::plain_name,
        web::{items, size_of_file, text_of},
    },
    domain::chat::{InboundMessage, Quote, RemoteFile, Unreadable, menu::MENU},
};

/// Returns an empty message from `sender` in a chat, or in one of its threads.
fn envelope(sender: String, channel: &str, is_direct: bool, thread: Option<&str>) -> InboundMessage {
    InboundMessage {
        // A direct chat is addressed by the member's id, so that its route is the same as the one in `to`.
        address: join_address(if is_direct && thread.is_none() { &sender } else { channel }, thread),
        sender,
        is_direct: is_direct && thread.is_none(),
        is_direct_or_its_thread: is_direct,
        thread_root: thread.map(str::to_owned),
        ..InboundMessage::default()
    }
}

/// Returns the thread that a message is in. The first message of a thread names it too, but is in the chat itself.
fn thread_of(message: &Value) -> Option<&str> {
    message["thread_ts"].as_str().filter(|thread| message["ts"] != *thread)
}

pub fn parse_message(channel: &str, is_direct: bool, message: &Value) -> Option<(Bookmark, Option<InboundMessage>)> {
    let (ts, thread) = (text_of(&message["ts"]).filter(|_| message["type"] == "message")?, thread_of(message));
    let is_user_message =
        matches!(message["subtype"].as_str(), None | Some("file_share" | "thread_broadcast" | "me_message"));
    let sender = text_of(&message["user"]).filter(|_| is_user_message && message["bot_id"].is_null());
    let inbound = sender.map(|sender| InboundMessage {
        key: format!("{channel}/{ts}"),
        written_at: ts.parse::<f64>().ok().map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64)),
        ..with_content(envelope(sender, channel, is_direct, thread), message)
    });
    Some((Bookmark { chat: join_address(channel, thread), last: ts, is_direct }, inbound))
}

/// Adds a message's text and files, and those of a message that it shares. With a comment, the shared text is a quote.
/// Without one, it is a forward.
fn with_content(mut inbound: InboundMessage, message: &Value) -> InboundMessage {
    let is_shared = |attachment: &&Value| attachment["is_share"] == true || attachment["is_msg_unfurl"] == true;
    let shared: Vec<_> = items(&message["attachments"]).iter().filter(is_shared).collect();
    let shared_files: Vec<_> = shared.iter().flat_map(|shared| items(&shared["files"])).collect();
    inbound.is_forwarded = !shared_files.is_empty();
    for file in items(&message["files"]).iter().chain(shared_files) {
        match parse_file(file) {
            Some(file) => inbound.files.push(file),
            None => inbound.unreadable = Some(Unreadable::Attachment),
        }
    }
    inbound.text = plain_text(&message["text"]);
    if !shared.is_empty() {
        let text = shared.iter().map(|shared| plain_text(&shared["text"])).collect::<Vec<_>>().join("\n\n");
        if inbound.text.trim().is_empty() {
            (inbound.text, inbound.is_forwarded) = (text, true);
        } else {
            let is_senders_own = shared.iter().all(|shared| shared["author_id"] == inbound.sender);
            inbound.reply_to = Some(Quote { text, is_senders_own, ..Quote::default() });
        }
    }
    inbound
}

/// Returns `None` for a file that Slack does not hold, such as a deleted one or one in Google Drive.
fn parse_file(file: &Value) -> Option<RemoteFile> {
    let source = text_of(&file["url_private_download"]).or_else(|| text_of(&file["url_private"]));
    let media_type = file["mimetype"].as_str();
    Some(RemoteFile {
        source: source.filter(|_| file["is_external"] != true)?,
        name: text_of(&file["name"]).unwrap_or_else(|| plain_name("file", media_type)),
        media_type: media_type.map(str::to_owned),
        bytes: size_of_file(&file["size"]),
        is_voice: file["subtype"] == "slack_audio",
    })
}

/// An interaction has no `channel_type`, but the id of a direct chat starts with a D.
fn command(sender: &Value, channel: &Value, thread: Option<&str>, text: String) -> Option<InboundMessage> {
    let channel = channel.as_str()?;
    let envelope = envelope(text_of(sender)?, channel, channel.starts_with('D'), thread);
    Some(InboundMessage { text, is_command_only: true, ..envelope })
}

pub fn parse_press(payload: &Value) -> Option<InboundMessage> {
    let (channel, message) = (&payload["channel"]["id"], &payload["message"]);
    let text = text_of(&payload["actions"][0]["value"]).filter(|_| payload["type"] == "block_actions")?;
    let press = command(&payload["user"]["id"], channel, thread_of(message), text)?;
    let key = format!("{}/{}/{}/{}", channel.as_str()?, message["ts"].as_str()?, press.sender, press.text);
    Some(InboundMessage { key, ..press })
}

/// Reads `/tend why brief` as `/why brief`. Anything that is no command gets the list of commands.
pub fn parse_slash_command(payload: &Value) -> Option<InboundMessage> {
    let typed = plain_text(&payload["text"]);
    let words = typed.trim().trim_start_matches(['/', '!']);
    let name = words.split_whitespace().next().unwrap_or_default();
    let is_known = MENU.iter().any(|entry| entry.name.eq_ignore_ascii_case(name));
    let text = format!("/{}", if is_known { words } else { "help" });
    let message = command(&payload["user_id"], &payload["channel_id"], None, text)?;
    Some(InboundMessage { key: text_of(&payload["trigger_id"])?, ..message })
}

/// Undoes Slack's escapes, and writes out its links, which look like `<url|words>`. Mentions stay as they are.
fn plain_text(text: &Value) -> String {
    let mut pieces = text.as_str().unwrap_or_default().split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('>').filter(|(link, _)| link.contains(':') && !link.starts_with(['@', '#', '!'])) {
            Some((link, rest)) => {
                let (url, words) = link.split_once('|').unwrap_or((link, link));
                plain.extend([&links::reveal(words, url), rest]);
            }
            None => plain.extend(["<", piece]),
        }
    }
    markup::unescape(&plain)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_link_follows_its_words_unless_they_spell_it() {
        for (sent, expected) in [
            ("See <https://a.example/?b&amp;c|this &lt;one&gt;>.", "See this <one> (https://a.example/?b&c)."),
            ("<https://a.example> <http://a.example|a.example>", "https://a.example a.example"),
            ("<mailto:me@a.example|me@a.example> <@U1> <#C1|ops>", "me@a.example <@U1> <#C1|ops>"),
            ("&lt;https://a.example|typed&gt; a < b", "<https://a.example|typed> a < b"),
        ] {
            assert_eq!(plain_text(&json!(sent)), expected);
        }
    }

    #[test]
    fn a_press_under_the_first_message_of_a_thread_belongs_to_the_chat() {
        for (ts, address) in [("1.1", "U1"), ("1.2", "D1/1.1")] {
            let payload = json!({
                "type": "block_actions",
                "user": {"id": "U1"},
                "channel": {"id": "D1"},
                "message": {"ts": ts, "thread_ts": "1.1"},
                "actions": [{"value": "/allow a"}],
            });
            assert_eq!(parse_press(&payload).unwrap().address, address);
        }
    }
}
