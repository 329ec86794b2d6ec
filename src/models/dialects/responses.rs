//! OpenAI's Responses API. Tend stores nothing with the provider, so the reasoning arrives encrypted and is sent back
//! in later requests.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Dialect, PDF_NAME, data_url, post_with_bearer, result_parts, string_or_parts, token_count, without_unset};
use crate::{
    config::Model,
    domain::{
        budget::spend::Tokens,
        message::attachment::FileKind,
        run::{
            journal::{StepResult, ToolCall},
            turn::{
                failure, json,
                request::{Blocks, Message, Part, Reasoning, Request, ToolDefinition},
                window::BYTES_PER_TOKEN,
            },
        },
    },
    models::draft::{ReplyDraft, items, text},
};

const MIN_OUTPUT_TOKENS: u32 = 16;

#[derive(Default)]
pub struct Responses {
    output: Vec<Value>,
}

impl Dialect for Responses {
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder {
        post_with_bearer(client, model, &["responses"], key)
    }

    fn body(&self, model: &Model, request: &Request) -> Value {
        // These older models reject any parameter that concerns reasoning.
        let reasons =
            !["gpt-3", "gpt-4", "chatgpt"].iter().any(|older| model.name.trim_start_matches("ft:").starts_with(older));
        let reasoning = request.reasoning.or(model.reasoning).filter(|_| reasons);
        without_unset(json!({
            "model": model.name,
            "stream": true,
            "store": false,
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "instructions": request.system,
            "tools": request.tools.iter().map(tool_definition).collect::<Vec<_>>(),
            "input": request.messages.iter().flat_map(input).collect::<Vec<_>>(),
            "max_output_tokens": model.max_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
            "reasoning": reasoning.map(|reasoning| json!({"effort": effort(&model.name, reasoning)})),
        }))
    }

    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let response = &event["response"];
        match text(&event["type"]) {
            "response.output_text.delta" => draft.push_text(&event["delta"]),
            "response.output_item.done" => self.output.push(draft.count_value(&event["item"])),
            "response.failed" if !response["error"].is_null() => return Err(failure::classify_event(response)),
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                draft.is_finished = true;
                let end = response["incomplete_details"]["reason"].as_str().or(response["status"].as_str());
                draft.reply.set_finish_reason(end.unwrap_or(kind.trim_start_matches("response.")));
                if self.output.is_empty() {
                    self.output = items(&response["output"]).iter().map(|item| draft.count_value(item)).collect();
                }
                let usage = &response["usage"];
                draft.tokens = Tokens {
                    input: token_count(&usage["input_tokens"]),
                    cached: token_count(&usage["input_tokens_details"]["cached_tokens"]),
                    cache_write: token_count(&usage["input_tokens_details"]["cache_write_tokens"]),
                    output: token_count(&usage["output_tokens"]),
                };
                let reasoning_tokens = token_count(&usage["output_tokens_details"]["reasoning_tokens"]);
                draft.reply.reasoning_bytes = reasoning_tokens as usize * BYTES_PER_TOKEN;
            }
            _ => drop(draft.count_text(&event["delta"])),
        }
        Ok(())
    }

    fn finish(&mut self, _: &Request, draft: &mut ReplyDraft) {
        let (output, reply) = (std::mem::take(&mut self.output), &mut draft.reply);
        let of_kind = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
        let call = |item: &Value| ToolCall {
            id: text(&item["call_id"]).to_owned(),
            name: text(&item["name"]).to_owned(),
            arguments: json::parse_arguments(text(&item["arguments"])),
        };
        reply.calls = of_kind("function_call").map(call).collect();
        let parts = || of_kind("message").flat_map(|message| items(&message["content"]));
        reply.refusal = parts().find(|part| part["type"] == "refusal").map(|part| text(&part["refusal"]).to_owned());

        // If there is a final answer, the model's commentary before it is left out.
        let has_final_answer = of_kind("message").any(|message| message["phase"] == "final_answer");
        let answers = of_kind("message").filter(|message| !has_final_answer || message["phase"] != "commentary");
        let answer = |message: &Value| items(&message["content"]).iter().map(|part| text(&part["text"])).collect();
        let answers: Vec<String> = answers.map(answer).collect();
        let has_every_message = !answers.is_empty() || reply.text.is_empty();
        if has_every_message {
            reply.text = answers.join("\n\n");
        }

        // Reasoning without its content cannot be sent back: the API would look it up in its store, which is turned
        // off.
        let is_whole = |item: &Value| item["encrypted_content"].is_string() || !items(&item["content"]).is_empty();
        let can_go_back = has_every_message
            && of_kind("reasoning").all(is_whole)
            && output.last().is_some_and(|last| last["type"] != "reasoning")
            && reply.calls.iter().all(|call| !call.id.is_empty());
        reply.blocks = can_go_back.then(|| output.iter().map(without_nulls).collect());
    }
}

