//! The providers' wire formats. Each writes a request, and reads the events of one reply.
//!
//! An event is whatever a server sent, so a reader only looks into it, and never assumes its shape.

mod anthropic;
mod chat;
mod chat_reply;
mod gemini;
mod ollama;
mod responses;

use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use super::{draft::Draft, events::Framing};
use crate::{
    config::{Api, Model},
    domain::{
        journal::StepResult,
        turn::request::{Part, Request},
    },
    http,
};

/// Gemini takes this in place of the signature on a call that it did not make.
const GEMINI_STAND_IN_SIGNATURE: &str = "skip_thought_signature_validator";

pub trait Dialect: Send + Sync {
    /// The address, and the headers that carry the key.
    fn post(&self, client: &Client, model: &Model, key: Option<&str>) -> RequestBuilder;

    fn body(&self, model: &Model, request: &Request) -> Value;

    fn framing(&self) -> Framing {
        Framing::ServerSentEvents
    }

    fn read(&mut self, event: Value, draft: &mut Draft) -> Result<(), StepResult>;

    /// Puts the calls and the blocks into `draft`, once the stream has ended.
    fn finish(&mut self, request: &Request, draft: &mut Draft);
}

pub fn of(api: Api) -> Box<dyn Dialect> {
    match api {
        Api::OpenAi => Box::<chat::ChatCompletions>::default(),
        Api::OpenAiResponses => Box::<responses::Responses>::default(),
        Api::Anthropic => Box::<anthropic::Anthropic>::default(),
        Api::Gemini => Box::<gemini::Gemini>::default(),
        Api::Ollama => Box::<ollama::Ollama>::default(),
    }
}

fn post_with_a_bearer(client: &Client, model: &Model, path: &[&str], key: Option<&str>) -> RequestBuilder {
    let post = client.post(http::with_path(model.base_url.clone(), path));
    key.into_iter().fold(post, RequestBuilder::bearer_auth)
}

/// For the dialects that take a user's message as one text.
fn joined(parts: &[Part]) -> String {
    parts.iter().map(|Part::Text(text)| text.as_str()).collect()
}

/// Leaves out the fields that are null, and the lists that are empty, which some providers refuse.
fn without_unset(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// A count of tokens. A wild one must not overflow the sums that it goes into.
fn count(tokens: &Value) -> i64 {
    tokens.as_i64().unwrap_or_default().clamp(0, 1_000_000_000)
}
