//! Tests that failures are bounded and always reported.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

fn tick_at(tend: &Tend, minute: usize) {
    tend.jump_to(&format!("2027-01-01T{:02}:{:02}:00Z", minute / 60, minute % 60));
    tend.settle();
}

#[test]
fn a_gigabyte_of_output_that_is_not_text_is_cut_in_flat_memory() {
    let script = "printf \"first\\377\\n\"; \
                  for _ in $(seq 10); do head -c 100000000 /dev/zero; echo >> tenths; done; printf \"\\376last\"";
    let tend = Tend::serving(&format!("[jobs.loud]\nevery = '1d'\nto = 'none'\nrun = '{script}'"));
    let growth = memory_growth_mib(tend.pid(), || {
        tend.run("jobs run loud");
        (1..=10).for_each(|tenths| until(|| tend.lines("tenths").len() >= tenths));
        tend.settle();
    });
    assert!(growth < 100, "{growth} MiB");
    let output = text(&only(tend.runs("loud"))["output"]).to_owned();
    assert!(output.starts_with("first\u{fffd}\n") && output.ends_with("\u{fffd}last") && output.contains("bytes cut"));
    assert!(output.chars().count() < 1_050_000);
}

#[test]
fn a_command_is_retried_only_as_often_as_it_says_and_after_a_timeout_only_if_idempotent() {
    let cases = [
        ("run = 'echo >> tries; false'", "failed", 1),
        ("run = 'echo >> tries; false'\nretries = 2", "failed", 3),
        ("run = 'echo >> tries; [ $(wc -l < tries) = 2 ]'\nretries = 5", "succeeded", 2),
        ("run = 'echo >> tries; sleep 600'\nretries = 1\ntimeout = '4s'", "timed_out", 1),
        ("run = 'echo >> tries; sleep 600'\nretries = 1\ntimeout = '4s'\nidempotent = true", "timed_out", 2),
    ];
    for_each(cases, |(keys, status, tries)| {
        let mut tend = Tend::new(&format!("[jobs.once]\nat = '0s'\n{keys}"));
        tend.set_clock(NEW_YEAR, 20);
        tend.start();
        tend.await_run("once", status);
        assert_eq!((tend.lines("tries").len(), tend.runs("once").len()), (tries, 1), "{keys}");
        assert_eq!(tend.notices().len(), usize::from(status != "succeeded"), "{keys}");
    });
}

#[test]
fn a_run_that_waits_for_a_retry_frees_its_place_outlasts_a_restart_and_can_be_cancelled() {
    let mut tend = Tend::new("[gateway]\nmax_runs = 1\n[jobs.once]\nat = '0s'\nrun = 'false'\nretries = 100");
    tend.set_clock(NEW_YEAR, 1);
    tend.start();
    let run = tend.await_run("once", "waiting");
    assert_eq!(tend.run("run --wait -- echo free"), "free\n");
    tend.come_back_at("2027-01-01T05:00:00Z");
    until(|| tend.show(&run)["not_before"].as_str() > Some("2027-01-01T05"));
    assert_eq!(tend.json(&format!("tasks cancel {}", id(&run)))["status"], "cancelled");
}

#[test]
fn failures_in_a_row_disable_a_job_until_it_is_enabled_or_changed() {
    let jobs = "[job_defaults]\ndisable_after = 3\n[jobs.broken]\ncron = '* * * * *'\nrun = 'echo no disk >&2; false'\n\
                [jobs.monitor]\ncron = '* * * * *'\nrun = 'false'\ndisable_after = 0\nalert = false";
    let mut tend = Tend::serving_at(NEW_YEAR, jobs);
    (1..=4).for_each(|minute| tick_at(&tend, minute));
    tend.come_back_at("2027-01-01T03:00:30Z");
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("broken")), ["failed exit_status"; 3]);
    assert_eq!(tend.json("jobs show broken")["disabled_reason"], "failures");
    assert_eq!(tend.json("jobs show monitor")["failures"], 5);
    let notices = tend.notices();
    assert_eq!(notices.len(), 2, "{notices:#?}");
    assert_has(&notices[1], &["disabled, after 3 failures", "no disk", "tend jobs enable broken"]);

    assert_eq!(tend.json("jobs enable broken")["failures"], 0);
    (181..=183).for_each(|minute| tick_at(&tend, minute));
    assert_eq!(tend.json("jobs show broken")["enabled"], false);
    tend.write("config.toml", jobs.replace("no disk", "mended"));
    tend.run("reload");
    assert_eq!(tend.json("jobs show broken")["enabled"], true);
}

