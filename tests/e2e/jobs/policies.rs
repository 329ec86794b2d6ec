//! Tests `missed`, `max_late`, `overlap`, stagger and backfill.

use crate::support::*;

const HOURLY: &str = "[jobs.hourly]\ncron = '0 * * * *'\nexact = true\nrun = 'echo $TEND_IDEMPOTENCY_KEY >> keys'\n";

fn keys(hours: impl IntoIterator<Item = u32>) -> Vec<String> {
    hours.into_iter().map(|hour| format!("hourly@2027-01-01T{hour:02}:00:00Z")).collect()
}

#[test]
fn the_missed_policy_and_max_late_choose_which_slots_are_made_up() {
    for (policy, made_up) in [
        ("missed = 'skip'", vec![]),
        ("missed = 'all'", vec![1, 2, 3, 4, 5]),
        ("missed = 'all'\nmax_late = '2h'", vec![4, 5]),
        ("max_late = '31m'", vec![5]),
        ("max_late = '29m'", vec![]),
    ] {
        let mut tend = Tend::serving_at(NEW_YEAR, &format!("{HOURLY}{policy}"));
        tend.come_back_at("2027-01-01T05:30:00Z");
        tend.settle();
        assert_eq!(tend.lines("keys"), keys(made_up.clone()), "{policy}");
        assert_accounted(&tend.runs("hourly"), 3_600_000);
        assert_eq!(tend.notices().len(), usize::from(made_up.is_empty()), "five slots with no run are reported");
    }
}

#[test]
fn a_slot_that_comes_on_time_waits_its_turn_behind_those_being_made_up() {
    let job = HOURLY.replace(">> keys", &format!(">> keys; {UNTIL_GO}")) + "missed = 'all'";
    let mut tend = Tend::serving_at(NEW_YEAR, &job);
    tend.come_back_at("2027-01-01T02:30:00Z");
    tend.first_line("keys");
    tend.jump_to("2027-01-01T03:00:00Z");
    until(|| tend.runs("hourly").len() == 3);
    assert_eq!(run_outcomes(&tend.runs("hourly")), ["running", "queued", "queued"]);
    tend.write("go", "");
    tend.settle();
    assert_eq!(tend.lines("keys"), keys(1..=3));
}

#[test]
fn a_slot_that_grows_too_old_in_the_queue_or_a_missed_one_shot_is_skipped_with_a_notice() {
    let busy = format!("[gateway]\nmax_runs = 1\n[jobs.busy]\nat = '0s'\nrun = '{UNTIL_GO}'\n");
    let once = |name: &str, at: &str| {
        format!("[jobs.{name}]\nat = '{at}'\nmax_late = '10m'\nalert = false\nrun = 'echo >> starts'\n")
    };
    let tend = Tend::serving_at(NEW_YEAR, &(busy + &once("queued", "1s") + &once("missed", "30m")));
    tend.await_run("queued", "queued");
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.write("go", "");
    tend.settle();
    for job in ["queued", "missed"] {
        assert_eq!(run_outcomes(&tend.runs(job)), ["skipped missed"]);
        assert_eq!(tend.json(&format!("jobs show {job}"))["disabled_reason"], "skipped");
        assert_eq!(tend.notices().iter().filter(|notice| notice.contains(&format!("Job \"{job}\""))).count(), 1);
    }
    assert_eq!(tend.lines("starts").len(), 0);
}

#[test]
fn the_overlap_policy_says_what_a_slot_does_beside_a_run() {
    for (overlap, starts, expected) in [
        ("queue", 1, &["running", "queued", "skipped overlap"]),
        ("replace", 3, &["cancelled overlap", "cancelled overlap", "running"]),
        ("allow", 3, &["running", "running", "running"]),
    ] {
        let job =
            format!("[jobs.slow]\ncron = '* * * * *'\noverlap = '{overlap}'\nrun = 'echo $$ >> pids; {UNTIL_GO}'");
        let tend = Tend::serving_at(NEW_YEAR, &job);
        for minute in 1..=3 {
            tend.jump_to(&format!("2027-01-01T00:0{minute}:00Z"));
            until(|| tend.runs("slow").len() == minute && tend.lines("pids").len() == minute.min(starts));
        }
        assert_eq!(run_outcomes(&tend.runs("slow")), expected);
        let alive = tend.lines("pids").iter().filter(|pid| is_alive(pid)).count();
        assert_eq!(alive, expected.iter().filter(|&&status| status == "running").count(), "{overlap}");
    }
}

