//! A scripted Discord: its REST API and its gateway socket.

use super::*;

pub async fn answer(service: &Service, call: Call) -> Response {
    let body = &call.body;
    match call.path()[2..] {
        _ if !call.is_authorized("Bot") => reply(401, json!({"code": 0, "message": "401: Unauthorized"})),
        _ if !call.headers["user-agent"].as_bytes().starts_with(b"DiscordBot (") => reply(403, Value::Null),
        ["channels", "404", ..] => reply(404, json!({"code": 10003, "message": "Unknown Channel"})),
        // A thread does not inherit Send Messages (Discord's docs, "Permissions", under "Inherited Permissions").
        ["channels", "403", "messages"] => reply(403, json!({"code": 50013, "message": "Missing Permissions"})),
        ["channels", chat, "messages"] if let Some(after) = call.query.get("after") => {
            let later = service.said_from(after.parse::<usize>().unwrap() + 1).into_iter().map(message);
            reply(
                200,
                later
                    .filter(|message| message["channel_id"] == chat)
                    .take(100)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .rev()
                    .collect(),
            )
        }
        ["channels", chat, "messages"] => {
            let posted = Posted {
                address: chat.to_owned(),
                text: string(&body["content"]),
                key: Some(string(&body["nonce"])),
                request: body.clone(),
                ..Posted::default()
            };
            let limited =
                reply(429, json!({"message": "You are being rate limited.", "retry_after": 299.9, "global": false}));
            service
                .post(posted, body["enforce_nonce"] == true, |number| json!({"id": number.to_string()}), limited)
                .await
        }
        ["channels", chat, "typing"] => {
            service.record().typing.push(chat.to_owned());
            StatusCode::NO_CONTENT.into_response()
        }
        ["gateway", "bot"] => {
            service.refusal_to_listen().unwrap_or_else(|| reply(200, json!({"url": call.socket_url()})))
        }
        _ => reply(404, json!({"code": 0, "message": "404: Not Found"})),
    }
}

/// Serves one connection to the gateway socket. A new session receives only the messages that are sent after it began.
pub async fn converse(service: &Service, mut socket: Socket) -> Option<()> {
    socket.send(json!({"op": 10, "d": {"heartbeat_interval": 2000}})).await?;
    let mut next = None;
    loop {
        let news = tokio::select! {
            biased;
            frame = socket.next() => match frame? {
                frame if frame["op"] == 2 && frame["d"]["token"] == TOKEN && frame["d"]["intents"] == 37376 => {
                    next = Some(service.said_from(0).len());
                    service.record().connections += 1;
                    socket.send(json!({"op": 0, "s": 1, "t": "READY", "d": {}})).await.map(|()| Vec::new())?
                }
                frame if frame["op"] == 1 => socket.send(json!({"op": 11})).await.map(|()| Vec::new())?,
                _ => return None,
            },
            news = service.news(next.unwrap_or(usize::MAX)) => news?,
        };
        for (number, said) in news {
            let (in_group, mut message) = (said.in_group, message((number, said)));
            message["guild_id"] = json!(in_group.then_some("1"));
            next = Some(number + 1);
            socket.send(json!({"op": 0, "s": number + 2, "t": "MESSAGE_CREATE", "d": message})).await?;
        }
    }
}

fn message((number, said): (usize, Said)) -> Value {
    let chat = if said.in_group { Kind::Discord.group().to_owned() } else { Kind::Discord.direct(said.who) };
    let author = json!({"id": Kind::Discord.user(said.who), "username": format!("{:?}", said.who)});
    let attachments = Vec::from_iter(said.has_attachment.then(|| json!({"id": "1"})));
    json!({"id": number.to_string(), "type": 0, "channel_id": chat, "author": author, "content": said.text, "attachments": attachments})
}
