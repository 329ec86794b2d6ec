//! Makes one call to a model, whichever provider serves it.

mod dialects;
mod draft;
mod events;
mod files;
pub mod transcription;

use std::time::Duration;

use futures_util::StreamExt;
use reqwest::Response;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::timeout;

pub use self::files::takes_file;
use self::{dialects::Dialect, draft::ReplyDraft};
use crate::{
    clock,
    config::{Api, Model},
    domain::{
        base::{redaction, text::root_cause},
        budget::spend::{Spend, Tokens},
        run::{
            journal::StepResult,
            turn::{
                failure,
                markup::{self, Preview},
                reply::transient_failure,
                request::Request,
            },
        },
    },
    http, probe,
};

/// How long a provider may send nothing. A local model on a CPU can take minutes to read a long prompt.
const MAX_SILENCE: Duration = Duration::from_secs(600);

/// Estimates a call's usage, for as long as the provider has not reported it.
pub fn estimate_spend(model: &Model, request: &Request) -> Spend {
    Spend::of(Tokens::estimate(request.bytes, 0), model.price, true)
}

/// Returns the JSON body that is sent to the provider.
pub fn body(model: &Model, request: &Request) -> Value {
    let mut body = dialects::for_api(model.api).body(model, request);
    merge(&mut body, &Value::Object(model.extra.clone()));
    body
}

/// Calls the model, and returns its reply or a failure together with the usage. `show` receives the text as it streams.
pub async fn ask(model: &Model, request: &Request, show: impl Fn(&str)) -> (StepResult, Spend) {
    #[cfg(test)]
    if let Some(world) = probe::world() {
        return (world.ask(&request.messages).await, estimate_spend(model, request));
    }
    let key = match &model.api_key {
        Ok(key) => key.as_ref().map(ExposeSecret::expose_secret),
        Err(missing) => return (StepResult::Outage(missing.clone()), Spend::of(Tokens::default(), model.price, false)),
    };
    let mut dialect = dialects::for_api(model.api);
    let (mut result, spend) = match send(&*dialect, model, key, request).await {
        Ok(response) => receive(&mut *dialect, model, request, response, show).await,
        Err(RequestFailure { failure, may_be_charged: true }) => (failure, estimate_spend(model, request)),
        Err(RequestFailure { failure, .. }) => (failure, Spend::of(Tokens::default(), model.price, false)),
    };
    probe::crash_point("after", "model_call");
    // Providers quote a wrong key in their errors. It is redacted here, however short it is.
    if let Some((error, key)) = result.error_mut().zip(key) {
        *error = error.replace(key, redaction::REDACTION_MARK);
    }
    (result, spend)
}

/// A request that failed before its reply began to stream.
struct RequestFailure {
    failure: StepResult,
    /// Whether the provider may have started work on the request, and so may charge for it.
    may_be_charged: bool,
}

async fn send(
    dialect: &dyn Dialect,
    model: &Model,
    key: Option<&str>,
    request: &Request,
) -> Result<Response, RequestFailure> {
    let free = |failure| RequestFailure { failure, may_be_charged: false };
    let lost = |cause| RequestFailure { failure: transient_failure(cause), may_be_charged: true };
    let client = http::client().await.map_err(|error| free(StepResult::Outage(error)))?;
    if files::would_be_ignored(&client, model, key, request).await {
        return Err(free(StepResult::Invalid("it takes no images: Ollama lists no `vision` for it".to_owned())));
    }
    let post = dialect.post(&client, model, key).json(&body(model, request)).headers(model.headers.clone());
    match timeout(MAX_SILENCE, post.send()).await {
        Ok(Ok(response)) if response.status().is_success() => Ok(response),
        Ok(Ok(response)) => {
            let (status, retry_after) = (response.status(), http::retry_after(response.headers(), clock::now()));
            let body = events::read_error_body(response).await;
            Err(free(failure::classify_response(status.as_u16(), &status.to_string(), &body, retry_after)))
        }
        Ok(Err(error)) if error.is_builder() => {
            Err(free(StepResult::Outage("its key cannot be sent in a header; check `api_key`".to_owned())))
        }
        Ok(Err(error)) if error.is_connect() => {
            let (origin, cause) = (model.base_url.origin().ascii_serialization(), root_cause(&error));
            let error = format!("cannot connect to {origin}: {cause}; check `base_url`, and that the server runs");
            Err(free(transient_failure(error)))
        }
        Ok(Err(error)) => Err(lost(format!("its reply was cut off: {}", root_cause(&error)))),
        Err(_) => Err(lost(events::silence_error())),
    }
}

async fn receive(
    dialect: &mut dyn Dialect,
    model: &Model,
    request: &Request,
    response: Response,
    show: impl Fn(&str),
) -> (StepResult, Spend) {
    let (mut draft, mut preview) = (ReplyDraft::default(), Preview::default());
    let mut events = events::event_stream(response, dialect.framing());
    let read = async {
        while !draft.is_finished
            && let Some(event) = events.next().await
        {
            let event = event?;
            if !event["error"].is_null() || event["type"] == "error" || event["object"] == "error" {
                return Err(failure::classify_event(&event));
            }
            dialect.read(event, &mut draft)?;
            draft.check_size()?;
            let text = preview.advance(&draft.reply.text);
            if !text.is_empty() {
                show(&text);
            }
        }
        dialect.finish(request, &mut draft);
        draft.check_size()
    };
    let outcome = read.await;
    let spend = match draft.tokens {
        // An interrupted stream has reported at most its input tokens, so its usage is estimated instead.
        tokens if tokens.total() > 0 && draft.reply.finish_reason.is_some() => Spend::of(tokens, model.price, false),
        _ => Spend::of(Tokens::estimate(request.bytes, draft.written_bytes), model.price, true),
    };
    // Local servers use these two dialects. They report the same finish reason for a full window and for an output
    // limit.
    let may_be_local = matches!(model.api, Api::OpenAi | Api::Ollama) && markup::may_be_open_weight(&model.name);
    draft.reply.may_hold_markup = may_be_local;
    draft.reply.window_was_nearly_full =
        may_be_local && draft.reply.calls.is_empty() && window_was_nearly_full(model, spend.tokens);
    (outcome.err().unwrap_or_else(|| draft.reply.into_result(request)), spend)
}

/// Guesses whether a truncated reply filled the window rather than reached an output limit. Ollama has no output limit
/// unless it is given one. Other servers have a default limit, but none is below `MIN_USUAL_LIMIT`.
fn window_was_nearly_full(model: &Model, Tokens { input, output, .. }: Tokens) -> bool {
    const MIN_USUAL_LIMIT: i64 = 1000;
    model.max_tokens.is_none() && input > 2 * output && (model.api == Api::Ollama || output < MIN_USUAL_LIMIT)
}

/// Merges `extra` into `body`. Objects are merged key by key, and any other value in `extra` replaces Tend's.
fn merge(body: &mut Value, extra: &Value) {
    match (body, extra) {
        (Value::Object(fields), Value::Object(extra)) => {
            extra.iter().for_each(|(key, value)| merge(fields.entry(key).or_insert(Value::Null), value))
        }
        (body, extra) => *body = extra.clone(),
    }
}