#[test]
fn hourly_jobs_are_spread_over_five_minutes_by_their_names_unless_exact() {
    let job = |name: &str, keys: &str| format!("[jobs.{name}]\nsay = 'hi'\n{keys}\n");
    let others = [
        ("exact", "cron = '0 * * * *'\nexact = true"),
        ("daily", "cron = '0 1 * * *'"),
        ("wide", "cron = '0 1 * * *'\nstagger = '1h'"),
    ];
    let config: String = (0..10)
        .map(|n| job(&format!("j{n}"), "cron = '@hourly'"))
        .chain(others.map(|(name, keys)| job(name, keys)))
        .collect();
    let offsets = |tend: &Tend| -> Vec<_> {
        let offset = |job: &Value| (millis(&job["next_at"]) - millis(&json!("2027-01-01T01:00:00Z"))) / 1000;
        tend.json("jobs list").as_array().unwrap().iter().map(offset).collect()
    };
    let mut tend = Tend::new(&format!("[scheduler]\nenabled = false\n{config}"));
    tend.set_clock("2027-01-01T00:59:59Z", 0);
    tend.start();
    // The offsets are in order of job name: daily, exact, j0 to j9, wide. A release that changed them would move its
    // users' jobs.
    assert_eq!(offsets(&tend), [0, 0, 201, 162, 30, 195, 199, 1, 73, 217, 160, 180, 3050]);
}

#[test]
fn a_change_of_stagger_makes_no_second_slot_of_an_hour() {
    let tend = Tend::serving_at(NEW_YEAR, HOURLY);
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.first_line("keys");
    tend.write("config.toml", HOURLY.replace("exact = true", ""));
    tend.run("reload");
    assert_has(text(&tend.json("jobs show hourly")["next_at"]), &["T02:0"]);
    tend.jump_to("2027-01-01T01:00:30Z");
    tend.write("config.toml", HOURLY.replace("exact = true", "exact = true\ntimezone = 'Asia/Kolkata'"));
    tend.run("reload");
    assert_has(&tend.fails("jobs backfill hourly --from 1h", 2), &["--force"]);
}

#[test]
fn a_backfill_runs_in_order_the_slots_that_have_not_succeeded_with_their_keys() {
    let tend = Tend::serving_at(NEW_YEAR, &HOURLY.replace("echo $", "[ ! -e broken ] && echo $"));
    for hour in [2, 3] {
        tend.jump_to(&format!("2027-01-01T0{hour}:00:00Z"));
        tend.settle();
        tend.write("broken", "");
    }
    std::fs::remove_file(tend.path("broken")).unwrap();
    let next_at = tend.json("jobs show hourly")["next_at"].clone();
    let backfill = tend.json("jobs backfill hourly --from 2027-01-01 --until 2027-01-02T00:00:00Z");
    assert_eq!((backfill["runs"].as_array().unwrap().len(), &backfill["succeeded"]), (3, &json!(1)));
    tend.settle();
    assert_eq!(tend.lines("keys"), keys([2, 0, 1, 3]));
    assert_has(&tend.run("jobs backfill hourly --from '2027-01-01 00:00'"), &["Queued 0 slots", "4 that succeeded"]);
    assert_eq!(tend.json("jobs show hourly")["next_at"], next_at);

    for (range, remedy) in [
        ("--from 2026-12-01 --until 2026-12-01", "--force"),
        ("--from 100d --force", "1000 slots at most"),
        ("--from 1h --until 2h", "must lie before"),
        ("--from soon", "from: "),
    ] {
        assert_has(&tend.fails(&format!("jobs backfill hourly {range}"), 2), &[remedy]);
    }
    assert_has(&tend.run("jobs backfill hourly --from 2026-12-01 --until 2026-12-01 --force"), &["Queued 24 slots"]);
}

#[test]
fn runs_that_may_overlap_hold_up_no_backfill() {
    let job = HOURLY.replace(">> keys", ">> keys; [ $(wc -l < keys) != 1 ] || sleep 600") + "overlap = 'allow'";
    let tend = Tend::serving_at(NEW_YEAR, &job);
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.first_line("keys");
    tend.run("jobs backfill hourly --from 2027-01-01");
    until(|| tend.lines("keys") == keys([1, 0]));
}

#[test]
fn a_backfilled_slot_is_told_the_last_success_before_itself() {
    let tend = Tend::serving_at(NEW_YEAR, &HOURLY.replace("$TEND_IDEMPOTENCY_KEY", "${TEND_LAST_SUCCESS_AT:-never}"));
    tend.jump_to("2027-01-01T02:00:00Z");
    tend.settle();
    tend.run("jobs backfill hourly --from 2027-01-01");
    tend.settle();
    assert_eq!(tend.lines("keys"), ["never", "never", "2027-01-01T00:00:00Z"]);
}
