//! A scripted Telegram Bot API. Its rules are from core.telegram.org/bots/api, and its errors are from `Client.cpp` in
//! tdlib/telegram-bot-api.

use super::{form::Form, *};

/// Each message in `Record::said` has this many update ids, because an album takes one for each file.
const IDS_PER_MESSAGE: usize = 16;
const MIB: usize = 1024 * 1024;

fn ok(result: Value) -> Value {
    json!({"ok": true, "result": result})
}

fn error(status: u16, description: &str) -> Response {
    reply(status, json!({"ok": false, "error_code": status, "description": description}))
}

pub async fn answer(service: &Service, call: Call) -> Response {
    let form = Form::of(&call).unwrap_or_default();
    let body = if form.files.is_empty() { &call.body } else { &form.fields };
    let chat = string(&body["chat_id"]);
    match call.path()[..] {
        ["file", bot, "files", id] if bot == format!("bot{TOKEN}") => service.serve_file(id).await,
        [bot, _] if bot != format!("bot{TOKEN}") => error(401, &format!("Unauthorized: {bot}")),
        [_, "getMe"] => reply(200, ok(json!({"username": "TendBot"}))),
        [_, "getChat"] => reply(200, ok(json!({"type": "supergroup", "is_forum": chat == Kind::Telegram.group()}))),
        [_, "sendMessage" | "sendPhoto" | "sendDocument"] if chat == "404" => error(400, "Bad Request: chat not found"),
        // The General topic is not a thread, though links give it the id 1 (tdlib/telegram-bot-api#798).
        [_, "sendMessage" | "sendPhoto" | "sendDocument"]
            if ["1", "404"].contains(&&*string(&body["message_thread_id"])) =>
        {
            error(400, "Bad Request: message thread not found")
        }
        // The size of a message's entities has an unpublished limit (core.telegram.org/method/messages.sendMessage).
        [_, "sendMessage"] if !body["parse_mode"].is_null() && service.record().refuses_markup => {
            error(400, "Bad Request: ENTITIES_TOO_LONG")
        }
        [_, "sendMessage"] if body["text"].as_str().is_none_or(|text| text.trim().is_empty()) => {
            error(400, "Bad Request: message text is empty")
        }
        // "InlineKeyboardButton" gives `callback_data` 1 to 64 bytes.
        [_, "sendMessage"] if buttons(body).iter().any(|(_, data)| !(1..=64).contains(&data.len())) => {
            error(400, "Bad Request: BUTTON_DATA_INVALID")
        }
        [_, "sendMessage"] => {
            post(service, body, Posted { text: string(&body["text"]), buttons: buttons(body), ..Posted::default() })
                .await
        }
        [_, "sendPhoto"] => post_file(service, &form, "photo").await,
        [_, "sendDocument"] => post_file(service, &form, "document").await,
        [_, "getFile"] => match service.file(&string(&body["file_id"])) {
            // "getFile" lets a bot download 20 MB.
            Some(file) if service.stated_size(&file) > Some(20 * MIB) => error(400, "Bad Request: file is too big"),
            Some(_) => reply(200, ok(json!({"file_path": format!("files/{}", string(&body["file_id"]))}))),
            None => error(400, "Bad Request: invalid file_id"),
        },
        [_, "setMyCommands"] => set_commands(service, body),
        [_, "answerCallbackQuery"] if body["callback_query_id"].is_string() => {
            service.record().acknowledged += 1;
            reply(200, ok(json!(true)))
        }
        [_, "sendChatAction"] => {
            service.record().typing.push(chat);
            reply(200, ok(json!(true)))
        }
        [_, "getUpdates"] if let Some(refusal) = service.refusal_to_listen() => refusal,
        [_, "getUpdates"] => match updates(service, body).await {
            Some(news) => {
                // "getUpdates" delivers only the types in `allowed_updates`.
                let types = body["allowed_updates"].as_array().unwrap();
                let updates = news.into_iter().flat_map(|(number, said)| updates_of(service, number, &said));
                let is_allowed = |update: &Value| types.iter().any(|name| update[string(name)].is_object());
                reply(200, ok(updates.filter(is_allowed).collect()))
            }
            None => reply(502, Value::Null),
        },
        _ => error(404, "Not Found"),
    }
}

