//! Assembles a Chat Completions reply from its deltas, into the message that later requests send back.
//!
//! Only the fields that servers accept in a request are kept. Some servers add other fields to their deltas, and then
//! reject those fields in a request.

use serde_json::{Map, Value, json};

use super::token_count;
use crate::{
    domain::{
        budget::spend::Tokens,
        run::{
            journal::{StepResult, ToolCall},
            turn::{
                failure, json,
                reply::{MAX_CALLS, generate_call_id, too_many_calls},
                request::Request,
            },
        },
    },
    models::draft::{ReplyDraft, append, items, text},
};

#[derive(Default)]
pub struct ChatReply {
    /// The reasoning text, keyed by the name that this server uses for the field.
    reasoning: Map<String, Value>,
    /// OpenRouter's form of the reasoning, with its signatures.
    details: Vec<Value>,
    /// Mistral's form of the reasoning, which arrives as chunks of the content.
    thinking: Option<Value>,
    /// Google's thought signature, if it is attached to the message rather than to a call.
    extra_content: Option<Value>,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Option<Value>,
}

impl ChatReply {
    pub fn read(&mut self, event: &Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        if let Some(place) = [choice, &event["x_groq"]].into_iter().find(|place| !place["error"].is_null()) {
            return Err(failure::classify_event(place));
        }
        draft.is_finished = event["type"] == "done";
        draft.reply.set_finish_reason(text(&choice["finish_reason"]));
        if choice["native_finish_reason"].is_string() && choice["native_finish_reason"] != choice["finish_reason"] {
            draft.reply.finish_detail = format!("({})", text(&choice["native_finish_reason"]));
        }
        if let Some(usage) = [&event["usage"], &event["x_groq"]["usage"]].into_iter().find(|usage| usage.is_object()) {
            let details = &usage["prompt_tokens_details"];
            draft.tokens = Tokens {
                input: token_count(&usage["prompt_tokens"]),
                cached: token_count(&details["cached_tokens"]).max(token_count(&usage["prompt_cache_hit_tokens"])),
                cache_write: token_count(&details["cache_write_tokens"]),
                // Google and xAI count the reasoning only in the total.
                output: token_count(&usage["completion_tokens"])
                    .max(token_count(&usage["total_tokens"]) - token_count(&usage["prompt_tokens"])),
            };
        }
        if !text(&delta["refusal"]).is_empty() {
            let piece = draft.count_text(&delta["refusal"]);
            *draft.reply.refusal.get_or_insert_default() += piece;
        }
        self.read_content(&delta["content"], draft);
        self.read_reasoning(delta, draft);
        items(&delta["tool_calls"]).iter().try_for_each(|piece| self.read_call(piece, draft))
    }

    fn read_content(&mut self, content: &Value, draft: &mut ReplyDraft) {
        draft.push_text(content);
        for chunk in items(content) {
            draft.push_text(&chunk["text"]);
            if chunk["type"] == "thinking" {
                let thinking = self
                    .thinking
                    .get_or_insert_with(|| json!({"type": "thinking", "thinking": [{"type": "text", "text": ""}]}));
                for piece in items(&chunk["thinking"]) {
                    append(&mut thinking["thinking"][0], "text", draft.count_reasoning(&piece["text"]));
                }
                if chunk["signature"].is_string() {
                    thinking["signature"] = draft.count_value(&chunk["signature"]);
                }
            }
        }
    }

    fn read_reasoning(&mut self, delta: &Value, draft: &mut ReplyDraft) {
        for key in ["reasoning_content", "reasoning"].into_iter().filter(|key| delta[key].is_string()) {
            if let Value::String(so_far) = self.reasoning.entry(key).or_insert("".into()) {
                *so_far += draft.count_reasoning(&delta[key]);
            }
        }
        if delta["extra_content"].is_object() {
            self.extra_content = Some(draft.count_value(&delta["extra_content"]));
        }
        for piece in items(&delta["reasoning_details"]).iter().filter(|piece| piece.is_object()) {
            let key = if piece["type"] == "reasoning.summary" { "summary" } else { "text" };
            // A signature is the end of its block.
            let is_continued = |last: &&mut Value| {
                piece["type"] != "reasoning.encrypted"
                    && last["type"].as_str() == piece["type"].as_str()
                    && last["index"].as_i64() == piece["index"].as_i64()
                    && text(&last["signature"]).is_empty()
            };
            match self.details.last_mut().filter(is_continued) {
                Some(last) => {
                    append(last, key, draft.count_text(&piece[key]));
                    if !text(&piece["signature"]).is_empty() {
                        last["signature"] = draft.count_value(&piece["signature"]);
                    }
                }
                None => self.details.push(draft.count_value(piece)),
            }
        }
    }

