//! OpenAI's Chat Completions API, as compatible servers implement it. This file writes the request, and `ChatReply`
//! reads the reply.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{
    Dialect, GEMINI_PLACEHOLDER_SIGNATURE, PDF_NAME, chat_reply::ChatReply, data_url, images_as_message,
    post_with_bearer, string_or_parts, without_unset,
};
use crate::{
    config::Model,
    domain::{
        message::attachment::FileKind,
        run::{
            journal::{StepResult, ToolCall},
            turn::request::{Blocks, Message, Part, Reasoning, Request, ToolDefinition},
        },
    },
    models::draft::{ReplyDraft, items},
};

const KIMI_HOSTS: [&str; 3] = ["moonshot.ai", "moonshot.cn", "kimi.com"];

#[derive(Default)]
pub struct ChatCompletions(ChatReply);

/// The services that need special handling. Each is recognised by its host or by the names of its models.
#[derive(Clone, Copy, PartialEq)]
enum Service {
    DeepSeek,
    Kimi,
    Mistral,
    Gemini,
    GeminiAtOpenRouter,
    ClaudeAtOpenRouter,
    OpenAi,
    Other,
}

impl Service {
    fn of(model: &Model) -> Self {
        let (host, name) = (model.base_url.host_str().unwrap_or_default(), model.name.to_lowercase());
        // Third parties that host the same models prefix the maker's name or append a size. Such names get no family.
        let family = name.split('-').next().filter(|_| !name.contains(['/', ':']) && !name.contains("distill"));
        match family.unwrap_or_default() {
            _ if host.ends_with("openrouter.ai") && name.starts_with("anthropic/") => Self::ClaudeAtOpenRouter,
            _ if name.starts_with("google/gemini") && !host.ends_with("googleapis.com") => Self::GeminiAtOpenRouter,
            _ if name.contains("gemini") => Self::Gemini,
            family if family == "deepseek" || host.ends_with("deepseek.com") => Self::DeepSeek,
            family if family == "kimi" || KIMI_HOSTS.iter().any(|end| host.ends_with(end)) => Self::Kimi,
            family if family.ends_with("tral") || host.ends_with("mistral.ai") => Self::Mistral,
            "gpt" | "o1" | "o3" | "o4" if !name.contains("oss") => Self::OpenAi,
            _ => Self::Other,
        }
    }
}

impl Dialect for ChatCompletions {
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder {
        post_with_bearer(client, model, &["chat", "completions"], key)
    }

    fn body(&self, model: &Model, request: &Request) -> Value {
        let service = Service::of(model);
        let limit = if service == Service::OpenAi { "max_completion_tokens" } else { "max_tokens" };
        let (thinking, effort) = match request.reasoning.or(model.reasoning) {
            Some(Reasoning::Off) if service == Service::DeepSeek => (Some(json!({"type": "disabled"})), None),
            Some(Reasoning::Off) if matches!(service, Service::Gemini | Service::GeminiAtOpenRouter) => {
                (None, Some("low"))
            }
            reasoning => (None, reasoning.map(|reasoning| super::responses::effort(&model.name, reasoning))),
        };
        let is_cached = service == Service::ClaudeAtOpenRouter && request.should_cache;
        without_unset(json!({
            "model": model.name,
            "stream": true,
            // Mistral rejects this option, and reports the usage without being asked.
            "stream_options": (service != Service::Mistral).then(|| json!({"include_usage": true})),
            "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
            "messages": messages(service, request),
            limit: model.max_tokens,
            "thinking": thinking,
            "reasoning_effort": effort,
            "cache_control": is_cached.then(|| json!({"type": "ephemeral"})),
        }))
    }

    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        self.0.read(&event, draft)
    }

    fn finish(&mut self, request: &Request, draft: &mut ReplyDraft) {
        std::mem::take(&mut self.0).finish(request, draft);
    }
}

