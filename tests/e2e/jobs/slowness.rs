//! Tests `warn_after` and `output`.

use crate::support::*;

fn slow_job(name: &str, keys: &str) -> String {
    format!("[jobs.{name}]\nwarn_after = '50ms'\nrun = 'echo >> {name}; {UNTIL_GO}'\n{keys}\n")
}

/// Waits until the job's latest run is recorded as slow.
fn await_slow(tend: &Tend, job: &str) {
    let is_slow = |attempt: &Value| attempt["slow_at"].is_string();
    until(|| {
        tend.runs(job).last().is_some_and(|run| tend.show(run)["attempts"].as_array().unwrap().iter().any(is_slow))
    });
}

#[test]
fn a_slow_run_is_reported_once_through_a_restart_and_a_crash_and_is_not_ended() {
    // A one-shot's notices are not grouped, so a second one would show.
    let mut tend = Tend::installed(&slow_job("backup", "at = '0s'\nidempotent = true"));
    await_slow(&tend, "backup");
    tend.first_line("backup");
    tend.restart();
    tend.kill();
    tend.start();
    until(|| tend.lines("backup").len() == 2);
    // This run begins later and has the same limit, so the first has passed its limit again once this one is slow.
    tend.run(&format!("jobs add later --at 1s --warn-after 50ms --run '{UNTIL_GO}'"));
    await_slow(&tend, "later");
    tend.write("go", "");
    tend.await_run("backup", "succeeded");
    assert_has(&only(tend.notices_with("\"backup\" is slow")), &["over 50ms", "`tend jobs logs backup --follow`"]);
    assert_has(&tend.run("why backup"), &["passed its `warn_after`"]);
}

#[test]
fn the_tries_of_a_command_add_up_and_give_one_notice() {
    let tend = Tend::serving("[jobs.flaky]\nat = '0s'\nretries = 1\nwarn_after = '700ms'\nrun = 'sleep 0.5; false'");
    tend.await_run("flaky", "failed");
    assert_eq!(tend.notices_with("is slow").len(), 1);
}

#[test]
fn a_job_that_is_always_slow_is_grouped_and_alert_decides_who_hears() {
    let receiver = Server::accepting();
    let jobs = slow_job("a", "every = '900d'\nalert = 'ops'") + &slow_job("muted", "every = '900d'\nalert = false");
    let tend = Tend::serving_at(NEW_YEAR, &(receiver.channel("ops") + &jobs));
    for job in ["muted", "a", "a", "a"] {
        tend.run(&format!("jobs run {job}"));
        await_slow(&tend, job);
    }
    tend.write("go", "");
    tend.settle();
    assert_has(&only(tend.notices()), &["\"a\" is slow"]);
    assert_has(&tend.run("why muted"), &["counts as slow once it has worked for 50ms", "passed its `warn_after`"]);
    assert_eq!(tend.get("status")["trouble_list"], json!([]));
    tend.jump_to("2027-01-01T01:30:00Z");
    receiver.await_count(2);
    assert_has(&receiver.texts()[1], &["This happened 2 times"]);
}

#[test]
fn waiting_for_a_place_is_not_work() {
    let config = format!("[gateway]\nmax_runs = 1\n{}", slow_job("a", "every = '900d'"));
    let tend = Tend::serving_at(NEW_YEAR, &(config + "[jobs.b]\nevery = '900d'\nwarn_after = '1h'\nrun = 'true'"));
    tend.run("jobs run a");
    await_slow(&tend, "a");
    tend.run("jobs run b");
    tend.jump_to("2027-01-01T02:00:00Z");
    tend.write("go", "");
    tend.await_run("b", "succeeded");
    assert_has(&only(tend.notices_with("is slow")), &["\"a\""]);
}

#[test]
fn a_slow_turn_is_reported_too() {
    let model = Model::scripted(|_| Say::Hang);
    let tend = Tend::serving(&(model.config() + "[jobs.brief]\nat = '0s'\nprompt = 'Go.'\nwarn_after = '50ms'"));
    until(|| tend.notices_with("\"brief\" is slow").len() == 1);
    assert_eq!(each(&tend.runs("brief"), "status"), ["running"]);
    assert_has(
        &tend.fails("jobs add late --every 1d --prompt Go. --warn-after 1h", 2),
        &["less than the timeout (1h)"],
    );
}

#[test]
fn output_all_delivers_both_streams_in_the_order_of_writing_and_passes_them_on() {
    let mut tend = Tend::new(
        "[jobs.both]\nevery = '900d'\noutput = 'all'\nenv = { KEY = { file = 'key' } }\n\
         gate = 'echo two; echo noise >&2'\nrun = 'echo one; cat >&2; echo three; echo $KEY >&2'\n\
         [jobs.plain]\nevery = '900d'\nrun = 'echo unheard >&2'\n\
         [jobs.warns]\nevery = '900d'\noutput = 'all'\nrun = 'echo careful >&2'\n\
         [jobs.next]\nafter = 'warns'\nafter_on = 'output'\nrun = 'sed s/^/got:/'\n\
         [jobs.fails]\nevery = '900d'\noutput = 'all'\nrun = 'echo no disk >&2; false'",
    );
    tend.write("key", "hunter2-hunter2");
    tend.start();
    for job in ["both", "plain", "warns", "fails"] {
        tend.run(&format!("jobs run {job}"));
        tend.settle();
    }
    let results = tend.results();
    assert!(results[0].starts_with("one\ntwo\nthree\n[") && !results[0].contains("hunter2"), "{results:?}");
    assert_eq!(results[1..], ["careful\n", "got:careful\n"]);
    assert_has(&only(tend.notices()), &["exit status 1", "no disk"]);
}

#[test]
fn a_long_stderr_is_carried_over_a_restart_and_counts_towards_the_limit_on_output() {
    let job = format!("[jobs.loud]\nat = '0s'\noutput = 'all'\nrun = 'echo first; {UNTIL_GO}; seq 10000 >&2'");
    let tend = Tend::installed(&job);
    until(|| tend.try_run("jobs logs loud").stdout == "first\n");
    tend.restart();
    tend.write("go", "");
    let run = tend.await_run("loud", "succeeded");
    let message = || text(&tend.show(&run)["messages"][0]["text"]).to_owned();
    assert!(message().starts_with("first\n1\n2\n") && message().ends_with("\n10000\n"));
    // Only text that is stored once, in the output's pages, gives way to a mark.
    tend.write("config.toml", job + "\n[retention]\nbytes = 1000");
    tend.run("reload");
    until(|| message().contains("were pruned"));
}
