//! The handler for `/hooks/JOB/SECRET`, which serves the clients of Healthchecks. They know only an address, so the
//! secret is in the path, and no answer, log line or stored text may contain that path.

use axum::{
    body::Body,
    extract::OriginalUri,
    http::{HeaderName, StatusCode, header::CACHE_CONTROL},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;

use super::{
    Api, State,
    hooks::{self, Hook},
    openapi::{DescribeOperation, OperationBuilder},
};
use crate::domain::{
    base::{
        problem::{Problem, ProblemCode},
        signature::SharedSecret,
    },
    job::trigger::expect::Signal,
};

/// How much of the end of a body is kept. Healthchecks keeps as much, so its clients send no more by default.
const KEPT_BODY_BYTES: usize = 100_000;
/// Clients such as runitor read from this header how much of their output to send.
const BODY_LIMIT_HEADER: HeaderName = HeaderName::from_static("ping-body-limit");

/// The answer that Healthchecks gives. Some of its clients take any status but 200 for an error.
pub struct Acknowledged;

impl IntoResponse for Acknowledged {
    fn into_response(self) -> Response {
        // A proxy must not answer the next GET from its cache.
        let no_cache = (CACHE_CONTROL, "no-store".to_owned());
        ([(BODY_LIMIT_HEADER, KEPT_BODY_BYTES.to_string()), no_cache], "OK").into_response()
    }
}

impl DescribeOperation for Acknowledged {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<String>(StatusCode::OK, "text/plain");
    }
}

pub async fn call(api: State, OriginalUri(uri): OriginalUri, body: Body) -> Result<Acknowledged, Problem> {
    let (name, rest) = uri.path().strip_prefix("/hooks/").and_then(|path| path.split_once('/')).unwrap_or_default();
    let name = decode(name);
    let hook = hooks::find(&api, &name).await.inspect_err(|problem| api.refusals.log(None, problem))?;
    let recorded = match hook.expects_calls {
        true => record(&api, &name, &hook, rest, body).await,
        false => Err(unauthorized("only a job with `expect` takes its secret in the address")
            .hint("Send it as `Authorization: Bearer`.")),
    };
    recorded.inspect_err(|problem| api.refusals.log(Some(&name), problem))
}

async fn record(api: &Api, job: &str, hook: &Hook, rest: &str, body: Body) -> Result<Acknowledged, Problem> {
    let (given, signal) = authenticate(rest, &hook.secret)?;
    let mut bytes = Vec::new();
    if let Err(problem) = hooks::in_time(read_end(body, &mut bytes)).await {
        // The path has said what happened, so the call counts. Only a payload needs the whole body.
        if signal == Signal::Success && hook.has_payload {
            return Err(problem);
        }
        // The last line may end in part of a secret, which would not be recognised.
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        bytes.extend(format!("[{}]", problem.message).bytes());
    }
    // A script that traces its commands sends its own address in the body.
    let mut redactor = api.config().secrets.redactor.clone();
    [given, decode(given).as_str()].into_iter().for_each(|secret| redactor.add(secret));
    let text = redactor.redact_text(&String::from_utf8_lossy(&bytes));
    let text = match text.ceil_char_boundary(text.len().saturating_sub(KEPT_BODY_BYTES)) {
        0 => text,
        start => format!("…{}", &text[start..]),
    };
    hooks::record_call(api, hooks::event(job, text), signal).await.map(|_| Acknowledged)
}

/// Checks the part of a path that follows the job's name. Returns the secret as it is written there, and the signal
/// after it. The secret may contain slashes, as one in base64 often does.
fn authenticate<'a>(path: &'a str, secret: &SharedSecret) -> Result<(&'a str, Signal), Problem> {
    let path = path.trim_end_matches('/');
    let (start, suffix) = path.rsplit_once('/').unwrap_or_default();
    let start = start.trim_end_matches('/');
    match [path, start].map(|given| secret.matches(&decode(given))) {
        [true, _] => Ok((path, Signal::Success)),
        [_, true] => suffix.parse().map(|signal| (start, signal)).map_err(Problem::invalid),
        _ => Err(unauthorized("the secret in the address is wrong")),
    }
}

/// Reads a body of any length, and leaves its end in `bytes`. That is longer than what is kept, so that a secret which
/// the final cut would split is still recognised.
async fn read_end(body: Body, bytes: &mut Vec<u8>) -> Result<(), Problem> {
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        bytes.extend(chunk.map_err(hooks::broken_body)?);
        if bytes.len() > 3 * KEPT_BODY_BYTES {
            bytes.drain(..bytes.len() - 2 * KEPT_BODY_BYTES);
        }
    }
    Ok(())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn unauthorized(cause: &str) -> Problem {
    Problem::new(ProblemCode::Unauthorized, cause)
}
