//! Tests of when a call is due, and of when its absence is an alarm.

use super::{
    state::{Alarm, CallState, Downtime},
    *,
};
use crate::domain::job::fixtures::{at, catalog, spec};

fn expectation(keys: &str) -> (Expectation, FindZone) {
    (Expectation::of(&spec(keys), &Zone::utc()).unwrap(), catalog("").find_zone)
}

/// Begins to wait at midnight, and plays a script of steps such as `01:00 start` and `02:00 down 10m`. Each step has
/// the time at which it ends. Returns the times of the alarms on that day.
fn alarms(keys: &str, script: &str) -> String {
    let (expectation, find_zone) = expectation(keys);
    let (mut state, mut now, mut alarms) = (CallState::default(), at("00:00:00"), Vec::new());
    state.begin(&expectation, now, find_zone);
    for step in script.split(", ").filter(|step| !step.is_empty()).chain(["23:59 log"]) {
        let (time, what) = step.split_once(' ').unwrap();
        let until = at(&format!("{time}:00")[..8]);
        let from = what.strip_prefix("down ").map(|length| until - length.parse::<TimeDelta>().unwrap());
        while let Some(next) = state.next_check_at(now).filter(|&next| next <= from.unwrap_or(until)) {
            now = now.max(next);
            let foretold = state.status(&expectation, find_zone).alert_at;
            if let Some(alarm) = state.check(&expectation, now, find_zone) {
                assert_eq!(foretold, Some(now), "{keys}: {script}");
                let kind = if matches!(alarm, Alarm::NoEnd { .. }) { " no end" } else { "" };
                alarms.push(format!("{}{kind}", &now.to_string()[11..16]));
            }
        }
        now = until;
        match from {
            Some(from) => state.record_downtime(Downtime { from, until }),
            None => state.record_call(&expectation, what.parse().unwrap(), now, find_zone),
        }
    }
    alarms.join(", ")
}

const HOURLY: &str = "expect = '1h'; grace = '10m'";
const AT_2_AND_8_AND_14_AND_20: &str = "expect = '0 2-20/6 * * *'; grace = '30m'";

#[test]
fn each_silence_has_one_alarm_when_its_grace_is_over() {
    for (keys, script, expected) in [
        (HOURLY, "", "01:10"),
        (HOURLY, "01:09 0, 02:00 0", "03:10"),
        (HOURLY, "05:00 0", "01:10, 06:10"),
        (HOURLY, "00:30 fail", "01:40"),
        (HOURLY, "00:30 log", "01:10"),
        (HOURLY, "00:30 start", "00:40 no end"),
        (HOURLY, "00:30 start, 00:39 0", "01:49"),
        (HOURLY, "01:05 start", "01:10 no end"),
        (AT_2_AND_8_AND_14_AND_20, "", "02:30"),
        (AT_2_AND_8_AND_14_AND_20, "02:29 0", "08:30"),
        (AT_2_AND_8_AND_14_AND_20, "01:59:10 0", "08:30"),
        (AT_2_AND_8_AND_14_AND_20, "01:58 0", "02:30"),
        (AT_2_AND_8_AND_14_AND_20, "03:00 0", "02:30, 08:30"),
        ("expect = '* * * * *'; grace = '5m'", "00:00:40 0", "00:06"),
    ] {
        assert_eq!(alarms(keys, script), expected, "{keys}: {script}");
    }
}

#[test]
fn the_wait_begins_anew_after_downtime_that_may_have_cost_a_call() {
    for (keys, script, expected) in [
        (HOURLY, "01:01 down 2m", "02:11"),
        (HOURLY, "09:00 down 8h 30m", "10:10"),
        (HOURLY, "00:30 down 1m, 01:00 0", "02:10"),
        (HOURLY, "00:30 start, 00:35 down 1m", "01:45"),
        (HOURLY, "00:20 down 1m, 00:30 start", "00:40 no end"),
        (HOURLY, "03:00 down 1m", "01:10"),
        (AT_2_AND_8_AND_14_AND_20, "01:50 down 1h", "02:30"),
        (AT_2_AND_8_AND_14_AND_20, "02:01 down 2m", "08:30"),
        (AT_2_AND_8_AND_14_AND_20, "07:00 down 6h", "08:30"),
        (AT_2_AND_8_AND_14_AND_20, "09:00 down 8h", "14:30"),
    ] {
        assert_eq!(alarms(keys, script), expected, "{keys}: {script}");
    }
}

#[test]
fn short_restarts_put_an_alarm_off_for_three_waits_at_most_but_long_downtime_does_so_every_time() {
    let every_hour = |step: &str| (1..12).map(|hour| format!("{hour:02}:00 {step}")).collect::<Vec<_>>().join(", ");
    assert_eq!(alarms(HOURLY, &every_hour("down 5s")), "03:10");
    assert_eq!(alarms(HOURLY, &every_hour("down 55m")), "12:10");
    assert_eq!(alarms(AT_2_AND_8_AND_14_AND_20, "02:10 down 5s, 08:10 down 5s, 14:10 down 5s"), "14:30");
    assert_eq!(alarms(HOURLY, "01:00 down 5s, 02:00 down 5s, 02:30 0, 03:00 down 5s"), "04:10");
}

#[test]
fn the_default_grace_is_half_the_time_between_calls_and_at_most_an_hour() {
    for (expect, grace) in [("10m", "5m"), ("1d", "1h"), ("*/10 * * * *", "5m"), ("@weekly", "1h")] {
        let (expectation, find_zone) = expectation(&format!("expect = '{expect}'"));
        assert_eq!(expectation.next_after(at("00:00:00"), find_zone).unwrap().grace.to_string(), grace, "{expect}");
    }
}

#[test]
fn a_cron_time_is_expected_once_on_each_day_that_the_clocks_change() {
    let (expectation, find_zone) = expectation("expect = '30 2 * * *'; timezone = 'Europe/Berlin'");
    for (call, due) in [
        ("2027-03-27T01:30:05Z", "2027-03-28T01:00:00Z"),
        ("2027-03-28T01:00:05Z", "2027-03-29T00:30:00Z"),
        ("2027-10-30T00:30:05Z", "2027-10-31T00:30:00Z"),
        ("2027-10-31T00:30:05Z", "2027-11-01T01:30:00Z"),
    ] {
        assert_eq!(expectation.next_after_call(call.parse().unwrap(), find_zone).unwrap().due_at.to_string(), due);
    }
}

#[test]
fn a_step_back_of_the_clock_moves_an_interval_and_leaves_a_cron_time() {
    for (keys, expected) in [(HOURLY, "05:10:00"), (AT_2_AND_8_AND_14_AND_20, "08:30:00")] {
        let ((expectation, find_zone), mut state) = (expectation(keys), CallState::default());
        state.begin(&expectation, at("07:00:00"), find_zone);
        state.shift_back(&expectation, TimeDelta::hours(3));
        assert_eq!(state.next_check_at(at("04:00:00")), Some(at(expected)));
    }
}

#[test]
fn only_the_words_of_healthchecks_and_an_exit_status_are_signals() {
    assert_eq!("0".parse(), Ok(Signal::Success));
    assert_eq!("255".parse(), Ok(Signal::Failure { exit_status: Some(255) }));
    assert!(["256", "-1", "Start", "finish", ""].iter().all(|text| text.parse::<Signal>().is_err()));
}
