//! A scripted Slack: its Web API and Socket Mode.

use super::{form::Form, *};

fn error(code: &str) -> Response {
    reply(200, json!({"ok": false, "error": code}))
}

pub async fn answer(service: &Service, call: Call) -> Response {
    let form = Form::of(&call).unwrap_or_default().fields;
    let body = &call.body;
    match call.path()[..] {
        // The address of an upload is its own authority (docs.slack.dev/messaging/working-with-files).
        ["upload", _] if service.fails_upload() => reply(500, Value::Null),
        ["upload", index] => {
            let (_, content) = &mut service.record().uploads[index.parse::<usize>().unwrap()];
            let status = if content.len() == call.raw.len() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
            *content = call.raw.to_vec();
            (status, "OK").into_response()
        }
        // A token without `files:read` is redirected to the sign-in page, or gets that page with the status 200
        // (slackapi/deno-slack-sdk#285). Here the first file of a message gets one, and the others get the other.
        ["files-pri", id] if !call.is_authorized("Bearer") || service.record().forbids_files => {
            match id.ends_with("-0") {
                true => (StatusCode::FOUND, [("location", format!("/?redir=%2Ffiles-pri%2F{id}"))]).into_response(),
                false => ([("content-type", "text/html; charset=utf-8")], "<!DOCTYPE html>Sign in").into_response(),
            }
        }
        ["files-pri", id] => service.serve_file(id).await,
        _ if !call.is_authorized("Bearer") => error("invalid_auth"),
        ["api", "chat.postMessage"] if body["channel"] == "C404" => error("channel_not_found"),
        // A message holds at most 50 blocks (docs.slack.dev/reference/block-kit/blocks). They are counted after a
        // Markdown block is expanded into one block for each heading, paragraph and so on
        // (archestra-ai/archestra#4980).
        ["api", "chat.postMessage"] if blocks(body) > if service.record().refuses_markup { 0 } else { 50 } => {
            error("invalid_blocks")
        }
        ["api", "chat.postMessage"] if !are_valid(actions(body)) => error("invalid_blocks"),
        ["api", "chat.postMessage"] if body["text"] == "" => error("no_text"),
        ["api", "chat.postMessage"] => {
            let address = [&body["channel"], &body["thread_ts"]]
                .iter()
                .filter_map(|part| part.as_str())
                .collect::<Vec<_>>()
                .join("/");
            // With blocks, `text` is shown only in notifications (docs.slack.dev/reference/methods/chat.postMessage).
            let text = string(match &body["blocks"][0] {
                Value::Null => &body["text"],
                block if block["type"] == "rich_text" => &block["elements"][0]["elements"][0]["text"],
                block => &block["text"],
            });
            let button = |element: &Value| (string(&element["text"]["text"]), string(&element["value"]));
            let buttons = actions(body).iter().map(button).collect();
            let key = Some(string(&body["metadata"]["event_payload"]["id"]));
            let taken = |number| json!({"ok": true, "ts": format!("2000000000.{number:06}")});
            service
                .post(
                    Posted { address, text, key, buttons, request: body.clone(), ..Posted::default() },
                    false,
                    taken,
                    limited_by_header(),
                )
                .await
        }
        ["api", "files.getUploadURLExternal"] => begin_upload(service, &form),
        ["api", "files.completeUploadExternal"] => complete_upload(service, &form).await,
        ["api", "conversations.open"] => {
            reply(200, json!({"ok": true, "channel": {"id": string(&body["users"]).replace('U', "D")}}))
        }
        ["api", "conversations.history"] if let Some(ts) = call.query.get("latest") => {
            reply(200, json!({"ok": true, "messages": [{"ts": if ts == "404.404" { "1.1" } else { ts }}]}))
        }
        ["api", "conversations.history"] => reply(200, json!({"ok": true, "messages": history(service, &call.query)})),
        ["api", "apps.connections.open"] => {
            service.refusal_to_listen().unwrap_or_else(|| reply(200, json!({"ok": true, "url": call.socket_url()})))
        }
        _ => error("unknown_method"),
    }
}

