//! Reads the body of a provider's response as a stream of JSON events, with limits on size and time.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use reqwest::{Response, header::CONTENT_TYPE};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::time::timeout;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::MAX_SILENCE;
use crate::domain::{
    base::text::{one_line_excerpt, root_cause},
    run::{
        journal::StepResult,
        turn::{failure, json, reply::transient_failure},
    },
};

/// Limits one event, which may contain a whole reply with its text escaped.
const MAX_EVENT_BYTES: usize = 12 * 1024 * 1024;
/// Limits a whole stream. The longest replies have about 100,000 events of up to 500 bytes each.
const MAX_STREAM_BYTES: usize = 128 * 1024 * 1024;
const MAX_ERROR_BYTES: usize = 64 * 1024;

/// How a response's body is divided into events.
#[derive(Clone, Copy)]
pub enum Framing {
    ServerSentEvents,
    JsonLines,
}

/// The state that the byte reader shares with the event parser, so that the parser can explain a failure.
#[derive(Default)]
struct Received {
    bytes: usize,
    /// The first bytes that have arrived since the last event. `unread_bytes` counts all of them.
    unread: Vec<u8>,
    unread_bytes: usize,
    failure: Option<StepResult>,
}

type Shared = Arc<Mutex<Received>>;

fn lock(received: &Shared) -> MutexGuard<'_, Received> {
    received.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn silence_error() -> String {
    format!("it was silent for {} min", MAX_SILENCE.as_secs() / 60)
}

/// Returns the events in `response`. OpenAI's closing `[DONE]` is returned as `{"type": "done"}`.
pub fn event_stream(response: Response, framing: Framing) -> BoxStream<'static, Result<Value, StepResult>> {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is_stream = kind.contains("event-stream") || kind.contains("ndjson");
    let received = Shared::default();
    let chunks = chunks(response, received.clone());
    let texts = match framing {
        Framing::ServerSentEvents => SseStream::from_bytes_stream(chunks)
            .map_ok(|event| event.data.unwrap_or_default())
            .map_err(|error| error.to_string())
            .boxed(),
        Framing::JsonLines => {
            FramedRead::new(StreamReader::new(chunks), LinesCodec::new()).map_err(|error| error.to_string()).boxed()
        }
    };
    let event = move |text: Result<String, String>| {
        let parsed = text.and_then(|text| match text.trim() {
            "" => Ok(Value::Null),
            "[DONE]" => Ok(json!({"type": "done"})),
            text => json::parse(text),
        });
        let mut received = lock(&received);
        let event = parsed.map_err(|cause| received.explain(&cause, is_stream));
        received.unread.clear();
        received.unread_bytes = 0;
        event
    };
    texts.map(event).boxed()
}

/// Returns the chunks of the body, followed by a blank line, because some servers omit that after their last event.
fn chunks(response: Response, received: Shared) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let next = |mut response: Response| async {
        let chunk = match timeout(MAX_SILENCE, response.chunk()).await {
            Ok(chunk) => chunk.map_err(|error| format!("its reply was cut off: {}", root_cause(&error))),
            Err(_) => Err(silence_error()),
        };
        Some((chunk.transpose()?, response))
    };
    let checked = move |chunk: Result<Bytes, String>| {
        let mut received = lock(&received);
        chunk.map_err(transient_failure).and_then(|chunk| received.record_chunk(chunk)).map_err(|failure| {
            received.failure = Some(failure);
            io::ErrorKind::Other.into()
        })
    };
    stream::unfold(response, next).map(checked).chain(stream::once(ready(Ok(Bytes::from_static(b"\n\n")))))
}

impl Received {
    fn record_chunk(&mut self, chunk: Bytes) -> Result<Bytes, StepResult> {
        self.bytes += chunk.len();
        self.unread_bytes += chunk.len();
        self.unread.extend(chunk.iter().take(MAX_ERROR_BYTES - self.unread.len()));
        match self.unread_bytes > MAX_EVENT_BYTES || self.bytes > MAX_STREAM_BYTES {
            true => Err(StepResult::Error("its stream is longer than any reply of 4 MiB".to_owned())),
            false => Ok(chunk),
        }
    }

    /// Works out why an event could not be read. Some servers abandon the framing when they fail, and just write their
    /// error.
    fn explain(&mut self, cause: &str, is_stream: bool) -> StepResult {
        if let Some(failure) = self.failure.take() {
            return failure;
        }
        let unread = String::from_utf8_lossy(&self.unread);
        let last = unread.trim().rsplit("\n\n").next().unwrap_or_default();
        match json::parse(last.trim_start_matches("error:")) {
            Ok(event) if last.contains("error") && event.get("choices").is_none() => failure::classify_event(&event),
            _ if is_stream => transient_failure(format!("its reply was cut off or garbled: {cause}")),
            _ => StepResult::Outage(format!(
                "its answer is no stream: {}; check `api` and `base_url`",
                one_line_excerpt(last)
            )),
        }
    }
}

/// Reads the body of an error response until it ends, fails, or reaches `MAX_ERROR_BYTES`.
pub async fn read_error_body(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Ok(Some(chunk))) = timeout(MAX_SILENCE, response.chunk()).await
    {
        body.extend(chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}
