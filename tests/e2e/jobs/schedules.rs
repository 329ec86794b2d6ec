//! Tests when jobs fire, and that every slot is accounted for.

use crate::support::*;

#[test]
fn every_schedule_case_fires_at_its_expected_times() {
    let tend = Tend::new("");
    let cases: Vec<Value> = serde_json::from_str(include_str!("../../data/schedule-cases.json")).unwrap();
    assert_eq!(cases.len(), 59);
    for case in cases {
        let [cron, zone, from] = ["cron", "timezone", "from"].map(|key| text(&case[key]));
        let count = case["next"].as_array().unwrap().len();
        let next = tend.json(&format!("next '{cron}' --timezone {zone} --from {from} --count {count}"));
        assert_eq!(next, case["next"], "{cron} in {zone} from {from}");
    }
}

#[test]
fn constant_reading_costs_a_job_no_slot() {
    let tend = Tend::serving("[jobs.tick]\nevery = '1s'\nrun = 'echo $TEND_DUE_AT >> ticks'");
    while tend.lines("ticks").len() < 4 {
        tend.run("jobs list");
        tend.run("status");
    }
    tend.run("jobs disable tick");
    tend.settle();
    let mut runs = tend.runs("tick");
    assert_accounted(&runs, 1000);
    runs.retain(|run| run["status"] == "succeeded");
    assert_eq!(tend.lines("ticks"), each(&runs, "due_at"));
}

#[test]
fn a_job_added_ahead_of_a_distant_one_runs_at_its_own_time() {
    let tend = Tend::serving("[jobs.later]\nat = '1h'\nsay = 'later'");
    let due_at = tend.json("jobs add soon --at 2s --say soon")["next_at"].clone();
    let run = tend.await_run("soon", "succeeded");
    assert_eq!(run["due_at"], due_at);
    assert!(millis(&run["started_at"]) >= millis(&due_at));
    assert_eq!(tend.results(), ["soon"]);
    assert_eq!(each(&tend.list("jobs list"), "name"), ["later"], "a one-shot goes once it is delivered");
}

#[test]
fn a_hung_job_holds_up_no_other() {
    let tend =
        Tend::serving("[jobs.hung]\nat = '0s'\nrun = 'sleep 600'\n[jobs.tick]\nevery = '1s'\nrun = 'echo >> ticks'");
    until(|| tend.lines("ticks").len() >= 3);
    assert_eq!(each(&tend.runs("hung"), "status"), ["running"]);
    assert_accounted(&tend.runs("tick"), 1000);
}

#[test]
fn catch_up_takes_half_of_the_pool_and_leaves_the_rest_to_work_on_time() {
    let overdue = (0..6).map(|n| format!("[jobs.overdue-{n}]\nat = 2020-01-01T00:00:00Z\nrun = 'sleep 600'\n"));
    let tick = "[gateway]\nmax_runs = 4\n[jobs.tick]\nevery = '1s'\nrun = 'echo >> ticks'";
    let tend = Tend::serving(&(overdue.collect::<String>() + tick));
    until(|| tend.lines("ticks").len() >= 3);
    let statuses = (0..6).map(|n| only(tend.runs(&format!("overdue-{n}")))["status"].clone());
    assert_eq!(statuses.filter(|status| status == "running").count(), 2);
}

#[test]
fn slots_that_fall_due_during_a_run_are_skipped_as_overlap() {
    let tend = Tend::serving("[jobs.slow]\nevery = '1s'\nrun = 'echo >> starts; sleep 600'");
    let runs = until_some(|| {
        Some(tend.runs("slow")).filter(|runs| runs.last().is_some_and(|run| run["count"].as_i64() >= Some(3)))
    });
    assert_eq!((each(&runs, "status"), each(&runs, "reason")), (vec!["running", "skipped"], vec!["-", "overlap"]));
    assert_accounted(&runs, 1000);
    assert_eq!(tend.lines("starts").len(), 1);
}

#[test]
fn a_one_shot_that_fails_runs_once_alerts_once_and_stays_disabled() {
    let mut tend = Tend::serving("");
    tend.run("jobs add once --at 0s --run 'echo >> starts; echo no such table >&2; exit 3'");
    let run = tend.await_run("once", "failed");
    tend.stop();
    tend.start();
    assert_has(&only(tend.notices()), &["\"once\" failed", "exit status 3", "no such table", text(&run["id"])]);
    let job = tend.json("jobs show once");
    assert_eq!(
        (&job["enabled"], &job["disabled_reason"], &job["next_at"]),
        (&json!(false), &json!("failed"), &json!(null))
    );
    assert_eq!((tend.lines("starts").len(), tend.runs("once").len()), (1, 1));
}

#[test]
fn after_downtime_the_newest_slot_runs_and_the_others_are_skipped_on_the_same_grid() {
    let mut tend = Tend::new("[jobs.hourly]\nevery = '1h'\nsay = 'hello'");
    tend.set_clock("2027-01-01T00:00:00Z", 1);
    tend.start();
    let first = millis(&tend.json("jobs show hourly")["next_at"]);
    tend.stop();
    tend.set_clock("2027-01-01T10:30:00Z", 1);
    tend.start();
    tend.await_run("hourly", "succeeded");
    let runs = tend.runs("hourly");
    assert_eq!((each(&runs, "reason"), &runs[0]["count"]), (vec!["missed", "-"], &json!(9)));
    assert_accounted(&runs, 3_600_000);
    assert_eq!(millis(&tend.json("jobs show hourly")["next_at"]), first + 10 * 3_600_000);
}

