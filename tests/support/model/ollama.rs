//! A scripted version of Ollama's `/api/chat`. The source files cited here are those of Ollama 0.24.

use super::{Dialect, End, Reply, Request, Value, chat, check_pairs, json, list, require};

pub const DIALECT: Dialect = Dialect { check, read: chat::read, write, content_type: "application/x-ndjson" };

fn check(request: &Request) -> Result<(), String> {
    let (body, messages) = (&request.body, list(&request.body["messages"]));
    check_pairs(messages)?;
    // Source: server/prompt.go. The real service accepts such a request, but silently drops the start of the prompt.
    let is_never_cut = body["options"]["num_ctx"].is_u64() && body["truncate"] == false;
    require(is_never_cut, "the prompt would be cut at 4,096 tokens")?;
    // Source: api/types.go, where a call's arguments and each property's schema are Go structs or maps.
    let mut calls = messages.iter().flat_map(|message| list(&message["tool_calls"]));
    require(calls.all(|call| call["function"]["arguments"].is_object()), "json: cannot unmarshal arguments")?;
    let mut properties = list(&body["tools"])
        .iter()
        .filter_map(|tool| tool["function"]["parameters"]["properties"].as_object())
        .flatten();
    require(properties.all(|(_, schema)| schema.is_object()), "json: cannot unmarshal bool into api.ToolProperty")
}

fn write(request: &Request, reply: &Reply) -> [String; 2] {
    let line = |mut fields: Value, message: Value| {
        (fields["model"], fields["message"]) = (request.body["model"].clone(), message);
        format!("{fields}\n")
    };
    let call = |(index, (id, name, arguments)): (usize, &(String, String, Value))| {
        json!({
            "id": id, "function": {"index": index, "name": name, "arguments": arguments}
        })
    };
    let calls: Vec<_> = reply.calls.iter().enumerate().map(call).collect();
    let message = json!({"role": "assistant", "content": reply.text, "thinking": reply.reasoning, "tool_calls": calls});
    let done = |reason| {
        let fields = json!({"done": true, "done_reason": reason, "prompt_eval_count": 11, "eval_count": 7});
        line(fields, json!({"role": "assistant", "content": ""}))
    };
    let end = match reply.end {
        End::Good => done("stop"),
        End::OutputLimit => done("length"),
        // Ollama has no content policy, but a proxy in front of it may have one.
        End::Refused => done("content_filter"),
        // Source: `streamResponse` in server/routes.go.
        End::Failed => format!("{}\n", json!({"error": "model runner has unexpectedly stopped"})),
    };
    [line(json!({"done": false}), message), end]
}
