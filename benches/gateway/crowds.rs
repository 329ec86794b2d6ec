//! Measures how fast the gateway runs many jobs that are due at the same instant.

use std::{fs, process::Command, thread::sleep, time::Duration};

use chrono::Utc;

use crate::{commands::succeeds, jobs, lateness::sleep_until, report::*, support::*};

const ROUNDS: usize = 5;
const CROWD: usize = 100;
const SAYS: usize = 5000;
const ASKS_EVERY: Duration = Duration::from_millis(20);
const STAMP: &str = "date +%s%6N >> starts";

/// Runs the measurements. `tend` must be stopped on entry, and is stopped again on return.
pub fn measure(setting: &str, tend: &mut Tend) {
    let (model, bare) = (Model::saying("Fine."), Tend::new(""));
    tend.write("config.toml", model.config());
    tend.start();

    let commands = || last_start(tend, fire(tend, CROWD, &format!("'run': '{STAMP}'")).0 * 1000);
    let both = medians_of(ROUNDS, commands, || xargs(&bare));
    row(&format!("last start of 100 commands{setting}"), "ms", both, "`xargs -P8`");

    let prompts = || fire(tend, CROWD, "'prompt': 'Brief me.'").1;
    row(&format!("last answer of 100 prompt jobs{setting}"), "ms", medians_of(ROUNDS, prompts, || 1e3), "a second");

    let says = || SAYS as f64 * 1e3 / fire(tend, SAYS, "'say': 'Hello.'").1;
    let both = medians_of(ROUNDS, says, || bare_commits(&bare));
    row(&format!("`say` jobs of 5,000 delivered{setting}"), "/s", both, "single-row synced commits");
    tend.stop();
}

/// Adds `count` one-shot jobs and waits for them to finish. Returns their due time, and how long after that time the
/// last one was seen to finish.
fn fire(tend: &Tend, count: usize, payload: &str) -> (i64, f64) {
    let due_at = Utc::now().timestamp_millis() + 500 + count as i64 / 2;
    let job = |n| format!("{{'name': 'crowd-{n}', 'at': '{}', {payload}}}", instant(due_at)).replace('\'', "\"");
    jobs::add(tend, count, job);
    assert!(Utc::now().timestamp_millis() < due_at, "adding them took too long");
    sleep_until(due_at);
    // A one-shot job is deleted in the commit that delivers its result.
    while tend.ask("GET /api/v1/jobs?limit=1", "").1["items"][0]["name"]
        .as_str()
        .is_some_and(|job| job.starts_with("crowd"))
    {
        sleep(ASKS_EVERY);
    }
    let last_commit = Utc::now().timestamp_millis();
    let runs = tend.list(&format!("tasks list --limit {count}"));
    assert_eq!(runs.len(), count);
    assert!(runs.iter().all(|run| run["status"] == "succeeded" && millis(&run["due_at"]) == due_at));
    (due_at, (last_commit - due_at) as f64)
}

fn last_start(tend: &Tend, since_micros: i64) -> f64 {
    let starts: Vec<i64> = tend.lines("starts").iter().map(|line| line.parse().unwrap()).collect();
    fs::remove_file(tend.path("starts")).unwrap();
    assert_eq!(starts.len(), CROWD);
    (starts.iter().max().unwrap() - since_micros) as f64 / 1e3
}

fn xargs(bare: &Tend) -> f64 {
    bare.write("items", "x\n".repeat(CROWD));
    let (mut xargs, since) = (Command::new("/usr/bin/xargs"), Utc::now().timestamp_micros());
    xargs.args(["-P8", "-n1", "-a", "items", "/bin/sh", "-c", STAMP]).current_dir(bare.path(""));
    xargs.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    succeeds(xargs);
    last_start(bare, since)
}

/// Returns the commits per second that plain SQLite achieves with Tend's durability settings.
fn bare_commits(bare: &Tend) -> f64 {
    let database = rusqlite::Connection::open(bare.path("floor.db")).unwrap();
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS t (n)")
        .unwrap();
    let mut insert = database.prepare("INSERT INTO t VALUES (1)").unwrap();
    SAYS as f64 * 1e3 / millis_of(|| (0..SAYS).for_each(|_| assert_eq!(insert.execute([]), Ok(1))))
}
