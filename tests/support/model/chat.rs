//! A scripted Chat Completions API. The model's name selects the service whose rules apply.

use super::{
    DEEPSEEK, Dialect, End, GOOGLE_COMPATIBLE, GROQ, KIMI, LOCAL_MISTRAL, MISTRAL, OPENAI, OPENROUTER, Provider, Reply,
    Request, Value, check_pairs, current_turn, data, gemini, has_a_plain_root, is_plain_name, json, list, require,
    string,
};

pub const DIALECT: Dialect = Dialect { check, read, write, content_type: "text/event-stream" };

fn is(request: &Request, Provider(_, name): Provider) -> bool {
    request.body["model"] == name
}

pub fn read(body: &Value) -> (Vec<Value>, Vec<String>) {
    let tools = list(&body["tools"]).iter().map(|tool| string(&tool["function"]["name"]).to_owned());
    (list(&body["messages"]).to_vec(), tools.collect())
}

fn check(request: &Request) -> Result<(), String> {
    let (body, messages) = (&request.body, list(&request.body["messages"]));
    let replies = || messages.iter().filter(|message| message["role"] == "assistant");
    let calls = || replies().flat_map(|message| list(&message["tool_calls"]));
    check_pairs(messages)?;
    // Source: the `openai` SDK, in shared_params/function_definition.py, and OpenAI's error for such a schema.
    for function in list(&body["tools"]).iter().map(|tool| &tool["function"]) {
        require(is_plain_name(string(&function["name"]), ""), "Invalid 'tools[].function.name'")?;
        require(has_a_plain_root(&function["parameters"]), "schema must have type 'object' at the top level")?;
    }
    // llama.cpp (common/chat.cpp) and vLLM (entrypoints/chat_utils.py) parse a call's arguments for the model's
    // template.
    let is_an_object =
        |call: &Value| string(&call["function"]["arguments"]).parse().is_ok_and(|json: Value| json.is_object());
    require(calls().all(is_an_object), "Failed to parse tool call arguments as JSON")?;

    if is(request, OPENAI) {
        // Source: BerriAI/litellm#34569.
        require(body["tools"].is_null(), "Function tools are not supported for this model; use /v1/responses")?;
    } else if is(request, DEEPSEEK) || is(request, KIMI) {
        // Source: api-docs.deepseek.com/guides/thinking_mode. For Kimi and for empty reasoning text, see
        // NousResearch/hermes-agent#18263.
        let is_whole = |reply: &Value| reply["tool_calls"].is_null() || !string(&reply["reasoning_content"]).is_empty();
        require(replies().all(is_whole), "The `reasoning_content` in the thinking mode must be passed back")?;
    } else if is(request, GROQ) {
        // Source: the `groq` SDK, in chat_completion_assistant_message_param.py. Cerebras's SDK has the same keys.
        check_keys(replies(), &["role", "content", "name", "tool_calls", "reasoning"])?;
    } else if is(request, MISTRAL) {
        // Source: the `mistralai` SDK, in assistantmessage.py and chatcompletionstreamrequest.py.
        check_keys(replies(), &["role", "content", "tool_calls"])?;
        check_keys([body].into_iter(), &["model", "stream", "tools", "messages", "max_tokens", "reasoning_effort"])?;
        // Source: `mistral-common`, in protocol/instruct/validator.py.
        let is_nine = |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        require(
            calls().all(|call| is_nine(string(&call["id"]))),
            "Tool call id must be a-z, A-Z, 0-9, with a length of 9",
        )?;
        // Source: datapizza-labs/datapizza-ai#98.
        let is_out_of_order = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
        require(!messages.windows(2).any(is_out_of_order), "Unexpected role 'user' after role 'tool'")?;
    } else if is(request, LOCAL_MISTRAL) {
        // Source: ggml-org/llama.cpp#19851. The model's template skips tool calls and their results in this check.
        let spoken =
            messages.iter().skip(1).filter(|message| message["role"] != "tool" && message["tool_calls"].is_null());
        let alternates =
            spoken.zip(["user", "assistant"].iter().cycle()).all(|(message, role)| message["role"] == *role);
        require(alternates, "Jinja Exception: conversation roles must alternate")?;
    } else if is(request, OPENROUTER) {
        // Source: the `openrouter` SDK, in reasoningdetailencrypted.py.
        current_turn(messages).try_for_each(|reply| {
            let encrypted =
                list(&reply["reasoning_details"]).iter().find(|detail| detail["type"] == "reasoning.encrypted");
            gemini::check_signature(encrypted.map_or(&Value::Null, |detail| &detail["data"]))
        })?;
    } else if is(request, GOOGLE_COMPATIBLE) {
        // Source: earendil-works/pi#3234.
        current_turn(messages).try_for_each(|reply| {
            gemini::check_signature(&reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"])
        })?;
    }
    Ok(())
}

fn check_keys<'a>(objects: impl Iterator<Item = &'a Value>, known: &[&str]) -> Result<(), String> {
    let mut keys = objects.filter_map(Value::as_object).flat_map(|object| object.keys());
    keys.try_for_each(|key| require(known.contains(&key.as_str()), format!("property '{key}' is unsupported")))
}

