//! A scripted model server, which answers in the format of whichever provider's API is called.
//!
//! The server is strict: it rejects what that provider rejects, and each rule cites its source. When a request names a
//! real model, the server also returns reasoning as that model does, and signs it.

mod anthropic;
mod chat;
mod files;
mod gemini;
mod ollama;
mod responses;
mod script;
mod transcription;

use std::sync::{Arc, Mutex};

pub use files::{ShownFile, tiny_pdf, tiny_png};
pub use script::{Ask, End, Say, order};
use sha2::{Digest, Sha256};
pub use transcription::{Transcriber, Upload, ogg_opus};

use self::script::Reply;
use super::{Answer, Latch, Request, Server, Value, json};

/// The `api` and `name` config keys of a model. There is a constant for each service that has its own rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Provider(pub &'static str, pub &'static str);

pub const OPENAI: Provider = Provider("openai-responses", "gpt-6.3-astra");
pub const ANTHROPIC: Provider = Provider("anthropic", "claude-sonnet-5-6");
pub const GEMINI: Provider = Provider("gemini", "gemini-4-neon");
pub const OLLAMA: Provider = Provider("ollama", "qwen3");
pub const DEEPSEEK: Provider = Provider("openai", "deepseek-flash");
pub const KIMI: Provider = Provider("openai", "kimi-k2.5");
pub const GROQ: Provider = Provider("openai", "openai/gpt-oss-120b");
pub const MISTRAL: Provider = Provider("openai", "magistral-medium-latest");
pub const LOCAL_MISTRAL: Provider = Provider("openai", "local-model.gguf");
pub const OPENROUTER: Provider = Provider("openai", "google/gemini-4-neon");
pub const GOOGLE_COMPATIBLE: Provider = Provider("openai", "gemini-4-neon");
pub const PROVIDERS: [Provider; 11] =
    [OPENAI, ANTHROPIC, GEMINI, OLLAMA, DEEPSEEK, KIMI, GROQ, MISTRAL, LOCAL_MISTRAL, OPENROUTER, GOOGLE_COMPATIBLE];

/// The model name for which the server returns no reasoning.
const PLAIN: &str = "scripted";
/// The path at which Ollama describes a model.
const OLLAMA_SHOW: &str = "/api/show";

/// A running scripted model server.
pub struct Model {
    server: Server,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    broken_rules: Vec<String>,
    streams: Vec<String>,
}

/// The rules and wire format of one provider's API.
struct Dialect {
    /// Validates a request. The error is the message that the provider would return.
    check: fn(&Request) -> Result<(), String>,
    /// Extracts a request's messages, in the Chat Completions format, and the names of its tools.
    read: fn(&Value) -> (Vec<Value>, Vec<String>),
    /// Renders a reply as a stream in two parts: everything before the closing events, and the closing events.
    write: fn(&Request, &Reply) -> [String; 2],
    content_type: &'static str,
}

fn dialect(request: &Request) -> Option<Dialect> {
    match request.path.split('?').next()? {
        "/v1/chat/completions" => Some(chat::DIALECT),
        "/v1/responses" => Some(responses::DIALECT),
        "/v1/messages" => Some(anthropic::DIALECT),
        "/api/chat" => Some(ollama::DIALECT),
        path if path.starts_with("/v1beta/models/") && path.ends_with(":streamGenerateContent") => {
            Some(gemini::DIALECT)
        }
        _ => None,
    }
}

impl Model {
    pub fn saying(text: &'static str) -> Self {
        Self::scripted(move |_| Say::text(text))
    }

    /// Returns a model that makes the tool calls that its prompt lists. See `order` and `Ask::obey`.
    pub fn obeying() -> Self {
        Self::scripted(Ask::obey)
    }

    pub fn scripted(script: impl Fn(&Ask) -> Say + Send + Sync + 'static) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let kept = log.clone();
        let server = Server::scripted(move |request, number| {
            if request.path == OLLAMA_SHOW {
                return files::ollama_capabilities(request);
            }
            let Some(dialect) = dialect(request) else { return Answer::Status(404) };
            let say = match (dialect.check)(request).and_then(|()| files::read(request)) {
                Ok(shown) => files::refusal(request, &shown).unwrap_or_else(|| script(&ask(request, number))),
                Err(rule) => {
                    kept.lock().unwrap().broken_rules.push(rule.clone());
                    Say::Refusal(400, "0", json!({"type": "invalid_request_error", "message": rule}))
                }
            };
            answer(say, number, &dialect, request, &kept)
        });
        Self { server, log }
    }

