//! Says why a call failed, and what to check. Some of `genai`'s own messages print the whole request.

use genai::Error;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::{
    calendar::Span,
    clock,
    config::Model,
    domain::text::{quoted, root_cause},
    http,
};

/// How OpenAI and vLLM, llama.cpp, Anthropic and Gemini say that a request is past the window. Most give no code for
/// it.
const TOO_LONG: [&str; 5] =
    ["context length", "context window", "context size", "prompt is too long", "maximum number of tokens"];

pub struct Failure {
    pub kind: Kind,
    pub error: String,
    /// The provider may have begun work on it, and so may charge for it.
    pub was_taken: bool,
}

pub enum Kind {
    /// Another request might have been answered.
    Request,
    /// A shorter one might.
    Overflow,
    /// None would be: the key, the account or the address is wrong.
    Outage,
    /// The same one may be, later.
    Busy(Option<Span>),
}

impl Kind {
    pub fn refused(self, error: impl Into<String>) -> Failure {
        Failure { kind: self, error: error.into(), was_taken: false }
    }

    pub fn midway(self, error: impl Into<String>) -> Failure {
        Failure { was_taken: true, ..self.refused(error) }
    }
}

pub fn describe(error: &Error, model: &Model) -> Failure {
    let unreadable =
        |cause: &dyn std::fmt::Display| Kind::Outage.midway(format!("its reply cannot be read: {cause}; check `api`"));
    match error {
        Error::WebStream { error, .. } => match (error.downcast_ref(), error.downcast_ref::<reqwest::Error>()) {
            (Some(inner), _) => describe(inner, model),
            (_, Some(inner)) if inner.is_connect() => {
                let (origin, cause) = (model.base_url.origin().ascii_serialization(), root_cause(inner));
                Kind::Busy(None)
                    .refused(format!("cannot connect to {origin}: {cause}; check `base_url`, and that the server runs"))
            }
            _ => Kind::Busy(None).midway(format!("its reply was cut off: {}", root_cause(&**error))),
        },
        Error::HttpError { status, body, headers, .. } => {
            let body = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body.trim()));
            let (kind, check) = sort(status.as_u16(), &body, headers);
            kind.refused(format!("it answered {status}: {}{check}", quote(&body)))
        }
        // In a stream that began well, the status is in the error, if anywhere.
        Error::ChatResponse { body, .. } => {
            let body = json!({"error": body.get("error").unwrap_or(body)});
            let status = body["error"]["code"].as_u64().and_then(|code| code.try_into().ok());
            let (kind, check) = sort(status.unwrap_or(500), &body, &HeaderMap::new());
            kind.midway(format!("it reported an error: {}{check}", quote(&body)))
        }
        Error::ChatResponseGeneration { cause, .. } => unreadable(cause),
        Error::StreamParse { serde_error, .. } => unreadable(serde_error),
        other => Kind::Outage.refused(quoted(&other.to_string())),
    }
}

/// The status alone would mislead: OpenAI gives 429 for an empty account, Anthropic 400, and Gemini 400 for a bad key.
fn sort(status: u16, body: &Value, headers: &HeaderMap) -> (Kind, &'static str) {
    let (error, sentence) = (&body["error"], quote(body));
    let detail = |key: &str| error["details"].as_array()?.iter().find_map(|detail| detail[key].as_str());
    let is_unpaid = [&error["code"], &error["type"]].iter().any(|code| *code == "insufficient_quota")
        || status == 400 && ["credit balance", "usage limits"].iter().any(|words| sentence.contains(words));
    match status {
        _ if is_unpaid || status == 402 => (Kind::Outage, "; check the account's credit"),
        _ if matches!(status, 401 | 403) || detail("reason") == Some("API_KEY_INVALID") => {
            (Kind::Outage, "; check `api_key`")
        }
        404 => (Kind::Outage, "; check `name` and `base_url`"),
        400 | 413 if status == 413 || TOO_LONG.iter().any(|words| sentence.contains(words)) => {
            (Kind::Overflow, "; lower `context_tokens`")
        }
        400 | 422 => (Kind::Request, ""),
        408 | 409 | 425 | 429 | 500.. => {
            let in_the_body = detail("retryDelay").and_then(|delay| delay.trim_end_matches('s').parse::<f32>().ok());
            let in_the_body = in_the_body.map(|seconds| Span::seconds((seconds.ceil() as u32).into()));
            // A rate limit asks for a wait even where it does not say how long.
            let unsaid = (status == 429).then_some(Span::ZERO);
            (Kind::Busy(http::retry_after(headers, clock::now()).or(in_the_body).or(unsaid)), "")
        }
        _ => (Kind::Outage, ""),
    }
}

/// The sentence in a provider's error body.
fn quote(body: &Value) -> String {
    let sentence = ["/error/message", "/message", "/error", ""].iter().find_map(|path| body.pointer(path)?.as_str());
    quoted(&sentence.map_or_else(|| body.to_string(), str::to_owned))
}