#[test]
fn a_declared_one_shot_fires_once_across_reloads_and_boots() {
    let mut tend = Tend::serving("[jobs.once]\nat = 2020-01-01T00:00:00Z\nsay = 'late, but here'");
    tend.await_run("once", "succeeded");
    tend.run("reload");
    tend.stop();
    tend.start();
    tend.settle();
    assert_eq!(tend.results(), ["late, but here"]);
    assert_eq!(tend.json("jobs show once")["disabled_reason"], "done");
}

#[test]
fn running_a_job_by_hand_leaves_its_schedule_alone() {
    let tend = Tend::serving_at(NEW_YEAR, "[jobs.report]\ncron = '7 7 1 1 *'\nrun = 'echo numbers'");
    let next_at = tend.json("jobs show report")["next_at"].clone();
    assert_eq!(tend.run("jobs run report --wait"), "numbers\n");
    assert_eq!(tend.json("jobs show report")["next_at"], next_at);
    assert_eq!(only(tend.runs("report"))["origin"], "manual");
}

#[test]
fn adding_a_job_shows_its_next_times_its_route_and_its_missed_rule() {
    let tend = Tend::serving("timezone = 'Europe/Berlin'");
    let shown = tend.run("automations add brief --cron '0 7 * * 1-5' --say hello");
    assert_eq!(shown.matches("07:00:00 Europe/Berlin").count(), 3, "{shown}");
    assert_has(&shown, &["inbox", "if missed"]);
    let edited = tend.json("cron edit brief --every 2h --to none");
    assert_eq!((&edited["every"], &edited["cron"], &edited["route"]), (&json!("2h"), &json!(null), &json!(null)));
}

#[test]
fn with_the_scheduler_off_nothing_timed_fires_but_wakes_work() {
    let model = Model::saying("awake");
    let config = model.config() + "[jobs.once]\nat = '0s'\nsay = 'fired'\n";
    for (switch, variables) in [("[scheduler]\nenabled = false", &[][..]), ("", &[("TEND_SKIP_CRON", "1")])] {
        let mut tend = Tend::new(&format!("{config}{switch}"));
        tend.start_with(variables);
        tend.run("heartbeat wake --text hello --wait");
        assert_eq!(tend.results(), ["awake"]);
        assert_has(&tend.run("status"), &["No timed job fires"]);
    }
}

#[test]
fn a_turn_left_queued_over_a_long_stop_waits_out_the_boot_delay_or_yields_to_a_newer_slot() {
    let model = Model::scripted(|_| Say::Hang);
    let jobs = "[gateway]\nmax_runs = 1\n[jobs.busy]\nat = '0s'\nprompt = 'Go.'\n\
                [jobs.daily]\ncron = '5 1 * * *'\nprompt = 'Go.'\n[jobs.hourly]\ncron = '5 * * * *'\nprompt = 'Go.'";
    let mut tend = Tend::new(&(model.config() + jobs));
    tend.set_clock("2027-01-01T01:04:00Z", 1);
    tend.start();
    model.await_count(1);
    tend.set_clock("2027-01-01T01:05:00Z", 1);
    tend.run("reload");
    tend.await_run("hourly", "queued");
    tend.kill();
    tend.set_clock("2027-01-01T09:30:00Z", 1);
    tend.start();
    tend.await_run("hourly", "skipped");
    assert_eq!(tend.await_run("hourly", "queued")["due_at"], "2027-01-01T09:05:00Z");
    assert_has(text(&only(tend.runs("daily"))["not_before"]), &["T09:32:0"]);
}

#[test]
fn status_announces_only_slots_that_will_run() {
    let job = |name, hours| format!("[jobs.{name}]\ncron = '30 * * * *'\nactive_hours = '{hours}'\nsay = 'x'\n");
    let jobs = job("late", "20:00-22:00") + &job("early", "08:00-10:00") + &job("never", "08:00-08:10");
    let status = Tend::serving_at(NEW_YEAR, &jobs).json("status");
    let next = status["next"].as_array().unwrap();
    assert_eq!(each(next, "job"), ["early", "late"]);
    assert_eq!(each(next, "at"), ["2027-01-01T08:30:00Z", "2027-01-01T20:30:00Z"]);
}

#[test]
fn a_job_that_was_changed_overnight_has_missed_only_the_slots_within_its_hours() {
    let job = |minute| format!("[jobs.office]\ncron = '{minute} * * * *'\nactive_hours = '09:00-17:00'\nsay = 'x'\n");
    let mut tend = Tend::serving_at("2027-01-01T15:00:00Z", &job(30));
    tend.stop();
    tend.write("config.toml", job(45));
    tend.set_clock("2027-01-02T08:00:00Z", 1);
    tend.start();
    let skips = tend.runs("office");
    assert_eq!(each(&skips, "reason"), ["missed", "outside_hours"]);
    assert_eq!([&skips[0]["count"], &skips[1]["count"]], [2, 15]);
}
