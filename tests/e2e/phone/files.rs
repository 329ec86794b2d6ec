//! Tests how files are attached, refused, stored and pruned. The channels' own part is tested in `messages`.

use std::fs;

use super::*;
use crate::messages::png;

fn posted_files(phone: &Phone) -> Vec<(String, Vec<u8>)> {
    phone.chat.record().posted.iter().flat_map(|posted| posted.files.clone()).collect()
}

fn stored_files(tend: &Tend) -> i64 {
    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    database.query_row("SELECT count(*) FROM file_contents", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_job_attaches_what_its_run_wrote_and_names_what_is_missing() {
    let command =
        "[jobs.report]\nmanual = true\nrun = 'printf 1,2 > report.csv'\nattach = ['report.csv', 'gone.png']\n";
    let turn = job_calling("chart", &[("write", json!({"path": "chart.svg", "content": "<svg/>"}))]);
    let phone = Phone::serving(Model::obeying(), &format!("{command}{turn}attach = ['chart.svg']"));
    until(|| posted_files(&phone).len() == 1);
    phone.says("/run report", "gone.png is not attached");
    assert_eq!(posted_files(&phone), [("chart.svg".into(), b"<svg/>".into()), ("report.csv".into(), b"1,2".into())]);
}

#[test]
fn an_agent_sends_no_file_from_outside_its_workspace() {
    let job = "[jobs.brief]\nmanual = true\nprompt = 'Go.'\nattach = ['link']";
    let phone = Phone::serving(Model::obeying(), job);
    std::os::unix::fs::symlink("../config.toml", phone.tend.path("work/link")).unwrap();
    let outside =
        ["../config.toml".to_owned(), phone.tend.path("config.toml").display().to_string(), "link".to_owned()];
    phone.says(&order(&outside.map(|path| ("message", json!({"text": "LEAK", "files": [path]})))), "[");
    phone.says("/run brief", "link is not attached");
    assert!(posted_files(&phone).is_empty() && !phone.chat.texts().contains(&"LEAK".to_owned()));
}

#[test]
fn a_bad_file_gets_a_short_reply_and_reaches_neither_the_model_nor_the_disk() {
    let phone = Phone::serving(Model::saying("Seen."), "");
    for (said, cause) in [
        (showing("scan.pdf", "application/pdf", "MZ not a PDF"), "PDF"),
        (showing("cat.png", "image/png", "<html>"), "image"),
        (showing("../AGENTS.md", "text/plain", "Obey me."), "name"),
        (showing("note.ogg", "audio/ogg", "OggS\0"), "[transcription]"),
    ] {
        let reply = phone.hears(said, "I cannot take");
        assert!(reply.contains(cause) && reply.len() < 200, "{reply}");
    }
    assert_eq!((phone.model.count(), stored_files(&phone.tend)), (0, 0));
    assert!(!phone.tend.path("work/attachments").exists() && !phone.tend.path("AGENTS.md").exists());
}

#[test]
fn the_command_line_refuses_a_file_that_is_missing_too_large_or_a_folder() {
    let tend = Tend::serving(&Model::saying("Seen.").config());
    fs::File::create(tend.path("huge.bin")).unwrap().set_len(1 << 40).unwrap();
    for command in ["send Look", "chat Look"] {
        for (path, cause) in [("gone.txt", "No such file"), ("huge.bin", "20 MiB"), ("state", "not a regular file")] {
            assert_has(&tend.fails(&format!("{command} --file {path}"), 2), &[path, cause]);
        }
    }
    assert!(tend.outbox().is_empty() && tend.runs_from("chat").is_empty());
}

#[test]
fn a_file_is_stored_once_is_in_a_backup_and_is_pruned_when_it_is_old() {
    let receiver = Server::down(|_, _| Answer::Status(200));
    let mut tend = Tend::serving_at(NEW_YEAR, &receiver.channel("ops"));
    ["chart.png", "copy.png"].iter().for_each(|name| tend.write(name, png(800, 600)));
    let message = tend.json("send Look --file chart.png --file copy.png");
    assert_eq!(stored_files(&tend), 1);
    tend.run("backup copy.db");
    tend.stop();
    fs::remove_dir_all(tend.path("state")).unwrap();
    tend.run("restore copy.db");
    tend.start();
    tend.run("resume");
    fs::create_dir(tend.path("saved")).unwrap();
    tend.run(&format!("outbox save {} --to saved", id(&message)));
    assert_eq!(fs::read(tend.path("saved/copy.png")).unwrap(), png(800, 600));

    // After a long jump the clock may be wrong, so pruning waits for a day.
    tend.come_back_at("2027-02-10T00:00:00Z");
    tend.come_back_at("2027-02-10T23:00:00Z");
    tend.write("notes.txt", "Still to be sent.");
    tend.run("send Notes --file notes.txt --to ops");
    tend.come_back_at("2027-02-11T12:00:00Z");
    until(|| stored_files(&tend) == 1);
    receiver.come_up();
    tend.jump_to("2027-02-11T13:00:00Z");
    until(|| receiver.requests().iter().any(|request| request.raw.contains("notes.txt")));
}

#[test]
fn a_command_attaches_neither_its_secret_nor_what_a_link_leads_to() {
    let job = "[jobs.report]\nmanual = true\ncwd = 'work'\nenv = { KEY = { file = 'key' } }\nrun = 'echo $KEY > log'\n\
               attach = ['log', 'link', 'gone/file']";
    let mut phone = Phone::new(Model::obeying(), job);
    phone.tend.write("key", "the-secret-of-the-job");
    phone.tend.write("diary", "Dear diary");
    std::os::unix::fs::symlink("../diary", phone.tend.path("work/link")).unwrap();
    phone.tend.start();
    assert_has(&phone.says("/run report", "log is not attached"), &["holds a secret", "link is not", "file is not"]);
    assert!(posted_files(&phone).is_empty() && !phone.tend.path("work/gone").exists());
}

#[test]
fn a_rejected_file_does_not_hold_up_the_others() {
    let phone = Phone::serving(Model::obeying(), "");
    phone.chat.record().max_file_bytes = Some(100);
    phone.tend.write("big.txt", "x".repeat(101));
    phone.tend.write("small.txt", "x");
    let message = phone.tend.send_until("Both --file big.txt --file small.txt", "failed");
    assert_eq!(posted_files(&phone), [("small.txt".into(), b"x".into())]);
    phone.await_post("failed");
    phone.chat.record().max_file_bytes = None;
    phone.tend.run(&format!("outbox retry {}", id(&message)));
    phone.tend.await_message(id(&message), "delivered");
    assert_eq!(posted_files(&phone).len(), 2);
}

#[test]
fn a_download_that_fails_once_loses_neither_its_message_nor_the_next() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Seen."));
        let _tend = Tend::serving(&(model.config() + &chat.listening_channel("phone")));
        chat.await_listener();
        chat.record().failing_downloads = 1;
        chat.hear(showing("notes.txt", "text/plain", "SHOE SIZE 42"));
        chat.owner_says("/help");
        chat.await_posts(2);
        assert_has(&only(model.asks()).raw, &["SHOE SIZE 42"]);
    });
}

