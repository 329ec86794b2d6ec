//! A scripted Slack: its Web API and Socket Mode.

use super::*;

pub async fn answer(service: &Service, call: Call) -> Response {
    let error = |code| reply(200, json!({"ok": false, "error": code}));
    let body = &call.body;
    match call.path()[..] {
        _ if !call.is_authorized("Bearer") => error("invalid_auth"),
        ["api", "chat.postMessage"] if body["channel"] == "C404" => error("channel_not_found"),
        // A message holds at most 50 blocks (docs.slack.dev/reference/block-kit/blocks). They are counted after a
        // Markdown block is expanded into one block for each heading, paragraph and so on
        // (archestra-ai/archestra#4980).
        ["api", "chat.postMessage"] if blocks(body) > if service.record().refuses_markup { 0 } else { 50 } => {
            error("invalid_blocks")
        }
        ["api", "chat.postMessage"] => {
            let address = [&body["channel"], &body["thread_ts"]]
                .iter()
                .filter_map(|part| part.as_str())
                .collect::<Vec<_>>()
                .join("/");
            let text = string(if body["blocks"].is_null() { &body["text"] } else { &body["blocks"][0]["text"] });
            let key = Some(string(&body["metadata"]["event_payload"]["id"]));
            let taken = |number| json!({"ok": true, "ts": format!("2000000000.{number:06}")});
            service
                .post(
                    Posted { address, text, key, request: body.clone(), ..Posted::default() },
                    false,
                    taken,
                    limited_by_header(),
                )
                .await
        }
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
        json!({"type": "message", "user": "UBOT", "bot_id": "B1", "channel": channel, "ts": ts, "metadata": metadata})
    });
    // The bot's posts are dated after every user message, so they are hidden from a listener that catches up from a
    // message's timestamp.
    let is_a_look_up = !query["oldest"].contains('.');
    let all = service.said_from(0).into_iter().map(event).chain(posts.filter(|_| is_a_look_up));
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
    let mut news: Vec<_> =
        service.said_from(0).into_iter().filter(|(number, _)| unacknowledged.contains(number)).collect();
    loop {
        for (number, said) in news {
            next = next.max(number + 1);
            service.record().pushed = next;
            socket.send(json!({"type": "events_api", "envelope_id": number.to_string(), "payload": {"event": event((number, said))}})).await?;
        }
        news = tokio::select! {
            biased;
            ack = socket.next() => {
                service.record().confirmed = string(&ack?["envelope_id"]).parse::<usize>().ok()? + 1;
                Vec::new()
            }
            news = service.news(next) => news?,
        };
    }
}

fn event((number, said): (usize, Said)) -> Value {
    let (channel, kind) =
        if said.in_group { ("C500".to_owned(), "channel") } else { (format!("D{}", said.who as u32), "im") };
    let (user, ts) = (Kind::Slack.user(said.who), format!("1700000000.{number:06}"));
    let mut event =
        json!({"type": "message", "channel": channel, "channel_type": kind, "user": user, "ts": ts, "text": said.text});
    if said.has_attachment {
        (event["subtype"], event["files"]) = (json!("file_share"), json!([{"id": "F1"}]));
    }
    event
}
