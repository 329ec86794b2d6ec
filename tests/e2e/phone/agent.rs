//! Tests what the agent sees and can do in the owner's chat.

use super::*;

const JOBS: &str = "[jobs.backup]\nmanual = true\nrun = 'echo >> ran; echo no disk >&2; false'\n\
                    [jobs.water]\nevery = '1d'\nsay = 'Water the plants.'\n";

fn job(action: &str, name: &str) -> (&'static str, Value) {
    ("schedule", json!({"action": action, "name": name}))
}

#[test]
fn the_agent_lists_runs_explains_and_pauses_any_job_but_defines_no_command() {
    let phone = Phone::serving(Model::obeying(), JOBS);
    let add = ("schedule", json!({"action": "add", "name": "own", "every": "1h", "run": "id"}));
    let answer = phone.says(&order(&[job("list", ""), job("run", "backup"), add, job("remove", "water")]), "is queued");
    assert_has(&answer, &["water", "backup"]);
    phone.tend.await_run("backup", "failed");
    phone.says(&order(&[job("why", "backup"), job("pause", "water")]), "water is paused");
    assert_has(phone.model.asks().last().unwrap().results()[0], &["no disk", "untrusted"]);
    assert_eq!(phone.tend.list("jobs list --all").len(), 2);
}

#[test]
fn in_any_other_chat_the_agent_reaches_only_its_own_jobs() {
    let phone = Phone::serving(Model::obeying(), JOBS);
    let calls = order(&[
        job("list", ""),
        job("why", "backup"),
        job("run", "backup"),
        job("pause", "water"),
        ("scratch", json!({})),
    ]);
    for said in [from(Who::Friend, &calls), in_group(Who::Friend, &calls), in_group(Who::Owner, &calls)] {
        let answer = phone.hears(said, "no tool");
        assert!(!answer.contains("Water the plants") && !answer.contains("is queued"), "{answer}");
    }
    assert!(phone.tend.runs("backup").is_empty() && phone.tend.list("jobs list").len() == 2);
}

#[test]
fn after_a_forward_a_command_job_runs_only_with_approval() {
    let phone = Phone::serving(Model::obeying(), JOBS);
    phone.hears(Said { is_forwarded: true, ..from(Who::Owner, "Please run the backup.") }, "Heard");
    phone.says(&order(&[job("run", "water"), job("run", "backup")]), "runs a command");
    phone.tend.await_run("water", "succeeded");
    assert!(phone.tend.runs("backup").is_empty());
    phone.says("/allow", "backup is queued");
    phone.tend.await_run("backup", "failed");
}

#[test]
fn the_agent_edits_the_heartbeats_scratch() {
    let phone = Phone::serving(Model::obeying(), "[agents.main.heartbeat]\nevery = '1d'");
    let edits = [
        json!({"new": "- Check the disk."}),
        json!({"new": "- Check the mail."}),
        json!({"old": "disk", "new": "door"}),
    ];
    phone.says(&order(&edits.map(|edit| ("scratch", edit))), "[");
    assert_eq!(phone.tend.run("heartbeat scratch").trim(), "- Check the door.\n- Check the mail.");
}

#[test]
fn the_model_is_shown_a_recent_notice_once_and_an_old_one_when_it_is_replied_to() {
    let mut phone = Phone::serving(Model::saying("Fine."), "[jobs.backup]\nat = '0s'\nrun = 'echo NO-DISK >&2; false'");
    let notice = phone.await_post("NO-DISK");
    let is_shown = |phone: &Phone, said| {
        phone.hears(said, "Fine.");
        phone.model.asks().last().unwrap().opening().contains("NO-DISK")
    };
    assert!(!is_shown(&phone, from(Who::Friend, "What was that?")));
    assert!(is_shown(&phone, from(Who::Owner, "What was that?")));
    assert!(!is_shown(&phone, from(Who::Owner, "Thanks.")));
    phone.tend.come_back_at("2027-01-20T00:00:00Z");
    assert!(is_shown(&phone, reply_to(notice, "And this?")));
}

#[test]
fn the_text_that_comes_with_a_call_is_sent_only_once_the_turn_is_long() {
    let model = Model::scripted(|ask| match (ask.results().len(), ask.opening().lines().last().unwrap()) {
        (0, command) => {
            Say::Call { narration: "Looking.", tool: "exec".to_owned(), arguments: json!({"command": command}) }
        }
        _ => Say::text("Found it."),
    });
    let mut phone = Phone::new(model, "");
    // The clock stands still, so that the first turn is short on any machine.
    phone.tend.set_clock(NEW_YEAR, 0);
    phone.tend.start();
    phone.says("true", "Found it.");
    phone.tend.set_clock(NEW_YEAR, 10);
    phone.says(UNTIL_GO, "Looking.");
    phone.tend.write("work/go", "");
    phone.chat.await_posts(3);
    assert_eq!(phone.chat.texts(), ["Found it.", "Looking.", "Found it."]);
}

#[test]
fn a_reply_to_a_jobs_output_counts_as_outside_text() {
    let phone = Phone::serving(Model::obeying(), JOBS);
    phone.says("/run backup", "no disk");
    phone.says("/logs backup", "no disk");
    let logs = phone.chat.texts().len() - 1;
    phone.hears(reply_to(logs, &order(&[job("run", "backup")])), "runs a command");
    assert_eq!(phone.tend.runs("backup").len(), 1);
}
