//! Tests the `on_exit` trigger, which runs a command once and fires its job when the command exits.

use rustix::process::Signal;

use crate::support::*;

fn long_job(name: &str) -> String {
    format!("[jobs.{name}]\non_exit = 'echo $$ >> {name}; {UNTIL_GO}; echo built'\nrun = 'cat'\n")
}

#[test]
fn the_exit_status_and_the_tail_of_the_output_fire_the_job_once() {
    let mut tend =
        Tend::serving("[jobs.build]\non_exit = 'echo >> starts; seq 100000; echo broken >&2; exit 3'\nrun = 'cat'");
    let output = text(&tend.await_run("build", "succeeded")["output"]).to_owned();
    assert!(output.starts_with("exit status 3\n…") && output.ends_with("\n100000\nbroken\n") && output.len() < 9000);
    tend.stop();
    tend.start();
    tend.run("jobs add typo --on-exit true --cwd nowhere --say Over.");
    assert_has(text(&tend.await_run("typo", "succeeded")["input"]["text"]), &["nowhere does not exist"]);
    assert_eq!((each(&tend.list("jobs list"), "disabled_reason"), tend.lines("starts").len()), (vec!["done"], 1));
    tend.run("jobs enable build");
    until(|| tend.results().len() == 3 && tend.json("jobs show build")["enabled"] == false);
    assert_eq!(tend.lines("starts").len(), 2);
}

#[test]
fn one_that_a_crash_or_a_stop_cut_is_reported_and_started_again_only_if_idempotent() {
    for_each([Signal::KILL, Signal::TERM], |signal| {
        let mut tend = Tend::serving(&format!(
            "[gateway]\ndrain = '1s'\n{}{}idempotent = true",
            long_job("once"),
            long_job("safe")
        ));
        let pids = ["once", "safe"].map(|job| tend.first_line(job));
        tend.signal(signal);
        tend.exit();
        tend.start();
        assert!(!pids.iter().any(|pid| is_alive(pid)));
        tend.write("go", "");
        tend.await_run("safe", "succeeded");
        let mut notices = tend.notices();
        notices.sort();
        assert_has(&notices[0], &["\"once\" watches was interrupted", "tend jobs enable once"]);
        assert_has(&notices[1], &["\"safe\" watches was interrupted", "starts again"]);
        assert_eq!(
            [notices.len(), tend.lines("once").len(), tend.lines("safe").len(), tend.runs("once").len()],
            [2, 1, 2, 0]
        );
        assert_has(&tend.run("why once"), &["was interrupted", "tend jobs enable once"]);
        tend.run("jobs enable once");
        assert_eq!(tend.await_run("once", "succeeded")["output"], "exit status 0\nbuilt\n");
    });
}

#[test]
fn it_goes_on_through_an_edit_a_pause_and_a_drain() {
    let mut tend = Tend::serving(&long_job("build"));
    tend.first_line("build");
    tend.run("pause");
    tend.write("config.toml", long_job("build").replace("'cat'", "'tail -n 1'\nenv = { A = 'b' }") + &long_job("held"));
    tend.run("reload");
    tend.signal(Signal::TERM);
    until(|| tend.json("status")["state"] == "draining");
    tend.write("go", "");
    assert!(tend.exit().success());
    tend.start();
    assert!(tend.runs("build")[0]["status"] == "queued" && !tend.path("held").exists());
    tend.run("resume");
    tend.await_run("held", "succeeded");
    assert_eq!(tend.await_run("build", "succeeded")["output"], "built\n");
    assert_eq!((tend.lines("build").len(), tend.notices().len()), (1, 0));
}

#[test]
fn a_job_that_leaves_the_config_ends_its_command_and_does_not_start_it_when_it_is_back() {
    let tend = Tend::serving(&long_job("build"));
    let pid = tend.first_line("build");
    for config in [String::new(), long_job("build")] {
        tend.write("config.toml", config);
        tend.run("reload");
        until(|| !tend.notices().is_empty());
        until(|| !is_alive(&pid));
    }
    assert_eq!(tend.json("jobs show build")["disabled_reason"], "interrupted");
}

#[test]
fn a_restored_gateway_starts_none_that_may_have_run_since() {
    let mut tend = Tend::serving(&long_job("before"));
    tend.first_line("before");
    tend.run("backup copy.db");
    tend.write("config.toml", long_job("before") + &long_job("since"));
    let pid = tend.first_line("since");
    tend.kill();
    tend.run("restore copy.db");
    assert!(!is_alive(&pid));
    tend.start();
    tend.run("resume");
    assert_eq!(each(&tend.list("jobs list"), "disabled_reason"), ["interrupted"; 2]);
}
