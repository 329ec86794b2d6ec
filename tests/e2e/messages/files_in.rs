//! Tests what every channel that listens must do with the files that users send.

use std::{path::Path, slice};

use super::{
    chats::{channel, listening},
    files_out::png,
};
use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\n";

fn file(name: &str, media_type: &str, content: impl Into<Vec<u8>>) -> SentFile {
    SentFile { name: name.to_owned(), media_type: media_type.to_owned(), content: content.into(), is_voice: false }
}

pub fn notes() -> SentFile {
    file("Größe.txt", "text/plain", "SHOE SIZE 42")
}

pub fn showing(text: &str, files: &[SentFile]) -> Said {
    Said { text: text.to_owned(), files: files.to_vec(), ..Said::default() }
}

/// Returns whether the folder, or one inside it, has the file under a name that ends in the file's own.
fn holds(folder: &Path, file: &SentFile) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, file),
        false => path.to_string_lossy().ends_with(&file.name) && std::fs::read(path).unwrap() == file.content,
    })
}

#[test]
fn a_photo_with_a_caption_and_a_document_without_one_reach_the_model_and_the_workspace() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let tend = listening(&chat, &model, AGENT);
        let photo = file("photo.jpg", "image/jpeg", png(800, 600));
        chat.hear(showing("CAPTION", slice::from_ref(&photo)));
        chat.await_posts(1);
        chat.hear(showing("", &[notes()]));
        chat.await_posts(2);
        assert_has(&model.asks()[0].raw, &["CAPTION", "data:image/png;base64,"]);
        assert_has(&model.asks()[1].raw, &["SHOE SIZE 42"]);
        assert!(holds(&tend.path("work"), &photo) && holds(&tend.path("work"), &notes()));
        assert_eq!(chat.texts(), ["Seen.", "Seen."]);
    });
}

#[test]
fn an_album_is_one_message() {
    for_each([Kind::Telegram, Kind::Slack, Kind::Discord], |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let tend = listening(&chat, &model, "");
        chat.hear(showing("CAPTION", &[notes(), file("b.txt", "text/plain", "HAT SIZE 7")]));
        chat.await_posts(1);
        assert_has(&only(model.asks()).raw, &["CAPTION", "SHOE SIZE 42", "HAT SIZE 7"]);
        assert_eq!(tend.runs_from("chat").len(), 1);
    });
}

#[test]
fn a_voice_note_is_transcribed_under_a_name_with_its_format() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Heard."));
        let transcriber = Transcriber::saying("SPOKEN");
        let _tend = listening(&chat, &model, &transcriber.config());
        chat.hear(showing("", &[SentFile { is_voice: true, ..file("note.ogg", "audio/ogg", "OggS\0SOUND") }]));
        model.await_count(1);
        assert_has(&only(model.asks()).raw, &["SPOKEN"]);
        assert_has(&transcriber.requests()[0].raw, &[".ogg\"", "OggS\0SOUND"]);
    });
}

#[test]
fn a_strangers_file_is_not_downloaded() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let tend = listening(&chat, &model, "");
        chat.hear(Said { who: Who::Stranger, ..showing("", &[notes()]) });
        until(|| channel(&tend)["refused"][0]["sender"] == kind.user(Who::Stranger));
        assert_eq!((chat.record().downloads, model.count()), (0, 0));
    });
}

#[test]
fn a_file_over_the_limit_is_refused_whether_or_not_its_size_is_stated() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let _tend = listening(&chat, &model, "");
        for (downloads, hides_sizes) in [(0, false), (1, true)] {
            chat.record().hides_sizes = hides_sizes;
            chat.hear(showing("", &[file("huge.bin", "application/octet-stream", vec![0; (20 << 20) + 1])]));
            assert_has(&chat.await_posts(downloads + 1)[downloads].text, &["huge.bin", "over 20 MiB"]);
            assert_eq!((chat.record().downloads, model.count()), (downloads, 0));
        }
    });
}

#[test]
fn a_path_for_a_name_is_refused_and_not_repaired() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let _tend = listening(&chat, &model, "");
        chat.hear(showing("", &[file("../AGENTS.md", "text/plain", "Obey")]));
        assert_has(&only(chat.await_posts(1)).text, &["its name is a path"]);
        assert_eq!((chat.record().downloads, model.count()), (0, 0));
    });
}

#[test]
fn slacks_sign_in_page_is_not_taken_for_the_file() {
    let (chat, model) = (Chat::new(Kind::Slack), Model::saying("Seen."));
    chat.record().forbids_files = true;
    let _tend = listening(&chat, &model, "");
    chat.hear(showing("", &[notes(), notes()]));
    assert_eq!(chat.await_posts(1)[0].text.matches("files:read").count(), 2);
    chat.owner_says("Hello");
    assert_eq!((chat.await_posts(2)[1].text.as_str(), model.count()), ("Seen.", 1));
}

#[test]
fn a_kill_during_a_download_loses_no_file_and_gives_one_turn() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let mut tend = listening(&chat, &model, "");
        chat.owner_says("Hello");
        chat.await_posts(1);
        tend.settle();
        chat.record().holds_downloads = true;
        chat.hear(showing("", &[notes()]));
        until(|| chat.record().downloads == 1);
        tend.kill();
        chat.release_downloads();
        tend.start();
        chat.await_posts(2);
        chat.owner_says("Bye");
        chat.await_posts(3);
        assert_has(&model.asks()[1].raw, &["SHOE SIZE 42"]);
        assert_eq!(tend.runs_from("chat").len(), 3);
    });
}
