//! Ollama's native chat API. Unlike Ollama's OpenAI-compatible API, it lets a request set the size of the window.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Dialect, base64, chat, images_as_message, join_parts, post_with_bearer, token_count, without_unset};
use crate::{
    config::Model,
    domain::{
        budget::spend::Tokens,
        run::{
            journal::{StepResult, ToolCall},
            turn::request::{Blocks, Message, Part, Reasoning, Request, ToolResult},
        },
    },
    models::{
        draft::{ReplyDraft, items, text},
        events::Framing,
    },
};

#[derive(Default)]
pub struct Ollama {
    thinking: String,
    calls: Vec<Value>,
}

impl Dialect for Ollama {
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder {
        post_with_bearer(client, model, &["api", "chat"], key)
    }

    fn body(&self, model: &Model, request: &Request) -> Value {
        let think = |reasoning| if reasoning == Reasoning::Off { json!(false) } else { json!(reasoning) };
        let system = json!({"role": "system", "content": request.system});
        without_unset(json!({
            "model": model.name,
            "stream": true,
            // By default Ollama uses a window of 4,096 tokens, and silently drops whatever does not fit.
            "options": without_unset(json!({"num_ctx": model.context_tokens, "num_predict": model.max_tokens})),
            "truncate": false,
            "shift": false,
            "think": request.reasoning.or(model.reasoning).map(think),
            "tools": request.tools.iter().map(chat::tool).collect::<Vec<_>>(),
            "messages": ([system].into_iter().chain(request.messages.iter().flat_map(messages))).collect::<Vec<_>>(),
        }))
    }

    fn framing(&self) -> Framing {
        Framing::JsonLines
    }

    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let message = &event["message"];
        draft.push_text(&message["content"]);
        self.thinking += draft.count_reasoning(&message["thinking"]);
        self.calls.extend(items(&message["tool_calls"]).iter().map(|call| draft.count_value(call)));
        if event["done"] == true {
            draft.is_finished = true;
            draft.reply.set_finish_reason(text(&event["done_reason"]));
            let [input, output] = ["prompt_eval_count", "eval_count"].map(|key| token_count(&event[key]));
            draft.tokens = Tokens { input, output, ..Tokens::default() };
        }
        Ok(())
    }

    fn finish(&mut self, _: &Request, draft: &mut ReplyDraft) {
        let call = |call: &Value| ToolCall {
            id: text(&call["id"]).to_owned(),
            name: text(&call["function"]["name"]).to_owned(),
            arguments: Some(call["function"]["arguments"].clone())
                .filter(|given| !given.is_null())
                .unwrap_or(json!({})),
        };
        let reply = &mut draft.reply;
        reply.calls = self.calls.iter().map(call).collect();
        let thinking = Some(&self.thinking).filter(|thinking| !thinking.is_empty());
        let message =
            json!({"role": "assistant", "content": reply.text, "thinking": thinking, "tool_calls": self.calls});
        reply.blocks = reply.calls.iter().all(|call| call.arguments.is_object()).then(|| without_unset(message));
    }
}

fn messages(message: &Message) -> Vec<Value> {
    match message {
        Message::User(parts) => {
            let image = |part: &Part| if let Part::File { content, .. } = part { Some(base64(content)) } else { None };
            let images: Vec<_> = parts.iter().filter_map(image).collect();
            vec![without_unset(json!({"role": "user", "content": join_parts(parts), "images": images}))]
        }
        Message::Assistant { blocks: Blocks::Intact(message), .. } => vec![message.clone()],
        Message::Assistant { text, calls, blocks } => {
            let calls: Vec<_> = calls.iter().map(portable_call).collect();
            // Ollama's thinking is plain text without a signature, so it can be sent back even from stale blocks.
            let thinking = if let Blocks::Stale(original) = blocks { original.get("thinking") } else { None };
            vec![without_unset(
                json!({"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls}),
            )]
        }
        Message::Results(results) => {
            // Many chat templates show images only in a user's message.
            let images = images_as_message(results).into_iter().flat_map(|parts| messages(&Message::User(parts)));
            results.iter().map(tool_result).chain(images).collect()
        }
    }
}

fn portable_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({"id": id, "function": {"name": name, "arguments": arguments}})
}

fn tool_result(ToolResult { id, name, text, .. }: &ToolResult) -> Value {
    json!({"role": "tool", "content": text, "tool_name": name, "tool_call_id": id})
}
