//! A scripted version of OpenAI's Responses API, with `store` turned off.

use super::{
    Dialect, End, Reply, Request, Value, check_pairs, has_a_plain_root, is_plain_name, json, list, named_event,
    require, signature, string,
};

pub const DIALECT: Dialect = Dialect { check, read, write, content_type: "text/event-stream" };

fn read(body: &Value) -> (Vec<Value>, Vec<String>) {
    let mut messages = vec![json!({"role": "system", "content": body["instructions"]})];
    for item in list(&body["input"]) {
        match string(&item["type"]) {
            "reasoning" => {}
            "function_call" => match messages.last_mut().and_then(|last| last.get_mut("tool_calls")?.as_array_mut()) {
                Some(calls) => calls.push(json!({"id": item["call_id"]})),
                None => messages.push(json!({"role": "assistant", "tool_calls": [{"id": item["call_id"]}]})),
            },
            "function_call_output" => {
                messages.push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}))
            }
            _ => messages.push(json!({"role": item["role"], "content": item["content"]})),
        }
    }
    (messages, list(&body["tools"]).iter().map(|tool| string(&tool["name"]).to_owned()).collect())
}

fn check(request: &Request) -> Result<(), String> {
    let (body, input) = (&request.body, list(&request.body["input"]));
    check_pairs(&read(body).0)?;
    // Source: the `openai` SDK, in response_create_params.py. `store` is on by default, and a cache in explicit mode is
    // not used without a breakpoint. The real service accepts both, but a user of Tend wants neither.
    require(body["store"] == false, "the conversation would be stored with the provider")?;
    require(body["prompt_cache_options"]["mode"] != "explicit", "the request would not use prompt caching")?;
    // Source: the `openai` SDK, in function_tool_param.py.
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"] == "function") {
        require(tool["strict"].is_boolean() && is_plain_name(string(&tool["name"]), ""), "Invalid 'tools[]'")?;
        require(has_a_plain_root(&tool["parameters"]), "schema must have type 'object' at the top level")?;
    }
    for (place, item) in input.iter().enumerate() {
        let id = string(&item["id"]);
        let reply = id.split('_').nth(1);
        let of_its_reply = |other: &Value| string(&other["id"]).split('_').nth(1) == reply;
        if item["type"] == "reasoning" {
            // Source: vercel/ai#7543.
            require(item["encrypted_content"].is_string(), format!("Item with id '{id}' not found."))?;
            // Source: the API's `invalid_encrypted_content` error.
            let (thought, signed) = string(&item["encrypted_content"]).split_once(' ').unwrap_or_default();
            require(
                signed == signature(json!(thought)),
                format!("The encrypted content for item {id} could not be verified."),
            )?;
            // Source: the docs of OpenAI's Agents SDK, on the ids of reasoning items.
            let is_followed = input.get(place + 1).is_some_and(of_its_reply);
            require(
                is_followed,
                format!("Item '{id}' of type 'reasoning' was provided without its required following item."),
            )?;
        } else if id.ends_with("_reasoned") {
            // Source: the same page of the Agents SDK's docs.
            let has_its_reasoning = input.iter().any(|other| other["type"] == "reasoning" && of_its_reply(other));
            require(has_its_reasoning, format!("Item '{id}' was provided without its required 'reasoning' item."))?;
        }
    }
    Ok(())
}

fn write(request: &Request, reply: &Reply) -> [String; 2] {
    let id = |kind: &str, place: usize| {
        format!("{kind}_{}_{place}{}", reply.number, if reply.reasoning.is_some() { "_reasoned" } else { "" })
    };
    let is_asked_for = list(&request.body["include"]).contains(&json!("reasoning.encrypted_content"));
    let reasoning = reply.reasoning.iter().map(|thought| {
        let content = is_asked_for.then(|| format!("{thought} {}", signature(json!(thought))));
        json!({"type": "reasoning", "id": id("rs", 0), "summary": [], "encrypted_content": content})
    });
    let message = (!reply.text.is_empty()).then(|| {
        let part = match reply.end {
            End::Refused => json!({"type": "refusal", "refusal": reply.text}),
            _ => json!({"type": "output_text", "text": reply.text, "annotations": []}),
        };
        let phase = if reply.calls.is_empty() { "final_answer" } else { "commentary" };
        json!({
            "type": "message", "id": id("msg", 0), "role": "assistant", "status": "completed", "phase": phase, "content": [part]
        })
    });
    let calls = reply.calls.iter().enumerate().map(|(place, (call_id, name, arguments))| {
        json!({
            "type": "function_call", "id": id("fc", place), "call_id": call_id, "name": name, "arguments": arguments.to_string()
        })
    });
    let output: Vec<_> = reasoning.chain(message).chain(calls).collect();

    let event = |kind: &str, mut fields: Value| {
        fields["sequence_number"] = json!(0);
        named_event(&format!("response.{kind}"), fields)
    };
    let delta =
        json!({"delta": reply.text, "item_id": id("msg", 0), "output_index": 0, "content_index": 0, "logprobs": []});
    let done = |(index, item)| event("output_item.done", json!({"output_index": index, "item": item}));
    let (status, details, error) = match reply.end {
        End::Good => ("completed", None, None),
        End::Refused if !reply.text.is_empty() => ("completed", None, None),
        End::Refused => ("incomplete", Some(json!({"reason": "content_filter"})), None),
        End::OutputLimit => ("incomplete", Some(json!({"reason": "max_output_tokens"})), None),
        End::Failed => ("failed", None, Some(json!({"code": "server_error", "message": "An error occurred."}))),
    };
    let usage = json!({
        "input_tokens": 11, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 7, "output_tokens_details": {"reasoning_tokens": 2}, "total_tokens": 18,
    });
    let response = json!({
        "id": "resp_1", "object": "response", "created_at": 1, "model": request.body["model"], "status": status,
        "incomplete_details": details, "error": error, "output": output, "usage": usage,
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    });
    [
        event("output_text.delta", delta) + &output.iter().enumerate().map(done).collect::<String>(),
        event(status, json!({"response": response})),
    ]
}