async fn post(service: &Service, body: &Value, content: Posted) -> Response {
    let place = [&body["chat_id"], &body["message_thread_id"]].into_iter().filter(|part| !part.is_null());
    let posted = Posted { address: place.map(string).collect::<Vec<_>>().join("/"), request: body.clone(), ..content };
    let limited = reply(429, json!({"ok": false, "parameters": {"retry_after": 300}}));
    service.post(posted, false, |number| ok(json!({"message_id": number})), limited).await
}

async fn post_file(service: &Service, form: &Form, field: &str) -> Response {
    let Some(file @ (_, content)) = form.files.get(field) else {
        return error(400, &format!("Bad Request: there is no {field} in the request"));
    };
    if service.is_too_large(content.len()) {
        error(413, "Request Entity Too Large")
    } else if service.record().forbids_files {
        error(400, &format!("Bad Request: not enough rights to send {field}s to the chat"))
    } else if field == "photo" && !fits_as_photo(content) {
        error(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
    } else {
        let mut request = form.fields.clone();
        request[field] = json!(file.0);
        post(service, &request, Posted { files: vec![file.clone()], ..Posted::default() }).await
    }
}

/// "sendPhoto" allows 10 MB, a width and a height of 10,000 in total, and a ratio of 20. Only a PNG is measured here.
fn fits_as_photo(content: &[u8]) -> bool {
    let header = content.get(16..24).filter(|_| content.starts_with(b"\x89PNG"));
    let side =
        |at: usize| header.map_or(1, |sides| u64::from(u32::from_be_bytes(sides[at..at + 4].try_into().unwrap())));
    let (width, height) = (side(0), side(4));
    content.len() <= 10 * MIB && width + height <= 10_000 && width.max(height) <= 20 * width.min(height)
}

fn buttons(body: &Value) -> Vec<(String, String)> {
    let rows = body["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let keys = rows.flat_map(|row| row.as_array().unwrap());
    keys.map(|key| (string(&key["text"]), string(&key["callback_data"]))).collect()
}

/// "BotCommand" has a name of 1 to 32 lower-case letters, digits and underscores, and a description of 1 to 256
/// characters.
fn set_commands(service: &Service, body: &Value) -> Response {
    let mut names = Vec::new();
    for command in body["commands"].as_array().unwrap() {
        let name = string(&command["command"]);
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let description = command["description"].as_str().unwrap_or_default().chars().count();
        if !is_plain || !(1..=32).contains(&name.len()) || !(1..=256).contains(&description) {
            return error(400, "Bad Request: BOT_COMMAND_INVALID");
        }
        names.push(name);
    }
    match body["scope"]["type"].as_str() {
        Some("chat") if body["scope"]["chat_id"] == Who::Owner as u32 => service.record().menu = names,
        Some("default") => service.record().public_menu = names,
        _ => return error(400, "Bad Request: chat not found"),
    }
    reply(200, ok(json!(true)))
}

async fn updates(service: &Service, ask: &Value) -> Option<Vec<(usize, Said)>> {
    let from = {
        let mut record = service.record();
        record.confirmed = record.confirmed.max(ask["offset"].as_u64()? as usize / IDS_PER_MESSAGE);
        record.connections += usize::from(ask["timeout"] == 0);
        record.confirmed
    };
    if ask["timeout"] == 0 { Some(service.said_from(from)) } else { service.news(from).await }
}

fn updates_of(service: &Service, number: usize, said: &Said) -> Vec<Value> {
    let last_id = (number + 1) * IDS_PER_MESSAGE - 1;
    let message = message(service, number, said);
    if let Some(post) = said.pressed {
        let (id, under) = (number.to_string(), bots_message(service, post));
        let query = json!({"id": id, "from": message["from"], "message": under, "data": said.text});
        return vec![json!({"update_id": last_id, "callback_query": query})];
    }
    let count = said.files.len().max(1);
    let update = |index: usize| {
        let (id, mut message) = (last_id + 1 - count + index, message.clone());
        if index == 0 {
            add_text(&mut message, said);
        } else {
            message["message_id"] = json!(1_000_000 + id);
        }
        if count > 1 {
            message["media_group_id"] = json!(number.to_string());
        }
        if let Some(file) = said.files.get(index) {
            add_file(service, &mut message, file, &format!("{number}-{index}"));
        }
        json!({"update_id": id, "message": message})
    };
    (0..count).map(update).collect()
}

fn chat(id: i64) -> Value {
    json!({"id": id, "type": if id < 0 { "supergroup" } else { "private" }})
}

fn message(service: &Service, number: usize, said: &Said) -> Value {
    let chat = chat(if said.in_group { -500 } else { said.who as i64 });
    let from = json!({"id": said.who as u32, "is_bot": false, "first_name": format!("{:?}", said.who)});
    let date: i64 = if said.is_old { 1_700_000_000 } else { 4_000_000_000 };
    let mut message = json!({"message_id": number, "date": date, "from": from, "chat": chat});
    if said.is_forwarded {
        // https://core.telegram.org/bots/api#messageoriginhiddenuser
        message["forward_origin"] = json!({"type": "hidden_user", "date": date, "sender_user_name": "A stranger"});
    }
    if let Some(topic) = said.thread.map(|post| 100 + post) {
        (message["message_thread_id"], message["is_topic_message"]) = (json!(topic), json!(true));
        // A message in a topic replies to the topic's creation, unless it replies to something else.
        message["reply_to_message"] = json!({"message_id": topic, "chat": chat, "forum_topic_created": {"name": "A"}});
    }
    if let Some(post) = said.reply_to {
        message["reply_to_message"] = bots_message(service, post);
    }
    message
}

/// Returns a post as Telegram quotes it, dated long before any test's clock.
fn bots_message(service: &Service, post: usize) -> Value {
    let Posted { address, text, .. } = service.posted(post);
    let mut place = address.split('/').map(|id| id.parse::<i64>().unwrap());
    let (chat, from) = (chat(place.next().unwrap()), json!({"id": 42, "is_bot": true, "first_name": "Tend"}));
    let mut message = json!({"message_id": post, "date": 1_700_000_000, "from": from, "chat": chat, "text": text});
    if let Some(topic) = place.next() {
        (message["message_thread_id"], message["is_topic_message"]) = (json!(topic), json!(true));
    }
    message
}

fn add_text(message: &mut Value, said: &Said) {
    let (text, entities) = if said.files.is_empty() { ("text", "entities") } else { ("caption", "caption_entities") };
    if said.has_attachment {
        message["sticker"] = json!({"file_id": "sticker", "type": "regular"});
    } else if !said.text.is_empty() {
        message[text] = json!(said.text);
    }
    if let Some(url) = &said.link {
        // "MessageEntity" counts in UTF-16 code units.
        let [offset, length] = <[&str; 2]>::from(said.split_at_link()).map(|words| words.encode_utf16().count());
        message[entities] = json!([{"type": "text_link", "offset": offset, "length": length, "url": url}]);
    }
}

/// "PhotoSize" has neither a name nor a type, and "Voice" has no name. Only one size of a photo can be downloaded here.
fn add_file(service: &Service, message: &mut Value, file: &SentFile, id: &str) {
    let bytes = service.stated_size(file);
    if file.is_voice {
        message["voice"] = json!({"file_id": id, "duration": 2, "mime_type": file.media_type, "file_size": bytes});
    } else if file.name == "photo.jpg" && file.media_type.starts_with("image/") {
        let size = |id, width| json!({"file_id": id, "width": width, "height": width / 2, "file_size": bytes});
        message["photo"] = json!([size("thumbnail", 90), size(id, 1280), size("huge", 2560)]);
    } else {
        message["document"] =
            json!({"file_id": id, "file_name": file.name, "mime_type": file.media_type, "file_size": bytes});
    }
}
