//! A scripted Discord: its REST API and its gateway socket. The names in quotes are headings in
//! discord/discord-api-docs.

use super::{form::Form, *};

pub async fn answer(service: &Service, call: Call) -> Response {
    let form = Form::of(&call).unwrap_or_default();
    let payload = form.fields["payload_json"].as_str().map(|payload| serde_json::from_str(payload).unwrap());
    let (body, file) = (payload.as_ref().unwrap_or(&call.body), form.files.get("files[0]"));
    match call.path()[2..] {
        // Attachments are on another host, which must not learn the token ("Signed Attachment CDN URLs").
        [id] if call.path[0] == "cdn" && !call.has_token() && call.query.contains_key("hm") => {
            service.serve_file(id).await
        }
        _ if !call.is_authorized("Bot") => reply(401, json!({"code": 0, "message": "401: Unauthorized"})),
        _ if !call.headers["user-agent"].as_bytes().starts_with(b"DiscordBot (") => reply(403, Value::Null),
        ["channels", "404", ..] => reply(404, json!({"code": 10003, "message": "Unknown Channel"})),
        // A thread does not inherit Send Messages (Discord's docs, "Permissions", under "Inherited Permissions").
        ["channels", "403", "messages"] => reply(403, json!({"code": 50013, "message": "Missing Permissions"})),
        ["channels", chat, "messages"] if let Some(after) = call.query.get("after") => {
            let later = service.said_from(after.parse::<usize>().unwrap() + 1).into_iter();
            let later =
                later.filter(|(_, said)| !said.is_interaction()).map(|(number, said)| message(service, number, &said));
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
        // The errors are from "JSON Error Codes", and the default limit is from "Uploading Files".
        ["channels", _, "messages"] if file.is_some() && service.record().forbids_files => {
            reply(403, json!({"code": 50013, "message": "Missing Permissions"}))
        }
        ["channels", _, "messages"]
            if file.is_some_and(|(_, content)| content.len() > 10 << 20 || service.is_too_large(content.len())) =>
        {
            reply(413, json!({"code": 40005, "message": "Request entity too large"}))
        }
        ["channels", _, "messages"] if file.is_none() && body["content"] == "" => {
            reply(400, json!({"code": 50006, "message": "Cannot send an empty message"}))
        }
        ["channels", _, "messages"] if !is_valid_message(body) => invalid_form(),
        ["channels", chat, "messages"] => {
            let button = |button: &Value| (string(&button["label"]), string(&button["custom_id"]));
            let posted = Posted {
                address: chat.to_owned(),
                text: string(&body["content"]),
                key: Some(string(&body["nonce"])),
                request: body.clone(),
                files: Vec::from_iter(file.cloned()),
                buttons: buttons(body).map(button).collect(),
            };
            let limited =
                reply(429, json!({"message": "You are being rate limited.", "retry_after": 299.9, "global": false}));
            service
                .post(posted, body["enforce_nonce"] == true, |number| json!({"id": snowflake(number)}), limited)
                .await
        }
        ["channels", chat, "typing"] => {
            service.record().typing.push(chat.to_owned());
            StatusCode::NO_CONTENT.into_response()
        }
        ["applications", "@me"] => reply(200, json!({"id": "77"})),
        ["applications", "77", "commands"] if call.method == Method::PUT => set_commands(service, list(body)),
        ["interactions", number, "secret", "callback"] => {
            // "Interaction Callback Type" allows 6 only for a component, and 4 needs a message.
            let is_press = service.record().said[number.parse::<usize>().unwrap()].pressed.is_some();
            if !(is_press && body["type"] == 6 || body["type"] == 4 && body["data"]["content"].is_string()) {
                return invalid_form();
            }
            service.record().acknowledged += 1;
            StatusCode::NO_CONTENT.into_response()
        }
        ["gateway", "bot"] => {
            service.refusal_to_listen().unwrap_or_else(|| reply(200, json!({"url": call.socket_url()})))
        }
        _ => reply(404, json!({"code": 0, "message": "404: Not Found"})),
    }
}

/// Returns the id of a post. Under "Snowflakes", an id is a long number that is unique across all chats.
fn snowflake(post: usize) -> String {
    format!("113{post:016}")
}

fn invalid_form() -> Response {
    reply(400, json!({"code": 50035, "message": "Invalid Form Body"}))
}

fn has_length(text: &Value, max_chars: usize) -> bool {
    text.as_str().is_some_and(|text| (1..=max_chars).contains(&text.chars().count()))
}

fn buttons(message: &Value) -> impl Iterator<Item = &Value> {
    list(&message["components"]).iter().flat_map(|row| list(&row["components"]))
}

/// "Create Message" limits the nonce, and "Action Row" and "Button" limit the components.
fn is_valid_message(message: &Value) -> bool {
    let rows = list(&message["components"]);
    let is_valid = |button: &Value| {
        let is_unique = buttons(message).filter(|other| other["custom_id"] == button["custom_id"]).count() == 1;
        is_unique && button["type"] == 2 && has_length(&button["label"], 80) && has_length(&button["custom_id"], 100)
    };
    has_length(&message["nonce"], 25)
        && rows.len() <= 5
        && rows.iter().all(|row| row["type"] == 1 && (1..=5).contains(&list(&row["components"]).len()))
        && buttons(message).all(is_valid)
}

/// "Application Command Object" limits names and descriptions. The context 0 is a server, and 1 is the direct chat.
fn set_commands(service: &Service, commands: &[Value]) -> Response {
    let mut named = commands.iter().chain(commands.iter().flat_map(|command| list(&command["options"])));
    if !named.all(|item| has_length(&item["name"], 32) && has_length(&item["description"], 100)) {
        return invalid_form();
    }
    let names_in = |context: u32| {
        let offered = commands.iter().filter(|command| list(&command["contexts"]).contains(&json!(context)));
        offered.map(|command| string(&command["name"])).collect()
    };
    let mut record = service.record();
    (record.public_menu, record.menu) = (names_in(0), names_in(1));
    reply(200, json!(commands))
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
            let (kind, mut data) = match said.is_interaction() {
                true => ("INTERACTION_CREATE", interaction(service, number, &said)),
                false => ("MESSAGE_CREATE", message(service, number, &said)),
            };
            data["guild_id"] = json!(said.in_group.then_some("1"));
            next = Some(number + 1);
            socket.send(json!({"op": 0, "s": number + 2, "t": kind, "d": data})).await?;
        }
    }
}

