//! A scripted version of Anthropic's Messages API, which binds each thinking block to everything that came before it.

use super::{
    Dialect, End, Reply, Request, Value, check_pairs, has_a_plain_root, is_plain_name, json, list, named_event,
    require, signature, string,
};

pub const DIALECT: Dialect = Dialect { check, read, write, content_type: "text/event-stream" };

fn text_of(content: &Value) -> String {
    string(content).to_owned() + &list(content).iter().map(|block| string(&block["text"])).collect::<String>()
}

fn read(body: &Value) -> (Vec<Value>, Vec<String>) {
    let mut messages = vec![json!({"role": "system", "content": text_of(&body["system"])})];
    for message in list(&body["messages"]) {
        let of_kind = |kind: &'static str| list(&message["content"]).iter().filter(move |block| block["type"] == kind);
        let result = |block: &Value| {
            json!({
                "role": "tool", "tool_call_id": block["tool_use_id"], "content": text_of(&block["content"])
            })
        };
        messages.extend(of_kind("tool_result").map(result));
        if of_kind("tool_result").next().is_none() {
            let calls: Vec<_> = of_kind("tool_use").collect();
            messages
                .push(json!({"role": message["role"], "content": text_of(&message["content"]), "tool_calls": calls}));
        }
    }
    (messages, list(&body["tools"]).iter().map(|tool| string(&tool["name"]).to_owned()).collect())
}

/// Returns a digest of what a thinking block is bound to if it follows these `messages`: the system prompt, the tools
/// and those messages, without their thinking blocks and cache markers.
///
/// Source: platform.claude.com/docs/en/build-with-claude/preserved-thinking/prefix-checks
fn prefix(body: &Value, messages: &[Value]) -> String {
    let bare = |blocks: &Value| -> Vec<Value> {
        let mut blocks: Vec<_> = list(blocks).iter().filter(|block| block["type"] != "thinking").cloned().collect();
        blocks.iter_mut().filter_map(Value::as_object_mut).for_each(|block| drop(block.remove("cache_control")));
        blocks
    };
    let messages: Vec<_> = messages.iter().map(|message| json!([message["role"], bare(&message["content"])])).collect();
    signature(json!([bare(&body["system"]), body["tools"], messages]))
}

fn thinking_blocks(messages: &[Value]) -> impl Iterator<Item = (usize, &Value)> {
    let blocks = messages
        .iter()
        .enumerate()
        .flat_map(|(place, message)| list(&message["content"]).iter().map(move |block| (place, block)));
    blocks.filter(|(_, block)| block["type"] == "thinking")
}

fn check(request: &Request) -> Result<(), String> {
    let (body, messages) = (&request.body, list(&request.body["messages"]));
    // Source: the `anthropic` SDK, in _client.py, message_create_params.py and tool_param.py.
    require(request.headers.contains_key("anthropic-version"), "anthropic-version: header is required")?;
    require(body["max_tokens"].is_u64(), "max_tokens: Field required")?;
    check_pairs(&read(body).0)?;
    // Source: the API's own error messages, which are quoted here.
    for tool in list(&body["tools"]) {
        let schema = &tool["input_schema"];
        require(has_a_plain_root(schema), "input_schema does not support oneOf, allOf, or anyOf at the top level")?;
        // Source: hyperdxio/hyperdx#2925.
        let has_an_older_tuple = schema.to_string().contains("\"items\":[");
        require(!has_an_older_tuple, "JSON schema is invalid. It must match JSON Schema draft 2020-12")?;
        let mut keys = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        require(
            keys.all(|key| is_plain_name(key, ".")),
            "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'",
        )?;
    }
    for message in messages {
        require(message["content"] != json!([]), "all messages must have non-empty content")?;
        for block in list(&message["content"]) {
            let is_blank = block["type"] == "text" && string(&block["text"]).trim().is_empty();
            require(!is_blank, "text content blocks must contain non-whitespace text")?;
        }
    }
    // Source: the migration guide for Sonnet 5.6.
    let is_manual = body["thinking"]["type"] == "enabled" || body["thinking"]["type"] == "disabled";
    require(!is_manual || body["model"] != super::ANTHROPIC.1, "\"thinking.type\" is not supported for this model")?;

    // Source: the page on prefix checks that `prefix` cites. Each thinking block but the first must also follow the
    // same block that it followed when it was generated.
    let mut before = None;
    for (place, block) in thinking_blocks(messages) {
        let [thought, its_prefix, its_predecessor] = string(&block["signature"]).split(' ').collect::<Vec<_>>()[..]
        else {
            return Err("Invalid `signature` in `thinking` block".to_owned());
        };
        let is_in_place = *block == messages[place]["content"][0] && its_prefix == prefix(body, &messages[..place]);
        require(
            is_in_place && before.is_none_or(|before| before == its_predecessor),
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        )?;
        before = Some(thought);
    }
    Ok(())
}

fn write(request: &Request, reply: &Reply) -> [String; 2] {
    let messages = list(&request.body["messages"]);
    let predecessor =
        thinking_blocks(messages).last().and_then(|(_, block)| string(&block["signature"]).split(' ').next());
    let thinking = reply.reasoning.iter().map(|thought| {
        let signature = format!("{thought} {} {}", prefix(&request.body, messages), predecessor.unwrap_or("none"));
        (
            json!({"type": "thinking", "thinking": "", "signature": ""}),
            json!({"type": "signature_delta", "signature": signature}),
        )
    });
    let text = (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": reply.text}));
    let calls = reply.calls.iter().map(|(id, name, arguments)| {
        let delta = json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
        (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), delta)
    });
    let block = |(index, (start, delta)): (usize, (Value, Value))| {
        named_event("content_block_start", json!({"index": index, "content_block": start}))
            + &named_event("content_block_delta", json!({"index": index, "delta": delta}))
            + &named_event("content_block_stop", json!({"index": index}))
    };
    let end = match reply.end {
        End::Good if reply.calls.is_empty() => "end_turn",
        End::Good => "tool_use",
        End::OutputLimit => "max_tokens",
        End::Refused => "refusal",
        End::Failed => "schema_enforcement_failed",
    };
    let message = json!({
        "id": format!("msg_{}", reply.number), "type": "message", "role": "assistant", "model": request.body["model"],
        "content": [], "usage": {"input_tokens": 11, "output_tokens": 1},
    });
    [
        named_event("message_start", json!({"message": message}))
            + &thinking.chain([text]).chain(calls).enumerate().map(block).collect::<String>(),
        named_event("message_delta", json!({"delta": {"stop_reason": end}, "usage": {"output_tokens": 7}}))
            + &named_event("message_stop", json!({})),
    ]
}
