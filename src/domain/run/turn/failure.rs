//! Classifies a provider's error, which decides whether Tend waits, sends less, or asks another model.
//!
//! The HTTP status alone is misleading: OpenAI returns 429 for an account without credit, and Gemini returns 400 for a
//! bad key. Most providers have no error code for a prompt that is too long, so this is the one place that has to match
//! on another program's message text.

use serde_json::Value;

use super::json;
use crate::{
    calendar::TimeDelta,
    domain::{base::text::one_line_excerpt, run::journal::StepResult},
};

const BILLING_PHRASES: [&str; 11] = [
    "insufficient_quota",
    "insufficient balance",
    "credit balance",
    "credit_balance",
    "credits are depleted",
    "billing_hard_limit",
    "api usage limits",
    "usage_limit_exceeded",
    "spend limit",
    "spend_limit",
    "spending cap",
];
const POLICY_PHRASES: [&str; 7] = [
    "content_filter",
    "content filtering",
    "policy_violation",
    "cyber_policy",
    "bio_policy",
    "usage policy",
    "was flagged",
];
/// Phrases that mean the prompt was too long. If one is missing here, only the hint in the error is lost, because every
/// rejected history is repaired anyway.
const TOO_LONG_PHRASES: [&str; 15] = [
    "context length",
    "context_length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum number of tokens",
    "maximum prompt length",
    "input length",
    "prompt token count",
    "reduce the length",
    "model token limit",
    "exceeds max length",
];
/// Phrases that mean that the model cannot take an image or a PDF. Some servers send them with a status that would
/// otherwise mean an outage.
const NO_FILES_PHRASES: [&str; 9] = [
    "image input",
    "file input",
    "support image",
    "support multimodal",
    "not a multimodal model",
    "unsupported content[].type",
    "unknown part type",
    "image: unknown format",
    "failed to load image",
];
/// Maps error types to HTTP statuses, for errors that arrive inside a stream that began with status 200.
const STATUS_BY_ERROR_TYPE: [(&str, u16); 7] = [
    ("invalid_request", 400),
    ("invalid_encrypted_content", 400),
    ("authentication", 401),
    ("permission", 403),
    ("billing", 402),
    ("not_found", 404),
    ("rate_limit", 429),
];

/// Classifies a response that has an error status. An example of `status_line` is "429 Too Many Requests".
pub fn classify_response(status: u16, status_line: &str, body: &str, retry_after: Option<TimeDelta>) -> StepResult {
    let body = json::parse(body).unwrap_or_else(|_| body.trim().into());
    classify(Some(status), &format!("it answered {status_line}"), &body, retry_after)
}

/// Classifies an error that arrived inside a stream.
pub fn classify_event(event: &Value) -> StepResult {
    classify(None, "it reported an error", event, None)
}

fn classify(status: Option<u16>, what: &str, body: &Value, retry_after: Option<TimeDelta>) -> StepResult {
    let (error, cause) = (error_in(body), cause_in(body));
    let codes = ["/code", "/type", "/details/error_code", "/metadata/error_type"].map(|path| error.pointer(path));
    let codes = codes.into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
    let words = format!("{codes} {cause}").to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let details = error["details"].to_string();
    let status = status
        .or_else(|| error["code"].as_u64()?.try_into().ok().filter(|code| (400..600).contains(code)))
        .or_else(|| STATUS_BY_ERROR_TYPE.iter().find(|(code, _)| codes.contains(code)).map(|&(_, status)| status))
        .unwrap_or(500);
    let message = |hint: &str| format!("{what}: {cause}{hint}");
    match status {
        _ if status == 402 || says(&BILLING_PHRASES) => {
            StepResult::Outage(message("; check the account's credit and limits"))
        }
        429 if details.contains("PerDay") => StepResult::Outage(message("; the quota for the day is used up")),
        _ if says(&POLICY_PHRASES) => StepResult::Refusal(message("")),
        _ if matches!(status, 401 | 403) || details.contains("API_KEY_INVALID") => {
            StepResult::Outage(message("; check `api_key`"))
        }
        // "Request too large" means that the request exceeds a whole minute's token quota, so waiting would not help.
        _ if status == 413 || status != 429 && says(&TOO_LONG_PHRASES) || says(&["request too large"]) => {
            StepResult::Overflow(message("; lower `context_tokens`"))
        }
        400 if says(&["does not support tools"]) => {
            StepResult::Invalid(message("; choose a model that does, or give its agent `tools = []` in the config"))
        }
        400 if says(&["does not support thinking"]) => StepResult::Invalid(message("; take `reasoning` out")),
        // Groq uses these codes when the model garbled its reply.
        400 if says(&["tool_use_failed", "output_parse_failed"]) => {
            StepResult::Busy { error: message(""), retry_after }
        }
        // llama.cpp returns this when the model's chat template rejects the conversation.
        500 if says(&["jinja exception", "roles must alternate"]) => StepResult::Invalid(message("")),
        404 | 500 | 501 if says(&NO_FILES_PHRASES) => StepResult::Invalid(message("")),
        400 | 422 => StepResult::Invalid(message("")),
        404 if says(&["item with id"]) => StepResult::Invalid(message("")),
        404 => StepResult::Outage(message("; check `name` and `base_url`")),
        408 | 409 | 425 | 429 | 500.. => {
            // A 429 counts as a request to wait even if it does not say for how long.
            let retry_after = retry_after.or_else(|| retry_delay(error)).or((status == 429).then_some(TimeDelta::ZERO));
            StepResult::Busy { error: message(""), retry_after }
        }
        _ => StepResult::Outage(message("")),
    }
}

