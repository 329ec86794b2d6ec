//! Tests the `stream` trigger, which keeps a command running and fires its job on the lines that the command prints.

use crate::support::*;

/// This stream prints whatever the test appends to the file `feed`, and records its process id in `pids`.
const FOLLOW: &str = "stream = 'touch feed; echo $$ >> pids; exec tail -s 0.02 -n +1 -f feed'\n";

fn feed(tend: &Tend, text: &str) {
    let mut file = std::fs::File::options().create(true).append(true).open(tend.path("feed")).unwrap();
    std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
}

#[test]
fn matching_lines_are_batched_and_those_within_the_gap_share_the_next_run() {
    let tend = Tend::serving_at(NEW_YEAR, &format!("[jobs.log]\n{FOLLOW}match = '(?i)^error'\nrun = 'cat'"));
    feed(&tend, "fine\nERROR one\r\nno error\nerror two\nerror th");
    assert_eq!(tend.await_run("log", "succeeded")["output"], "ERROR one\nerror two\n");
    for (more, input) in [("ree\n", "error three\n"), ("error four\n", "error three\nerror four\n")] {
        feed(&tend, more);
        until(|| tend.runs("log").get(1).is_some_and(|run| tend.show(run)["input"]["text"] == input));
    }
    assert_has(&tend.run("why log"), &["lines from its stream that match", "`min_gap`"]);
    tend.jump_to("2027-01-01T00:01:00Z");
    tend.settle();
    let runs = tend.runs("log");
    assert_eq!(each(&runs, "output")[1..], ["error three\nerror four\n"]);
    assert!(millis(&runs[1]["started_at"]) - millis(&runs[0]["started_at"]) >= 30_000);
}

