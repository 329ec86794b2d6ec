//! Uses the providers' own SDKs to validate Tend's requests and the scripted models' responses.

use crate::{beside, support::*};

#[test]
fn the_official_types_take_every_request_and_every_stream() {
    let mut recorded = Vec::new();
    for provider @ Provider(api, name) in PROVIDERS {
        let model = Model::scripted(|ask| match ask.opening().lines().nth(1) {
            Some("LIMIT") => Say::text("Half").ending(End::OutputLimit),
            Some("REFUSED") => Say::text("No.").ending(End::Refused),
            Some("FAILED") => Say::text("Half").ending(End::Failed),
            _ => ask.obey_at_once(),
        });
        let tend = Tend::serving(&(model.config_for(provider) + "reasoning = 'low'\nmax_tokens = 4000"));
        // The second turn's requests replay the first turn in the provider's own format. The write then changes the
        // system prompt, so the third turn replays both in the portable format.
        tend.call(&[("read", json!({"path": "."})), ("read", json!({"path": "none"}))]);
        tend.call(&[("write", json!({"path": "MEMORY.md", "content": "A fact."}))]);
        ["LIMIT", "REFUSED", "FAILED"].iter().for_each(|end| drop(tend.try_run(&format!("chat {end}"))));
        model.assert_no_rule_was_broken();
        let requests: Vec<_> = model.requests().into_iter().map(|request| request.body).collect();
        assert_eq!(requests.len(), 7, "{provider:?}");
        recorded.push(json!({"api": api, "name": name, "requests": requests, "streams": model.streams()}));
    }
    recorded.extend(["openai", "openai-responses", "anthropic", "gemini", "ollama"].map(record_files));
    recorded.extend(["gpt-transcribe", "whisper-large-v3"].map(record_transcription));
    let tend = Tend::new("");
    tend.write("recorded.json", json!(recorded).to_string());
    assert!(beside(&tend, "sdk_types.py").status().unwrap().success());
}

/// Records a request with a photo, and with a PDF if the API takes one.
fn record_files(api: &'static str) -> Value {
    let model = Model::saying("Seen.");
    let tend = Tend::serving(&(model.config_as(api) + "max_tokens = 4000"));
    tend.write("photo.png", tiny_png());
    tend.write("bill.pdf", tiny_pdf());
    tend.run("chat --file photo.png --file bill.pdf Look.");
    let ask = only(model.asks());
    assert_eq!(ask.files.len(), if api == "ollama" { 1 } else { 2 }, "{api}");
    json!({"api": api, "name": "files", "requests": [ask.raw.parse::<Value>().unwrap()], "streams": []})
}

/// Records the fields of the form that asks the speech model `name` for a transcript.
fn record_transcription(name: &str) -> Value {
    let (service, model) = (Transcriber::saying("Hello."), Model::saying("Heard."));
    let tend = Tend::serving(&(model.config() + &service.config().replace("listener", name) + "language = 'en'"));
    tend.write("memo.opus", ogg_opus());
    tend.run("chat --file memo.opus Listen.");
    json!({"api": "transcription", "name": name, "requests": [only(service.uploads()).fields], "streams": []})
}
