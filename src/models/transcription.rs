//! Makes one call to a service that turns speech into text, with OpenAI's API for that.

use std::time::Duration;

use reqwest::{
    StatusCode,
    multipart::{Form, Part},
};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::events::read_error_body;
use crate::{
    clock,
    config::Transcriber,
    domain::{
        base::{redaction::REDACTION_MARK, text::root_cause},
        budget::spend::Spend,
        message::attachment::{Attachment, File},
        run::{
            journal::StepResult,
            turn::{failure, json, reply::transient_failure, speech},
        },
    },
    http, probe,
};

/// A local model on a CPU takes about as long as the recording lasts.
const TIMEOUT: Duration = Duration::from_secs(600);
/// Limits the answer. Hours of speech take less than this.
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

/// Estimates what transcribing the file uses, for as long as the service has not reported it.
pub fn estimate_spend(service: &Transcriber, file: &Attachment) -> Spend {
    speech::spend(file, &Value::Null, service.price_per_minute)
}

/// Returns the transcript as an `Output`, or a failure, together with the usage.
pub async fn transcribe(service: &Transcriber, file: File) -> (StepResult, Spend) {
    let attachment = file.attachment.clone();
    let answer = request(service, file).await;
    probe::crash_point("after", "transcription");
    match answer {
        Ok(answer) => {
            let result = match answer["text"].as_str() {
                Some(text) => StepResult::Output(text.trim().to_owned()),
                None => StepResult::Error(format!("its answer has no transcript: {}", failure::message_in(&answer))),
            };
            (result, speech::spend(&attachment, &answer, service.price_per_minute))
        }
        Err(failure) => (failure, Spend::default()),
    }
}

async fn request(service: &Transcriber, file: File) -> Result<Value, StepResult> {
    let key = service.api_key.as_ref().map_err(|missing| StepResult::Outage(missing.clone()))?;
    let key = key.as_ref().map(ExposeSecret::expose_secret);
    let name = speech::upload_name(&file);
    let media_type = mime_guess::from_path(&name).first_or_octet_stream();
    let audio = Part::stream_with_length(file.content, file.attachment.bytes as u64).file_name(name);
    let audio = audio.mime_str(media_type.as_ref()).map_err(|error| StepResult::Error(error.to_string()))?;
    let form = Form::new().text("model", service.model.clone()).text("response_format", "json");
    let language_field = speech::language_field(&service.model);
    let form = service.language.iter().fold(form, |form, language| form.text(language_field, language.clone()));
    let client = http::client().await.map_err(StepResult::Outage)?;
    let post = client.post(http::with_path(service.base_url.clone(), &["audio", "transcriptions"])).timeout(TIMEOUT);
    let post = key.into_iter().fold(post.multipart(form.part("file", audio)), |post, key| post.bearer_auth(key));
    let lost = |error: reqwest::Error| {
        let what = if error.is_connect() { "cannot connect" } else { "its answer was cut off" };
        let cause = root_cause(&error.without_url());
        transient_failure(format!("{what}: {cause}; check `base_url` under [transcription], and that the server runs"))
    };
    let response = post.send().await.map_err(lost)?;
    let (status, retry_after) = (response.status(), http::retry_after(response.headers(), clock::now()));
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        return Err(StepResult::Error(format!("it answered {status}; send a shorter recording")));
    } else if !status.is_success() {
        // Services quote a wrong key in their errors. It is redacted here, however short it is.
        let body = key.into_iter().fold(read_error_body(response).await, |body, key| body.replace(key, REDACTION_MARK));
        return Err(failure::classify_response(status.as_u16(), &status.to_string(), &body, retry_after));
    }
    let body = http::read_body(response, MAX_ANSWER_BYTES).await.map_err(lost)?;
    json::parse(&String::from_utf8_lossy(&body))
        .map_err(|_| StepResult::Error("its answer is not JSON; check `base_url` under [transcription]".to_owned()))
}
