//! The handler for `/hooks/JOB`. A caller must prove that it knows the job's secret, and gets its response only after
//! the run has been stored.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode},
};
use futures_util::StreamExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{Api, State, extract::Path, wire::Accepted};
use crate::{
    clock,
    domain::{
        base::{
            id::MessageId,
            problem::{Problem, ProblemCode},
            signature::SharedSecret,
        },
        job::{
            Job,
            trigger::{
                event::{AdmitOutcome, MAX_BACKLOG_EVENTS, TriggerEvent},
                hook::HookCredentials,
                watch,
            },
        },
        run::Origin,
    },
};

const MAX_BODY_BYTES: usize = 1024 * 1024;
/// A body above this size needs one of the permits for large bodies.
const SMALL_BODY_BYTES: usize = 32 * 1024;
const MAX_CONCURRENT_LARGE_BODIES: usize = 8;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A limit on how many large bodies are buffered at once. It bounds memory during a flood, since a signature can be
/// verified only after the whole body has arrived.
pub struct LargeBodyPermits(Semaphore);

impl Default for LargeBodyPermits {
    fn default() -> Self {
        Self(Semaphore::new(MAX_CONCURRENT_LARGE_BODIES))
    }
}

pub async fn call(
    api: State,
    Path(job): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), Problem> {
    let secret = hook_secret(&api, &job).await?;
    let header = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let claim = HookCredentials::from_headers(header, &secret, clock::now())?;
    let too_slow = |_| Problem::new(ProblemCode::TooSlow, format!("the body did not arrive within {BODY_TIMEOUT:?}"));
    let (body, _permit) = timeout(BODY_TIMEOUT, read_body(body, &api.large_bodies)).await.map_err(too_slow)??;
    let key = claim.verify(&secret, &body)?;
    let text = api.config().secrets.redactor.redact_text(&String::from_utf8_lossy(&body));
    let trigger_event = TriggerEvent::new(&job, Origin::Hook, format!("a call to the hook of job {job}"), text);
    let is_ping = header("x-github-event").is_some_and(|event| event == "ping");
    let trigger_event =
        TriggerEvent { message: key.as_deref().and_then(MessageId::from_key), key, is_ping, ..trigger_event };
    let (id, repeat) = match api.store.admit_hook_call(trigger_event).await? {
        AdmitOutcome::Run(id) => (id, false),
        AdmitOutcome::Duplicate(id) => (id, true),
        AdmitOutcome::BacklogFull => {
            let cause = format!("job {job:?} has {MAX_BACKLOG_EVENTS} events waiting, and takes no more");
            return Err(Problem::new(ProblemCode::BacklogFull, cause).hint("Send it again later."));
        }
    };
    Ok((StatusCode::ACCEPTED, Json(Accepted { id, repeat })))
}

/// Returns the secret of a job's hook. The caller is not yet authenticated, so the errors reveal no job names and no
/// paths.
async fn hook_secret(api: &Api, name: &str) -> Result<SharedSecret, Problem> {
    let job = api
        .store
        .hook_job(name.to_owned())
        .await
        .map_err(|_| Problem::new(ProblemCode::StoreFailed, "the store is failing"))?;
    let hook = match job {
        Some(Job { definition, .. }) => api.config().hook_secret(&definition).await.zip(definition.event_binding),
        None => None,
    };
    match hook.ok_or_else(|| Problem::not_found("there is no such hook"))? {
        (Ok(secret), _) => Ok(secret),
        (Err(cause), binding) => {
            api.store
                .record_watch_status(name.to_owned(), None, Some(watch::hook_failing(name, &cause, &binding.plan)))
                .await
                .ok();
            Err(Problem::failed("the hook's secret cannot be read"))
        }
    }
}

/// Reads a body up to the size limit. A large body is returned with its permit, which is held while the body is in use.
async fn read_body(
    body: Body,
    LargeBodyPermits(permits): &LargeBodyPermits,
) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Problem> {
    let too_large = || Problem::new(ProblemCode::TooLarge, "a hook's body is at most 1 MiB");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut permit) = (body.into_data_stream(), Vec::new(), None);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| Problem::invalid(format!("the body broke off: {error}")))?;
        match bytes.len() + chunk.len() {
            length if length > MAX_BODY_BYTES => return Err(too_large()),
            length if length > SMALL_BODY_BYTES && permit.is_none() => permit = permits.acquire().await.ok(),
            _ => {}
        }
        bytes.extend(chunk);
    }
    Ok((bytes, permit))
}
