//! Anthropic's Messages API. A reply is a list of blocks, and its thinking blocks are valid only if everything before
//! them is unchanged.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Dialect, base64, result_parts, string_or_parts, token_count, without_unset};
use crate::{
    config::Model,
    domain::{
        budget::spend::Tokens,
        message::attachment::FileKind,
        run::{
            journal::{StepResult, ToolCall},
            turn::{
                json,
                request::{Blocks, Message, Part, Reasoning, Request, ToolDefinition},
                window::BYTES_PER_TOKEN,
            },
        },
    },
    http,
    models::draft::{ReplyDraft, append, items, text},
};

/// The API version to request. Later versions only remove features, and compatible servers support this one.
const VERSION: &str = "2023-06-01";
/// The API requires an output limit, and every model accepts this one.
const DEFAULT_MAX_TOKENS: usize = 32_000;
const MIN_THINKING_TOKENS: usize = 1024;

#[derive(Default)]
pub struct Anthropic {
    blocks: Vec<Block>,
    /// The latest count of each kind: fresh input, cache reads, cache writes and output.
    usage: [i64; 4],
}

struct Block {
    index: Option<u64>,
    content: Value,
    /// The JSON of a call's input that has been received so far.
    input: String,
}

impl Dialect for Anthropic {
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder {
        let post = client.post(http::with_path(model.base_url.clone(), &["messages"]));
        key.into_iter().fold(post.header("anthropic-version", VERSION), |post, key| post.header("x-api-key", key))
    }

    fn body(&self, model: &Model, request: &Request) -> Value {
        let usual_limit = DEFAULT_MAX_TOKENS.min(model.context_tokens.div_ceil(4));
        let max_tokens = model.max_tokens.map_or(usual_limit, |limit| limit as usize);
        let mut system = json!([{"type": "text", "text": request.system}]);
        let mut messages: Vec<_> = request.messages.iter().map(message).collect();
        // Other providers cache automatically. Anthropic caches only up to each marked block, and charges extra for it.
        if request.should_cache {
            let last = messages.last_mut().and_then(|last| last["content"].as_array_mut()?.last_mut());
            for block in [&mut system[0]].into_iter().chain(last) {
                block["cache_control"] = json!({"type": "ephemeral"});
            }
        }
        let (thinking, effort) = thinking(&model.name, request.reasoning.or(model.reasoning), max_tokens);
        let needs_its_thinking_back = thinking["type"] == "enabled";
        without_unset(json!({
            "model": model.name,
            "stream": true,
            "max_tokens": max_tokens,
            "system": system,
            "tools": request.tools.iter().map(tool_definition).collect::<Vec<_>>(),
            "messages": messages,
            "thinking": (!needs_its_thinking_back || open_calls_are_intact(request)).then_some(thinking),
            "output_config": effort.map(|effort| json!({"effort": effort})),
        }))
    }

    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match text(&event["type"]) {
            "message_start" => self.record_usage(&event["message"]["usage"], draft),
            "content_block_start" if event["content_block"].is_object() => {
                draft.push_text(&event["content_block"]["text"]);
                self.blocks.push(Block {
                    index,
                    content: draft.count_value(&event["content_block"]),
                    input: String::new(),
                });
            }
            "content_block_delta" => self.read_delta(index, delta, draft),
            "message_delta" => {
                draft.reply.set_finish_reason(text(&delta["stop_reason"]));
                let details = ["category", "explanation"].map(|key| text(&delta["stop_details"][key]));
                draft.reply.finish_detail = details.join(" ");
                self.record_usage(&event["usage"], draft);
            }
            "message_stop" => draft.is_finished = true,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, _: &Request, draft: &mut ReplyDraft) {
        let (reply, mut blocks) = (&mut draft.reply, Vec::new());
        let mut visible_bytes = reply.text.len();
        for Block { mut content, input, .. } in self.blocks.drain(..) {
            if content["type"] == "tool_use" {
                let is_streamed = !input.is_empty() || !content["input"].is_object();
                let arguments = if is_streamed { json::parse_arguments(&input) } else { content["input"].take() };
                content["input"] = if arguments.is_object() { arguments.clone() } else { json!({}) };
                let [id, name] = ["id", "name"].map(|key| text(&content[key]).to_owned());
                reply.calls.push(ToolCall { id, name, arguments });
                visible_bytes += input.len();
            }
            // The API can send a blank text block, but rejects one in a request.
            if content["type"] != "text" || !text(&content["text"]).trim().is_empty() {
                blocks.push(content);
            }
        }
        // Newer models hide their thinking, so its size is estimated as the part of the output that is not visible.
        if blocks.iter().any(|block| text(&block["type"]).ends_with("thinking")) {
            let hidden_bytes = (draft.tokens.output as usize * BYTES_PER_TOKEN).saturating_sub(visible_bytes);
            reply.reasoning_bytes = reply.reasoning_bytes.max(hidden_bytes);
        }
        reply.blocks = reply.calls.iter().all(|call| !call.id.is_empty()).then(|| blocks.into());
    }
}

