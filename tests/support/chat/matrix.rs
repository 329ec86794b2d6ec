//! A scripted Matrix homeserver.

use super::*;

/// The maximum number of events in a sync's timeline. A timeline that omits earlier events is marked as limited.
const TIMELINE: usize = 2;

pub async fn answer(service: &Service, call: Call) -> Response {
    let error = |status, code, error| reply(status, json!({"errcode": code, "error": error}));
    let (body, token) = (&call.body, |name: &str| call.query.get(name).map(|token| token.parse::<usize>().unwrap()));
    match call.path()[3..] {
        _ if !call.is_authorized("Bearer") => error(401, "M_UNKNOWN_TOKEN", "Invalid access token passed."),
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
            let posted = Posted {
                address,
                text: string(&body["body"]),
                key: Some(key.to_owned()),
                request: body.clone(),
                ..Posted::default()
            };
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
            reply(200, json!({"chunk": gap.filter(|(_, said)| room_of(said) == room).map(event).collect::<Vec<_>>()}))
        }
        ["sync"] if let Some(refusal) = service.refusal_to_listen() => refusal,
        ["sync"] => match token("since") {
            None => reply(200, sync(service.said_from(0))),
            Some(since) => {
                service.record().connections += 1;
                service.news(since).await.map_or_else(|| reply(502, Value::Null), |news| reply(200, sync(news)))
            }
        },
        _ => error(404, "M_UNRECOGNIZED", "Unrecognized request"),
    }
}

fn sync(news: Vec<(usize, Said)>) -> Value {
    let mut sync = json!({"next_batch": news.last().map_or(0, |(number, _)| number + 1).to_string()});
    for room in news.iter().map(|(_, said)| room_of(said)) {
        let mut all: Vec<_> = news.iter().filter(|(_, said)| room_of(said) == room).cloned().collect();
        let latest = all.split_off(all.len().saturating_sub(TIMELINE));
        let (prev_batch, events) = (latest[0].0.to_string(), latest.into_iter().map(event).collect::<Vec<_>>());
        sync["rooms"]["join"][room] =
            json!({"timeline": {"limited": !all.is_empty(), "prev_batch": prev_batch, "events": events}});
    }
    sync
}

fn room_of(said: &Said) -> String {
    if said.in_group { Kind::Matrix.group().to_owned() } else { Kind::Matrix.direct(said.who) }
}

fn event((number, said): (usize, Said)) -> Value {
    let mut content = json!({"msgtype": if said.has_attachment { "m.image" } else { "m.text" }, "body": said.text});
    // An event's content may have any extra keys, which the server passes on (Client-Server API, "Events").
    content["org.example.nested"] = (0..said.nesting).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    json!({"type": "m.room.message", "event_id": format!("$said{number}"), "sender": Kind::Matrix.user(said.who), "content": content})
}