/// "Interaction Object" has a `member` in a server, and a `user` in a direct chat.
fn interaction(service: &Service, number: usize, said: &Said) -> Value {
    let message = message(service, number, said);
    let mut interaction = json!({"id": message["id"], "token": "secret", "channel_id": message["channel_id"]});
    match said.in_group {
        true => interaction["member"] = json!({"user": message["author"]}),
        false => interaction["user"] = message["author"].clone(),
    }
    if let Some(post) = said.pressed {
        (interaction["type"], interaction["data"]) = (json!(3), json!({"component_type": 2, "custom_id": said.text}));
        interaction["message"] = json!({"id": snowflake(post), "timestamp": "2023-11-14T22:13:20+00:00"});
    } else {
        let mut words = said.text[1..].splitn(2, ' ');
        (interaction["type"], interaction["data"]) = (json!(2), json!({"name": words.next()}));
        interaction["data"]["options"] =
            words.map(|value| json!({"type": 3, "name": "text", "value": value})).collect();
    }
    interaction
}

fn message(service: &Service, number: usize, said: &Said) -> Value {
    let chat = if said.in_group { Kind::Discord.group().to_owned() } else { Kind::Discord.direct(said.who) };
    let attachment = |(index, file): (usize, &SentFile)| {
        let url = service.url(&format!("cdn/attachments/{number}-{index}?hm=signature"));
        json!({"filename": file.name, "content_type": file.media_type, "size": service.stated_size(file), "url": url})
    };
    let (before, words) = said.split_at_link();
    let mut message = json!({
        "content": said.link.as_ref().map_or(said.text.clone(), |url| format!("{before}[{words}]({url})")),
        "attachments": said.files.iter().enumerate().map(attachment).collect::<Value>(),
        "sticker_items": Vec::from_iter(said.has_attachment.then(|| json!({"id": "1"}))),
        "flags": if said.files.iter().any(|file| file.is_voice) { 1 << 13 } else { 0 },
    });
    // Under "Message Reference Types", a forward has its content in a snapshot, and a reply has the type 19.
    if said.is_forwarded {
        let reference = json!({"type": 1, "message_id": "999"});
        message = json!({"content": "", "message_reference": reference, "message_snapshots": [{"message": message}]});
    }
    message["type"] = json!(said.reply_to.map_or(0, |_| 19));
    if let Some(post) = said.reply_to {
        message["message_reference"] = json!({"type": 0, "message_id": snowflake(post)});
        message["referenced_message"] =
            json!({"author": {"id": "77", "bot": true}, "content": service.posted(post).text});
    }
    // Under "Public & Private Threads", a thread has the id of the message from which it was started.
    message["channel_id"] = json!(said.thread.map_or(chat, snowflake));
    message["position"] = json!(said.thread.map(|_| number));
    message["id"] = json!(number.to_string());
    message["author"] = json!({"id": Kind::Discord.user(said.who), "username": format!("{:?}", said.who)});
    message
}