#[test]
fn one_outage_is_one_notice_and_turns_back_off_without_being_disabled() {
    let model = Model::scripted(|ask| if ask.number < 6 { Say::Status(503) } else { Say::text("NO_REPLY") });
    let jobs = ["a", "b"].map(|name| format!("[jobs.{name}]\ncron = '* * * * *'\nprompt = 'Go.'\ndisable_after = 2\n"));
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + &jobs.concat()));
    (1..=10).for_each(|minute| tick_at(&tend, minute));
    let failed = "failed provider_outage";
    // Each backoff starts at the failure, which is a moment after the slot's due time.
    assert_eq!(
        run_outcomes(&tend.runs("a")),
        [failed, failed, "skipped backoff", failed, "skipped backoff 5", "succeeded quiet"]
    );
    let notices = tend.notices();
    assert_eq!(notices.len(), 2, "{notices:#?}");
    assert_has(&notices[0], &["Model \"scripted\" is failing", "503"]);
    assert_has(&notices[1], &["answers again"]);
}

#[test]
fn a_job_that_is_skipped_for_three_slots_and_an_hour_is_reported_once_and_so_is_its_recovery() {
    let tend = Tend::serving_at(NEW_YEAR, &format!("[jobs.hung]\ncron = '*/20 * * * *'\nrun = '{UNTIL_GO}'"));
    for (time, slots, notices) in
        [("00:20", 1, 0), ("00:40", 2, 0), ("01:00", 3, 0), ("01:20", 4, 0), ("01:40", 5, 1), ("02:00", 6, 1)]
    {
        tend.jump_to(&format!("2027-01-01T{time}:00Z"));
        until(|| tend.runs("hung").iter().map(|run| run["count"].as_i64().unwrap()).sum::<i64>() == slots);
        assert_eq!(tend.notices().len(), notices, "{time}");
    }
    tend.write("go", "");
    tend.settle();
    assert_has(
        &tend.notices().concat(),
        &["skipped for 4 slots", "an earlier run of the job had not ended", "tend why hung", "has recovered"],
    );
}

#[test]
fn three_unclean_boots_in_five_minutes_start_safe_mode_until_a_resume() {
    let mut tend = Tend::serving_at(NEW_YEAR, "");
    for (time, state) in
        [("00:01", "ready"), ("00:07", "ready"), ("00:08", "ready"), ("00:09", "safe_mode"), ("00:10", "safe_mode")]
    {
        tend.kill();
        tend.set_clock(&format!("2027-01-01T{time}:00Z"), 1);
        tend.start();
        assert_eq!(tend.json("status")["state"], state, "{time}");
    }
    tend.come_back_at("2027-01-01T05:00:00Z");
    tend.run("jobs add works --at 0s --say hello");
    tend.await_run("works", "succeeded");
    assert_has(&only(tend.notices()), &["safe mode", "tend resume"]);
    assert_has(&tend.run("status"), &["Safe mode"]);
    assert_eq!(tend.json("resume")["state"], "ready");
}

#[test]
fn on_a_full_disk_nothing_starts_no_result_is_lost_and_the_owner_hears_once() {
    let owner = Server::accepting();
    let jobs = format!(
        "[jobs.slow]\nat = '0s'\nrun = 'echo $$ > pid; {UNTIL_GO}; echo the result'\n\
         [jobs.next]\nat = '1h'\nrun = ['mkdir', 'next']"
    );
    let tend = Tend::serving_at(NEW_YEAR, &format!("owner = 'ops'\n{}{jobs}", owner.channel("ops")));
    let child = tend.first_line("pid");
    let limit_files = |bytes| {
        prlimit(Pid::from_raw(tend.pid().cast_signed()), Resource::Fsize, Rlimit { current: bytes, maximum: None })
    };
    limit_files(Some(0)).unwrap();
    tend.set_clock("2027-01-01T01:00:30Z", 1);
    tend.write("go", "");
    until(|| !is_alive(&child));
    owner.await_count(1);
    assert_has(&tend.fails("send hello", 1), &["store is unavailable"]);
    assert!(tend.json("status")["store_error"].is_string());
    assert_has(&tend.run("why next"), &["takes no writes"]);
    assert!(!tend.path("next").exists());

    limit_files(None).unwrap();
    until(|| tend.path("next").exists() && tend.notices().len() == 1);
    tend.settle();
    assert!(tend.json("status")["store_error"].is_null());
    assert_eq!(tend.await_run("slow", "succeeded")["steps"].as_array().unwrap().len(), 1);
    let texts = owner.texts();
    assert!(texts.len() == 2 && texts[0].contains("cannot write") && texts[1] == "the result\n", "{texts:?}");
}

