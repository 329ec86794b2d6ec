//! Measures `tend plan` for a thousand jobs and a week, against a gateway in which each job has a history.

use std::iter::repeat_n;

use crate::{commands::succeeds, report::*, support::*};

const JOBS: usize = 1000;
const SAMPLES: usize = 11;
const PAST_RUNS: usize = 30;
const TARGET_MILLIS: f64 = 1000.0;

pub fn measure() {
    for minutely in [20, 200] {
        let tend = with_history(minutely);
        let forecast = tend.json("plan draft.toml");
        let jobs = forecast["jobs"].as_array().unwrap();
        assert!(jobs.iter().all(|job| job["based_on_runs"] == PAST_RUNS && job["times_truncated"] == false));
        let slots: i64 = jobs.iter().map(|job| job["slots"].as_i64().unwrap()).sum();
        for line in ["plan", "--json plan"] {
            let took = (0..SAMPLES).map(|_| succeeds(tend.command(&format!("{line} draft.toml --for 7d"))));
            let what = format!("`{line}`, 1,000 jobs, a week of {slots} slots");
            row(&what, "ms", [percentile(took.collect(), 50), TARGET_MILLIS], "the target");
        }
    }
}

/// Returns the keys of each job, with the number of milliseconds that its runs take. `minutely` jobs run each minute.
fn mix(minutely: usize) -> Vec<(String, usize)> {
    type Trigger = fn(usize) -> String;
    let kinds: [(usize, Trigger, usize); 9] = [
        (minutely / 2, |_| "cron = '* * * * *'\nrun = 'true'".to_owned(), 200),
        (minutely / 2, |_| "every = '1m'\nrun = 'true'".to_owned(), 200),
        (100, |n| format!("cron = '{}-59/5 * * * *'\nrun = 'true'", n % 5), 2000),
        (50, |_| "every = '15m'\nactive_hours = '08:00-18:00'\nrun = 'true'\noverlap = 'queue'".to_owned(), 5000),
        (150, |_| "cron = '0 * * * *'\nrun = 'true'".to_owned(), 20_000),
        (50, |n| format!("cron = '{} */2 * * *'\nprompt = 'Check.'", n % 60), 30_000),
        (50, |n| format!("after = ['job-{}', 'job-{}']\nrun = 'true'", n - 60, n - 61), 3000),
        (100, |n| format!("cron = '0 2 * * *'\nrun = 'true'\nlock = 'disk-{}'", n % 4), 600_000),
        (JOBS, |n| format!("cron = '{} {} * * 1-5'\nrun = 'true'", n % 60, n % 24), 60_000),
    ];
    let each = kinds.into_iter().flat_map(|(count, keys, millis)| repeat_n((keys, millis), count));
    each.take(JOBS).enumerate().map(|(n, (keys, millis))| (keys(n), millis)).collect()
}

/// Returns a running gateway, and writes a draft that moves its jobs to another time zone. The gateway's scheduler is
/// off, so that no job runs during the measurement.
fn with_history(minutely: usize) -> Tend {
    let jobs = mix(minutely);
    let tables: String = jobs.iter().enumerate().map(|(n, (keys, _))| format!("[jobs.job-{n}]\n{keys}\n")).collect();
    let tables =
        format!("[models.local]\napi = 'ollama'\nname = 'local'\nprice = {{ input = 1, output = 4 }}\n{tables}");
    let mut tend = Tend::serving(&format!("timezone = 'Europe/London'\n[scheduler]\nenabled = false\n{tables}"));
    tend.write("draft.toml", format!("timezone = 'Europe/Berlin'\n{tables}"));
    tend.stop();
    let now = chrono::Utc::now().timestamp_millis();
    let runs = jobs.iter().enumerate().map(|(n, (keys, millis))| {
        let tokens = if keys.contains("prompt") { 5000 } else { 0 };
        format!(
            "WITH RECURSIVE numbers (k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM numbers WHERE k < {PAST_RUNS})
             INSERT INTO runs (id, origin, job, status, attempt, created_at, started_at, ended_at, tokens, cost, output)
             SELECT 'run_{n}x' || k, 'manual', 'job-{n}', 'succeeded', 1, {now} - {millis}, {now} - {millis}, {now},
                    {tokens}, {tokens} * 1000, 'done' FROM numbers;"
        )
    });
    tend.tamper(&format!("BEGIN; {} COMMIT", runs.collect::<String>()));
    tend.start();
    tend
}
