//! A scripted version of Google's `streamGenerateContent` API.

use super::{
    Dialect, End, PLAIN, Reply, Request, Value, check_pairs, current_turn, data, is_plain_name, json, list, require,
    signature, string,
};

pub const DIALECT: Dialect = Dialect { check, read, write, content_type: "text/event-stream" };

/// Returns the signature of a thought. It is valid base64, as a real signature is.
pub fn sign(thought: &str) -> String {
    format!("{thought:A<16}{}", signature(json!(thought)))
}

/// Checks that `given` is Gemini's own signature or the documented placeholder. The first call of each reply in the
/// current turn must have one of those.
///
/// Source: ai.google.dev/gemini-api/docs/generate-content/thought-signatures
pub fn check_signature(given: &Value) -> Result<(), String> {
    let given = given.as_str().ok_or("Function call is missing a thought_signature in functionCall parts.")?;
    let is_its_own = given.split_inclusive('_').next().is_some_and(|thought| given == sign(thought));
    require(is_its_own || given == "skip_thought_signature_validator", "Corrupted thought signature.")
}

fn read(body: &Value) -> (Vec<Value>, Vec<String>) {
    let text_of =
        |content: &Value| list(&content["parts"]).iter().map(|part| string(&part["text"])).collect::<String>();
    let mut messages = vec![json!({"role": "system", "content": text_of(&body["systemInstruction"])})];
    for content in list(&body["contents"]) {
        let with = |key: &'static str| list(&content["parts"]).iter().filter(move |part| part.get(key).is_some());
        let result = |part: &Value| {
            let response = &part["functionResponse"];
            json!({
                "role": "tool", "tool_call_id": [response["id"], response["name"]], "content": response["response"]["output"]
            })
        };
        let call = |part: &Value| {
            json!({
                "id": [part["functionCall"]["id"], part["functionCall"]["name"]], "signature": part["thoughtSignature"]
            })
        };
        messages.extend(with("functionResponse").map(result));
        if with("functionResponse").next().is_none() {
            let role = if content["role"] == "model" { "assistant" } else { "user" };
            let calls: Vec<_> = with("functionCall").map(call).collect();
            messages.push(json!({"role": role, "content": text_of(content), "tool_calls": calls}));
        }
    }
    let tools = list(&body["tools"][0]["functionDeclarations"]).iter().map(|tool| string(&tool["name"]).to_owned());
    (messages, tools.collect())
}

fn check(request: &Request) -> Result<(), String> {
    let (contents, (messages, tools)) = (list(&request.body["contents"]), read(&request.body));
    check_pairs(&messages)?;
    // Source: the `google-genai` SDK, in models.py for the URL and in types.py for `FunctionDeclaration`.
    require(request.path.ends_with("?alt=sse"), "without alt=sse, the answer is one JSON array")?;
    let is_valid =
        |name: &String| is_plain_name(name, ".:") && name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    require(tools.iter().all(is_valid), "Invalid function name. Must start with a letter or an underscore.")?;
    // Source: the page on thought signatures, and the API's own error messages, which are quoted here.
    let count =
        |content: &Value, key: &str| list(&content["parts"]).iter().filter(|part| part.get(key).is_some()).count();
    for pair in contents.windows(2) {
        let is_equal = count(&pair[0], "functionCall") == count(&pair[1], "functionResponse");
        require(is_equal, "the number of function response parts must equal the number of function call parts")?;
        let follows_the_user = count(&pair[1], "functionCall") == 0 || pair[0]["role"] == "user";
        require(follows_the_user, "function call turn must come immediately after a user turn")?;
    }
    if request.path.contains(PLAIN) {
        return Ok(());
    }
    current_turn(&messages).try_for_each(|reply| check_signature(&reply["tool_calls"][0]["signature"]))
}

fn write(_: &Request, reply: &Reply) -> [String; 2] {
    let content = |parts: Value| json!({"role": "model", "parts": parts});
    let call = |(id, name, arguments): &(String, String, Value)| {
        json!({
            "functionCall": {"id": id, "name": name, "args": arguments}
        })
    };
    let mut last: Vec<_> = reply.calls.iter().map(call).collect();
    // If the reply has no call, the signature is attached to an empty text part.
    last.extend(last.is_empty().then(|| json!({"text": ""})));
    reply.reasoning.iter().for_each(|thought| last[0]["thoughtSignature"] = json!(sign(thought)));
    let end = match reply.end {
        End::Good => "STOP",
        End::OutputLimit => "MAX_TOKENS",
        End::Refused => "PROHIBITED_CONTENT",
        End::Failed => "MALFORMED_FUNCTION_CALL",
    };
    let usage =
        json!({"promptTokenCount": 11, "candidatesTokenCount": 5, "thoughtsTokenCount": 2, "totalTokenCount": 18});
    [
        data(json!({"candidates": [{"content": content(json!([{"text": reply.text}]))}]})),
        data(json!({"candidates": [{"content": content(last.into()), "finishReason": end}], "usageMetadata": usage})),
    ]
}
