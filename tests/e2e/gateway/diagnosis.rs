//! Tests `why`, `doctor` and `logs`.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use crate::support::*;

fn checks(tend: &Tend, flags: &str, code: i32) -> String {
    let outcome = tend.try_run(&format!("--json doctor {flags}"));
    assert_eq!(outcome.code, code, "{outcome:#?}");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| format!("{}: {}\n", text(&check["level"]), text(&check["text"])))
        .collect()
}

#[test]
fn why_answers_across_schedule_execution_and_delivery_and_ends_with_a_command() {
    let (model, receiver) = (Model::saying("NO_REPLY"), Server::scripted(|_, _| Answer::Status(410)));
    let cases = [
        ("fine", "say = 'hi'", "was delivered to inbox", "tend jobs runs fine"),
        ("off", "say = 'hi'\nenabled = false", "`enabled = false`", "tend jobs enable off"),
        ("night", "say = 'hi'\nactive_hours = '09:00-17:00'", "within the active hours", "tend jobs runs night"),
        ("gated", "say = 'hi'\ngate = 'false'", "its gate exited with 1", "tend jobs runs gated"),
        ("quiet", "prompt = 'Go.'", "nothing to tell", "tend jobs runs quiet"),
        ("fails", "run = 'echo no disk >&2; false'", "no disk", "tend jobs run fails --wait"),
        ("gone", "run = 'false'\ndisable_after = 1", "after 1 failure in a row", "tend jobs enable gone"),
        (
            "unsent",
            "say = 'hi'\nto = 'ops'",
            "could not be delivered to ops: the receiver answered 410",
            "tend outbox retry msg_",
        ),
        ("hung", "run = 'sleep 600'", "its command began", "tend tasks show run_"),
    ];
    let jobs = cases.map(|(name, keys, ..)| format!("[jobs.{name}]\ncron = '5 * * * *'\n{keys}\n"));
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + &receiver.channel("ops") + &jobs.concat()));
    assert_has(&tend.run("why fine"), &["is next due at Fri 2027-01-01 00:05:00 UTC", "has not run yet"]);
    tend.jump_to("2027-01-01T00:05:00Z");
    for (job, _, cause, next) in cases {
        let answer = until_some(|| Some(tend.run(&format!("why {job}"))).filter(|answer| answer.contains(cause)));
        assert!(answer.lines().last().unwrap().starts_with(&format!("Next: {next}")), "{answer}");
    }
    let run = tend.show(&only(tend.runs("unsent")));
    for subject in [id(&run), id(&run["messages"][0])] {
        assert_eq!(
            tend.json(&format!("why {subject}"))["next"],
            format!("tend outbox retry {}", id(&run["messages"][0]))
        );
    }
    assert_has(&tend.fails("why fnie", 2), &["did you mean \"fine\""]);
    assert_has(&tend.fails("why run_0", 2), &["no run run_0"]);
}

#[test]
fn why_names_what_a_queued_run_waits_for() {
    let model = Model::scripted(|_| Say::Hang);
    let tend = Tend::serving(
        &(model.config() + "[gateway]\nmax_runs = 2\n[jobs.turn]\nevery = '1h'\nprompt = 'Go.'\nsession = 'main'"),
    );
    let [first, second] = [(); 2].map(|()| tend.json("jobs run turn"));
    let [.., third] = [(); 3].map(|()| tend.json("run -- sleep 600"));
    assert_eq!(tend.json(&format!("why {}", id(&second)))["next"], format!("tend why {}", id(&first)));
    assert_has(&tend.run(&format!("why {}", id(&third))), &["a place in its pool of 2"]);
}

#[test]
fn doctor_needs_no_gateway_and_repairs_only_when_told_to() {
    let mut tend = Tend::new(
        "[agents.main.heartbeat]\nevery = '30m'\n[jobs.never]\nevery = '1h'\nactive_hours = '09:00-09:00'\nsay = 'hi'",
    );
    assert_has(&checks(&tend, "", 0), &["warning: none is running", "never runs"]);
    assert!(!tend.path("state").exists());
    for is_running in [true, false] {
        tend.start();
        if !is_running {
            tend.stop();
        }
        tend.tamper("DELETE FROM jobs WHERE name = 'heartbeat:main'");
        fs::set_permissions(tend.path("state/control.token"), Permissions::from_mode(0o644)).unwrap();
        assert_has(&checks(&tend, "", 0), &["\"heartbeat:main\" for one", "others can reach", "the database is whole"]);
        assert_eq!(checks(&tend, "--fix", 0).matches("fixed: ").count(), 2);
        assert!(!checks(&tend, "--fix", 0).contains("fixed: "));
        if is_running {
            tend.stop();
        }
    }
    tend.tamper("UPDATE jobs SET disabled = 'operator' WHERE name = 'heartbeat:main'");
    assert_has(&checks(&tend, "", 1), &["problem: heartbeat:main is disabled, yet has a next slot"]);
    tend.write("config.toml", "[jobs.a]\nevry = '1h'");
    assert_has(&checks(&tend, "", 78), &["line 2"]);
}