#[test]
fn a_job_or_a_run_that_cannot_be_read_is_set_aside_and_the_others_go_on() {
    let mut tend = Tend::serving_at(NEW_YEAR, "");
    for job in ["due --every 1m", "distant --every 90d", "zoned --cron '* * * * *'", "sound --every 1m"] {
        tend.run(&format!("jobs add {job} --say hello"));
    }
    tend.run("pause");
    tend.run("jobs add queued --at 0s --say hello");
    tend.await_run("queued", "queued");
    tend.stop();
    tend.tamper(
        "UPDATE jobs SET spec = '{' WHERE name IN ('due', 'distant'); UPDATE runs SET plan = '[]';
         UPDATE jobs SET timing = replace(timing, 'UTC', 'Mars/Base'); DELETE FROM settings WHERE name = 'pause'",
    );
    tend.set_clock("2027-01-01T00:01:30Z", 30);
    tend.start();
    tend.await_run("sound", "succeeded");
    until(|| tend.notices().len() == 4);
    let told = [
        "\"due\" is set aside",
        "\"distant\" is set aside",
        "\"zoned\" is disabled",
        "Mars/Base",
        "\"queued\" is lost",
    ];
    assert_has(&tend.notices().concat(), &told);
    assert_has(&tend.run("why due"), &["cannot be read", "tend jobs remove due"]);
    tend.run("jobs remove due");
}

#[test]
fn a_run_whose_worker_could_not_record_it_is_taken_up_by_the_sweeper_after_five_minutes() {
    let tend = Tend::serving_at(NEW_YEAR, &format!("[jobs.once]\nat = '0s'\nrun = 'echo >> starts; {UNTIL_GO}'"));
    tend.first_line("starts");
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.tamper("CREATE TRIGGER refuse BEFORE UPDATE OF result ON steps BEGIN SELECT RAISE(ABORT, 'refused'); END");
    let run = tend.await_run("once", "running");
    assert!(run["attempts"][0]["ended_at"].is_null(), "a live worker keeps its run, whatever the clock did");
    tend.write("go", "");
    until(|| tend.show(&run)["attempts"][0]["finish_reason"] == "interrupted");
    tend.jump_to("2027-01-01T01:06:00Z");
    assert_eq!(tend.await_run("once", "lost")["reason"], "uncertain_effect");
    assert_eq!((tend.lines("starts").len(), tend.notices().len()), (1, 1));
}

#[test]
fn a_job_that_is_stopped_gets_no_more_retries() {
    for is_mid_try in [true, false] {
        let tend = Tend::serving_at(NEW_YEAR, "");
        tend.run(&format!("jobs add flaky --at 0s --retries 3 --run 'echo >> tries; {UNTIL_GO}; false'"));
        tend.first_line("tries");
        tend.run(if is_mid_try { "jobs remove flaky" } else { "pause" });
        tend.write("go", "");
        if !is_mid_try {
            tend.await_run("flaky", "queued");
            tend.run("jobs disable flaky");
            tend.run("resume");
        }
        assert_eq!(
            (&tend.await_run("flaky", "cancelled")["reason"], tend.lines("tries").len()),
            (&json!("retry_withdrawn"), 1)
        );
    }
}

#[test]
fn slots_that_are_being_made_up_back_off_too() {
    let model = Model::scripted(|_| Say::Status(503));
    let job = "[scheduler]\nboot_delay = '10s'\n[jobs.turn]\ncron = '30 * * * *'\nmissed = 'all'\nprompt = 'Go.'";
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + job));
    tend.stop();
    tend.set_clock("2027-01-01T03:00:00Z", 0);
    tend.start();
    until(|| tend.runs("turn").len() == 3);
    tend.jump_to("2027-01-01T03:00:20Z");
    tend.await_run("turn", "failed");
    assert!(tend.runs("turn")[1..].iter().all(|run| run["not_before"].as_str() > Some("2027-01-01T03:00:30")));
}

#[test]
fn a_declared_job_that_cannot_be_read_is_repaired_and_loses_no_slot() {
    let mut tend = Tend::serving_at(NEW_YEAR, "[jobs.hourly]\ncron = '30 * * * *'\nmissed = 'all'\nsay = 'hi'");
    tend.stop();
    tend.tamper("UPDATE jobs SET spec = '{'");
    tend.set_clock("2027-01-01T03:00:00Z", 1);
    tend.start();
    tend.settle();
    assert_eq!(tend.results().len(), 3);
    assert_has(&only(tend.notices()), &["could not be read"]);
}

#[test]
fn a_gateway_that_boots_on_a_store_that_takes_no_writes_comes_up_says_so_and_recovers_later() {
    let owner = Server::accepting();
    let mut tend = Tend::serving(&format!(
        "owner = 'ops'\n{}[jobs.cut]\nat = '0s'\nrun = 'echo $$ >> starts; sleep 600'",
        owner.channel("ops")
    ));
    let child = tend.first_line("starts");
    tend.kill();
    let other_writer = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    tend.start();
    owner.await_count(1);
    assert_has(&tend.run("status"), &["takes no writes"]);
    assert!(!is_alive(&child));
    drop(other_writer);
    tend.await_run("cut", "lost");
    assert_has(&owner.texts()[0], &["cannot write"]);
}
