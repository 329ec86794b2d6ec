//! A scripted Telegram Bot API.

use super::*;

pub async fn answer(service: &Service, call: Call) -> Response {
    let ok = |result| json!({"ok": true, "result": result});
    let error = |status, description: &str| {
        reply(status, json!({"ok": false, "error_code": status, "description": description}))
    };
    let (body, chat) = (&call.body, string(&call.body["chat_id"]));
    match call.path()[..] {
        [bot, _] if bot != format!("bot{TOKEN}") => error(401, &format!("Unauthorized: {bot}")),
        [_, "getMe"] => reply(200, ok(json!({"username": "TendBot"}))),
        [_, "getChat"] => reply(200, ok(json!({"type": "supergroup", "is_forum": chat == Kind::Telegram.group()}))),
        [_, "sendMessage"] if chat == "404" => error(400, "Bad Request: chat not found"),
        // The General topic is not a thread, though links give it the id 1 (tdlib/telegram-bot-api#798).
        [_, "sendMessage"] if [1, 404].iter().any(|topic| body["message_thread_id"] == *topic) => {
            error(400, "Bad Request: message thread not found")
        }
        // The size of a message's entities has an unpublished limit (core.telegram.org/method/messages.sendMessage).
        [_, "sendMessage"] if !body["parse_mode"].is_null() && service.record().refuses_markup => {
            error(400, "Bad Request: ENTITIES_TOO_LONG")
        }
        [_, "sendMessage"] => {
            let address = body["message_thread_id"].as_i64().map_or(chat.clone(), |topic| format!("{chat}/{topic}"));
            let posted = Posted { address, text: string(&body["text"]), key: None, request: body.clone() };
            let limited = reply(429, json!({"ok": false, "parameters": {"retry_after": 300}}));
            service.post(posted, false, |number| ok(json!({"message_id": number})), limited).await
        }
        [_, "sendChatAction"] => {
            service.record().typing.push(chat);
            reply(200, ok(json!(true)))
        }
        [_, "getUpdates"] if let Some(refusal) = service.refusal_to_listen() => refusal,
        [_, "getUpdates"] => match updates(service, body).await {
            Some(updates) => reply(200, ok(updates.into_iter().map(update).collect())),
            None => reply(502, Value::Null),
        },
        _ => error(404, "Not Found"),
    }
}

async fn updates(service: &Service, ask: &Value) -> Option<Vec<(usize, Said)>> {
    let from = {
        let mut record = service.record();
        record.confirmed = record.confirmed.max(ask["offset"].as_u64()? as usize);
        record.connections += usize::from(ask["timeout"] == 0);
        record.confirmed
    };
    if ask["timeout"] == 0 { Some(service.said_from(from)) } else { service.news(from).await }
}

fn update((number, said): (usize, Said)) -> Value {
    let chat = if said.in_group {
        json!({"id": -500, "type": "supergroup"})
    } else {
        json!({"id": said.who as u32, "type": "private"})
    };
    let from = json!({"id": said.who as u32, "is_bot": false, "first_name": format!("{:?}", said.who)});
    let date: i64 = if said.is_old { 1_700_000_000 } else { 4_000_000_000 };
    let mut message = json!({"message_id": number, "date": date, "from": from, "chat": chat});
    if said.is_forwarded {
        // https://core.telegram.org/bots/api#messageoriginhiddenuser
        message["forward_origin"] = json!({"type": "hidden_user", "date": date, "sender_user_name": "A stranger"});
    }
    match said.has_attachment {
        true => message["photo"] = json!([{"file_id": "x"}]),
        false => message["text"] = json!(said.text),
    }
    json!({"update_id": number, "message": message})
}
