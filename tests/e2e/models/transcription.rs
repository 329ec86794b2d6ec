//! Tests how voice notes and audio files become words. The scripted service says that each recording lasts 30 s.

use crate::support::*;

const WORDS: &str = "Water the ferns.";
const SEND_RECORDING: &str = "chat --file memo.opus LISTEN";

fn with_a_recording(config: &str) -> Tend {
    let tend = Tend::new(config);
    tend.write("memo.opus", ogg_opus());
    tend
}

fn serving(config: &str) -> Tend {
    let mut tend = with_a_recording(config);
    // The clock runs fast, so that the waits between tries are short.
    tend.set_clock(NEW_YEAR, 10);
    tend.start();
    tend
}

fn send_voice_note(chat: &Chat) {
    let (name, media_type) = ("voice.ogg".to_owned(), "audio/ogg".to_owned());
    chat.hear(Said {
        files: vec![SentFile { name, media_type, content: ogg_opus(), is_voice: true }],
        ..Said::default()
    });
}

fn step_kinds(run: &Value) -> Vec<&str> {
    each(run["steps"].as_array().unwrap(), "kind")
}

#[test]
fn a_recording_is_transcribed_in_a_step_that_is_shown_and_metered() {
    let (service, model) = (Transcriber::saying(WORDS), Model::saying("Done."));
    let tend = serving(&(model.config() + &service.config() + "language = 'en'\nprice_per_minute = 0.5"));
    assert_eq!(tend.run(SEND_RECORDING).trim(), "Done.");
    let (upload, ask) = (only(service.uploads()), only(model.asks()));
    assert_eq!(upload.fields, json!({"model": "listener", "response_format": "json", "language": "en"}));
    assert_eq!((upload.name.as_str(), upload.content), ("speech.ogg", ogg_opus()));
    assert_has(&only(service.requests()).raw, &["Content-Type: audio/ogg"]);
    assert_has(ask.opening(), &["LISTEN", WORDS, "-memo.opus"]);

    let run = tend.await_origin("chat", "succeeded");
    assert_eq!(step_kinds(&run), ["transcription", "model"]);
    assert_eq!(
        [&run["steps"][0]["usage"]["cost"], &run["steps"][0]["usage"]["estimated"]],
        [&json!(0.25), &json!(false)]
    );
    assert_has(&tend.run(&format!("tasks show {}", id(&run))), &["asked listener for the words"]);
    let usage = tend.list("usage --by model").into_iter().find(|row| row["name"] == "listener").unwrap();
    assert_eq!([&usage["calls"], &usage["cost"]], [&json!(1), &json!(0.25)]);
}

#[test]
fn the_default_model_gets_its_language_as_a_list() {
    let (service, model) = (Transcriber::saying(WORDS), Model::saying("Done."));
    let tend = serving(&(model.config() + &service.config().replace("model = 'listener'", "language = 'de'")));
    tend.run(SEND_RECORDING);
    let fields = json!({"model": "gpt-transcribe", "response_format": "json", "languages[]": "de"});
    assert_eq!(only(service.uploads()).fields, fields);
}

#[test]
fn a_budget_that_covers_chats_stops_a_transcription_and_needs_its_price() {
    let (service, model) = (Transcriber::saying(WORDS), Model::saying("Done."));
    let budget = "[gateway]\nbudget = { daily_cost = 0.4, chat = true }\n";
    let config = format!("{budget}{}price = {{ input = 0, output = 0 }}\n{}", model.config(), service.config());
    assert_has(&serving(&config).fails(SEND_RECORDING, 1), &["no `price_per_minute`"]);
    assert_eq!(service.count(), 0);

    let tend = serving(&(config + "price_per_minute = 0.5"));
    tend.run(SEND_RECORDING);
    // The second transcription goes over the limit, so the model is not called after it, nor is the service again.
    (0..2).for_each(|_| assert_has(&tend.fails(SEND_RECORDING, 1), &["`budget`", "0.50 of 0.40"]));
    assert_eq!((service.count(), model.count()), (2, 1));
}

