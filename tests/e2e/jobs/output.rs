//! Tests what commands print: how it is shown while they run, what is kept of it, and how a job's name finds a run.

use std::{fs, io::Read, process::Stdio};

use rustix::process::Signal;

use crate::support::*;

const MIB: u64 = 1024 * 1024;

fn numbered(numbers: std::ops::RangeInclusive<u32>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

/// Returns the size of the database of a stopped gateway, without its free space.
fn stored_bytes(tend: &Tend) -> u64 {
    tend.tamper("VACUUM");
    fs::metadata(tend.path("state/tend.db")).unwrap().len()
}

#[test]
fn output_shows_while_the_command_runs_and_is_redacted_even_when_a_secret_comes_in_two_parts() {
    let tend = Tend::serving(&format!(
        "[jobs.slow]\nevery = '1d'\nenv = {{ KEY = {{ file = 'key' }} }}\ngate = 'echo from the gate'\n\
         run = 'echo oops >&2; echo one; printf \"two s3cr3t\"; {UNTIL_GO}; echo -value; exit 3'"
    ));
    tend.write("key", "s3cr3t-value");
    let waiter = tend.run_in_background("jobs run slow --wait", "waited");
    until(|| tend.read("waited") == "one\ntwo ");
    assert_eq!(tend.run("jobs logs slow"), "from the gate\none\ntwo ");
    assert_eq!(tend.run("tasks logs slow --stderr"), "oops\n");
    assert_has(&tend.run("tasks show slow"), &["running", "The end of its stdout", "one\ntwo", "oops"]);
    let follower = tend.run_in_background("jobs logs slow --follow --tail 1", "followed");
    let json_follower = tend.run_in_background("--json jobs logs slow --follow", "json");
    until(|| tend.read("followed") == "two ");

    tend.write("go", "");
    assert_eq!([waiter, follower, json_follower].map(exit_code), [Some(1), Some(0), Some(0)]);
    assert_eq!([tend.read("waited"), tend.read("followed")], ["one\ntwo [secret]\n", "two [secret]\n"]);
    assert_eq!(tend.read("waited.err").matches("oops").count(), 1);
    assert_has(&tend.read("waited.err"), &["exit status 3"]);
    let chunks: Vec<Value> = tend.lines("json").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(each(&chunks, "text").concat(), "from the gate\none\ntwo [secret]\n");
    assert_eq!(each(&tend.list("jobs logs slow"), "source"), ["command", "gate"]);
}

#[test]
fn a_follower_gets_every_line_once_and_in_order_across_a_crash_which_keeps_them_as_evidence() {
    let mut tend = Tend::serving(&format!(
        "[jobs.count]\nevery = '1d'\nrun = 'seq -f \"line %.0f\" 100000; echo halfway >&2; {UNTIL_GO}'"
    ));
    let lost = tend.run("jobs run count").trim().to_owned();
    let follower = tend.run_in_background("jobs logs count --follow", "followed");
    until(|| tend.read("followed").ends_with("line 100000\n") && !tend.run("jobs logs count --stderr").is_empty());
    tend.kill();
    tend.start();
    assert_eq!(exit_code(follower), Some(0));
    assert!(tend.read("followed") == numbered(1..=100_000) && tend.run("jobs logs count") == numbered(1..=100_000));
    assert_eq!(tend.run("jobs logs count --tail 3000"), numbered(97_001..=100_000));
    assert_has(&tend.run("tasks show count"), &["lost", &numbered(99_991..=100_000), "halfway"]);
    for text in [tend.run("why count"), only(tend.notices_with("is lost"))] {
        assert_has(&text, &[&format!("`tend tasks logs {lost}`")]);
    }

    // A later run does not hide the lost one from `resolve`.
    tend.write("go", "");
    assert_has(text(&tend.json("jobs run count --wait")["output"]), &["line 1\n", "bytes cut", "line 100000\n"]);
    assert!(tend.run("resolve count --not-happened --wait") == numbered(1..=100_000));
    assert_eq!(tend.get(&format!("tasks/{lost}"))["resolution"], "not_happened");
    assert_has(&tend.fails("resolve count --happened", 2), &["has no unresolved lost run"]);
}

#[test]
fn a_megabyte_is_stored_once_for_its_step_its_run_its_message_and_the_job_that_follows() {
    let mut tend = Tend::serving(
        "[jobs.loud]\nevery = '1d'\nrun = 'seq -f \"line %.0f\" 96000'\n\
         [jobs.next]\nafter = 'loud'\nrun = 'cat > input'\nto = 'none'",
    );
    tend.stop();
    if !tend.path("state/tend.db").exists() {
        return;
    }
    let (before, printed) = (stored_bytes(&tend), numbered(1..=96_000));
    tend.start();
    tend.run("jobs run loud");
    let (loud, next) = (tend.await_run("loud", "succeeded"), tend.await_run("next", "succeeded"));
    let stdout = &loud["steps"][0]["result"]["exit"]["stdout"];
    for copy in [&loud["output"], stdout, &loud["messages"][0]["text"], &next["input"]["text"]] {
        assert!(*copy == printed);
    }
    assert!(tend.read("input") == printed);
    tend.stop();
    let cost = stored_bytes(&tend) - before;
    println!("{} bytes of output take {cost} bytes", printed.len());
    assert!(cost < MIB + MIB / 10, "{cost}");
}

#[test]
fn a_long_result_reaches_its_route_and_a_gate_keeps_its_nuls() {
    let receiver = Server::accepting();
    let tend = Tend::serving(&format!(
        "{}[jobs.loud]\nat = '0s'\nto = 'ops'\ngate = 'head -c 9000 /dev/zero'\n\
         run = 'tr \"\\0\" x; printf \"\\033[31m!\"'",
        receiver.channel("ops")
    ));
    let run = tend.await_run("loud", "succeeded");
    assert_eq!(run["steps"][0]["result"]["exit"]["stdout"], "\0".repeat(9000));
    let request = until_some(|| receiver.requests().into_iter().next());
    assert_eq!(request.body["text"], "x".repeat(9000) + "!");
}

#[test]
fn an_endless_flood_costs_bounded_disk_and_readers_that_stall_or_leave_hold_up_nothing() {
    let mut tend = Tend::serving("[jobs.flood]\nevery = '1d'\nrun = 'echo first; yes'");
    tend.run("jobs run flood");
    let reader = || tend.command("jobs logs flood --follow").stdout(Stdio::piped()).spawn().unwrap();
    let (mut stalled, mut leaving) = (reader(), reader());
    leaving.stdout.take().unwrap().read_exact(&mut [0; 6]).unwrap();
    assert_eq!(exit_code(leaving), Some(0));
    until(|| tend.get("tasks/flood/output?tail=1")["items"][0]["offset"].as_u64() > Some(40 * MIB));
    assert_eq!(tend.run("run --wait -- echo other"), "other\n");
    assert_eq!(tend.json("tasks cancel flood")["status"], "cancelled");
    let kept = tend.run("jobs logs flood");
    assert!(kept.starts_with("first\ny\n") && kept.matches("bytes cut").count() == 1);
    assert!((4 * MIB..5 * MIB).contains(&(kept.len() as u64)));
    tend.stop();
    stalled.kill().unwrap();
    stalled.wait().unwrap();
    assert!(!tend.path("state/tend.db").exists() || stored_bytes(&tend) < 6 * MIB);
}

#[test]
fn a_flood_shows_its_newest_line_while_it_runs_and_has_its_whole_end_after_a_restart() {
    let tend = Tend::serving(&format!(
        "[jobs.flood]\nat = '0s'\nrun = 'yes | head -c 6000000; echo one; until [ -e more ]; do sleep 0.05; done; \
         yes | head -c 6000000; echo two; {UNTIL_GO}'"
    ));
    until(|| tend.try_run("jobs logs flood --tail 1").stdout == "one\n");
    tend.write("more", "");
    until(|| tend.run("jobs logs flood --tail 1") == "two\n");
    tend.run("restart");
    tend.write("go", "");
    let kept = tend.run(&format!("tasks logs {}", id(&tend.await_run("flood", "succeeded"))));
    assert!(kept.ends_with("y\ntwo\n") && kept.matches("bytes cut").count() == 1 && kept.len() as u64 >= 4 * MIB);
}

#[test]
fn the_oldest_output_is_pruned_as_soon_as_there_is_too_much_and_says_so() {
    let tend = Tend::serving(
        "[jobs.loud]\nevery = '1d'\nrun = 'seq 10000'\n[jobs.other]\nevery = '1d'\nrun = 'seq 10000'\n\
         [jobs.next]\nafter = 'loud'\nrun = 'false'",
    );
    let old = tend.json("jobs run loud --wait");
    let event = tend.await_run("next", "failed");
    // The output now seems to be as large as the limit.
    tend.tamper("UPDATE outputs SET kept_bytes = 1073741824");
    tend.tamper("UPDATE settings SET value = '1073741824' WHERE name = 'output_bytes'");
    tend.run("jobs run other --wait");
    until(|| tend.run(&format!("tasks logs {}", id(&old))).contains("48894 bytes of output were pruned"));
    assert_has(&tend.run(&format!("tasks show {}", id(&old))), &["were pruned"]);
    assert_eq!(tend.run("jobs logs other --tail 1"), "10000\n");

    assert_eq!(tend.show(&event)["input"]["via"], json!(["loud"]));
    for line in ["jobs replay next", "jobs run next --replay next"] {
        assert_has(&tend.fails(line, 2), &[id(&event), "was pruned"]);
    }
}

#[test]
fn logs_says_so_when_it_stops_at_a_second_cut() {
    let tend = Tend::serving(&format!("[jobs.loud]\nat = '0s'\nrun = 'seq 200000; {UNTIL_GO}'"));
    until(|| tend.try_run("jobs logs loud --tail 1").stdout == "200000\n");
    // These gaps are what a reader finds when the command has overtaken it twice.
    tend.tamper("DELETE FROM output_pages WHERE start IN (16384, 491520)");
    for line in ["jobs logs loud", "--json jobs logs loud"] {
        assert_has(&tend.try_run(line).stderr, &["this is not the end"]);
    }
}

#[test]
fn a_follower_fails_with_the_cause_when_the_ended_run_cannot_be_read() {
    let tend = Tend::serving("[jobs.quick]\nevery = '1d'\nrun = 'echo one'");
    tend.run("jobs run quick --wait");
    tend.tamper("UPDATE steps SET usage = 'x'");
    let follower = tend.run_in_background("jobs logs quick --follow", "followed");
    assert_eq!((exit_code(follower), tend.read("followed").as_str()), (Some(1), "one\n"));
    assert_has(&tend.read("followed.err"), &["error: "]);
}

#[test]
fn a_terminal_shows_a_progress_bar_without_its_colours() {
    let tend = Tend::serving("[jobs.copy]\nevery = '1d'\nrun = 'printf \"\\033[32m1%%\\r2%%\\033[0m\\n\"'");
    tend.run("jobs run copy --wait");
    let mut person = Person::at(tend.command("jobs logs copy --follow"));
    person.sees("1%\r2%\r\n");
}

#[test]
fn the_output_of_an_exec_is_only_what_it_printed() {
    let model = Model::obeying();
    let calls = ["true", "printf 'a\\n[stderr]\\nb\\n'"].map(|command| ("exec", json!({"command": command})));
    let tend = Tend::serving(&format!(
        "{}[agents.main]\nworkspace = 'work'\nsandbox = false\ntools = ['exec']\n{}",
        model.config(),
        job_calling("helper", &calls)
    ));
    tend.await_run("helper", "succeeded");
    assert_eq!([tend.run("jobs logs helper"), tend.run("jobs logs helper --stderr")], ["a\n[stderr]\nb\n", ""]);
}

#[test]
fn to_replay_a_jobs_name_means_its_failed_event_and_not_the_running_one() {
    let tend = Tend::serving(&format!(
        "[jobs.first]\nevery = '1d'\nrun = 'echo $TEND_RUN'\n\
         [jobs.next]\nafter = 'first'\nrun = 'test -e once || {{ touch once; exit 1; }}; {UNTIL_GO}'"
    ));
    let failed = tend.run("jobs run first --wait");
    tend.await_run("next", "failed");
    tend.run("jobs run first --wait");
    assert_eq!(tend.json("jobs run next --replay next")["input"]["text"], failed);
}

#[test]
fn to_retry_or_dismiss_a_jobs_name_means_its_failed_result_and_not_a_newer_one() {
    let receiver = Server::down(|_, _| unreachable!("it never comes up"));
    let tend =
        Tend::serving(&format!("{}[jobs.report]\nevery = '1d'\nto = 'ops'\nsay = 'Hello.'", receiver.channel("ops")));
    let [old, new] = [(); 2].map(|()| tend.json("jobs run report --wait"));
    for action in ["retry", "dismiss"] {
        until(|| {
            tend.tamper(&format!(
                "UPDATE messages SET status = 'failed' WHERE run = '{}' AND status = 'pending'",
                id(&old)
            ));
            tend.show(&old)["messages"][0]["status"] == "failed"
        });
        assert_eq!(id(&tend.json(&format!("tasks {action} report"))), id(&old));
    }
    assert_ne!(tend.show(&new)["messages"][0]["status"], "dismissed");
}

#[test]
fn an_agents_commands_can_be_watched_and_stay_out_of_its_result() {
    let model = Model::obeying();
    let call = ("exec", json!({"command": format!("echo working; {UNTIL_GO}; echo done >&2")}));
    let job = job_calling("helper", &[call]);
    let tend = Tend::serving(&format!(
        "{}[agents.main]\nworkspace = 'work'\nsandbox = false\ntools = ['exec']\n{job}",
        model.config()
    ));
    until(|| tend.try_run("jobs logs helper").stdout == "working\n");
    let waiter = tend.run_in_background("tasks show helper --wait", "waited");
    tend.write("work/go", "");
    assert_eq!(exit_code(waiter), Some(0));
    assert!(tend.read("waited").starts_with("run "), "{}", tend.read("waited"));
    assert_eq!(tend.run("jobs logs helper --stderr"), "done\n");
}

#[test]
fn a_goals_check_can_be_watched() {
    let GoalFixture { tend, .. } = &GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    tend.run(&format!("goals set Work. --no-trial --check 'echo checking; {UNTIL_GO}'"));
    let logs = format!("tasks logs {}", id(&tend.await_origin("evaluation", "running")));
    until(|| tend.run(&logs) == "checking\n");
    assert_eq!(only(tend.list(&logs))["source"], "check");
}

#[test]
fn a_wait_gets_the_last_lines_and_the_status_of_a_command_that_ends_during_a_stop() {
    let mut tend = Tend::serving(&format!("[jobs.slow]\nevery = '1d'\nrun = 'echo one; {UNTIL_GO}; echo two'"));
    let waiter = tend.run_in_background("jobs run slow --wait", "waited");
    until(|| tend.read("waited") == "one\n");
    tend.signal(Signal::TERM);
    until(|| tend.read("log").contains("draining"));
    tend.write("go", "");
    assert!(tend.exit().success());
    assert_eq!((exit_code(waiter), tend.read("waited").as_str()), (Some(0), "one\ntwo\n"));
}

#[test]
fn a_jobs_name_means_its_open_or_latest_run() {
    let tend = Tend::serving(&format!(
        "[jobs.audit]\nevery = '1d'\nrun = 'echo $TEND_RUN; test -e once || {{ touch once; {UNTIL_GO}; }}'"
    ));
    assert_has(&tend.fails("jobs logs audit", 2), &["has no run yet"]);
    assert_has(&tend.fails("tasks show audti", 2), &["did you mean \"audit\""]);
    assert_has(&tend.fails("tasks logs run_0", 2), &["no run run_0"]);
    assert_eq!(tend.ask("GET /api/v1/tasks/audit/output?cursor=x", "").0, 400);
    let first = tend.run("jobs run audit");
    until(|| tend.path("once").exists());
    let second = tend.run("jobs run audit --wait");
    assert_eq!(id(&tend.json("tasks show audit")), first.trim());
    assert_eq!(tend.run("tasks cancel audit"), format!("{} was cancelled.\n", first.trim()));
    assert_eq!(tend.run("tasks logs audit"), second);
    assert_has(&tend.fails("resolve audit --abandon", 2), &["has no unresolved lost run"]);
}

#[test]
fn a_wait_that_has_left_output_out_says_so_on_stderr() {
    let tend = Tend::serving("");
    // The reader takes nothing until the run has ended, by when the middle of the output is gone.
    let mut waiter = tend.command("run --to none --wait -- seq 2000000");
    let waiter = waiter.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    tend.await_origin("task", "succeeded");
    let printed = waiter.wait_with_output().unwrap();
    assert!(printed.status.success() && printed.stdout.ends_with(b"\n2000000\n"));
    assert_has(&String::from_utf8_lossy(&printed.stderr), &["missing from the middle of stdout"]);
}
