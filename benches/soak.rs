//! Runs four months of mixed work in minutes, under a memory limit. The test fails unless every resource that could
//! grow levels off.
//!
//! Debian's `libfaketime` moves the clock, since a release build has no clock that a test can set.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::{fs, thread::sleep, time::Duration};

use chrono::Utc;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use support::*;

const ROUNDS: i64 = 40;
const DAYS_A_ROUND: i64 = 3;
/// The limit on the gateway's heap and thread stacks together.
const MEMORY_CAP_BYTES: u64 = 96 * 1024 * 1024;
/// The jobs that each round runs by hand, and how many times. Each run of `command` also triggers a run of `follower`.
const BY_HAND: [(&str, usize); 6] =
    [("say", 2400), ("command", 250), ("failing", 50), ("prompt", 400), ("to-flaky", 200), ("to-dead", 100)];
const ONE_SHOTS: usize = 1000;
const HOOK_CALLS: usize = 350;
const FIGURES: [&str; 6] = ["memory, KiB", "descriptors", "threads", "children", "WAL, KiB", "database, KiB"];

fn main() {
    let model = Model::obeying();
    let flaky = Server::scripted(|_, number| Answer::Status(if number % 10 == 0 { 404 } else { 200 }));
    let (dead, endpoint) = (Server::down(|_, _| Answer::Status(200)), HttpEndpoint::default());
    let world = endpoint.config() + &model.config() + &flaky.channel("flaky") + &dead.channel("dead");
    let mut tend = Tend::new(&config(&world, 0));
    tend.write("faketime", "+0d");
    let (library, clock) = (format!("/usr/lib/{}-linux-gnu/faketime", std::env::consts::ARCH), tend.path("faketime"));
    tend.start_with(&[
        ("LD_PRELOAD", &format!("{library}/libfaketimeMT.so.1")),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_CACHE_DURATION", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ]);
    let cap = Rlimit { current: Some(MEMORY_CAP_BYTES), maximum: Some(MEMORY_CAP_BYTES) };
    prlimit(Pid::from_raw(tend.pid().cast_signed()), Resource::Data, cap).unwrap();

    println!("{:>5}{:>9}{}", "day", "runs", FIGURES.map(|name| format!("{name:>15}")).concat());
    let mut samples = Vec::new();
    for round in 1..=ROUNDS {
        let day = round * DAYS_A_ROUND;
        tend.write("faketime.new", format!("+{day}d"));
        fs::rename(tend.path("faketime.new"), &clock).unwrap();
        until(|| millis(&tend.json("status")["now"]) - Utc::now().timestamp_millis() > (day - 1) * 86_400_000);
        tend.write("config.toml", config(&world, round));
        tend.run("reload");
        work(&tend, endpoint, round);
        let (runs, figures) = sample(&tend);
        println!("{day:>5}{runs:>9}{}", figures.map(|figure| format!("{figure:>15}")).concat());
        samples.push(figures);
    }
    println!("The most memory at any time: {} KiB", memory_kib(tend.pid(), "VmHWM"));
    assert!(sample(&tend).0 >= 200_000 && tend.boots() == 1);
    // Messages are kept longest, for a quarter of the simulated time, so only the last two quarters are compared.
    let [third_quarter, last_quarter] = [2, 3].map(|quarter| samples.chunks(samples.len() / 4).nth(quarter).unwrap());
    for (place, name) in FIGURES.iter().enumerate() {
        let [before, after] = [third_quarter, last_quarter].map(|of| of.iter().map(|one| one[place]).max().unwrap());
        assert!(after <= before + before / 10 + 1, "{name} grew from {before} to {after}");
    }
}

/// Returns the config for a round. Each round removes one job and adds another.
fn config(world: &str, round: i64) -> String {
    let prompt = json!(order(&[("read", json!({"path": "."}))]));
    let jobs = [
        ("say", "say = 'Hello.'".to_owned()),
        ("command", "run = 'echo done'".to_owned()),
        ("failing", "run = 'echo trouble >&2; exit 1'\ndisable_after = 0".to_owned()),
        ("prompt", format!("prompt = {prompt}")),
        ("to-flaky", "say = 'Hello.'\nto = 'flaky'".to_owned()),
        ("to-dead", "say = 'Hello.'\nto = 'dead'".to_owned()),
        (&format!("passing-{round}"), "say = 'Hello.'".to_owned()),
    ];
    let hourly = jobs.map(|(name, keys)| format!("[jobs.{name}]\nevery = '1h'\n{keys}\n")).concat();
    let follower = "[jobs.follower]\nafter = 'command'\nsay = 'Then.'\n[jobs.stream]\nstream = 'sleep 9999'\nsay = 'x'";
    format!("{world}{hourly}{follower}{}say = 'Heard.'", hook("hooked"))
}

fn work(tend: &Tend, endpoint: HttpEndpoint, round: i64) {
    let post = |path: &str, body: Value| {
        let (status, answer) = tend.ask(&format!("POST /api/v1/{path}"), &body.to_string());
        assert_eq!(status, 200, "{path}: {answer}");
    };
    const CLIENTS: usize = 8;
    for_each(0..CLIENTS, |client| {
        let share = |count| (client..count).step_by(CLIENTS);
        for (job, count) in BY_HAND {
            share(count).for_each(|_| post(&format!("jobs/{job}/run"), json!({})));
        }
        share(ONE_SHOTS)
            .for_each(|n| post("jobs", json!({"name": format!("at-{round}-{n}"), "at": "1s", "say": "Now."})));
        share(HOOK_CALLS).for_each(|n| drop(endpoint.call("hooked", &format!("{round}-{n}"), "{}")));
    });
    sleep(Duration::from_millis(1100));
    until(|| ["queued", "running"].iter().all(|status| tend.json("status")["runs"][status] == 0));
}

/// Returns the number of runs so far, and the current value of each of the `FIGURES`.
fn sample(tend: &Tend) -> (i64, [u64; 6]) {
    let listed = |name: &str| fs::read_dir(format!("/proc/{}/{name}", tend.pid())).unwrap().flatten();
    let children = listed("task").flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let size = |name: &str| fs::metadata(tend.path(name)).unwrap().len() / 1024;
    let figures = [
        memory_kib(tend.pid(), "VmRSS"),
        listed("fd").count() as u64,
        listed("task").count() as u64,
        children.map(|pids| pids.split_whitespace().count() as u64).sum(),
        size("state/tend.db-wal"),
        size("state/tend.db"),
    ];
    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    let runs = database.query_row("SELECT seq FROM sqlite_sequence WHERE name = 'runs'", [], |row| row.get(0));
    (runs.unwrap(), figures)
}
