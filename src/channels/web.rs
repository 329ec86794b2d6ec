//! Requests to a service's HTTP API, and what their failures mean for a send.

use std::time::Duration;

use reqwest::{
    Method, RequestBuilder, Url,
    header::{AUTHORIZATION, USER_AGENT},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{Failure, json};
use crate::{
    calendar::Span,
    clock,
    domain::text::{root_cause, start_of},
    http,
};

const LONGEST_QUOTE_CHARS: usize = 300;

pub struct Web {
    pub base_url: Url,
    /// The whole value of the header.
    pub authorization: Option<SecretString>,
    pub user_agent: Option<&'static str>,
    pub timeout: Duration,
}

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<Span>,
    pub text: String,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Web {
    pub fn new(base_url: Url, scheme: &str, token: Option<&SecretString>, timeout: Duration) -> Self {
        let authorization = token.map(|token| format!("{scheme} {}", token.expose_secret()).into());
        Self { base_url, authorization, user_agent: None, timeout }
    }

    pub async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Failure> {
        let url = http::with_path(self.base_url.clone(), path);
        let mut request = http::client().await.map_err(Failure::not_sent)?.request(method, url).timeout(self.timeout);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.expose_secret());
        }
        Ok(self.user_agent.into_iter().fold(request, |request, agent| request.header(USER_AGENT, agent)))
    }
}

pub async fn exchange(request: RequestBuilder) -> Result<Answer, Failure> {
    exchange_hiding(request, None).await
}

/// A proxy may quote the request in its error. `in_path` is a token that is not in the `Authorization` header.
pub async fn exchange_hiding(request: RequestBuilder, in_path: Option<&str>) -> Result<Answer, Failure> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| no_answer(error, "token"))?;
    let in_header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.rsplit(' ').next());
    let token = in_path.or(in_header).map(str::to_owned);
    let response = client.execute(request).await.map_err(|error| no_answer(error, "base_url"))?;
    let (status, retry_after) = (response.status().as_u16(), http::retry_after(response.headers(), clock::now()));
    let text = response.text().await.map_err(|error| no_answer(error, "base_url"))?;
    let text = token.filter(|_| status >= 300).into_iter().fold(text, |text, token| text.replace(&token, "[secret]"));
    Ok(Answer { status, retry_after, body: json::read(&text), text })
}

/// The address is left out, as it may hold a token. `key` is where the config has it.
pub fn no_answer(error: reqwest::Error, key: &str) -> Failure {
    let never_left = error.is_connect() || error.is_builder();
    let cause = root_cause(&error.without_url());
    match never_left {
        true => Failure::not_sent(format!("cannot connect: {cause}; if that lasts, check `{key}`")),
        false => Failure::unknown(format!("no answer: {cause}")),
    }
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// By the status alone, as a chat service means it. `detail` is where the body says more.
    pub fn failure(&self, detail: &str) -> Failure {
        let detail = self.body[detail].as_str().map(|detail| format!(": {}", start_of(detail, LONGEST_QUOTE_CHARS)));
        let error = format!("the service answered {}{}", self.status, detail.unwrap_or_default());
        match self.status {
            408 | 429 | 503 => Failure { retry_after: self.retry_after, ..Failure::not_sent(error) },
            // It may have failed after acting, or a proxy may have stopped waiting for it.
            500.. => Failure::unknown(error),
            401 => Failure::rejected(error).check("token"),
            _ if self.body.is_null() => Failure::rejected(error).check("base_url"),
            400 | 413 | 422 => Failure::rejected_text(error),
            _ => Failure::rejected(error),
        }
    }
}

impl Failure {
    /// A wait that the body gives, beside that of the header.
    pub(super) fn after_seconds(self, seconds: Option<f64>) -> Self {
        let in_body = seconds.map(|seconds| Span::from_millis((seconds.clamp(0.0, 1e9) * 1000.0).ceil() as i64));
        Self { retry_after: self.retry_after.max(in_body), ..self }
    }
}

/// The id in the answer to a send. Without one, it was not the service that answered.
pub fn id_in(id: &Value) -> Result<String, Failure> {
    text_of(id).ok_or_else(|| Failure::unknown("the answer named no message").check("base_url"))
}

/// A string, or a number as text.
pub fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_i64().map(|number| number.to_string()))
}

/// The items of an array, and none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
