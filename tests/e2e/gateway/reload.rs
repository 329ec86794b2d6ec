//! Tests changes to the config while the gateway runs.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const FIRST: &str = "[jobs.first]\nevery = '1h'\nsay = 'one'\n";
const SECOND: &str = "[jobs.second]\nevery = '2h'\nsay = 'two'\n";

#[test]
fn half_a_save_loses_and_resets_no_job() {
    let whole = format!("{FIRST}{SECOND}");
    let mut tend = Tend::new(&whole);
    tend.start_with(&[("TEND_TEST_HALF_FILE_SETTLES", "1h")]);
    tend.run("jobs disable first");
    let before = tend.list("jobs list");
    let save_and_await = |text: &str, logged: &str| {
        let count = || tend.read("log").matches(logged).count();
        let count_before = count();
        tend.write("config.toml", text);
        until(|| count() > count_before);
    };
    // A file that is truncated inside a string is invalid. One that is truncated between tables, or empty, is valid.
    for (cut, logged) in [(FIRST.len() + 25, "is not reloaded"), (FIRST.len(), "half saved"), (0, "half saved")] {
        save_and_await(&whole[..cut], logged);
        assert_eq!(tend.list("jobs list"), before, "while cut at {cut}");
        save_and_await(&whole, "reloaded the config");
        assert_eq!(tend.list("jobs list"), before, "after the cut at {cut}");
    }
}

#[test]
fn a_file_that_looks_half_saved_is_believed_once_it_stays_that_way() {
    let tend = Tend::serving(&format!("{FIRST}{SECOND}"));
    tend.write("config.toml", FIRST);
    until(|| each(&tend.list("jobs list"), "name") == ["first"]);
}

#[test]
fn an_invalid_file_changes_nothing_and_shows_with_its_line_until_it_is_fixed() {
    let tend = Tend::serving(FIRST);
    tend.write("config.toml", format!("{SECOND}to = 'nowhere'"));
    assert_has(&until_some(|| tend.json("status")["config_error"].as_str().map(str::to_owned)), &["line 4", "nowhere"]);
    assert_has(&tend.fails("reload", 78), &["line 4"]);
    until(|| tend.read("log").contains("line 4"));
    assert_eq!(each(&tend.list("jobs list"), "name"), ["first"]);

    // Save as editors do: write a new file, and then rename it over the old one.
    tend.write("draft", format!("{FIRST}{SECOND}"));
    fs::rename(tend.path("draft"), tend.path("config.toml")).unwrap();
    until(|| tend.json("status")["config_error"].is_null());
    assert_eq!(each(&tend.list("jobs list"), "name"), ["second", "first"]);
}

#[test]
fn a_removed_job_keeps_its_history_and_its_run_the_settings_it_began_with() {
    let tend = Tend::serving("[jobs.slow]\nat = '0s'\nrun = 'until [ -e go ]; do sleep 0.05; done; echo finished'");
    tend.await_run("slow", "running");
    tend.write("config.toml", "[job_defaults]\nto = 'none'");
    tend.signal(Signal::HUP);
    until(|| tend.list("jobs list").is_empty());
    tend.write("go", "");
    assert_eq!(tend.await_run("slow", "succeeded")["delivery"], "delivered");
}

#[test]
fn jobs_in_the_file_belong_to_the_file_and_others_survive_it() {
    let mut tend = Tend::serving(FIRST);
    tend.run("jobs add own --every 1h --say mine");
    for change in ["edit first --every 2h", "remove first"] {
        assert_has(&tend.fails(&format!("jobs {change}"), 2), &["belongs to the config file"]);
    }
    tend.run("jobs disable first");
    let before = tend.list("jobs list");
    tend.stop();
    tend.start();
    assert_eq!(tend.list("jobs list"), before);
    assert_eq!(tend.json("jobs enable first")["enabled"], true);
    tend.run("jobs remove own");
    assert_eq!(each(&tend.list("jobs list"), "name"), ["first"]);
}

#[test]
fn a_queued_one_shot_that_is_stopped_or_moved_does_not_start_and_keeps_its_slot() {
    let busy = "[gateway]\nmax_runs = 1\n[jobs.busy]\nat = '0s'\nrun = 'until [ -e go ]; do sleep 0.05; done'\n";
    let once = "[jobs.once]\nat = '1s'\nrun = 'echo >> starts'\n";
    for stopped in [format!("{once}enabled = false"), String::new(), once.replace("1s", "1h")] {
        let tend = Tend::serving(&format!("{busy}{once}"));
        tend.await_run("once", "queued");
        tend.write("config.toml", format!("{busy}{stopped}"));
        tend.run("reload");
        tend.write("go", "");
        tend.settle();
        assert_eq!((each(&tend.runs("once"), "reason"), tend.lines("starts").len()), (vec!["withdrawn"], 0));
        tend.write("config.toml", format!("{busy}{once}"));
        tend.run("reload");
        tend.await_run("once", "succeeded");
        assert_eq!(tend.lines("starts").len(), 1);
    }
}

#[test]
fn a_change_of_zone_does_not_fire_a_one_shot_again() {
    let once = "[jobs.once]\nat = '2020-01-01 09:00'\nsay = 'hi'";
    let tend = Tend::serving(once);
    tend.await_run("once", "succeeded");
    tend.write("config.toml", format!("timezone = 'Asia/Tokyo'\n{once}"));
    tend.run("reload");
    assert_eq!(tend.json("jobs show once")["disabled_reason"], "done");
}
