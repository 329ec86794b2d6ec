//! A scripted ntfy server and a scripted webhook receiver.

use super::*;

pub async fn ntfy(service: &Service, call: Call) -> Response {
    let cached = |(posted, number): (&Posted, usize)| json!({"id": format!("id{number}"), "event": "message", "tags": [posted.key]});
    match call.path()[..] {
        _ if !call.is_authorized("Bearer") => reply(401, json!({"code": 40101, "error": "unauthorized"})),
        [_, "json"] => service
            .record()
            .posted
            .iter()
            .zip(0..)
            .map(|entry| format!("{}\n", cached(entry)))
            .collect::<String>()
            .into_response(),
        [topic] => {
            let posted = Posted {
                address: topic.to_owned(),
                text: String::from_utf8(call.raw.to_vec()).unwrap(),
                key: call.query.get("tags").cloned(),
                request: json!(call.query),
                ..Posted::default()
            };
            service.post(posted, false, |number| json!({"id": format!("id{number}")}), limited_by_header()).await
        }
        _ => reply(404, json!({"code": 40401, "error": "page not found"})),
    }
}

pub async fn webhook(service: &Service, call: Call) -> Response {
    if call.path() != [TOKEN] {
        return reply(404, Value::Null);
    }
    let posted = Posted {
        address: String::new(),
        text: string(&call.body["text"]),
        key: Some(string(&call.body["id"])),
        request: call.body,
        ..Posted::default()
    };
    service.post(posted, false, |_| Value::Null, limited_by_header()).await
}