pub fn tool(ToolDefinition { name, description, schema }: &ToolDefinition) -> Value {
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
}

fn messages(service: Service, request: &Request) -> Vec<Value> {
    // The chat templates of Mistral, Gemma and others accept a user message only after an assistant message. A local
    // server may serve those models under any name.
    let roles_alternate = matches!(service, Service::Mistral | Service::Other);
    let push_user = |messages: &mut Vec<Value>, parts: &[Part]| {
        if roles_alternate && messages.last().is_some_and(|last| last["role"] == "tool" || last["role"] == "user") {
            messages.push(json!({"role": "assistant", "content": "Noted."}));
        }
        messages.push(json!({"role": "user", "content": string_or_parts(parts, user_part)}));
    };
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    for message in &request.messages {
        match message {
            Message::User(parts) => push_user(&mut messages, parts),
            Message::Assistant { text, calls, blocks } => {
                let mut message = match blocks {
                    Blocks::Intact(message) => message.clone(),
                    Blocks::Stale(original) => with_unbound_reasoning(portable_message(service, text, calls), original),
                    Blocks::Absent => portable_message(service, text, calls),
                };
                // DeepSeek and Kimi require some text under this key, even if there was no reasoning.
                if let (Service::DeepSeek | Service::Kimi, Value::Object(fields)) = (service, &mut message)
                    && fields.get("reasoning_content").and_then(Value::as_str).is_none_or(str::is_empty)
                {
                    fields.insert("reasoning_content".to_owned(), " ".into());
                }
                messages.push(message);
            }
            Message::Results(results) => {
                for result in results {
                    messages.push(json!({"role": "tool", "tool_call_id": result.id, "content": result.text}));
                }
                if let Some(parts) = images_as_message(results) {
                    push_user(&mut messages, &parts);
                }
            }
        }
    }
    messages
}

fn user_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::File { attachment, content } if attachment.kind() == FileKind::Pdf => {
            json!({"type": "file", "file": {"filename": PDF_NAME, "file_data": data_url(attachment, content)}})
        }
        Part::File { attachment, content } => {
            json!({"type": "image_url", "image_url": {"url": data_url(attachment, content)}})
        }
    }
}

/// Builds an assistant message from only its text and calls, for when the original blocks cannot be sent.
fn portable_message(service: Service, text: &str, calls: &[ToolCall]) -> Value {
    let mut message = json!({"role": "assistant", "content": text});
    let Some(first) = calls.first() else { return message };
    message["tool_calls"] = calls.iter().map(portable_call).collect();
    match service {
        Service::Gemini => {
            message["tool_calls"][0]["extra_content"] =
                json!({"google": {"thought_signature": GEMINI_PLACEHOLDER_SIGNATURE}});
        }
        Service::GeminiAtOpenRouter => {
            let (id, data) = (&first.id, GEMINI_PLACEHOLDER_SIGNATURE);
            message["reasoning_details"] =
                json!([{"type": "reasoning.encrypted", "id": id, "data": data, "format": "google-gemini-v1"}]);
        }
        // Mistral's older models accept text or calls in a message, but not both.
        Service::Mistral => message["content"] = "".into(),
        _ => {}
    }
    message
}

/// Copies plain-text reasoning from `original` into `message`. Such reasoning is not bound to the conversation before
/// it, and DeepSeek and Kimi require it to be sent back.
fn with_unbound_reasoning(mut message: Value, original: &Value) -> Value {
    let details = items(&original["reasoning_details"]);
    let is_unbound = |detail: &Value| detail["type"] == "reasoning.text" && detail["signature"].is_null();
    if details.iter().all(is_unbound) {
        for key in ["reasoning_content", "reasoning", "reasoning_details"] {
            if let Some(reasoning) = original.get(key).filter(|_| message.get(key).is_none()) {
                message[key] = reasoning.clone();
            }
        }
    }
    message
}

fn portable_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}
