//! Tests `[retention]`, the filters on lists of runs, and the metrics that outlive the runs.

use crate::support::*;

const RARE: &str = "\n[jobs.rare]\nevery = '900d'\nsay = 'hi'\n";

fn run_times(tend: &Tend, job: &str, times: usize) -> Vec<String> {
    (0..times).map(|_| id(&tend.json(&format!("jobs run {job} --wait"))).to_owned()).collect()
}

fn reload_with(tend: &Tend, config: &str) {
    tend.write("config.toml", config);
    tend.run("reload");
}

/// Restarts the gateway at `instant`, and waits until it has pruned by age. A run that was lost two days before is the
/// last to go, so this stores one and waits for that.
fn come_back_and_prune(tend: &mut Tend, instant: &str) {
    tend.stop();
    let ended_at = millis(&json!(instant)) - 2 * 86_400_000;
    tend.tamper(&format!(
        "INSERT INTO runs (id, origin, status, reason, created_at, ended_at)
         VALUES ('run_0', 'task', 'lost', 'too_old', 0, {ended_at})"
    ));
    tend.set_clock(instant, 1);
    tend.start();
    until(|| tend.try_run("tasks show run_0").code == 2);
}

#[test]
fn by_default_a_job_keeps_its_last_thirty_runs_with_their_delivery_until_it_is_removed() {
    let mut tend = Tend::serving_at(NEW_YEAR, "");
    tend.run("jobs add rare --every 900d --run 'seq 2000'");
    let runs = run_times(&tend, "rare", 32);
    // After a long jump the clock may be wrong, so pruning waits for a day.
    tend.come_back_at("2028-01-01T00:00:00Z");
    tend.come_back_at("2028-01-03T00:00:00Z");
    until(|| tend.outbox().len() == 30);
    let kept = tend.runs("rare");
    assert_eq!(each(&kept, "id"), runs[2..]);
    assert_eq!(each(&kept, "delivery"), ["delivered"; 30]);
    assert_eq!(tend.run(&format!("tasks logs {} --tail 1", runs[2])), "2000\n");

    tend.run("jobs remove rare");
    tend.jump_to("2028-01-03T02:00:00Z");
    until(|| tend.list("tasks list").is_empty() && tend.outbox().is_empty());
}

#[test]
fn a_reload_applies_what_is_written_but_a_table_that_is_missing_or_broken_prunes_nothing() {
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("[retention]\ndays = 90\nruns = 1{RARE}"));
    let runs = run_times(&tend, "rare", 3);
    let task = tend.json("run --wait -- true");
    tend.jump_to("2027-01-20T00:00:00Z");
    for (keys, advice) in [
        ("days = 0", "`days` is from 1"),
        ("bytes = 'lots'", "like \"500MB\""),
        ("bytes = 0", "more than 0"),
        ("day = 5", "did you mean \"days\""),
    ] {
        tend.write("config.toml", format!("[retention]\n{keys}{RARE}"));
        assert_has(&tend.fails("reload", 78), &["line 2", advice]);
    }
    tend.write("config.toml", RARE);
    tend.stop();
    // The job scan that reports this job comes after the pruning by age, so its notice shows that pruning is over.
    tend.tamper(
        "INSERT INTO jobs (name, source, spec, timing, defined_enabled, keep, anchor, revision)
         VALUES ('damaged', 'cli', '{', '{', TRUE, TRUE, 0, 0)",
    );
    tend.start();
    until(|| !tend.notices_with("damaged").is_empty());
    assert_eq!(tend.list("tasks list").len(), 4);

    reload_with(&tend, &format!("[retention]\ndays = 10\nruns = 2{RARE}"));
    until(|| each(&tend.list("tasks list"), "id") == runs[1..]);
    tend.fails(&format!("tasks show {}", id(&task)), 2);
}

#[test]
fn a_chatty_job_does_not_push_out_the_output_of_a_rare_one() {
    let jobs = ["rare", "chatty"].map(|name| format!("[jobs.{name}]\nevery = '900d'\nrun = 'seq 10000'\n")).concat();
    let tend = Tend::serving(&format!("[retention]\nbytes = '200 KB'\n{jobs}"));
    run_times(&tend, "rare", 1);
    let chatty = run_times(&tend, "chatty", 6);
    until(|| tend.run(&format!("tasks logs {}", chatty[2])).contains("were pruned"));
    assert_eq!(["rare", "chatty"].map(|job| tend.run(&format!("jobs logs {job} --tail 1"))), ["10000\n"; 2]);
}

#[test]
fn days_lifts_the_limit_on_a_jobs_runs_and_why_says_when_that_is_reached() {
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("[retention]\ndays = 2{RARE}"));
    tend.stop();
    tend.tamper(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4001)
         INSERT INTO runs (id, origin, job, status, created_at, ended_at)
         SELECT 'run_' || i, 'manual', 'rare', 'succeeded', 1798761600000, 1798761600000 FROM n",
    );
    tend.start();
    until(|| tend.try_run("tasks show run_1").code == 2);
    tend.run("tasks show run_2");
    assert_has(&tend.run("why rare"), &["Only its last 4000 runs are kept"]);
}

