//! What can be known of a model's support for a file before the file is sent.

use std::time::Duration;

use reqwest::Client;
use serde_json::{Value, json};

use super::dialects::post_with_bearer;
use crate::{
    config::{Api, Model},
    domain::{
        message::attachment::{Attachment, FileKind},
        run::turn::request::Request,
    },
    http,
};

/// Anthropic limits an image to 10 MiB in base64.
const MAX_ANTHROPIC_IMAGE_BYTES: usize = 10 * 1024 * 1024 / 4 * 3;
/// Ollama describes a model without loading it, so this is ample.
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A description lists the model's tensors and its licence, which take about 100 KiB.
const MAX_DESCRIPTION_BYTES: usize = 4 * 1024 * 1024;

/// Returns whether the API has a way to take the file. The model itself may still reject it.
pub fn takes_file(api: Api, file: &Attachment) -> bool {
    match (file.kind(), api) {
        (FileKind::Text, _) => true,
        (FileKind::Pdf, _) => api != Api::Ollama,
        (FileKind::Image, Api::Anthropic) => file.bytes <= MAX_ANTHROPIC_IMAGE_BYTES,
        (FileKind::Image, Api::Gemini | Api::Ollama) => file.media_type != "image/gif",
        (FileKind::Image, Api::OpenAi | Api::OpenAiResponses) => true,
        // An iPhone's HEIC photos have this type.
        (FileKind::Other, _) => api == Api::Gemini && file.media_type == "image/heif",
    }
}

/// Returns whether the server would answer as if the request had no images. Ollama does that for a model without
/// vision, so it is asked about the model first. If it does not say, the request is sent as it is.
pub async fn would_be_ignored(client: &Client, model: &Model, key: Option<&str>, request: &Request) -> bool {
    model.api == Api::Ollama
        && request.has_files()
        && ollama_capabilities(client, model, key).await.is_some_and(|listed| !listed.contains(&json!("vision")))
}

async fn ollama_capabilities(client: &Client, model: &Model, key: Option<&str>) -> Option<Vec<Value>> {
    let post = post_with_bearer(client, model, &["api", "show"], key).json(&json!({"model": model.name}));
    let response = post.headers(model.headers.clone()).timeout(DESCRIPTION_TIMEOUT).send().await.ok()?;
    let body = http::read_body(response, MAX_DESCRIPTION_BYTES).await.ok()?;
    serde_json::from_slice::<Value>(&body).ok()?["capabilities"].as_array().cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_takes_its_own_types_and_sizes() {
        use Api::*;
        let all = [OpenAi, OpenAiResponses, Anthropic, Gemini, Ollama];
        for (media_type, bytes, expected) in [
            ("text/csv", 1, &all[..]),
            ("image/webp", 7 << 20, &all),
            ("image/jpeg", 8 << 20, &[OpenAi, OpenAiResponses, Gemini, Ollama]),
            ("image/gif", 1, &[OpenAi, OpenAiResponses, Anthropic]),
            ("image/heif", 1, &[Gemini]),
            ("application/pdf", 1, &[OpenAi, OpenAiResponses, Anthropic, Gemini]),
            ("application/zip", 1, &[]),
        ] {
            let file = Attachment { name: "a".into(), media_type: media_type.into(), bytes, hash: "1".into() };
            assert_eq!(all.into_iter().filter(|&api| takes_file(api, &file)).collect::<Vec<_>>(), expected, "{file}");
        }
    }
}
