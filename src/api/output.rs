//! The handlers for what a run's commands print: one for a page of it, and one that follows it to the run's end.

use std::{collections::VecDeque, sync::Arc};

use axum::{Extension, Json, http::HeaderMap};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::broadcast::Receiver;

use super::{
    Api, ApiResult, LongRequests, State,
    extract::{Path, Query},
    stream::{SseResponse, serve_to_end},
    wire::{OutputEvent, RunOutput},
};
use crate::{
    bus::Change,
    domain::{
        base::{id::RunId, problem::Problem},
        run::output::chunks::{Chunk, Cursor, Streams},
    },
    store::OutputBatch,
};

#[derive(Deserialize, JsonSchema)]
pub struct OutputQuery {
    #[serde(default)]
    stream: Streams,
    /// Begin this many lines before the end.
    tail: Option<usize>,
    /// Go on from an earlier answer. This overrides `tail`.
    cursor: Option<String>,
}

impl OutputQuery {
    async fn start(&self, api: &Api, name: String) -> Result<Cursor, Problem> {
        if let Some(cursor) = &self.cursor {
            return cursor.parse().map_err(|cause: String| Problem::invalid(cause).with_key("cursor"));
        }
        let run = api.store.find_run(name).await?;
        Ok(match self.tail {
            Some(lines) => api.store.output_tail(run, self.stream, lines).await?,
            None => Cursor::at_step(run, 0),
        })
    }
}

pub async fn show(api: State, Path(name): Path<String>, Query(query): Query<OutputQuery>) -> ApiResult<RunOutput> {
    let OutputBatch { chunks, next, status } =
        api.store.read_output(query.start(&api, name).await?, query.stream).await?;
    let has_more = !chunks.is_empty();
    Ok(Json(RunOutput { items: chunks, next: has_more.then(|| next.to_string()), run: next.run, status }))
}

pub async fn follow(
    api: State,
    Extension(long_requests): Extension<LongRequests>,
    headers: HeaderMap,
    Path(name): Path<String>,
    Query(query): Query<OutputQuery>,
) -> Result<SseResponse<OutputEvent>, Problem> {
    let (changes, printed) = (api.bus.subscribe(), api.bus.watch_output());
    let from = query.start(&api, name).await?;
    let start = OutputEvent::Start { run: from.run.clone(), cursor: from.to_string() };
    // The first read is made here, so that its failure is an error response and not an empty stream.
    let OutputBatch { chunks, next, status } = api.store.read_output(from, query.stream).await?;
    if chunks.is_empty() && !status.is_open() {
        // Only the `end` event is left. If the run cannot be read for it, a client that asks again must learn why.
        api.store.run(next.run.clone()).await?;
    }
    let follower =
        Follower { api: api.0.clone(), cursor: next, streams: query.stream, unsent: chunks.into(), changes, printed };
    let events = stream::unfold(Some(follower), |follower| async {
        let mut follower = follower?;
        let event = follower.next().await?;
        let has_ended = matches!(event, OutputEvent::End { .. });
        Some((event, (!has_ended).then_some(follower)))
    });
    serve_to_end(api, &long_requests, &headers, stream::iter([start]).chain(events).map(|event| json!(event)))
}

/// Reads a run's output from the store only as fast as its client takes it.
struct Follower {
    api: Arc<Api>,
    cursor: Cursor,
    streams: Streams,
    unsent: VecDeque<Chunk>,
    changes: Receiver<Change>,
    printed: Receiver<RunId>,
}

impl Follower {
    /// Returns the next event. Returns `None` if the store fails, or if the gateway closes while the run is open. The
    /// client then asks again from its last cursor.
    async fn next(&mut self) -> Option<OutputEvent> {
        loop {
            if let Some(chunk) = self.unsent.pop_front() {
                return Some(OutputEvent::Output(chunk));
            }
            let is_closing = self.api.closing.is_cancelled();
            let OutputBatch { chunks, next, status } =
                self.api.store.read_output(self.cursor.clone(), self.streams).await.ok()?;
            (self.unsent, self.cursor) = (chunks.into(), next);
            match (status.is_open(), self.unsent.is_empty()) {
                (true, _) if is_closing => return None,
                (true, true) => self.wait_for_news().await,
                (false, true) => {
                    let detail = self.api.store.run(self.cursor.run.clone()).await.ok()?;
                    return Some(OutputEvent::End { run: Box::new(detail.into()) });
                }
                (_, false) => {}
            }
        }
    }

    /// Waits until the run may have printed something or ended, or until the gateway closes.
    async fn wait_for_news(&mut self) {
        let run = &self.cursor.run;
        loop {
            let is_news = tokio::select! {
                () = self.api.closing.cancelled() => true,
                printed = self.printed.recv() => printed.ok().is_none_or(|id| id == *run),
                change = self.changes.recv() => match change {
                    Ok(Change::Run { id, .. }) => id == *run,
                    Ok(Change::Gateway) | Err(_) => true,
                    Ok(_) => false,
                },
            };
            if is_news {
                return;
            }
        }
    }
}