/// The arguments and the errors are from docs.slack.dev/reference/methods/files.getUploadURLExternal.
fn begin_upload(service: &Service, form: &Value) -> Response {
    let (Some(name), Ok(length)) = (form["filename"].as_str(), string(&form["length"]).parse()) else {
        return error("invalid_arguments");
    };
    if service.record().forbids_files {
        reply(200, json!({"ok": false, "error": "missing_scope", "needed": "files:write"}))
    } else if service.is_too_large(length) {
        error("file_upload_size_restricted")
    } else {
        let index = service.keep_upload(name, &vec![0; length]);
        let url = service.url(&format!("upload/{index}"));
        reply(200, json!({"ok": true, "upload_url": url, "file_id": format!("F{index}")}))
    }
}

/// This method takes no member's id for a chat, and its answer names no message (slackapi/bolt-js#2115).
async fn complete_upload(service: &Service, form: &Value) -> Response {
    let (channel, files) =
        (string(&form["channel_id"]), serde_json::from_str::<Value>(&string(&form["files"])).unwrap());
    if channel.starts_with('U') || channel == "C404" {
        return error("channel_not_found");
    }
    let address = form["thread_ts"].as_str().map_or(channel.replace('D', "U"), |thread| format!("{channel}/{thread}"));
    let file = service.record().uploads[string(&files[0]["id"])[1..].parse::<usize>().unwrap()].clone();
    let posted = Posted { address, files: vec![file], request: json!({"files": files}), ..Posted::default() };
    service.post(posted, false, |_| json!({"ok": true, "files": files}), limited_by_header()).await
}

fn actions(message: &Value) -> &[Value] {
    list(&message["blocks"])
        .iter()
        .find(|block| block["type"] == "actions")
        .map_or(&[], |block| list(&block["elements"]))
}

/// A block has up to 25 buttons, each with its own `action_id` and a plain label of up to 75 characters
/// (docs.slack.dev/reference/block-kit/block-elements/button-element).
fn are_valid(buttons: &[Value]) -> bool {
    let is_valid = |button: &Value| {
        let is_unique = buttons.iter().filter(|other| other["action_id"] == button["action_id"]).count() == 1;
        is_unique && button["text"]["type"] == "plain_text" && string(&button["text"]["text"]).chars().count() <= 75
    };
    buttons.len() <= 25 && buttons.iter().all(is_valid)
}

fn blocks(message: &Value) -> usize {
    let markdown = message["blocks"][0]["text"].as_str().unwrap_or_default();
    let (mut count, mut is_in_a_block, mut is_in_code) = (0, false, false);
    for line in markdown.lines() {
        let is_a_heading = line.starts_with('#') && !is_in_code;
        is_in_code ^= line.starts_with("```");
        count += usize::from(is_a_heading || !is_in_a_block && !line.is_empty());
        is_in_a_block = is_in_code || !is_a_heading && !line.is_empty();
    }
    count
}

fn history(service: &Service, query: &HashMap<String, String>) -> Vec<Value> {
    let posts = service.record().posted.clone().into_iter().zip(0..).map(|(posted, number)| {
        let metadata = Some(&posted.request["metadata"]).filter(|_| query["include_all_metadata"] == "true");
        let (channel, ts) = (posted.address.replace('U', "D"), format!("2000000000.{number:06}"));
        let mut message = json!({"type": "message", "user": "UBOT", "bot_id": "B1", "channel": channel, "ts": ts});
        (message["metadata"], message["files"]) = (json!(metadata), posted.request["files"].clone());
        message
    });
    // The bot's posts are dated after every user message, so they are hidden from a listener that catches up from a
    // message's timestamp.
    let is_a_look_up = !query["oldest"].contains('.');
    let written = service.said_from(0).into_iter().filter(|(_, said)| !said.is_interaction());
    let all = written.map(|(number, said)| event(service, number, &said)).chain(posts.filter(|_| is_a_look_up));
    let is_asked_for =
        |message: &Value| message["channel"] == query["channel"] && string(&message["ts"]) > query["oldest"];
    all.filter(is_asked_for).collect::<Vec<_>>().into_iter().rev().collect()
}

