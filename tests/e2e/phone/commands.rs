//! Tests the owner's chat commands, which need no model.

use super::*;

const BACKUP: &str = "[jobs.backup]\ncron = '30 * * * *'\nexact = true\nrun = 'echo >> ran; echo copied 3 files'\n";

#[test]
fn a_job_is_listed_run_read_paused_and_resumed() {
    let phone = Phone::serving(Model::saying("Fine."), BACKUP);
    let tend = &phone.tend;
    assert_has(&phone.says("/jobs", "backup"), &["30 * * * *"]);
    phone.says("/logs backup", "has not run yet");
    phone.says("/run Backup", "copied 3 files");
    assert_has(&phone.says("/logs backup", "copied 3 files"), &["succeeded"]);
    phone.says("/run bakup", "backup");

    phone.says("/pause backup", "is paused");
    tend.jump_to("2027-01-01T00:31:00Z");
    assert_has(&phone.says("/why backup", "Next:"), &["/resume backup"]);
    phone.says("/resume backup", "is next due");
    phone.says("/pause all", "All unattended work is paused");
    tend.jump_to("2027-01-01T01:30:01Z");
    assert_eq!(tend.await_run("backup", "skipped")["reason"], "paused");
    phone.says("/resume all", "goes on");
    tend.jump_to("2027-01-01T02:30:00Z");
    until(|| tend.lines("ran").len() == 2);
    assert_eq!(phone.model.count(), 0);
}

#[test]
fn nobody_else_gets_the_owners_commands_and_a_group_is_shown_nothing_private() {
    let phone = Phone::serving(Model::saying("Fine."), BACKUP);
    let commands = ["/jobs", "/why backup", "/logs backup", "/usage", "/resolve"];
    let actions = ["/run backup", "/pause backup", "/pause", "/resume", "/model scripted", "/think high"];
    let by_friend =
        commands.iter().chain(&actions).flat_map(|text| [from(Who::Friend, text), in_group(Who::Friend, text)]);
    for said in by_friend.chain(commands.map(|text| in_group(Who::Owner, text))) {
        assert!(!phone.hears(said, "That cannot be done").contains("backup"));
    }
    assert!(!phone.hears(in_group(Who::Friend, "/help"), "/status").contains("/run"));
    assert_has(&phone.says("/help", "/status"), &["/run JOB", "/resolve", "/think"]);
    assert!(phone.tend.runs("backup").is_empty() && phone.model.count() == 0);
    assert_eq!((phone.tend.list("jobs list").len(), &phone.tend.json("status")["state"]), (1, &json!("ready")));
}

#[test]
fn the_model_and_its_reasoning_are_chosen_for_the_chat_alone_and_outlast_a_restart() {
    let other = Model::saying("From the other.");
    let config =
        other.config().replace("models.scripted", "models.other") + "[jobs.brief]\nmanual = true\nprompt = 'Go.'";
    let mut phone = Phone::serving(Model::saying("From the first."), &config);
    phone.says("/model othr", "That cannot be done");
    phone.says("/model other", "This chat uses <code>other");
    phone.says("/think high", "reasoning is <code>high");
    phone.tend.kill();
    phone.tend.start();
    phone.says("Hello", "From the other.");
    assert_eq!(only(other.requests()).body["reasoning_effort"], "high");
    phone.says("/run brief", "From the first.");
    phone.says("/model default", "This chat uses <code>scripted");
    phone.says("Hello", "From the first.");
    assert_has(&phone.says("/usage", "Today:"), &["brief", "tokens"]);
}

#[test]
fn a_lost_run_is_repeated_once_however_often_its_button_is_pressed() {
    let job = "[jobs.transfer]\nat = '0s'\nrun = 'echo >> began; test -e go || sleep 600; echo transferred'";
    let mut phone = Phone::serving(Model::saying("Fine."), job);
    phone.tend.first_line("began");
    phone.tend.kill();
    phone.tend.write("go", "");
    phone.tend.start();
    let notice = phone.await_post("may or may not");
    phone.says("/resolve", "That is all");
    phone.chat.press(Who::Friend, notice, "It did not: do it");
    phone.await_post("That cannot be done");
    phone.chat.press(Who::Owner, notice + 1, "It did not: do it");
    let result = phone.await_post_from(notice + 2, "transferred");
    phone.chat.press(Who::Owner, notice, "It did not: do it");
    phone.await_post_from(result, "That cannot be done");
    phone.says("/resolve", "Nothing waits");
    assert_eq!(phone.tend.lines("began").len(), 2);
}

#[test]
fn a_message_whose_fate_is_unknown_is_sent_again_once_by_its_button() {
    let mut phone = Phone::serving(Model::saying("Fine."), "");
    phone.chat.record().send_behaviors.push_back(SendBehavior::DropAndStaySilent);
    phone.tend.run("send Report");
    until(|| phone.chat.record().tries == 1);
    phone.tend.kill();
    phone.tend.start();
    let notice = phone.await_post("is unknown");
    for label in ["Send it again", "Send it again"] {
        phone.chat.press(Who::Owner, notice, label);
    }
    phone.await_post("on its way");
    phone.chat.press(Who::Owner, notice, "Let it go");
    phone.await_post("nothing to settle");
    assert_eq!(phone.chat.texts().iter().filter(|text| text.ends_with("Report")).count(), 1);
}