/// Returns the API's name for a level of reasoning. Some models cannot stop reasoning and reject "none", so they get
/// the lowest effort that they accept.
pub fn effort(name: &str, reasoning: Reasoning) -> &'static str {
    let name = name.rsplit('/').next().unwrap_or_default();
    let always_reasons =
        ["o1", "o3", "o4", "gpt-5-", "gpt-oss"].iter().any(|start| format!("{name}-").starts_with(start))
            || ["-astra", "-codex", "-pro"].iter().any(|piece| name.contains(piece))
            || name.starts_with("gpt-6.") && name.contains("-sol");
    match reasoning {
        Reasoning::Off if always_reasons => "low",
        Reasoning::Off => "none",
        level => level.as_str(),
    }
}

/// Removes an item's null fields. The API rejects some nulls that it sends itself, such as the `status` of reasoning.
fn without_nulls(item: &Value) -> Value {
    item.as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

fn user_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::File { attachment, content } if attachment.kind() == FileKind::Pdf => {
            json!({"type": "input_file", "filename": PDF_NAME, "file_data": data_url(attachment, content)})
        }
        Part::File { attachment, content } => {
            json!({"type": "input_image", "image_url": data_url(attachment, content), "detail": "auto"})
        }
    }
}

fn input(message: &Message) -> Vec<Value> {
    match message {
        Message::User(parts) => vec![json!({"role": "user", "content": string_or_parts(parts, user_part)})],
        Message::Assistant { blocks: Blocks::Intact(output), .. } => items(output).to_vec(),
        // The API requires an item with an id to be preceded by its reasoning, so these items are sent without ids.
        Message::Assistant { text, calls, blocks } => {
            let originals = if let Blocks::Stale(output) = blocks { items(output) } else { &[] };
            // The phase distinguishes narration from an answer, and models perform worse without it.
            let phase = originals.iter().rev().find_map(|item| item["phase"].as_str());
            let said = (!text.is_empty())
                .then(|| without_unset(json!({"role": "assistant", "content": text, "phase": phase})));
            said.into_iter().chain(calls.iter().map(portable_call)).collect()
        }
        Message::Results(results) => results
            .iter()
            .map(|result| {
                let output = string_or_parts(&result_parts(result), user_part);
                json!({"type": "function_call_output", "call_id": result.id, "output": output})
            })
            .collect(),
    }
}

/// Describes a tool. Without `"strict": false`, the API makes every argument required.
fn tool_definition(ToolDefinition { name, description, schema }: &ToolDefinition) -> Value {
    json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false})
}

fn portable_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_has_lost_its_reasoning_keeps_its_phase() {
        let blocks = Blocks::Stale(json!([{"type": "reasoning"}, {"type": "message", "phase": "final_answer"}]));
        let sent = input(&Message::Assistant { text: "Done.".to_owned(), calls: Vec::new(), blocks });
        assert_eq!(sent, [json!({"role": "assistant", "content": "Done.", "phase": "final_answer"})]);
    }

    #[test]
    fn off_is_the_least_effort_that_a_model_takes() {
        for name in ["gpt-5.6-sol", "gpt-6-sol", "gpt-6-luna", "gpt-6.1-terra", "qwen3"] {
            assert_eq!(effort(name, Reasoning::Off), "none", "{name}");
        }
        for name in ["gpt-5", "gpt-5-mini", "o3", "gpt-6.3-astra", "gpt-6.2-sol", "openai/gpt-oss-120b"] {
            assert_eq!(effort(name, Reasoning::Off), "low", "{name}");
        }
    }
}