impl Anthropic {
    fn read_delta(&mut self, index: Option<u64>, delta: &Value, draft: &mut ReplyDraft) {
        // Blocks arrive in order, so only the latest few are searched. That keeps the time linear whatever indexes are
        // sent.
        const MAX_OPEN_BLOCKS: usize = 128;
        let mut open = self.blocks.iter_mut().rev().take(MAX_OPEN_BLOCKS);
        let Some(block) = open.find(|block| block.index == index) else {
            // A delta for a block that never started is kept, so that its text is not missing from the answer.
            draft.push_text(&delta["text"]);
            let content = json!({"type": "text", "text": text(&delta["text"])});
            return self.blocks.push(Block { index, content: draft.count_value(&content), input: String::new() });
        };
        match text(&delta["type"]) {
            "text_delta" => {
                draft.push_text(&delta["text"]);
                append(&mut block.content, "text", text(&delta["text"]));
            }
            "thinking_delta" => append(&mut block.content, "thinking", draft.count_reasoning(&delta["thinking"])),
            "signature_delta" => append(&mut block.content, "signature", draft.count_text(&delta["signature"])),
            "input_json_delta" => block.input += draft.count_text(&delta["partial_json"]),
            _ => {}
        }
    }

    fn record_usage(&mut self, usage: &Value, draft: &mut ReplyDraft) {
        let keys = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
        for (latest, key) in self.usage.iter_mut().zip(keys) {
            *latest = token_count(&usage[key]).max(*latest);
        }
        let [fresh, cached, cache_write, output] = self.usage;
        draft.tokens = Tokens { input: fresh + cached + cache_write, cached, cache_write, output };
    }
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn user_block(part: &Part) -> Value {
    match part {
        Part::Text(text) => text_block(text),
        Part::File { attachment, content } => json!({
            "type": if attachment.kind() == FileKind::Pdf { "document" } else { "image" },
            "source": {"type": "base64", "media_type": attachment.media_type, "data": base64(content)},
        }),
    }
}

fn message(message: &Message) -> Value {
    let (role, content): (_, Vec<_>) = match message {
        Message::User(parts) => ("user", parts.iter().map(user_block).collect()),
        Message::Assistant { blocks: Blocks::Intact(blocks), .. } => ("assistant", items(blocks).to_vec()),
        Message::Assistant { text, calls, .. } => {
            let said = (!text.trim().is_empty()).then(|| text_block(text));
            ("assistant", said.into_iter().chain(calls.iter().map(portable_call)).collect())
        }
        Message::Results(results) => {
            let results = results.iter().map(|result| {
                let content = string_or_parts(&result_parts(result), user_block);
                json!({"type": "tool_result", "tool_use_id": result.id, "content": content})
            });
            ("user", results.collect())
        }
    };
    json!({"role": role, "content": content})
}

/// Returns whether every reply in the current run of tool calls came from this model and still has its thinking.
fn open_calls_are_intact(request: &Request) -> bool {
    let replies = request.messages.iter().rev().filter_map(|message| match message {
        Message::Assistant { calls, blocks, .. } => Some((calls, blocks)),
        _ => None,
    });
    replies.take_while(|(calls, _)| !calls.is_empty()).all(|(_, blocks)| matches!(blocks, Blocks::Intact(_)))
}

/// Returns the request's `thinking` value and its effort. Models up to 4.5 accept only a token budget, and models from
/// 4.7 on accept only an effort. From version 5 on they think by default, and most do not allow turning that off.
fn thinking(name: &str, reasoning: Option<Reasoning>, max_tokens: usize) -> (Value, Option<&'static str>) {
    let name = format!("{}-", name.replace('.', "-"));
    let is_one_of = |versions: &[&str]| versions.iter().any(|version| name.contains(version));
    match reasoning {
        None => (Value::Null, None),
        Some(Reasoning::Off) if is_one_of(&["claude-3-", "-4-"]) => (Value::Null, None),
        Some(Reasoning::Off) => (Value::Null, Some("low")),
        Some(level) if is_one_of(&["claude-3-", "-4-0-", "-4-1-", "-4-5-", "-4-2025"]) => {
            let eighths = match level {
                Reasoning::High => 6,
                Reasoning::Medium => 3,
                _ => 1,
            };
            let budget = (max_tokens / 8 * eighths).max(MIN_THINKING_TOKENS);
            (json!((budget < max_tokens).then(|| json!({"type": "enabled", "budget_tokens": budget}))), None)
        }
        Some(level) => (json!({"type": "adaptive"}), Some(level.as_str())),
    }
}

fn tool_definition(ToolDefinition { name, description, schema }: &ToolDefinition) -> Value {
    json!({"name": name, "description": description, "input_schema": schema})
}

fn portable_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": arguments})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generation_is_asked_to_think_in_the_way_that_it_takes() {
        for (name, reasoning, expected) in [
            ("claude-haiku-4-5", Reasoning::High, json!([{"type": "enabled", "budget_tokens": 24_000}, null])),
            ("claude-haiku-4-5-20251001", Reasoning::Off, json!([null, null])),
            ("claude-opus-4-7", Reasoning::Medium, json!([{"type": "adaptive"}, "medium"])),
            ("claude-opus-4-7", Reasoning::Off, json!([null, null])),
            ("claude-sonnet-5-6", Reasoning::Low, json!([{"type": "adaptive"}, "low"])),
            ("claude-sonnet-5-6", Reasoning::Off, json!([null, "low"])),
        ] {
            assert_eq!(json!(thinking(name, Some(reasoning), 32_000)), expected, "{name}");
        }
    }
}
