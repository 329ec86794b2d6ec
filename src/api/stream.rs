//! The streams of server-sent events: one for committed changes, and one for the lines of the log.

use std::{convert::Infallible, marker::PhantomData, time::Duration};

use axum::{
    Extension,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::{
    LongRequests, State,
    access::guard,
    diagnosis::LogsQuery,
    extract::Query,
    openapi::{DescribeOperation, OperationBuilder},
    wire::{Lag, StreamEvent},
};
use crate::{domain::base::problem::Problem, log_buffer::Line};

const BATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Deserialize, JsonSchema)]
pub struct EventsQuery {
    /// Also stream the text and the tool calls of running turns.
    #[serde(default)]
    progress: bool,
    /// Send changes in batches, at most five a second. That costs a busy gateway much less.
    #[serde(default)]
    batch: bool,
}

/// A response that streams events, each with a `T` as its data.
pub struct SseResponse<T>(Response, PhantomData<T>);

impl<T> IntoResponse for SseResponse<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema> DescribeOperation for SseResponse<T> {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<T>(StatusCode::OK, "text/event-stream");
    }
}

pub async fn events(
    api: State,
    Extension(long_requests): Extension<LongRequests>,
    headers: HeaderMap,
    Query(EventsQuery { progress, batch }): Query<EventsQuery>,
) -> Result<SseResponse<StreamEvent>, Problem> {
    let progress = stream::iter(progress.then(|| items(api.bus.watch_progress(), None))).flatten();
    // Progress is polled first, so that a turn's last text is sent before the event that says it has ended.
    let progress_first = |(): &mut ()| stream::PollNext::Left;
    let changes = items(api.bus.subscribe(), batch.then_some(BATCH_INTERVAL));
    serve(api, &long_requests, &headers, stream::select_with_strategy(progress, changes, progress_first))
}

pub async fn logs(
    api: State,
    Extension(long_requests): Extension<LongRequests>,
    headers: HeaderMap,
    Query(tail): Query<LogsQuery>,
) -> Result<SseResponse<Line>, Problem> {
    let (earlier, later) = api.log_buffer.tail(tail.limit).await?;
    serve(api, &long_requests, &headers, stream::iter(earlier).map(|line| json!(line)).chain(items(later, None)))
}

/// Turns a broadcast receiver into a stream of JSON values. If the receiver lags, the stream says how many it missed.
/// Whenever it has caught up, it rests for `pause`, so that the items of that time go out together.
fn items<T: Serialize + Clone>(receiver: Receiver<T>, pause: Option<Duration>) -> impl Stream<Item = Value> {
    stream::unfold(receiver, move |mut receiver| async move {
        if let Some(pause) = pause.filter(|_| receiver.is_empty()) {
            tokio::time::sleep(pause).await;
        }
        let item = match receiver.recv().await {
            Ok(item) => json!(item),
            Err(RecvError::Lagged(count)) => json!(Lag::Missed { count }),
            Err(RecvError::Closed) => return None,
        };
        Some((item, receiver))
    })
}

/// Sends `items` as redacted events until the gateway stops or the client's session token is revoked.
fn serve<T>(
    api: State,
    long_requests: &LongRequests,
    headers: &HeaderMap,
    items: impl Stream<Item = Value> + Send + 'static,
) -> Result<SseResponse<T>, Problem> {
    let closing = api.closing.clone().cancelled_owned();
    serve_to_end(api, long_requests, headers, items.take_until(closing))
}

/// Like `serve`, for `items` that end by themselves when the gateway stops.
pub(super) fn serve_to_end<T>(
    api: State,
    long_requests: &LongRequests,
    headers: &HeaderMap,
    items: impl Stream<Item = Value> + Send + 'static,
) -> Result<SseResponse<T>, Problem> {
    let permit = long_requests.try_acquire()?;
    let config = api.config.clone();
    let items =
        items.map(move |item| Event::default().data(config.borrow().secrets.redactor.redact_data(item).to_string()));
    // An initial comment pushes the headers through any buffer immediately.
    let events = stream::iter([Event::default().comment("listening")]).chain(items).map(Ok::<_, Infallible>);
    let bearer = guard::bearer_token_in(headers).to_owned();
    let end = async move {
        let _permit = permit;
        api.revoked_tokens.wait_until_revoked(&bearer).await
    };
    let events = Sse::new(events.take_until(end)).keep_alive(KeepAlive::default());
    // Without this header, nginx would buffer the events.
    Ok(SseResponse(([("x-accel-buffering", "no")], events).into_response(), PhantomData))
}
