//! The handler for `/hooks/JOB`. A caller must prove that it knows the job's secret, and gets its response only after
//! the run has been stored.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, HttpBody},
    http::{HeaderMap, Method, StatusCode},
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
                expect::Signal,
                hook::HookCredentials,
                watch,
            },
        },
        run::Origin,
    },
    store::CallOutcome,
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

/// A job's hook.
pub struct Hook {
    pub secret: SharedSecret,
    pub expects_calls: bool,
    pub has_payload: bool,
}

pub async fn call(
    api: State,
    Path(job): Path<String>,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), Problem> {
    let hook = find(&api, &job).await?;
    if method != Method::POST && !hook.expects_calls {
        return Err(no_such_hook().hint("Send a POST. Only the hook of a job with `expect` takes GET."));
    }
    let accepted = accept(&api, &job, &hook, &headers, body).await;
    if let Some(problem) = accepted.as_ref().err().filter(|_| hook.expects_calls) {
        api.refusals.log(Some(&job), problem);
    }
    accepted.map(|accepted| (StatusCode::ACCEPTED, Json(accepted)))
}

async fn accept(api: &Api, job: &str, hook: &Hook, headers: &HeaderMap, body: Body) -> Result<Accepted, Problem> {
    let header = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let claim = HookCredentials::from_headers(header, &hook.secret, clock::now())?;
    let (body, _permit) = in_time(read_body(body, &api.large_bodies)).await?;
    let key = claim.verify(&hook.secret, &body)?;
    let text = api.config().secrets.redactor.redact_text(&String::from_utf8_lossy(&body));
    let is_ping = header("x-github-event").is_some_and(|event| event == "ping");
    let event =
        TriggerEvent { message: key.as_deref().and_then(MessageId::from_key), key, is_ping, ..event(job, text) };
    if hook.expects_calls {
        let accepted = record_call(api, event, Signal::Success).await?;
        Ok(accepted.expect("only a start has no run"))
    } else {
        answer(job, api.store.admit_hook_call(event).await?)
    }
}

pub fn event(job: &str, body: String) -> TriggerEvent {
    TriggerEvent::new(job, Origin::Hook, format!("a call to the hook of job {job}"), body)
}

/// Records a call to a job with `expect`. Returns its run, unless the call reports a start.
pub async fn record_call(api: &Api, event: TriggerEvent, signal: Signal) -> Result<Option<Accepted>, Problem> {
    let job = event.job.clone();
    match api.store.record_call(event, signal).await? {
        CallOutcome::Started => Ok(None),
        CallOutcome::Event(outcome) => answer(&job, outcome).map(Some),
        CallOutcome::SafeMode => Err(Problem::safe_mode()),
    }
}

fn answer(job: &str, outcome: AdmitOutcome) -> Result<Accepted, Problem> {
    match outcome {
        AdmitOutcome::Run(id) => Ok(Accepted { id, repeat: false }),
        AdmitOutcome::Duplicate(id) => Ok(Accepted { id, repeat: true }),
        AdmitOutcome::BacklogFull => {
            let cause = format!("job {job:?} has {MAX_BACKLOG_EVENTS} events waiting, and takes no more");
            Err(Problem::new(ProblemCode::BacklogFull, cause).hint("Send it again later."))
        }
    }
}

/// Returns a job's hook. The caller is not yet authenticated, so the errors reveal no job names and no paths.
pub async fn find(api: &Api, name: &str) -> Result<Hook, Problem> {
    let job = api
        .store
        .hook_job(name.to_owned())
        .await
        .map_err(|_| Problem::new(ProblemCode::StoreFailed, "the store is failing"))?;
    let has_payload = job.as_ref().is_some_and(|job| job.definition.spec.has_payload());
    let hook = match job {
        Some(Job { definition, .. }) => api.config().hook_secret(&definition).await.zip(definition.event_binding),
        None => None,
    };
    match hook.ok_or_else(no_such_hook)? {
        (Ok(secret), binding) => Ok(Hook { secret, expects_calls: binding.expectation.is_some(), has_payload }),
        (Err(cause), binding) => {
            api.store
                .record_watch_status(name.to_owned(), None, Some(watch::hook_failing(name, &cause, &binding.plan)))
                .await
                .ok();
            Err(Problem::failed("the hook's secret cannot be read"))
        }
    }
}

fn no_such_hook() -> Problem {
    Problem::not_found("there is no such hook")
}

/// Limits the time that a body may take to arrive.
pub async fn in_time<T>(reading: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let too_slow = |_| Problem::new(ProblemCode::TooSlow, format!("the body did not arrive within {BODY_TIMEOUT:?}"));
    timeout(BODY_TIMEOUT, reading).await.map_err(too_slow)?
}

pub fn broken_body(error: axum::Error) -> Problem {
    Problem::invalid(format!("the body broke off: {error}"))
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
        let chunk = chunk.map_err(broken_body)?;
        match bytes.len() + chunk.len() {
            length if length > MAX_BODY_BYTES => return Err(too_large()),
            length if length > SMALL_BODY_BYTES && permit.is_none() => permit = permits.acquire().await.ok(),
            _ => {}
        }
        bytes.extend(chunk);
    }
    Ok((bytes, permit))
}
