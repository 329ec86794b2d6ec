//! Tests suspends, and steps of the wall clock.

use crate::support::*;

const DAILY: &str = "[jobs.daily]\ncron = '0 7 * * *'\nrun = 'echo $TEND_DUE_AT $TEND_LAST_SUCCESS_AT >> slots'";

#[test]
fn a_jump_ahead_gives_one_catch_up_and_a_small_step_back_repeats_nothing() {
    let tend = Tend::serving_at(NEW_YEAR, "[jobs.tick]\ncron = '* * * * *'\nrun = 'echo $TEND_DUE_AT >> slots'");
    // The clock moves without a reload, as it does after a suspend, so the gateway has to notice by itself.
    tend.set_clock("2027-01-01T09:00:05Z", 1);
    tend.first_line("slots");
    for now in ["08:55:05", "08:59:05", "09:00:05", "09:01:05"] {
        tend.settle();
        tend.jump_to(&format!("2027-01-01T{now}Z"));
    }
    tend.settle();
    assert_eq!(tend.lines("slots"), ["2027-01-01T09:00:00Z", "2027-01-01T09:01:00Z"]);
    assert_eq!(run_outcomes(&tend.runs("tick")), ["skipped missed 539", "succeeded", "succeeded"]);
    assert_eq!(tend.notices().len(), 0);
}

#[test]
fn after_a_boot_in_2098_a_daily_job_runs_the_day_after_the_clock_is_corrected() {
    for (is_older_than_the_error, is_corrected_live) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut tend = Tend::serving_at(if is_older_than_the_error { NEW_YEAR } else { "2098-01-01T00:00:00Z" }, DAILY);
        tend.come_back_at("2098-01-01T07:00:00Z");
        tend.first_line("slots");
        tend.settle();
        let corrected = "2027-01-03T12:00:00Z";
        if is_corrected_live {
            tend.jump_to(corrected)
        } else {
            tend.come_back_at(corrected)
        }
        assert_eq!(tend.json("jobs show daily")["next_at"], "2027-01-04T07:00:00Z");
        tend.jump_to("2027-01-04T07:00:00Z");
        tend.settle();
        assert_eq!(tend.lines("slots"), ["2098-01-01T07:00:00Z", "2027-01-04T07:00:00Z"]);
        only(tend.notices_with("stepped back"));
        let skipped = ["skipped missed 3"].into_iter().filter(|_| is_older_than_the_error);
        assert_eq!(run_outcomes(&tend.runs("daily")), skipped.chain(["succeeded"; 2]).collect::<Vec<_>>());
    }
}

#[test]
fn after_a_large_step_back_the_slots_that_ran_are_left_out() {
    let tend = Tend::serving_at(NEW_YEAR, DAILY);
    for day in [1, 3, 4, 1, 2, 3, 4, 5] {
        tend.jump_to(&format!("2027-01-0{day}T07:00:01Z"));
        tend.settle();
    }
    let days: Vec<_> = tend.lines("slots").iter().map(|line| line[8..10].to_owned()).collect();
    assert_eq!(days, ["01", "03", "04", "02", "05"]);
    assert_accounted(&tend.runs("daily"), 86_400_000);
}

#[test]
fn a_step_back_makes_no_wait_longer() {
    let receiver =
        Server::scripted(|_, _| Answer::With { status: 429, header: ("retry-after", "300"), body: String::new() });
    let tend = Tend::serving_at("2027-01-01T12:00:00Z", &receiver.channel("ops"));
    tend.run("send hello --to ops");
    until(|| only(tend.list("outbox list"))["next_try_at"].is_string());
    tend.run("pause --for 10m");
    tend.jump_to("2027-01-01T03:00:00Z");
    tend.jump_to("2027-01-01T03:11:00Z");
    receiver.await_count(2);
    assert_eq!(tend.json("status")["state"], "ready");
}

#[test]
fn a_boot_with_a_clock_that_is_a_year_behind_makes_nothing_up_once_it_is_corrected() {
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("{DAILY}\nmissed = 'all'"));
    tend.jump_to("2027-01-01T07:00:00Z");
    tend.settle();
    tend.come_back_at("2026-01-01T00:00:00Z");
    tend.jump_to("2027-01-02T09:00:00Z");
    tend.settle();
    assert_eq!(tend.lines("slots"), ["2027-01-01T07:00:00Z", "2027-01-02T07:00:00Z 2027-01-01T07:00:00Z"]);
}