/// Returns the error object in `body`. Google's OpenAI-compatible endpoint wraps it in a list, and some servers send it
/// without an enclosing object.
fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

/// Returns the error's message. OpenRouter says only "Provider returned error", so the upstream provider's own message
/// is appended from `metadata.raw`.
fn cause_in(body: &Value) -> String {
    let sentence = message_in(body);
    match &error_in(body)["metadata"]["raw"] {
        Value::Null => sentence,
        Value::String(raw) => {
            format!("{sentence}: {}", json::parse(raw).map_or_else(|_| one_line_excerpt(raw), |raw| message_in(&raw)))
        }
        raw => format!("{sentence}: {}", message_in(raw)),
    }
}

pub fn message_in(body: &Value) -> String {
    let error = error_in(body);
    let sentence = [&error["message"], &error["detail"]].into_iter().find(|text| !text.is_null()).unwrap_or(error);
    one_line_excerpt(&sentence.as_str().map_or_else(|| sentence.to_string(), str::to_owned))
}

/// Reads `retryDelay`, which is Gemini's equivalent of `Retry-After`. Its value looks like "20.04s".
fn retry_delay(error: &Value) -> Option<TimeDelta> {
    let delay = error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    let seconds = delay.trim_end_matches('s').parse::<f32>().ok()?;
    Some(TimeDelta::seconds((seconds.ceil() as u32).into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_is_known_by_its_cause_and_not_only_by_its_status() {
        let saying = |message: &str| json!({"error": {"message": message}});
        let quota = |id: &str| {
            let details = json!([{"violations": [{"quotaId": id}]}, {"retryDelay": "20.04s"}]);
            json!({"error": {"message": "You exceeded your current quota, check your billing.", "details": details}})
        };
        let upstream = saying("Input is too long for requested model.").to_string();
        let spend_limit = json!({"message": "Slow.", "details": {"error_code": "enforced_spend_limit_reached"}});
        for (status, body, kind, piece) in [
            (429, json!({"error": {"code": "project_spend_limit_exceeded", "message": "No."}}), "outage", "credit"),
            (429, json!({"error": spend_limit}), "outage", "credit"),
            (429, saying("Your project has exceeded its monthly spending cap."), "outage", "spending cap"),
            (429, quota("GenerateRequestsPerDayPerProjectPerModel"), "outage", "for the day"),
            (429, quota("GenerateRequestsPerMinutePerProjectPerModel"), "busy", "21s"),
            (429, saying("This would exceed the rate limit; reduce the length of the prompt."), "busy", "rate limit"),
            (429, saying("Request too large for gpt on tokens per min (TPM)"), "overflow", "TPM"),
            (
                400,
                json!([{"error": {"message": "No.", "details": [{"reason": "API_KEY_INVALID"}]}}]),
                "outage",
                "api_key",
            ),
            (400, json!({"error": {"message": "Error", "metadata": {"raw": upstream}}}), "overflow", "Error: Input is"),
            (400, json!({"error": "the input length exceeds the context length"}), "overflow", "context_tokens"),
            (400, json!({"error": "llama does not support tools"}), "invalid", "tools = []"),
            (400, json!({"error": {"code": "content_filter", "message": "Filtered."}}), "refusal", "Filtered."),
            (400, saying("Output blocked by content filtering policy"), "refusal", "blocked"),
            (400, json!({"error": {"code": "output_parse_failed", "message": "Parsing failed."}}), "busy", "Parsing"),
            (500, saying("Error: Jinja Exception: Unexpected message role."), "invalid", "role"),
            (400, saying("The block is bound to a different conversation."), "invalid", "bound"),
            (422, json!({"message": {"detail": [{"msg": "Extra inputs"}]}}), "invalid", "Extra inputs"),
            (404, saying("Item with id 'rs_1' not found."), "invalid", "rs_1"),
            (404, saying("No endpoints found that support image input"), "invalid", "image input"),
            (500, saying("image input is not supported - hint: provide the mmproj"), "invalid", "mmproj"),
            (500, json!({"error": "failed to process inputs: image: unknown format"}), "invalid", "format"),
            (500, saying("Failed to load image or audio file"), "invalid", "image"),
            (501, saying("Unknown part type: file"), "invalid", "file"),
            (
                200,
                json!({"error": "Model does not support images. Please use a model that does."}),
                "invalid",
                "images",
            ),
            (404, json!({"error": "model 'phi-4-multimodal' not found"}), "outage", "check `name`"),
            (404, json!({"error": "model 'x' not found"}), "outage", "check `name`"),
            (502, json!("<html>Bad gateway</html>"), "busy", "Bad gateway"),
            (200, json!({"error": {"type": "overloaded_error", "message": "Overloaded"}}), "busy", "Overloaded"),
            (200, json!({"error": {"code": 402, "message": "Pay."}}), "outage", "Pay."),
            (200, json!({"code": "invalid_encrypted_content", "message": "Garbled."}), "invalid", "Garbled."),
            (200, json!({"code": "context_length_exceeded", "message": "Long."}), "overflow", "Long."),
        ] {
            let result = if status == 200 {
                classify_event(&body)
            } else {
                classify_response(status, "", &body.to_string(), None)
            };
            let result = json!(result);
            assert!(result.get(kind).is_some() && result.to_string().contains(piece), "{body}: {result}");
        }
    }
}
