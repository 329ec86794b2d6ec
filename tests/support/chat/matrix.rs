//! A scripted Matrix homeserver. The names in quotes are headings in the Client-Server API.

use axum::response::Redirect;

use super::*;

/// The maximum number of events in a sync's timeline. A timeline that omits earlier events is marked as limited.
const TIMELINE: usize = 2;

pub async fn answer(service: &Service, call: Call) -> Response {
    let error = |status, code, error| reply(status, json!({"errcode": code, "error": error}));
    let (body, token) = (&call.body, |name: &str| call.query.get(name).map(|token| token.parse::<usize>().unwrap()));
    match call.path()[3..] {
        // A download may be redirected to another host, which must not learn the token ("Content repository").
        [id] if call.path[0] == "cdn" && !call.has_token() => service.serve_file(id).await,
        _ if !call.is_authorized("Bearer") => error(401, "M_UNKNOWN_TOKEN", "Invalid access token passed."),
        ["media", "download", "x", id] => Redirect::temporary(&format!("/cdn/media/x/{id}")).into_response(),
        ["media", "config"] => reply(200, json!({"m.upload.size": service.record().max_file_bytes})),
        // Synapse's `SynapseRequest::handleContentChunk` cuts the connection, which a proxy reports like this.
        ["upload"] if service.is_too_large(call.raw.len()) || service.fails_upload() => reply(502, Value::Null),
        ["upload"] if service.record().forbids_files => error(403, "M_FORBIDDEN", "Cannot upload this content"),
        ["upload"] if call.path[1] == "media" => reply(
            200,
            json!({"content_uri": format!("mxc://x/{}", service.keep_upload(&call.query["filename"], &call.raw))}),
        ),
        ["rooms", _, "event", id] if let Some(post) = id.strip_prefix("$sent") => {
            reply(200, json!({"sender": "@bot:x", "content": service.posted(post.parse().unwrap()).request}))
        }
        ["account", "whoami"] => reply(200, json!({"user_id": "@bot:x", "device_id": "D"})),
        ["rooms", "!404:x", ..] => error(403, "M_FORBIDDEN", "User not in room"),
        ["rooms", _, "send", ..] if body["m.relates_to"]["event_id"] == "$404" => {
            error(400, "M_UNKNOWN", "Can't send relation to unknown event")
        }
        // A server returns this error for content that it rejects (Client-Server API, "Standard error response").
        ["rooms", _, "send", ..] if !body["formatted_body"].is_null() && service.record().refuses_markup => {
            error(400, "M_BAD_JSON", "Content is not valid")
        }
        ["rooms", room, "send", "m.room.message", key] => {
            let address =
                body["m.relates_to"]["event_id"].as_str().map_or(room.to_owned(), |root| format!("{room}/{root}"));
            let mut posted = Posted { address, key: Some(key.to_owned()), request: body.clone(), ..Posted::default() };
            match body["url"].as_str().and_then(|url| url.strip_prefix("mxc://x/")?.parse::<usize>().ok()) {
                Some(upload) => posted.files.push((string(&body["body"]), service.record().uploads[upload].1.clone())),
                None => posted.text = string(&body["body"]),
            }
            let limited = reply(429, json!({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 300_000}));
            service.post(posted, true, |number| json!({"event_id": format!("$sent{number}")}), limited).await
        }
        ["rooms", room, "typing", "@bot:x"] => {
            service.record().typing.push(room.to_owned());
            reply(200, json!({}))
        }
        ["rooms", room, "members"] => {
            reply(200, json!({"chunk": vec![json!({}); if room == Kind::Matrix.group() { 3 } else { 2 }]}))
        }
        ["rooms", room, "messages"] => {
            let gap = service
                .said_from(token("from").unwrap())
                .into_iter()
                .take_while(|(number, _)| Some(*number) < token("to"));
            reply(
                200,
                json!({"chunk": gap.filter(|(_, said)| room_of(said) == room).map(|said| event(service, said)).collect::<Vec<_>>()}),
            )
        }
        ["sync"] if let Some(refusal) = service.refusal_to_listen() => refusal,
        ["sync"] => match token("since") {
            None => reply(200, sync(service, service.said_from(0))),
            Some(since) => {
                service.record().connections += 1;
                service
                    .news(since)
                    .await
                    .map_or_else(|| reply(502, Value::Null), |news| reply(200, sync(service, news)))
            }
        },
        _ => error(404, "M_UNRECOGNIZED", "Unrecognized request"),
    }
}