/// Serves one Socket Mode connection. Events that were sent but not acknowledged are sent again. Messages that arrived
/// while no client was connected appear only in the history.
pub async fn converse(service: &Service, mut socket: Socket) -> Option<()> {
    let (mut next, unacknowledged) = {
        let mut record = service.record();
        record.connections += 1;
        (record.said.len(), record.confirmed..record.pushed)
    };
    socket.send(json!({"type": "hello"})).await?;
    let mut news: Vec<_> = service
        .said_from(0)
        .into_iter()
        .filter(|(number, said)| unacknowledged.contains(number) && !said.is_interaction())
        .collect();
    loop {
        for (number, said) in news {
            next = next.max(number + 1);
            service.record().pushed = next;
            socket.send(envelope(service, number, &said)).await?;
        }
        news = tokio::select! {
            biased;
            ack = socket.next() => {
                let (number, mut record) = (string(&ack?["envelope_id"]).parse::<usize>().ok()?, service.record());
                match record.said[number].is_interaction() {
                    true => record.acknowledged += 1,
                    false => record.confirmed = number + 1,
                }
                Vec::new()
            }
            news = service.news(next) => news?,
        };
    }
}

/// The payloads are from docs.slack.dev/reference/interaction-payloads/block_actions-payload and
/// docs.slack.dev/interactivity/implementing-slash-commands.
fn envelope(service: &Service, number: usize, said: &Said) -> Value {
    let event = event(service, number, said);
    let (user, channel) = (&event["user"], &event["channel"]);
    let (kind, payload) = if let Some(post) = said.pressed {
        let address = service.posted(post).address;
        let message = json!({"ts": format!("2000000000.{post:06}"), "thread_ts": address.split('/').nth(1)});
        let actions = json!([{"type": "button", "value": said.text, "action_ts": event["ts"]}]);
        let (user, channel) = (json!({"id": user}), json!({"id": channel}));
        let payload =
            json!({"type": "block_actions", "user": user, "channel": channel, "message": message, "actions": actions});
        ("interactive", payload)
    } else if said.is_from_menu {
        let (text, trigger) = (&said.text[1..], format!("trigger.{number}"));
        let payload =
            json!({"command": "/tend", "text": text, "user_id": user, "channel_id": channel, "trigger_id": trigger});
        ("slash_commands", payload)
    } else {
        ("events_api", json!({"event": event}))
    };
    json!({"type": kind, "envelope_id": number.to_string(), "payload": payload})
}

fn event(service: &Service, number: usize, said: &Said) -> Value {
    let (channel, kind) =
        if said.in_group { ("C500".to_owned(), "channel") } else { (format!("D{}", said.who as u32), "im") };
    let (user, ts) = (Kind::Slack.user(said.who), format!("1700000000.{number:06}"));
    let (before, words) = said.split_at_link();
    let text = said.link.as_ref().map_or(said.text.clone(), |url| format!("{before}<{url}|{words}>"));
    let mut event =
        json!({"type": "message", "channel": channel, "channel_type": kind, "user": user, "ts": ts, "text": text});
    // The fields of a file are from docs.slack.dev/reference/objects/file-object.
    let file = |(index, file): (usize, &SentFile)| {
        json!({
            "name": file.name,
            "mimetype": file.media_type,
            "size": service.stated_size(file),
            "subtype": file.is_voice.then_some("slack_audio"),
            "url_private_download": service.url(&format!("files-pri/{number}-{index}")),
        })
    };
    let external = json!({"name": "Plan", "is_external": true, "url_private": service.url("elsewhere")});
    let files: Vec<_> =
        said.files.iter().enumerate().map(file).chain(said.has_attachment.then_some(external)).collect();
    // A shared message is an attachment, with its files inside it (NousResearch/hermes-agent#75481). Sharing is also
    // the only way to quote.
    if said.is_forwarded {
        event["attachments"] = json!([{"is_share": true, "author_id": "U103", "text": text, "files": files}]);
        event["text"] = json!("");
    } else if !files.is_empty() {
        (event["subtype"], event["files"]) = (json!("file_share"), json!(files));
    }
    if let Some(post) = said.reply_to {
        event["attachments"] = json!([{"is_share": true, "author_id": "UBOT", "text": service.posted(post).text}]);
    }
    if let Some(post) = said.thread {
        event["thread_ts"] = json!(format!("2000000000.{post:06}"));
    }
    event
}