#[test]
fn doctor_finds_a_job_whose_route_or_folder_is_gone() {
    let tend = Tend::serving(&Server::accepting().channel("ops"));
    tend.run("jobs add stranded --every 1h --run true --cwd gone --to ops");
    tend.write("config.toml", "");
    tend.run("reload");
    assert_has(&checks(&tend, "", 1), &["problem: job \"stranded\": no channel \"ops\"", "gone, which does not exist"]);
}

#[test]
fn only_a_live_doctor_tries_each_model_and_channel_and_each_only_once() {
    let (model, good, bad) = (Model::saying("OK"), Server::accepting(), Server::scripted(|_, _| Answer::Status(503)));
    let mut tend = Tend::new(&(model.config() + &good.channel("good") + &bad.channel("bad")));
    for tries in 1..=2 {
        assert_eq!(checks(&tend, "", tries as i32 - 1).contains("its last send failed"), tries > 1);
        let live = checks(&tend, "--live", 1);
        assert_has(
            &live,
            &[
                "warning: model \"scripted\" answers, but called no tool",
                "ok: channel \"good\"",
                "problem: channel \"bad\"",
                "503",
            ],
        );
        if tries == 1 {
            tend.start();
        }
        tend.settle();
        assert_eq!([model.count(), good.count(), bad.count()], [tries; 3]);
    }
}

#[test]
fn the_log_outlives_a_crash_and_can_be_followed() {
    let mut tend = Tend::serving("[jobs.first]\nat = '0s'\nrun = 'echo went wrong >&2; false'");
    tend.await_run("first", "failed");
    tend.kill();
    assert_has(&tend.fails("logs", 3), &["log.jsonl"]);
    tend.start();
    assert_has(&tend.run("logs"), &["warn first (run_", "failed: exit status 1"]);
    assert_has(text(&only(tend.list("logs --limit 1"))["text"]), &["is ready"]);
    let mut follower = tend.command("logs --follow --limit 1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&lines.next().unwrap(), &["is ready"]);
    tend.run("pause");
    assert_has(&lines.next().unwrap(), &["paused"]);
    tend.stop();
    assert!(follower.wait().unwrap().success());
}

#[test]
fn why_gives_the_actual_cause_and_a_command_that_is_safe_to_paste() {
    let receiver = Server::scripted(|_, _| Answer::Status(400));
    let mut tend = Tend::serving_at(NEW_YEAR, &receiver.channel("ops"));
    for job in [
        "cut --at 0s --run 'echo >> starts; sleep 600'",
        "unheard --at 0s --run false --alert ops",
        "removed --at 0s --run false",
        "skipping --every 1h --say hi --missed skip",
        "catching --every 1h --say hi",
    ] {
        tend.run(&format!("jobs add {job}"));
    }
    tend.first_line("starts");
    until(|| tend.list("outbox list --status failed").len() == 1 && tend.notices().len() == 2);
    tend.run("jobs remove removed");
    tend.run("jobs add slow --every 9h --say hi");
    tend.kill();
    tend.set_clock("2027-01-01T05:30:00Z", 1);
    tend.start();
    tend.run("jobs add retrying --at 0s --run 'echo on fire >&2; false' --retries 100");
    tend.write("config.toml", "[jobs.typo]\nevry = '1h'");
    tend.fails("reload", 78);
    for (job, cause, next) in [
        ("cut", "--not-happened", "tend tasks show run_"),
        ("unheard", "could not be delivered to ops", "tend outbox retry msg_"),
        ("removed", "its history is kept", "tend tasks show run_"),
        ("retrying", "on fire", "tend "),
        ("skipping", "`missed` is \"skip\"", "tend jobs runs"),
        ("catching", "4 slots", "tend jobs runs"),
        ("slow", "change was refused", "tend jobs runs"),
    ] {
        let answer = until_some(|| Some(tend.run(&format!("why {job}"))).filter(|answer| answer.contains(cause)));
        assert!(answer.lines().last().unwrap().starts_with(&format!("Next: {next}")), "{answer}");
    }
    assert_has(&tend.fails("why typo", 2), &["line 2"]);
    assert_has(&tend.fails("jobs show ..", 2), &["no job"]);
    let asked_by_flag = tend.command("why slow --state-dir state").env_remove("TEND_STATE_DIR").output().unwrap();
    assert_has(&String::from_utf8_lossy(&asked_by_flag.stdout), &["tend jobs runs slow --state-dir '/"]);
}
