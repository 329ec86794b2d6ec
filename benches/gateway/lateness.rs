//! Measures the delay between a slot's due time and the moment when its command reads the clock.

use std::{process::Command, thread::sleep, time::Duration};

use chrono::Utc;

use crate::{report::*, support::*};

const FIRINGS: i64 = 600;
/// The number of jobs. Each fires once a second, and they are spread evenly over that second.
const JOBS: i64 = 20;
const SPACING_MILLIS: i64 = 1000 / JOBS;
const STAMP: &str = "echo $TEND_DUE_AT $(date +%s%6N) >> stamps";

pub fn measure(setting: &str, tend: &mut Tend) {
    tend.start();
    let first = Utc::now().timestamp_millis() + 3000;
    for n in 0..JOBS {
        let start = instant(first + n * SPACING_MILLIS);
        tend.run(&format!("jobs add stamp-{n} --every 1s --start {start} --run '{STAMP}'"));
    }
    // Each baseline command starts half-way between two of Tend's, so that both see the same load on the machine.
    let bare = Tend::new("");
    for due_at in (0..FIRINGS).map(|n| first + n * SPACING_MILLIS + SPACING_MILLIS / 2) {
        sleep_until(due_at);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", STAMP]).env_clear().env("TEND_DUE_AT", instant(due_at));
        shell.current_dir(bare.path("")).status().unwrap();
    }
    (0..JOBS).for_each(|n| drop(tend.run(&format!("jobs remove stamp-{n}"))));
    tend.stop();
    for (what, percent) in [("median", 50), ("p99", 99)] {
        let both = [&*tend, &bare].map(|which| percentile(of_stamps(which), percent));
        row(&format!("lateness of a command, {setting} ({what})"), "ms", both, "a bare timer and spawn");
    }
}

pub fn sleep_until(at: i64) {
    let micros = u64::try_from(at * 1000 - Utc::now().timestamp_micros());
    sleep(Duration::from_micros(micros.unwrap_or_default()));
}

fn of_stamps(tend: &Tend) -> Vec<f64> {
    let of_line = |line: &String| {
        let (due_at, micros) = line.split_once(' ').unwrap();
        (micros.parse::<i64>().unwrap() - millis(&json!(due_at)) * 1000) as f64 / 1e3
    };
    tend.lines("stamps").iter().map(of_line).collect()
}
