//! Tests the commands that stay connected while the gateway drains or restarts.

use std::{fs::File, process::Child};

use crate::support::*;

/// Starts a command, which writes to the files `out` and `err`.
fn spawn(tend: &Tend, line: &str) -> Child {
    let file = |name| File::create(tend.path(name)).unwrap();
    tend.command(line).stdout(file("out")).stderr(file("err")).spawn().unwrap()
}

#[track_caller]
fn assert_succeeds(mut command: Child) {
    assert!(until_some(|| command.try_wait().unwrap()).success());
}

/// Returns a gateway in which the job `backup` runs until the file `go` exists, and the id of that run.
fn backing_up() -> (Tend, String) {
    let tend = Tend::serving(&format!("[gateway]\ndrain = '1h'\n[jobs.backup]\nat = '0s'\nrun = '{UNTIL_GO}'"));
    let run = id(&tend.await_run("backup", "running")).to_owned();
    (tend, run)
}

#[test]
fn stop_names_the_runs_that_it_waits_for() {
    let (tend, run) = backing_up();
    assert_eq!(tend.get("status")["drain_until"], json!(null));
    let stop = spawn(&tend, "stop");
    assert_has(&tend.first_line("err"), &["Waiting up to ", &format!(" for backup ({run}).")]);
    let status = tend.get("status");
    assert!((1..=3_600_000).contains(&(millis(&status["drain_until"]) - millis(&status["now"]))));
    tend.write("go", "");
    assert_succeeds(stop);
    assert_eq!(tend.read("out"), "Stopped.\n");
    assert!(!tend.read("err").contains('\r'));
}

#[test]
fn a_restart_names_only_the_turns_that_it_waits_for_and_a_drain_names_its_commands_too() {
    let model = Model::scripted(|ask| match ask.raw.contains("Ponder.") {
        true => Say::Hang,
        false => Say::call("exec", json!({"command": format!("echo working; {UNTIL_GO}")})),
    });
    let tend = Tend::serving(&format!(
        "{}[gateway]\ndrain = '1h'\n[agents.main]\nworkspace = 'work'\nsandbox = false\ntools = ['exec']\n\
         [jobs.worker]\nat = '0s'\nprompt = 'Work.'\n[jobs.thinker]\nevery = '1d'\nprompt = 'Ponder.'\n\
         [jobs.watcher]\non_exit = 'touch watching; {UNTIL_GO}'\nsay = 'Over.'",
        model.config()
    ));
    until(|| tend.try_run("jobs logs worker").stdout == "working\n" && tend.path("watching").exists());
    tend.run("jobs run thinker");
    until(|| model.asks().len() == 2);
    let [worker, thinker] = ["worker", "thinker"].map(|job| format!("{job} ({})", id(&tend.await_run(job, "running"))));
    assert_eq!(tend.get("status")["waiting_for"], json!([]));
    assert_eq!(tend.json("restart --no-wait")["waiting_for"], json!([thinker]));
    assert_eq!(tend.json("stop --no-wait")["waiting_for"], json!([worker, thinker, "watcher (its on_exit command)"]));
}

#[test]
fn on_a_terminal_stop_counts_down_in_place() {
    let (tend, run) = backing_up();
    let mut person = Person::at(tend.command("stop"));
    person.sees(&run);
    person.sees("\r\x1b[KWaiting up to 59m ");
    tend.write("go", "");
    person.sees("\r\x1b[KStopped.\r\n");
    assert_eq!(person.screen().matches('\n').count(), 1);
}

#[test]
fn a_followed_log_has_each_line_once_across_restarts_and_a_crash() {
    let mut tend = Tend::serving("[jobs.tick]\nevery = '1s'\nsay = 'Tick.'");
    let follower = spawn(&tend, "--json logs --follow");
    let await_boots = |tend: &Tend, count| until(|| tend.read("out").matches(" is ready: ").count() >= count);
    await_boots(&tend, 1);
    (0..3).for_each(|_| drop(tend.run("restart")));
    await_boots(&tend, 4);
    tend.kill();
    tend.start();
    await_boots(&tend, 5);
    tend.stop();
    assert_succeeds(follower);
    let (printed, kept) = (tend.lines("out"), tend.lines("state/log.jsonl"));
    assert_eq!(printed, kept[..printed.len()]);
}

#[test]
fn a_log_that_is_followed_from_its_end_shows_no_earlier_line_after_a_restart() {
    let tend = Tend::serving("");
    let mut follower = spawn(&tend, "logs --follow --limit 0");
    until(|| {
        tend.run("resume");
        tend.read("out").contains("resumed")
    });
    tend.run("restart");
    tend.run("pause");
    until(|| tend.read("out").contains("paused"));
    assert_eq!(tend.read("out").matches(" is ready: ").count(), 1);
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn a_chat_shows_each_approval_request_once_across_a_restart() {
    let model = Model::scripted(|ask| match ask.results().len() {
        done @ 0..2 => Say::call("write", json!({"path": done.to_string(), "content": "work"})),
        _ => Say::text("Both are written."),
    });
    let tend = Tend::serving(&format!("{}[agents.main]\ntools = ['write']\napprove = ['write']", model.config()));
    let chat = spawn(&tend, "chat Write.");
    for _ in 0..2 {
        let approval = until_some(|| tend.list("approvals list").pop());
        until(|| tend.read("err").contains(&format!("Type `tend approvals allow {}`", id(&approval))));
        tend.run("restart");
        tend.run(&format!("approvals allow {}", id(&approval)));
    }
    assert_succeeds(chat);
    assert_eq!(tend.read("err").matches("Type `tend approvals allow").count(), 2);
    assert_eq!(tend.read("out"), "Both are written.\n");
}

#[test]
fn a_goal_is_followed_to_its_end_across_a_restart() {
    let GoalFixture { mut tend, agent: _agent, judge: _judge } =
        GoalFixture::new(Model::busy(), Model::satisfied(), "");
    tend.write("config.toml", tend.read("config.toml").replace("tools = ['*']", "tools = ['*']\napprove = ['write']"));
    tend.start();
    let follower = spawn(&tend, "goals set Write. --no-follow-up --wait");
    let approval = until_some(|| tend.list("approvals list").pop());
    until(|| tend.read("err").contains("approv"));
    tend.run("restart");
    tend.run(&format!("approvals allow {}", id(&approval)));
    assert_succeeds(follower);
    assert_has(&tend.read("out"), &["completed"]);
}

#[test]
fn an_mcp_client_keeps_its_session_across_a_restart() {
    let tend = Tend::serving("");
    let mut client = McpClient::of(&tend, "");
    client.call("jobs_add", json!({"name": "tea", "at": "1h", "say": "Tea."}));
    tend.run("restart");
    assert_eq!(client.call("jobs_list", json!({}))["items"][0]["name"], "tea");
}
