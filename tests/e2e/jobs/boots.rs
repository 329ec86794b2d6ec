//! Tests jobs with `at = "boot"`.

use crate::support::*;

const JOB: &str = "[jobs.up]\nat = 'boot'\nrun = 'echo ran >>ran'\n";

/// Starts the gateway, on a host whose boot id and uptime are in `boot`, and waits for what that starts.
fn start_in(tend: &mut Tend, boot: &str) {
    tend.start_with(&[("TEND_TEST_BOOT", boot)]);
    tend.settle();
}

#[test]
fn it_runs_once_for_each_boot_and_not_for_a_start_a_reload_or_a_restart() {
    let mut tend = Tend::new(JOB);
    start_in(&mut tend, "first 30d");
    tend.run("reload");
    tend.restart();
    tend.stop();
    start_in(&mut tend, "first 6s");
    tend.kill();
    start_in(&mut tend, "first 7s");
    assert_eq!(only(tend.runs("up"))["origin"], "boot");
    tend.stop();
    start_in(&mut tend, "second 30d");
    assert_eq!(tend.lines("ran").len(), 2);
    assert_eq!(tend.json("status")["jobs"]["enabled"], 1);
    assert_has(&tend.run("why up"), &["after each boot", "for a boot of its host, succeeded"]);
    assert_has(&tend.try_run("doctor").stdout, &["the database is whole"]);
}

#[test]
fn a_job_that_comes_after_the_first_start_waits_for_the_next_boot() {
    let mut tend = Tend::new("");
    start_in(&mut tend, "first 30d");
    tend.run("jobs add added --at boot --say Up.");
    tend.run("jobs add off --at boot --say Off. --enabled false");
    assert_has(&tend.run("why added"), &["has started does not run it", "has not run yet"]);
    tend.stop();
    tend.write("config.toml", JOB);
    start_in(&mut tend, "first 30d");
    assert_eq!(tend.items("tasks"), [] as [Value; 0]);
    tend.stop();
    tend.write("config.toml", format!("{JOB}[jobs.new]\nat = 'boot'\nsay = 'New.'"));
    start_in(&mut tend, "second 0s");
    tend.run("jobs enable off");
    assert_eq!(["up", "added", "new", "off"].map(|job| tend.runs(job).len()), [1, 1, 1, 0]);
    assert_eq!(tend.json("jobs show added")["enabled"], true);
}

#[test]
fn a_crash_around_its_admission_neither_drops_nor_repeats_it() {
    for point in ["before admit_boot_runs 1", "after admit_boot_runs 1"] {
        let mut tend = Tend::new(JOB);
        tend.try_start(&[("TEND_TEST_BOOT", "first 5s"), ("TEND_TEST_CRASH", point)]);
        tend.crash();
        start_in(&mut tend, "first 6s");
        assert_eq!((run_outcomes(&tend.runs("up")), tend.lines("ran").len()), (vec!["succeeded".to_owned()], 1));
    }
}

#[test]
fn a_run_that_the_last_boot_cut_short_gives_way_to_that_of_the_new_boot() {
    let mut tend = Tend::new(&format!("[jobs.up]\nat = 'boot'\nidempotent = true\nrun = 'echo >> ran; {UNTIL_GO}'"));
    tend.start_with(&[("TEND_TEST_BOOT", "first 5s")]);
    until(|| tend.lines("ran").len() == 1);
    tend.kill();
    tend.write("go", "");
    start_in(&mut tend, "second 5s");
    assert_eq!(run_outcomes(&tend.runs("up")), ["cancelled missed", "succeeded"]);
    assert_eq!(tend.lines("ran").len(), 2);
    assert_has(&tend.run(&format!("why {}", id(&tend.runs("up")[0]))), &["booted again"]);
}

#[test]
fn it_waits_out_a_pause_and_runs_once_however_many_boots_that_lasts() {
    let mut tend = Tend::new("");
    start_in(&mut tend, "first 30d");
    tend.write("config.toml", format!("{JOB}[jobs.stopped]\nat = 'boot'\nsay = 'Up.'"));
    tend.run("pause");
    for boot in ["second 5s", "third 5s"] {
        tend.stop();
        tend.start_with(&[("TEND_TEST_BOOT", boot)]);
    }
    assert_has(&tend.run("why up"), &["waits for the pause", "booted again"]);
    tend.run("jobs disable stopped");
    tend.run("resume");
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("up")), ["skipped missed", "succeeded"]);
    assert_eq!(run_outcomes(&tend.runs("stopped")), ["skipped missed", "cancelled withdrawn"]);
}

#[test]
fn a_restore_of_a_backup_from_an_earlier_boot_does_not_repeat_it() {
    let mut tend = Tend::new(JOB);
    start_in(&mut tend, "first 30d");
    tend.run("backup old.db");
    tend.stop();
    start_in(&mut tend, "second 1h");
    tend.stop();
    tend.run("restore old.db");
    start_in(&mut tend, "second 1h");
    tend.run("resume");
    tend.settle();
    assert_eq!(tend.lines("ran").len(), 2, "once for each of the two boots");
    assert_has(&tend.run("why up"), &["was skipped, because a backup was restored"]);
}

#[test]
fn boot_is_no_time_for_any_other_key_and_takes_no_key_of_a_slot() {
    let tend = Tend::serving("[jobs.tick]\nevery = '1d'\nsay = 'Hi.'");
    for (line, piece) in [
        ("jobs add a --every 1h --start boot --say Hi.", "not a time"),
        ("jobs backfill tick --from boot", "not a time"),
        ("jobs add a --at @reboot --say Hi.", "did you mean \"boot\""),
        ("jobs add a --at boot --keep --say Hi.", "`keep` means nothing"),
        ("jobs add a --at boot --missed skip --say Hi.", "`missed` means nothing"),
    ] {
        assert_has(&tend.fails(line, 2), &[piece]);
    }
}