fn write(request: &Request, reply: &Reply) -> [String; 2] {
    let chunk = |choices: Value, usage: Value| {
        let model = &request.body["model"];
        data(json!({
            "id": "c", "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices, "usage": usage
        }))
    };
    let delta = |delta: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]), Value::Null);
    let signature = reply.reasoning.as_deref().map(gemini::sign);

    let mut deltas = vec![json!({"role": "assistant"})];
    for piece in reply.reasoning.iter().flat_map(|reasoning| [&reasoning[..4], &reasoning[4..]]) {
        deltas.push(match () {
            () if is(request, GOOGLE_COMPATIBLE) => json!({}),
            () if is(request, GROQ) => json!({"reasoning": piece, "channel": "analysis"}),
            () if is(request, MISTRAL) => json!({
                "content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]
            }),
            () if is(request, OPENROUTER) => {
                json!({
                    "reasoning": piece, "reasoning_details": [{"type": "reasoning.text", "text": piece, "index": 0}]
                })
            }
            () => json!({"reasoning_content": piece}),
        });
    }
    deltas.push(json!({"content": reply.text}));
    if is(request, OPENROUTER) {
        deltas.push(json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": signature, "index": 0}]}));
    } else if is(request, GOOGLE_COMPATIBLE) && reply.calls.is_empty() {
        deltas.push(json!({"extra_content": {"google": {"thought_signature": signature}}}));
    }
    for (index, (id, name, arguments)) in reply.calls.iter().enumerate() {
        let arguments = arguments.to_string();
        let call = |id: &str, arguments: &str| {
            json!({
                "id": id, "type": "function", "function": {"name": name, "arguments": arguments}
            })
        };
        let pieces = if is(request, GOOGLE_COMPATIBLE) {
            // Google sends each call in one piece, with no index (noho/dayu-agent#45).
            let mut call = call(id, &arguments);
            if index == 0 {
                call["extra_content"] = json!({"google": {"thought_signature": signature}});
            }
            vec![call]
        } else if is(request, MISTRAL) {
            // Mistral sends each call in one piece, with index 0, the default in the `mistralai` SDK's toolcall.py.
            let mut call = call(&format!("M{:05}{index:03}", reply.number), &arguments);
            call["index"] = json!(0);
            vec![call]
        } else {
            let mut first = call(id, &arguments[..1]);
            first["index"] = json!(index);
            vec![first, json!({"index": index, "function": {"arguments": arguments[1..]}})]
        };
        deltas.extend(pieces.into_iter().map(|piece| json!({"tool_calls": [piece]})));
    }

    let end = match reply.end {
        End::Good if reply.calls.is_empty() || is(request, GOOGLE_COMPATIBLE) => "stop",
        End::Good => "tool_calls",
        End::OutputLimit => "length",
        End::Refused => "content_filter",
        End::Failed => "error",
    };
    let usage = json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18});
    let end = chunk(json!([{"index": 0, "delta": {}, "finish_reason": end}]), Value::Null);
    [deltas.into_iter().map(delta).collect(), end + &chunk(json!([]), usage) + "data: [DONE]\n\n"]
}
