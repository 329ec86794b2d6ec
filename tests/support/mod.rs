//! Shared test support: a gateway in its own folder, scripted servers on loopback, and helpers to wait and assert.

mod chat;
mod database;
mod fleet;
mod gateway;
mod goal;
mod google;
mod guide;
mod hook;
mod mcp_client;
mod model;
mod oauth;
mod person;
mod restart;
mod server;
mod socket;
mod sweep;
mod wire;
mod workload;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

pub use chat::{Chat, Kind, Posted, Said, SendBehavior, SentFile, TOKEN, Who};
use chrono::DateTime;
pub use database::Database;
pub use fleet::Fleet;
pub use gateway::{Outcome, Tend};
pub use goal::GoalFixture;
pub use google::Google;
pub use guide::{GuideServer, RESTIC_PASSWORD};
pub use hook::{HttpEndpoint, SECRET, hook};
pub use mcp_client::McpClient;
pub use model::*;
pub use oauth::{Browser, OAuthServer, TOKEN_PREFIX, log_in};
pub use person::Person;
pub use restart::BACKUP;
pub use serde_json::{Value, json};
pub use server::{Answer, Latch, Request, Server};
pub use sweep::sweep;
pub use wire::{Wire, WireFault};
pub use workload::Workload;

/// A script that runs until the test writes the file `go`.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";
pub const NEW_YEAR: &str = "2027-01-01T00:00:00Z";
/// The timeout of every wait. It is generous, because it only matters when a test fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `look` until it returns a value. Panics after `PATIENCE`.
#[track_caller]
pub fn until_some<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "this never came true");
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    until_some(|| holds().then_some(()));
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn millis(instant: &Value) -> i64 {
    DateTime::parse_from_rfc3339(text(instant)).unwrap().timestamp_millis()
}

pub fn instant(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap().to_rfc3339()
}

/// Returns one field of each item as text, or "-" where the field is not a string.
pub fn each<'a>(items: &'a [Value], field: &str) -> Vec<&'a str> {
    items.iter().map(|item| item[field].as_str().unwrap_or("-")).collect()
}

#[track_caller]
pub fn only<T: std::fmt::Debug>(items: Vec<T>) -> T {
    <[T; 1]>::try_from(items).map_or_else(|items| panic!("expected one of: {items:#?}"), |[item]| item)
}

#[track_caller]
pub fn assert_has(text: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "{piece:?} is missing from:\n{text}"));
}

/// Asserts that each slot of a fixed interval, from the first run to the last, is covered by exactly one of `runs`.
#[track_caller]
pub fn assert_accounted(runs: &[Value], interval_millis: i64) {
    let mut covered: Vec<_> = runs.iter().map(|run| (millis(&run["due_at"]), run["count"].as_i64().unwrap())).collect();
    covered.sort_unstable();
    let follows = |pair: &[(i64, i64)]| pair[0].0 + pair[0].1 * interval_millis == pair[1].0;
    assert!(!covered.is_empty() && covered.windows(2).all(follows), "a slot is missing or doubled: {runs:#?}");
}

/// Returns each run's status, followed by its reason and count if it has them, as in `skipped missed 9`.
pub fn run_outcomes(runs: &[Value]) -> Vec<String> {
    let outcome = |run: &Value| {
        let count = if run["count"] == 1 { String::new() } else { run["count"].to_string() };
        format!("{} {} {count}", text(&run["status"]), run["reason"].as_str().unwrap_or_default()).trim().to_owned()
    };
    runs.iter().map(outcome).collect()
}

pub fn id(item: &Value) -> &str {
    text(&item["id"])
}

/// Reads a number from an environment variable. The slow checks use such variables to make a test run longer.
pub fn amount(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |amount| amount.parse().unwrap())
}

/// Runs `test` for all `cases` concurrently, each in a thread that is named after its case.
pub fn for_each<T: std::fmt::Debug + Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            std::thread::Builder::new().name(format!("{case:?}")).spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Returns a figure from the process's status file in `/proc`, such as `VmRSS`.
pub fn memory_kib(pid: u32, figure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_whitespace().skip_while(|word| *word != format!("{figure}:")).nth(1).unwrap().parse().unwrap()
}

/// Returns the peak growth of a process's anonymous memory while `work` runs. `VmHWM` is unsuitable, because it also
/// counts the pages of the executable, and the kernel decides how many of those to map.
pub fn memory_growth_mib(pid: u32, work: impl FnOnce() + Send) -> u64 {
    let own = || memory_kib(pid, "RssAnon");
    let (before, mut most) = (own(), 0);
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            most = most.max(own());
            sleep(Duration::from_millis(5));
        }
    });
    most.max(own()).saturating_sub(before) / 1024
}

/// Returns the config of a one-shot job that is due immediately, and whose prompt makes a `Model::obeying` make these
/// calls. The caller may append more keys.
pub fn job_calling(name: &str, calls: &[(&str, Value)]) -> String {
    format!("[jobs.{name}]\nat = '0s'\nprompt = {}\n", json!(order(calls)))
}

pub fn requests_of_a_light_heartbeat_a_job_and_a_chat() -> Vec<Request> {
    let model = Model::saying("Fine.");
    let work = "[agents.main.heartbeat]\nlight_context = true\nisolated = true\n[jobs.brief]\nevery = '1d'\nprompt = 'Brief me.'";
    let tend = Tend::serving(&(model.config() + work));
    for line in [
        "heartbeat scratch --set '- Look at the disk.'",
        "heartbeat wake --wait",
        "jobs run brief --wait",
        "chat Hello",
    ] {
        tend.run(line);
    }
    model.requests()
}

#[track_caller]
pub fn exit_code(mut child: std::process::Child) -> Option<i32> {
    until_some(|| child.try_wait().unwrap()).code()
}
