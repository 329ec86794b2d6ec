//! Sets up gateways with many jobs, none of which is due for months.

use chrono::{Datelike, Utc};

use crate::support::*;

fn cron(number: usize) -> String {
    let month = (Utc::now().month() + 5) % 12 + 1;
    format!("{} {} {} {month} *", number % 60, number / 60 % 24, number / 1440 % 28 + 1)
}

/// Returns a stopped gateway with `count` jobs in its config file, which every boot reads.
pub fn declared(count: usize) -> Tend {
    let table = |n| format!("[jobs.job-{n}]\ncron = '{}'\nrun = 'echo {n}'\n", cron(n));
    let mut tend = Tend::serving(&(0..count).map(table).collect::<String>());
    tend.stop();
    tend
}

/// Returns a stopped gateway with `count` jobs that were added through the API.
pub fn stored(count: usize) -> Tend {
    let mut tend = Tend::serving("");
    add(&tend, count, |n| json!({"name": format!("job-{n}"), "cron": cron(n), "run": format!("echo {n}")}).to_string());
    tend.stop();
    tend
}

/// Adds `count` jobs from many concurrent clients, so that their writes share commits.
pub fn add(tend: &Tend, count: usize, job: impl Fn(usize) -> String + Sync) {
    const CLIENTS: usize = 16;
    for_each(0..CLIENTS, |client| {
        for n in (client..count).step_by(CLIENTS) {
            assert_eq!(tend.ask("POST /api/v1/jobs", &job(n)).0, 200);
        }
    });
}