fn sync(service: &Service, news: Vec<(usize, Said)>) -> Value {
    let mut sync = json!({"next_batch": news.last().map_or(0, |(number, _)| number + 1).to_string()});
    for room in news.iter().map(|(_, said)| room_of(said)) {
        let mut all: Vec<_> = news.iter().filter(|(_, said)| room_of(said) == room).cloned().collect();
        let latest = all.split_off(all.len().saturating_sub(TIMELINE));
        let (prev_batch, events) =
            (latest[0].0.to_string(), latest.into_iter().map(|said| event(service, said)).collect::<Vec<_>>());
        sync["rooms"]["join"][room] =
            json!({"timeline": {"limited": !all.is_empty(), "prev_batch": prev_batch, "events": events}});
    }
    sync
}

fn room_of(said: &Said) -> String {
    if said.in_group { Kind::Matrix.group().to_owned() } else { Kind::Matrix.direct(said.who) }
}

fn event(service: &Service, (number, said): (usize, Said)) -> Value {
    let mut content = json!({"msgtype": if said.has_attachment { "m.location" } else { "m.text" }, "body": said.text});
    if let Some(file) = said.files.first() {
        let kind = file.media_type.split('/').next().filter(|kind| ["image", "audio", "video"].contains(kind));
        content["msgtype"] = json!(format!("m.{}", kind.unwrap_or("file")));
        content["url"] = json!(format!("mxc://x/{number}-0"));
        content["info"] = json!({"mimetype": file.media_type, "size": service.stated_size(file)});
        // Under "Media captions", the body is the file's name unless `filename` differs from it. MSC3245 has the
        // mark and the body of a voice note.
        if file.is_voice {
            (content["body"], content["org.matrix.msc3245.voice"]) = (json!("Voice message"), json!({}));
        } else {
            content[if said.text.is_empty() { "body" } else { "filename" }] = json!(file.name);
        }
    }
    if let Some(url) = &said.link {
        let (before, words) = said.split_at_link();
        content["format"] = json!("org.matrix.custom.html");
        content["formatted_body"] = json!(format!("{before}<a href=\"{url}\">{words}</a>"));
    }
    // Under "Fallback for unthreaded clients", a message in a thread also names a message that it does not reply to.
    if let Some(root) = said.thread {
        let (root, is_falling_back) = (format!("$sent{root}"), said.reply_to.is_none());
        content["m.relates_to"] = json!({"rel_type": "m.thread", "event_id": root, "is_falling_back": is_falling_back});
        content["m.relates_to"]["m.in_reply_to"] =
            json!({"event_id": format!("$sent{}", service.record().posted.len() - 1)});
    }
    // Under "Rich replies", apps from before version 1.13 put a copy of the original before the reply.
    if let Some(post) = said.reply_to {
        content["m.relates_to"]["m.in_reply_to"] = json!({"event_id": format!("$sent{post}")});
        let copy = service.posted(post).text.replace('\n', "\n> ");
        content["body"] = json!(format!("> <@bot:x> {copy}\n\n{}", string(&content["body"])));
    }
    // An event's content may have any extra keys, which the server passes on (Client-Server API, "Events").
    content["org.example.nested"] = (0..said.nesting).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    json!({"type": "m.room.message", "event_id": format!("$said{number}"), "sender": Kind::Matrix.user(said.who), "content": content})
}