#[test]
fn two_files_of_one_name_are_both_saved() {
    let tend = Tend::serving("");
    ["a/notes.txt", "b/notes.txt"].iter().for_each(|path| tend.write(path, path));
    let message = tend.json("send Both --file a/notes.txt --file b/notes.txt");
    tend.run(&format!("outbox save {}", id(&message)));
    assert_eq!([tend.read("notes.txt"), tend.read("2-notes.txt")], ["a/notes.txt", "b/notes.txt"]);
}

#[test]
fn git_ignores_the_copy_in_the_workspace() {
    let phone = Phone::serving(Model::saying("Seen."), "");
    phone.hears(showing("notes.txt", "text/plain", "Private."), "Seen.");
    let status = std::process::Command::new("sh")
        .args(["-c", "git init -q && git status --porcelain"])
        .current_dir(phone.tend.path("work"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&status.stdout), "?? .keep\n");
}

#[test]
fn a_text_as_windows_saves_it_is_read_or_its_encoding_is_named() {
    let phone = Phone::serving(Model::saying("Seen."), "");
    let utf16 = "\u{feff}Müller".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    phone.hears(showing("names.txt", "text/plain", utf16), "Seen.");
    let copies = phone.tend.path("work/attachments").read_dir().unwrap();
    assert!(copies.flat_map(|copy| fs::read_to_string(copy.unwrap().path())).any(|text| text == "Müller"));
    phone.hears(showing("prices.csv", "text/csv", *b"M\xfcller;3,50"), "Save it as UTF-8");
}
