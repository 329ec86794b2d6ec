//! A scripted ntfy server and a scripted webhook receiver.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

pub async fn ntfy(service: &Service, call: Call) -> Response {
    let cached = |(posted, number): (&Posted, usize)| json!({"id": format!("id{number}"), "event": "message", "tags": [posted.key]});
    let name = call.query.get("filename");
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
        // The errors are from `server/errors.go` in binwiederhier/ntfy.
        [_] if name.is_some() && service.record().forbids_files => {
            reply(400, json!({"code": 40014, "error": "invalid request: attachments not allowed"}))
        }
        [_] if name.is_some() && service.is_too_large(call.raw.len()) => {
            reply(413, json!({"code": 41301, "error": "attachment too large, or bandwidth limit reached"}))
        }
        [topic] => {
            let posted = Posted {
                address: topic.to_owned(),
                text: name.map_or_else(|| String::from_utf8(call.raw.to_vec()).unwrap(), |_| String::new()),
                files: Vec::from_iter(name.map(|name| (name.clone(), call.raw.to_vec()))),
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
    let file = |file: &Value| (string(&file["name"]), BASE64_STANDARD.decode(string(&file["content"])).unwrap());
    let files: Vec<_> = list(&call.body["files"]).iter().map(file).collect();
    if files.iter().any(|(_, content)| service.is_too_large(content.len())) {
        return reply(413, Value::Null);
    }
    let posted = Posted {
        files,
        address: String::new(),
        text: string(&call.body["text"]),
        key: Some(string(&call.body["id"])),
        request: call.body,
        ..Posted::default()
    };
    service.post(posted, false, |_| Value::Null, limited_by_header()).await
}