#[test]
fn floods_endless_lines_and_binary_take_flat_memory_and_hold_up_no_timed_job() {
    let mut tend = Tend::serving("[jobs.tick]\nevery = '1s'\nsay = 'Tick.'\nto = 'none'");
    let growth = memory_growth_mib(tend.pid(), || {
        for (job, stream) in [
            ("endless", "'tr -d x < /dev/zero'"),
            ("binary", r#"'printf "a\377b\n"; sleep 600'"#),
            ("unmatched", "'yes $(seq 200)' --match never"),
            ("flood", "'yes $(seq 200)'"),
        ] {
            tend.run(&format!("jobs add {job} --stream {stream} --run cat --to none --min-gap 1h"));
        }
        tend.await_backlog("flood", |length| length >= 1000);
    });
    // The backlog is 16 MiB, and the database's two caches hold 4 MiB each.
    assert!(growth < 14, "{growth} MiB");
    assert_eq!(tend.await_run("binary", "succeeded")["output"], "a\u{fffd}b\n");
    let cut = tend.await_run("endless", "succeeded");
    assert!(
        text(&cut["output"]).ends_with("the rest of this line is cut]\n") && text(&cut["output"]).len() <= 16 * 1024
    );
    until(|| !tend.notices().is_empty());
    assert_has(&only(tend.notices()), &["\"flood\" has 1000 events waiting", "No more are read"]);
    let ticks = tend.runs("tick").len();
    until(|| tend.runs("tick").len() > ticks + 1);
    assert!(tend.json("jobs show flood")["backlog"].as_i64() <= Some(1002));
    assert_eq!([tend.runs("endless").len(), tend.runs("unmatched").len()], [1, 0]);
    assert!(tend.runs("tick").iter().all(|tick| tick["reason"] != "missed"));
    tend.stop();
}

#[test]
fn a_stream_whose_source_is_down_is_reported_and_comes_back_with_it() {
    let mut tend = Tend::new("[jobs.log]\nstream = 'echo >> lives; cat up || exit 3; sleep 600'\nrun = 'cat'");
    tend.set_clock(NEW_YEAR, 100);
    tend.start();
    until(|| tend.lines("lives").len() > 5);
    assert_has(&only(tend.notices()), &["starting its stream again", "exit status 3", "up: No such file"]);
    assert_has(&tend.run("status"), &["Job \"log\" is failing"]);
    tend.write("up", "back\n");
    until(|| tend.results() == ["back\n"] && tend.json("status")["troubles"] == 0);
}

#[test]
fn short_lives_disable_a_job_that_asks_for_it_and_its_last_lines_are_kept() {
    let mut tend = Tend::new(
        "[jobs.log]\nstream = 'echo >> lives; printf last; echo no such log >&2; exit 3'\nmin_gap = '0s'\nrun = 'cat'\n\
         disable_after = 5",
    );
    tend.set_clock(NEW_YEAR, 10);
    tend.start();
    until(|| tend.json("jobs show log")["disabled_reason"] == "short_lives");
    assert_eq!(tend.lines("lives").len(), 5);
    assert_has(&only(tend.notices()), &["ended 5 times", "exit status 3", "no such log", "tend jobs enable log"]);
    assert_has(&tend.run("why log"), &["kept ending", "no such log", "tend jobs enable log"]);
    assert_has(&tend.run("status"), &["Job \"log\" was disabled"]);
    tend.come_back_at("2027-01-02T00:00:00Z");
    assert_eq!(tend.json("jobs show log")["enabled"], false);
    tend.run("jobs enable log");
    until(|| tend.results().concat().starts_with(&"last\n".repeat(6)));
}

#[test]
fn it_is_started_anew_only_for_a_change_of_its_own_and_never_outlives_its_job_or_its_gateway() {
    let config = |more: &str| format!("[gateway]\ncrash_loop = {{ boots = 2 }}\n[jobs.log]\n{FOLLOW}{more}");
    let mut tend = Tend::serving(&config("say = 'One.'"));
    let await_life = |tend: &Tend, nth: usize| {
        until(|| tend.lines("pids").len() >= nth);
        assert_eq!(
            tend.lines("pids").iter().map(|pid| is_alive(pid)).collect::<Vec<_>>(),
            [vec![false; nth - 1], vec![true]].concat()
        );
    };
    let are_all_gone = |tend: &Tend| !tend.lines("pids").iter().any(|pid| is_alive(pid));
    await_life(&tend, 1);
    tend.write("config.toml", config("say = 'Two.'"));
    tend.run("reload");
    feed(&tend, "line\n");
    until(|| tend.results() == ["Two."]);
    await_life(&tend, 1);
    tend.write("config.toml", config("say = 'Two.'\nmatch = 'other'"));
    await_life(&tend, 2);
    tend.run("jobs disable log");
    until(|| are_all_gone(&tend));
    tend.run("jobs enable log");
    await_life(&tend, 3);
    tend.kill();
    tend.start();
    await_life(&tend, 4);
    tend.kill();
    tend.start();
    assert!(tend.json("status")["state"] == "safe_mode" && are_all_gone(&tend));
    tend.run("resume");
    await_life(&tend, 5);
    tend.stop();
    assert!(are_all_gone(&tend));
}

#[test]
fn what_it_prints_at_a_stop_or_in_a_pause_runs_later() {
    let stream = "stream = 'trap \"echo goodbye; exit\" TERM; echo hello; while sleep 0.05; do :; done'";
    let mut tend = Tend::serving("");
    tend.run("pause");
    tend.write("config.toml", format!("[jobs.log]\n{stream}\nrun = 'cat'"));
    tend.run("reload");
    tend.await_run("log", "queued");
    tend.stop();
    tend.start();
    tend.run("resume");
    assert!(text(&tend.await_run("log", "succeeded")["output"]).starts_with("hello\ngoodbye\n"));
}

#[test]
fn one_that_fails_slowly_is_reported_and_so_is_its_recovery() {
    let mut tend = Tend::new(
        "[jobs.log]\nstream = 'test -e again && exec sleep 600; touch again; sleep 1; echo timed out >&2; exit 255'\nsay = 'Hi.'",
    );
    tend.set_clock(NEW_YEAR, 100);
    tend.start();
    until(|| tend.notices().len() == 2);
    assert_has(&tend.notices().concat(), &["exit status 255", "timed out", "gets its events again"]);
    assert_eq!(tend.json("status")["failing_jobs"], json!([]));
}
