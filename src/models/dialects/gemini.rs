//! Google's `generateContent`. A reply is a list of parts, and a signature has to stay on the part that it came on.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Dialect, GEMINI_PLACEHOLDER_SIGNATURE, base64, images_as_message, token_count, without_unset};
use crate::{
    config::Model,
    domain::{
        budget::spend::Tokens,
        run::{
            journal::{StepResult, ToolCall},
            turn::{
                request::{Blocks, Message, Part, Reasoning, Request, ToolDefinition, ToolResult},
                window::BYTES_PER_TOKEN,
            },
        },
    },
    http,
    models::draft::{ReplyDraft, append, items, text},
};

#[derive(Default)]
pub struct Gemini {
    parts: Vec<Value>,
    thought_tokens: i64,
}

impl Dialect for Gemini {
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder {
        let method = format!("{}:streamGenerateContent", model.name.trim_start_matches("models/"));
        let post = client.post(http::with_path(model.base_url.clone(), &["models", &method])).query(&[("alt", "sse")]);
        key.into_iter().fold(post, |post, key| post.header("x-goog-api-key", key))
    }

    fn body(&self, model: &Model, request: &Request) -> Value {
        let tools: Vec<_> = request.tools.iter().map(tool_definition).collect();
        let thinking = request.reasoning.or(model.reasoning).map(|reasoning| thinking(&model.name, reasoning));
        without_unset(json!({
            "systemInstruction": {"parts": [{"text": request.system}]},
            "tools": (!tools.is_empty()).then(|| json!([{"functionDeclarations": tools}])),
            "contents": contents(&model.name, &request.messages),
            "generationConfig": without_unset(json!({"maxOutputTokens": model.max_tokens, "thinkingConfig": thinking})),
        }))
    }

    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let (candidate, usage) = (&event["candidates"][0], &event["usageMetadata"]);
        // A blocked prompt gets no candidate, and therefore no finish reason.
        if let Some(reason) = event["promptFeedback"]["blockReason"].as_str() {
            let message = text(&event["promptFeedback"]["blockReasonMessage"]);
            draft.reply.refusal = Some(format!("it blocked the prompt as {reason} {message}"));
        }
        draft.reply.set_finish_reason(text(&candidate["finishReason"]));
        if let Some(message) = candidate["finishMessage"].as_str() {
            draft.reply.finish_detail = message.to_owned();
        }
        if usage["promptTokenCount"].is_number() {
            self.thought_tokens = token_count(&usage["thoughtsTokenCount"]);
            draft.tokens = Tokens {
                input: token_count(&usage["promptTokenCount"]),
                cached: token_count(&usage["cachedContentTokenCount"]),
                cache_write: 0,
                output: token_count(&usage["candidatesTokenCount"]) + self.thought_tokens,
            };
        }
        for part in items(&candidate["content"]["parts"]).iter().filter(|part| part.is_object()) {
            let is_thought = part["thought"] == true;
            match is_thought {
                true => drop(draft.count_reasoning(&part["text"])),
                false => draft.push_text(&part["text"]),
            }
            let is_continued = |last: &&mut Value| is_unsigned_text(last) && (last["thought"] == true) == is_thought;
            match self.parts.last_mut().filter(is_continued) {
                Some(last) if is_unsigned_text(part) => append(last, "text", text(&part["text"])),
                _ if is_unsigned_text(part) && part["text"] == "" => {}
                _ => self.parts.push(draft.count_value(part)),
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &Request, draft: &mut ReplyDraft) {
        let call = |call: &Value| ToolCall {
            id: text(&call["id"]).to_owned(),
            name: text(&call["name"]).to_owned(),
            arguments: call.get("args").filter(|arguments| !arguments.is_null()).cloned().unwrap_or(json!({})),
        };
        draft.reply.calls = self.parts.iter().filter_map(|part| part.get("functionCall")).map(call).collect();
        if self.parts.iter().any(|part| part.get("thoughtSignature").is_some()) {
            draft.reply.reasoning_bytes = self.thought_tokens as usize * BYTES_PER_TOKEN;
        }
        draft.reply.blocks = Some(std::mem::take(&mut self.parts).into());
    }
}

fn is_unsigned_text(part: &Value) -> bool {
    part["text"].is_string() && part.get("thoughtSignature").is_none() && part.get("functionCall").is_none()
}

fn user_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"text": text}),
        Part::File { attachment, content } => {
            json!({"inlineData": {"mimeType": attachment.media_type, "data": base64(content)}})
        }
    }
}

fn contents(model: &str, messages: &[Message]) -> Vec<Value> {
    // Gemini 3 takes images inside a result, and rejects them beside one. Gemini 2 needs them in a separate message.
    let nests_images = !model.contains("gemini-2");
    let mut contents: Vec<Value> = Vec::new();
    for message in messages {
        let (role, parts): (_, Vec<_>) = match message {
            Message::User(parts) => ("user", parts.iter().map(user_part).collect()),
            Message::Assistant { blocks: Blocks::Intact(parts), .. } => ("model", items(parts).to_vec()),
            Message::Assistant { text, calls, .. } => ("model", portable_parts(text, calls)),
            Message::Results(results) => {
                // A result carries an id only if its call has one.
                let before = contents.last().map_or(&[][..], |before| items(&before["parts"]));
                let calls = before.iter().filter_map(|part| part.get("functionCall"));
                let response = |(call, ToolResult { name, text, images, .. }): (&Value, &ToolResult)| {
                    let images = images.iter().filter(|image| nests_images && matches!(image, Part::File { .. }));
                    let parts: Vec<_> = images.map(user_part).collect();
                    let response =
                        json!({"id": call["id"], "name": name, "response": {"output": text}, "parts": parts});
                    json!({"functionResponse": without_unset(response)})
                };
                ("user", calls.zip(results).map(response).collect())
            }
        };
        contents.push(json!({"role": role, "parts": parts}));
        if let Message::Results(results) = message
            && let Some(parts) = images_as_message(results).filter(|_| !nests_images)
        {
            contents.push(json!({"role": "user", "parts": parts.iter().map(user_part).collect::<Vec<_>>()}));
        }
    }
    contents
}

/// Builds a reply's parts from only its text and calls, for when the original parts cannot be sent.
fn portable_parts(text: &str, calls: &[ToolCall]) -> Vec<Value> {
    let call = |(place, ToolCall { name, arguments, .. }): (usize, &ToolCall)| {
        let signature = (place == 0).then_some(GEMINI_PLACEHOLDER_SIGNATURE);
        without_unset(json!({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": signature}))
    };
    let said = (!text.is_empty()).then(|| json!({"text": text}));
    said.into_iter().chain(calls.iter().enumerate().map(call)).collect()
}

/// Returns the `thinkingConfig`. Gemini 2 accepts only a token budget, and later versions accept only a level. Only 2.5
/// Flash can turn thinking off.
fn thinking(name: &str, reasoning: Reasoning) -> Value {
    let (budget, level) = match reasoning {
        Reasoning::Off => (if name.contains("flash") { 0 } else { 128 }, "LOW"),
        Reasoning::Low => (2048, "LOW"),
        Reasoning::Medium => (8192, if name.contains("gemini-3-pro") { "HIGH" } else { "MEDIUM" }),
        Reasoning::High => (24_576, "HIGH"),
    };
    if name.contains("gemini-2") { json!({"thinkingBudget": budget}) } else { json!({"thinkingLevel": level}) }
}

fn tool_definition(ToolDefinition { name, description, schema }: &ToolDefinition) -> Value {
    json!({"name": name, "description": description, "parametersJsonSchema": schema})
}
