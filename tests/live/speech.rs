//! Tests spoken words against whisper.cpp's server, with a real speech model.

use std::process::Command;

use crate::{server, support::*};

/// Speaks `words` into `memo.opus`, in the format of a phone's voice note.
fn record(tend: &Tend, words: &str) {
    let ffmpeg = std::env::var("TEND_LIVE_FFMPEG").expect("run these through tests/live/run");
    let run = |program: &str, arguments: &[&str]| {
        assert!(Command::new(program).args(arguments).current_dir(tend.path("")).status().unwrap().success());
    };
    run("espeak-ng", &["-v", "en-us", "-s", "140", "-w", "memo.wav", words]);
    run(&ffmpeg, &["-v", "error", "-i", "memo.wav", "-c:a", "libopus", "-b:a", "32k", "memo.opus"]);
}

fn transcription() -> String {
    format!("[transcription]\nbase_url = '{}/v1'\nmodel = 'whisper'\n", server("WHISPER"))
}

#[test]
fn the_words_of_a_voice_note_reach_the_model_and_are_metered() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let tend = Tend::serving(&(model.config() + &transcription() + &chat.listening_channel("phone")));
    record(&tend, "Good morning. What is the weather in London today?");
    let (name, media_type) = ("voice.ogg".to_owned(), "audio/ogg".to_owned());
    let content = std::fs::read(tend.path("memo.opus")).unwrap();
    chat.await_listener();
    chat.hear(Said { files: vec![SentFile { name, media_type, content, is_voice: true }], ..Said::default() });
    chat.await_posts(1);
    assert_has(&only(chat.texts()).to_lowercase(), &["said in a voice note", "good morning", "weather in london"]);
    let step = &tend.await_origin("chat", "succeeded")["steps"][0];
    assert!(step["kind"] == "transcription" && step["usage"]["tokens"]["input"].as_i64() > Some(0), "{step}");
}

#[test]
fn a_damaged_recording_gets_the_servers_reason() {
    let model = Model::saying("Done.");
    let tend = Tend::serving(&(model.config() + &transcription()));
    tend.write("memo.opus", ogg_opus());
    assert_has(&tend.run("chat --file memo.opus Listen."), &["could not be transcribed", "FFmpeg conversion failed"]);
    assert_eq!(
        each(tend.await_origin("chat", "succeeded")["steps"].as_array().unwrap(), "kind"),
        ["transcription", "model"]
    );
}