#[test]
fn a_backfill_trusts_the_history_that_is_kept_and_no_more() {
    let weekly = "[jobs.weekly]\ncron = '0 7 * * SAT'\nrun = 'test ! -e broken'\n";
    let mut tend = Tend::serving_at(NEW_YEAR, weekly);
    for day in ["02", "09", "16"] {
        tend.jump_to(&format!("2027-01-{day}T07:00:00Z"));
        tend.settle();
        tend.write("broken", "");
    }
    come_back_and_prune(&mut tend, "2027-01-22T00:00:00Z");
    assert_has(&tend.fails("jobs backfill weekly --from 2026-12-20", 2), &["--force"]);
    assert_has(&tend.run("jobs backfill weekly --from 2027-01-01"), &["Queued 2 slots", "1 that succeeded"]);
    tend.settle();

    reload_with(&tend, &format!("[retention]\nruns = 3\n{weekly}"));
    until(|| tend.runs("weekly").len() == 3);
    reload_with(&tend, &format!("[retention]\ndays = 365\n{weekly}"));
    assert_has(&tend.fails("jobs backfill weekly --from 2027-01-01", 2), &["--force"]);
}

#[test]
fn a_kept_run_that_was_lost_without_effect_stops_needing_attention_once_its_job_has_run_again() {
    let tend = Tend::serving_at(NEW_YEAR, RARE);
    let runs = run_times(&tend, "rare", 3);
    tend.tamper("UPDATE runs SET status = 'lost', reason = 'too_old'");
    tend.tamper(&format!("UPDATE runs SET reason = 'uncertain_effect' WHERE id = '{}'", runs[0]));
    assert_eq!(tend.get("status")["runs"]["lost"], 3);
    tend.jump_to("2027-01-03T00:00:00Z");
    let status = tend.run("status");
    assert_eq!(runs.iter().map(|run| status.contains(run)).collect::<Vec<_>>(), [true, false, true], "{status}");
    assert_eq!((tend.runs("rare").len(), &tend.get("status")["runs"]["lost"]), (3, &json!(2)));
}

#[test]
fn runs_are_listed_by_time_and_status_in_pages() {
    let config = "timezone = 'Europe/Berlin'\n[jobs.a]\nevery = '900d'\ntimezone = 'Asia/Tokyo'\nrun = 'test -e ok'";
    let tend = Tend::serving_at(NEW_YEAR, config);
    let runs = ["01T12", "02T12", "02T20", "04T12"].map(|time| {
        tend.jump_to(&format!("2027-01-{time}:00:00Z"));
        let run = tend.json("jobs run a");
        tend.settle();
        tend.write("ok", "");
        id(&run).to_owned()
    });
    for (line, expected) in [
        ("tasks list --since 2027-01-02", 1..4),
        ("tasks list --until 2027-01-02", 0..3),
        ("jobs runs a --until 2027-01-02", 0..2),
        ("tasks list --since '2027-01-02 14:00' --until 2027-01-03T00:00:00+01:00", 2..3),
        ("jobs runs a --since 1d", 3..4),
        ("tasks list --since 2030-01-01", 0..0),
        ("jobs runs a --status failed", 0..1),
        ("jobs runs a --status succeeded --until yesterday", 1..3),
        ("tasks list --status succeeded --since 9d --until 1d", 1..3),
    ] {
        assert_eq!(each(&tend.list(line), "id"), runs[expected], "{line}");
    }
    for list in ["tasks", "jobs/a/runs"] {
        let path = format!("{list}?status=succeeded&until=1d&limit=1");
        let first = tend.get(&path);
        let second = tend.get(&format!("{path}&cursor={}", text(&first["next"])));
        assert_eq!([id(&second["items"][0]), id(&first["items"][0])], runs[1..3]);
        assert!(second["next"].is_null());
        assert_has(&tend.ask(&format!("GET /api/v1/{list}?since=soon"), "").1.to_string(), &["since", "not a time"]);
    }
    assert_has(&tend.fails("jobs runs a --since soon", 2), &["--since", "not a time"]);
    assert_has(&tend.fails("jobs runs a --status faild", 2), &["did you mean \"failed\""]);
    assert_has(&tend.fails("tasks list --since 1d --until 2d", 2), &["is later than `until`"]);
}

#[test]
fn next_starts_from_a_local_time_or_on_a_date() {
    let tend = Tend::new("timezone = 'Europe/Berlin'");
    for (from, first) in [("2027-03-14 00:00", "2027-03-14T23:00:00Z"), ("2027-03-14", "2027-03-13T23:00:00Z")] {
        assert_eq!(tend.json(&format!("next @daily --from '{from}'"))[0], first);
    }
}

#[test]
fn the_metrics_keep_a_jobs_last_success_after_that_run_is_pruned() {
    let jobs = ["flaky", "broken", "idle"].map(|name| format!("[jobs.{name}]\nevery = '900d'\nrun = 'rm {name}'\n"));
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("[retention]\nruns = 1\n{}", jobs.concat()));
    tend.write("flaky", "");
    let success = tend.json("jobs run flaky --wait");
    for job in ["flaky", "broken"] {
        tend.fails(&format!("jobs run {job} --wait"), 1);
    }
    come_back_and_prune(&mut tend, "2027-01-20T00:00:00Z");
    let failure = only(tend.runs("flaky"));

    let metrics = std::io::read_to_string(tend.open("GET /metrics", &tend.read("state/control.token"), "")).unwrap();
    let value = |metric: &str, job: &str| {
        let start = format!("tend_job_last_{metric}_seconds{{job_name=\"{job}\"}} ");
        metrics.lines().find_map(|line| Some((line.strip_prefix(&start)?.parse::<f64>().ok()? * 1000.0).round() as i64))
    };
    let successes = ["flaky", "broken", "idle"].map(|job| value("success_timestamp", job));
    assert_eq!(successes, [Some(millis(&success["ended_at"])), Some(0), None], "{metrics}");
    assert_eq!(value("duration", "flaky"), Some(millis(&failure["ended_at"]) - millis(&failure["started_at"])));
}
