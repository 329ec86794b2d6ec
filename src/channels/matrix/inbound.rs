//! Reads a Matrix room's events as messages.

use html5gum::{Token, Tokenizer};
use serde_json::Value;

use crate::{
    calendar::Timestamp,
    channels::{
        join_address, links,
        transfer::plain_name,
        web::{size_of_file, text_of},
    },
    domain::chat::{InboundMessage, Quote, RemoteFile, Unreadable},
};

/// Apps write a mention of a user as a link that starts like this.
const MENTION_PREFIXES: [&str; 2] = ["https://matrix.to/#/@", "https://matrix.to/#/%40"];

pub fn parse_message(room: &str, event: &Value) -> Option<InboundMessage> {
    let (content, relation) = (&event["content"], &event["content"]["m.relates_to"]);
    let thread = relation["event_id"].as_str().filter(|_| relation["rel_type"] == "m.thread");
    let mut message = InboundMessage {
        key: text_of(&event["event_id"])?,
        address: join_address(room, thread),
        sender: text_of(&event["sender"])?,
        written_at: event["origin_server_ts"].as_i64().map(Timestamp::from_millis),
        thread_root: thread.map(str::to_owned),
        ..InboundMessage::default()
    };
    match (event["type"].as_str()?, content["msgtype"].as_str()) {
        _ if relation["rel_type"] == "m.replace" => return None,
        ("m.room.encrypted", _) => message.unreadable = Some(Unreadable::Encrypted),
        ("m.room.message", Some("m.text" | "m.emote")) => message.text = text_with_links(content),
        ("m.room.message", Some("m.image" | "m.file" | "m.audio" | "m.video"))
            if let Some(file) = parse_file(content) =>
        {
            // The body is a caption only if the file has a different name of its own.
            if content["filename"].as_str().is_some_and(|name| name != split_fallback(content).1) {
                message.text = text_with_links(content);
            }
            message.files.push(file);
        }
        ("m.room.message", Some(_)) if content["file"].is_object() => message.unreadable = Some(Unreadable::Encrypted),
        // A notice comes from a bot, and is never answered. A message with no type has been deleted.
        ("m.room.message", Some("m.notice") | None) => return None,
        ("m.room.message" | "m.sticker", _) => message.unreadable = Some(Unreadable::Attachment),
        _ => return None,
    }
    // For apps without threads, every message in a thread poses as a reply to the one before it.
    let is_posing = thread.is_some() && relation["is_falling_back"] == true;
    let original = text_of(&relation["m.in_reply_to"]["event_id"]).filter(|_| !is_posing);
    message.reply_to = original.map(|id| Quote { id: Some(id), text: split_fallback(content).0, ..Quote::default() });
    Some(message)
}

fn parse_file(content: &Value) -> Option<RemoteFile> {
    let media_type = content["info"]["mimetype"].as_str();
    let is_voice = content["org.matrix.msc3245.voice"].is_object();
    let name = content["filename"].as_str().unwrap_or_else(|| split_fallback(content).1);
    // Element's body for a voice note is "Voice message", in the user's language.
    let is_named = if is_voice { name.contains('.') } else { !name.is_empty() };
    Some(RemoteFile {
        source: text_of(&content["url"])?,
        name: if is_named { name.to_owned() } else { plain_name(if is_voice { "voice" } else { "file" }, media_type) },
        media_type: media_type.map(str::to_owned),
        bytes: size_of_file(&content["info"]["size"]),
        is_voice,
    })
}

/// Splits a body into the copy of the original that older apps put before a reply, and the sender's own words.
fn split_fallback(content: &Value) -> (String, &str) {
    let mut body = content["body"].as_str().unwrap_or_default();
    let is_reply = content["m.relates_to"]["m.in_reply_to"].is_object();
    if !is_reply || !["> <@", "> * <@"].iter().any(|start| body.starts_with(start)) {
        return (String::new(), body);
    }
    let mut quoted = Vec::new();
    while let Some(rest) = body.strip_prefix('>') {
        let (line, rest) = rest.split_once('\n').unwrap_or((rest, ""));
        quoted.push(line.strip_prefix(' ').unwrap_or(line));
        body = rest;
    }
    let original = quoted.join("\n").split_once("> ").map(|(_author, text)| text.to_owned());
    (original.unwrap_or_default(), body.strip_prefix('\n').unwrap_or(body))
}

/// Returns the sender's own words, with each link that only the HTML has. The body is kept in preference to the HTML,
/// because it is what the sender typed.
pub fn text_with_links(content: &Value) -> String {
    let (body, html) = (split_fallback(content).1, content["formatted_body"].as_str().unwrap_or_default());
    let (mut shown, mut rest, mut unplaced) = (String::new(), body, String::new());
    for (words, url) in anchors(html.rsplit_once("</mx-reply>").map_or(html, |(_, own)| own)) {
        if body.contains(&url) || MENTION_PREFIXES.iter().any(|prefix| url.starts_with(prefix)) {
            continue;
        }
        match rest.split_once(&words) {
            Some((before, after)) => {
                shown.extend([before, &links::reveal(&words, &url)]);
                rest = after;
            }
            None => unplaced.extend(["\n", &links::reveal(&words, &url)]),
        }
    }
    shown + rest + &unplaced
}

/// Returns the words and the address of each link in `html`.
fn anchors(html: &str) -> Vec<(String, String)> {
    let (mut anchors, mut open) = (Vec::new(), None);
    for Ok(token) in Tokenizer::new(html) {
        match token {
            Token::StartTag(mut tag) if tag.name[..] == *b"a" => {
                open = tag
                    .attributes
                    .remove(&b"href"[..])
                    .map(|url| (String::new(), String::from_utf8_lossy(&url).into_owned()));
            }
            Token::String(text) if let Some((words, _)) = &mut open => *words += &String::from_utf8_lossy(&text),
            Token::EndTag(tag) if tag.name[..] == *b"a" => anchors.extend(open.take()),
            _ => {}
        }
    }
    anchors
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_link_is_added_only_if_the_body_lacks_it() {
        let link = "<a href='https://a.example/?b&amp;c'>the <b>page</b></a>";
        for (body, html, expected) in [
            ("Read the page now", link, "Read the page (https://a.example/?b&c) now"),
            ("[the page](https://a.example/?b&c)", link, "[the page](https://a.example/?b&c)"),
            ("the **page**", link, "the **page**\nthe page (https://a.example/?b&c)"),
            ("Tend: hi", "<a href='https://matrix.to/#/@bot:x'>Tend</a>: hi", "Tend: hi"),
            ("the page", &format!("<mx-reply>{link}</mx-reply>the page"), "the page"),
        ] {
            assert_eq!(text_with_links(&json!({"body": body, "formatted_body": html})), expected);
        }
    }

    #[test]
    fn only_an_apps_copy_of_the_original_is_taken_off_a_reply() {
        for (body, original, own) in [
            ("> <@bot:x> one\n> > two\n\n!status", "one\n> two", "!status"),
            ("> typed\n\nYes", "", "> typed\n\nYes"),
            ("> <@bot:x> one", "one", ""),
        ] {
            let content = json!({"body": body, "m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}});
            assert_eq!(split_fallback(&content), (original.to_owned(), own));
        }
    }
}
