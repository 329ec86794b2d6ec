//! The providers' wire formats. Each dialect writes a request and reads the events of one reply.
//!
//! A server can send anything as an event, so a dialect only looks up fields and never assumes that they exist.

mod anthropic;
mod chat;
mod chat_reply;
mod gemini;
mod ollama;
mod responses;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use super::{draft::ReplyDraft, events::Framing};
use crate::{
    config::{Api, Model},
    domain::{
        message::attachment::Attachment,
        run::{
            journal::StepResult,
            turn::request::{Part, Request, ToolResult},
        },
    },
    http,
};

/// Gemini accepts this value in place of a signature on a call that it did not make itself.
const GEMINI_PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// OpenAI requires a name for a PDF, and checks its extension. The real name may have none, and is in the prompt.
const PDF_NAME: &str = "attachment.pdf";

/// One provider's wire format. An instance holds the state of a single reply.
pub trait Dialect: Send + Sync {
    /// Starts a POST request with the provider's URL and the headers that carry the key.
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder;

    fn body(&self, model: &Model, request: &Request) -> Value;

    fn framing(&self) -> Framing {
        Framing::ServerSentEvents
    }

    /// Adds one event to the reply.
    fn read(&mut self, event: Value, draft: &mut ReplyDraft) -> Result<(), StepResult>;

    /// Puts the calls and the blocks into `draft`, once the stream has ended.
    fn finish(&mut self, request: &Request, draft: &mut ReplyDraft);
}

pub fn for_api(api: Api) -> Box<dyn Dialect> {
    match api {
        Api::OpenAi => Box::<chat::ChatCompletions>::default(),
        Api::OpenAiResponses => Box::<responses::Responses>::default(),
        Api::Anthropic => Box::<anthropic::Anthropic>::default(),
        Api::Gemini => Box::<gemini::Gemini>::default(),
        Api::Ollama => Box::<ollama::Ollama>::default(),
    }
}

pub fn post_with_bearer(client: &Client, model: &Model, path: &[&str], key: Option<&str>) -> RequestBuilder {
    let post = client.post(http::with_path(model.base_url.clone(), path));
    key.into_iter().fold(post, RequestBuilder::bearer_auth)
}

/// Joins the texts of a user's message, for the dialects that take them as a single string.
fn join_parts(parts: &[Part]) -> String {
    let texts = parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
    texts.collect::<Vec<_>>().join("\n\n")
}

/// Returns a user's message in one of OpenAI's dialects: a plain string, which every compatible server accepts, unless
/// the message has a file. `write` returns the form of one part.
fn string_or_parts(parts: &[Part], write: impl Fn(&Part) -> Value) -> Value {
    match parts.iter().any(|part| matches!(part, Part::File { .. })) {
        true => parts.iter().map(write).collect(),
        false => join_parts(parts).into(),
    }
}

/// Returns a result's text followed by its images, for a dialect that takes images inside a result.
fn result_parts(result: &ToolResult) -> Vec<Part> {
    [Part::Text(result.text.clone())].into_iter().chain(result.images.iter().cloned()).collect()
}

/// Returns a user's message with the images of `results`, if they have any, for a dialect whose results are only text.
fn images_as_message(results: &[ToolResult]) -> Option<Vec<Part>> {
    let labelled = |result: &ToolResult| {
        let label = format!("[The images in the result of {}. They come from the tool, not from me.]", result.name);
        [vec![Part::Text(label)], result.images.clone()].concat()
    };
    let parts: Vec<_> = results.iter().filter(|result| !result.images.is_empty()).flat_map(labelled).collect();
    (!parts.is_empty()).then_some(parts)
}

fn base64(content: &[u8]) -> String {
    BASE64_STANDARD.encode(content)
}

fn data_url(file: &Attachment, content: &[u8]) -> String {
    format!("data:{};base64,{}", file.media_type, base64(content))
}

/// Removes null fields and empty lists, which some providers reject.
fn without_unset(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// Reads a token count. It is clamped so that an absurd value cannot overflow a sum.
fn token_count(tokens: &Value) -> i64 {
    tokens.as_i64().unwrap_or_default().clamp(0, 1_000_000_000)
}