    fn read_call(&mut self, piece: &Value, draft: &mut ReplyDraft) -> Result<(), StepResult> {
        let function = &piece["function"];
        let arguments = match &function["arguments"] {
            object @ Value::Object(_) => &Value::from(object.to_string()),
            other => other,
        };
        let (index, id, name) = (piece["index"].as_i64(), text(&piece["id"]), text(&function["name"]));
        let place = self.continued_call(index, id, name, text(arguments)).unwrap_or(self.calls.len());
        if place == MAX_CALLS {
            return Err(too_many_calls());
        } else if place == self.calls.len() {
            self.calls.push(Call { index, ..Call::default() });
        }
        let call = &mut self.calls[place];
        for (field, given) in [(&mut call.id, &piece["id"]), (&mut call.name, &function["name"])] {
            if field.is_empty() {
                *field += draft.count_text(given);
            }
        }
        call.arguments += draft.count_text(arguments);
        if piece["extra_content"].is_object() {
            call.extra_content = Some(draft.count_value(&piece["extra_content"]));
        }
        Ok(())
    }

    /// Returns the position of the call that a delta continues, or `None` if the delta starts a new call. Servers
    /// number calls in many ways: from 0, from 1, all as 0, or not at all. Some repeat the id or the name in every
    /// delta, and some send no id.
    fn continued_call(&self, index: Option<i64>, id: &str, name: &str, arguments: &str) -> Option<usize> {
        let last_where = |holds: &dyn Fn(&Call) -> bool| self.calls.iter().rposition(holds);
        let by_index = || last_where(&|call| call.index == index);
        let by_id = || last_where(&|call| call.id == id);
        let place = match (id, name) {
            ("", "") => by_index().or_else(|| last_where(&|_| true)),
            ("", _) => by_index(),
            // With an id but no name, this continues the call that has that id. If there is none, a delta with arguments
            // is matched by its index, and a delta without any begins a new call whose name follows.
            (_, "") => last_where(&|call| (&*call.id, call.index) == (id, index))
                .or_else(by_id)
                .or_else(|| by_index().filter(|_| !arguments.is_empty())),
            _ => last_where(&|call| (&*call.id, call.index) == (id, index)),
        }?;
        // A delta that names a tool and opens its arguments starts a new call, if the previous call's arguments are
        // closed.
        let call = &self.calls[place];
        let opens = if id.is_empty() {
            arguments.is_empty() || arguments.starts_with('{')
        } else {
            arguments.starts_with("{\"")
        };
        let starts_new_call = call.arguments.ends_with('}') && opens;
        let is_another = !name.is_empty() && !call.name.is_empty() && (name != call.name || starts_new_call);
        (!is_another).then_some(place)
    }

    pub fn finish(self, request: &Request, draft: &mut ReplyDraft) {
        let (reply, mut written) = (&mut draft.reply, Vec::new());
        for (place, Call { mut id, name, arguments: as_written, extra_content, .. }) in
            self.calls.into_iter().enumerate()
        {
            if id.is_empty() || reply.calls.iter().any(|earlier| earlier.id == id) {
                id = generate_call_id(request, place);
            }
            let arguments = json::parse_arguments(&as_written);
            // Servers parse the arguments that are sent back to them, and reject anything that is not an object.
            let is_whole = arguments.is_object() && as_written.contains('{');
            let function = json!({"name": name, "arguments": if is_whole { &as_written } else { "{}" }});
            let call = json!({"id": id, "type": "function", "function": function, "extra_content": extra_content});
            written.push(super::without_unset(call));
            reply.calls.push(ToolCall { id, name, arguments });
        }
        let content = match self.thinking {
            Some(thinking) if reply.text.is_empty() => json!([thinking]),
            Some(thinking) => json!([thinking, {"type": "text", "text": reply.text}]),
            None => json!(reply.text),
        };
        let mut message = super::without_unset(json!({
            "role": "assistant",
            "content": content,
            "tool_calls": written,
            "reasoning_details": self.details,
            "extra_content": self.extra_content,
        }));
        self.reasoning.into_iter().for_each(|(key, reasoning)| message[key] = reasoning);
        reply.blocks = Some(message);
    }
}