#[test]
fn a_kill_repeats_a_transcription_only_if_its_words_were_not_yet_stored() {
    for_each([("after transcription 1", 2), ("after model_call 1", 1)], |(point, uploads)| {
        let (service, model) = (Transcriber::saying(WORDS), Model::saying("Done."));
        let mut tend = with_a_recording(&(model.config() + &service.config()));
        tend.start_with(&[("TEND_TEST_CRASH", point)]);
        let client = tend.run_in_background(SEND_RECORDING, "answer");
        tend.crash();
        tend.start();
        assert_eq!(tend.await_origin("chat", "succeeded")["output"], "Done.");
        assert_eq!(service.count(), uploads);
        assert_eq!(model.asks().pop().unwrap().raw.matches(WORDS).count(), 1);
        exit_code(client);
    });
}

#[test]
fn a_busy_service_is_tried_again_and_a_voice_note_then_stands_for_the_message() {
    let service = Transcriber::scripted(|number| match number {
        0 => Transcriber::error(429, "Slow down."),
        _ => Transcriber::transcript(WORDS),
    });
    let (chat, model) = (Chat::new(Kind::Telegram), Model::saying("Done."));
    let tend = serving(&(model.config() + &service.config() + &chat.listening_channel("phone")));
    chat.await_listener();
    send_voice_note(&chat);
    assert_eq!(step_kinds(&tend.await_origin("chat", "succeeded")), ["transcription", "transcription", "model"]);
    assert_has(only(model.asks()).opening(), &[&format!("(Said in a voice note:) {WORDS}")]);
    chat.await_posts(1);
    assert_eq!(chat.texts(), ["Done."]);
}

#[test]
fn a_voice_note_that_cannot_be_transcribed_gets_the_cause_and_no_key_and_the_chat_goes_on() {
    const WRONG_KEY: &str = "sk-wrong-9876543210";
    let cases = [
        ("busy", "Overloaded", 4),
        ("down", "cannot connect", 0),
        ("wrong key", "Incorrect API key", 1),
        ("too long", "shorter recording", 1),
        ("no transcript", "failed to read audio", 1),
    ];
    for_each(cases, |(case, cause, requests)| {
        let service = Transcriber::scripted(move |_| match case {
            "too long" => Transcriber::error(413, "Maximum content size limit exceeded."),
            // whisper.cpp reports some errors with the status 200.
            "no transcript" => Transcriber::error(200, "failed to read audio data"),
            _ => Transcriber::error(503, "Overloaded."),
        });
        let down = Server::down(|_, _| Answer::Status(200));
        let config = match case {
            "down" => service.config().replace(&service.url, &down.url),
            "wrong key" => service.config().replace(Transcriber::KEY, WRONG_KEY),
            _ => service.config(),
        };
        let (chat, model) = (Chat::new(Kind::Telegram), Model::saying("Done."));
        let tend = serving(&(model.config() + &config + &chat.listening_channel("phone")));
        chat.await_listener();
        send_voice_note(&chat);
        chat.await_posts(1);
        assert_has(&chat.texts()[0], &["could not be transcribed", cause]);
        assert_eq!((service.count(), model.count()), (requests, 0));
        let shown = format!("{:?}{}{}", chat.texts(), tend.await_origin("chat", "failed"), tend.read("log"));
        assert!(!shown.contains(WRONG_KEY) && !shown.contains(Transcriber::KEY), "{shown}");

        chat.hear(Said { text: "In writing, then.".to_owned(), ..Said::default() });
        chat.await_posts(2);
        assert_eq!(chat.texts()[1], "Done.");
    });
}

#[test]
fn the_text_beside_a_recording_is_answered_with_the_reason_why_there_are_no_words() {
    let service = Transcriber::scripted(|_| Transcriber::error(400, "Audio file might be corrupted"));
    for_each(
        [(service.config(), "might be corrupted"), (String::new(), "has no [transcription]")],
        |(config, cause)| {
            let model = Model::saying("Done.");
            let tend = serving(&(model.config() + &config));
            assert_has(&tend.run(SEND_RECORDING), &["Done.", "`memo.opus` could not be transcribed", cause]);
            assert_has(only(model.asks()).opening(), &["LISTEN", "-memo.opus"]);
        },
    );
}