    /// Returns the config of a model that uses this server, with retries turned off. The caller may append more keys.
    pub fn config(&self) -> String {
        self.config_as("openai")
    }

    pub fn config_as(&self, api: &'static str) -> String {
        self.config_for(Provider(api, PLAIN))
    }

    pub fn config_for(&self, Provider(api, name): Provider) -> String {
        format!("[models.scripted]\napi = '{api}'\nname = '{name}'\nbase_url = '{}'\nretries = 0\n", self.url)
    }

    pub fn asks(&self) -> Vec<Ask> {
        let numbered = self.requests().into_iter().zip(0..).filter(|(request, _)| request.path != OLLAMA_SHOW);
        numbered.map(|(request, number)| ask(&request, number)).collect()
    }

    /// Asserts that no request broke a provider's rule. Tend repairs a rejected request, so a test that succeeds does
    /// not show this by itself.
    #[track_caller]
    pub fn assert_no_rule_was_broken(&self) {
        assert_eq!(self.log.lock().unwrap().broken_rules, [""; 0]);
    }

    /// Returns the streams that the server has sent.
    pub fn streams(&self) -> Vec<String> {
        self.log.lock().unwrap().streams.clone()
    }
}

impl std::ops::Deref for Model {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn ask(request: &Request, number: usize) -> Ask {
    let (messages, tools) = dialect(request).map(|dialect| (dialect.read)(&request.body)).unwrap_or_default();
    Ask::new(number, request.raw.clone(), messages, tools, files::read(request).unwrap_or_default())
}

fn answer(say: Say, number: usize, dialect: &Dialect, request: &Request, log: &Mutex<Log>) -> Answer {
    if let Say::After(latch, say) = say {
        return Answer::After(latch, answer(*say, number, dialect, request, log).into());
    }
    let refusal = |status, header, error| Answer::With { status, header, body: json!({"error": error}).to_string() };
    let stream = || (dialect.write)(request, &Reply::of(&say, number, request));
    let body = match &say {
        Say::Hang => return Answer::Withhold,
        Say::Status(status) => {
            return refusal(*status, ("content-type", "application/json"), json!({"message": "scripted trouble"}));
        }
        Say::Refusal(status, wait, error) => return refusal(*status, ("retry-after", wait), error.clone()),
        Say::Stall => return Answer::Begin(stream()[0].clone()),
        Say::Cut => stream()[0].clone(),
        Say::Raw(body) => body.clone(),
        _ => stream().concat(),
    };
    log.lock().unwrap().streams.push(body.clone());
    Answer::With { status: 200, header: ("content-type", dialect.content_type), body }
}

/// Formats one server-sent event.
pub fn data(event: Value) -> String {
    format!("data: {event}\n\n")
}

/// Formats a server-sent event that has `kind` both as its name and as the `type` in its data.
pub fn named_event(kind: &str, mut fields: Value) -> String {
    fields["type"] = json!(kind);
    format!("event: {kind}\n{}", data(fields))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn require(holds: bool, rule: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

/// Returns a digest of `value` that does not depend on the order of its keys.
fn signature(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

fn is_plain_name(name: &str, also: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c) || also.contains(c))
}

fn has_a_plain_root(schema: &Value) -> bool {
    schema["type"] == "object" && ["anyOf", "oneOf", "allOf"].iter().all(|key| schema.get(key).is_none())
}

/// Every provider refuses a call without its result, and a result without its call.
fn check_pairs(messages: &[Value]) -> Result<(), String> {
    let mut open: Vec<&Value> = Vec::new();
    let is_paired = messages.iter().all(|message| match message["role"].as_str() {
        Some("tool") => open.pop() == Some(&message["tool_call_id"]),
        _ => {
            let calls = list(&message["tool_calls"]).iter().rev().map(|call| &call["id"]);
            std::mem::replace(&mut open, calls.collect()).is_empty()
        }
    });
    require(is_paired && open.is_empty(), "each tool call must be followed by its result")
}

/// Returns the replies with tool calls that follow the user's last message.
fn current_turn(messages: &[Value]) -> impl Iterator<Item = &Value> {
    let turn = messages.rsplit(|message| message["role"] == "user").next().unwrap_or_default();
    turn.iter().filter(|message| !list(&message["tool_calls"]).is_empty())
}
