//! Generates the simulation's start time and config from a seed.

use std::{fs, sync::Arc};

use fastrand::Rng;
use tempfile::TempDir;

use crate::{
    calendar::{TimeDelta, Timestamp},
    config::{Config, Paths},
    domain::budget::limits::DEFAULT_DAILY_TOKENS,
};

pub const LENGTH: TimeDelta = TimeDelta::days(90);
pub const POOL: usize = 3;
pub const HOOK: &str = "hook";
pub const JOIN: &str = "join";
/// A budget for only a few model calls, so that a busy day uses it up.
const SMALL_BUDGET_TOKENS: i64 = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum Defaults {
    Current,
    /// The defaults of the first release: ten failures disable any job, and the owner gets no daily reminder.
    FirstRelease,
}

const ZONES: [&str; 4] = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"];
/// The start times. Each is shortly before the DST changes in `ZONES`.
const STARTS: [&str; 2] = ["2027-02-20T00:00:00Z", "2027-08-25T00:00:00Z"];
const TRIGGERS: [&str; 7] = [
    "cron = '30 2 * * *'",
    "cron = '0 */12 * * *'",
    "cron = '*/30 1-2 * * SUN'",
    "cron = '0 9 * * 1-5'\nstagger = '20m'",
    "every = '31h'",
    "every = '1d'\nactive_hours = '09:00-18:00'",
    "every = '17h'\nactive_hours = '20:00-08:00'",
];
/// A schedule whose slots come faster than their runs end.
const BURST: &str = "cron = '*/10 0 4 * * MON,THU'";
/// What the jobs do. The simulated world chooses a command's behaviour by its script.
const PAYLOADS: [&str; 8] = [
    "run = 'external'\ntimeout = '1m'",
    "run = 'external'\ntimeout = '1m'\nretries = 2",
    "run = 'external'\ntimeout = '12m'",
    "run = 'idempotent'\ntimeout = '1m'\nidempotent = true\nretries = 1",
    "run = 'external'\ntimeout = '1m'\ngate = 'gate'\ngate_on = 'change'",
    "prompt = 'Work.'\ntimeout = '1m'",
    "prompt = 'Work.'\ntimeout = '1m'\nsession = 'main'",
    "event = 'Something happened.'",
];

const HOOK_PAYLOADS: [&str; 3] = [
    "run = 'external'\ntimeout = '1m'",
    "run = 'idempotent'\ntimeout = '1m'\nidempotent = true",
    "prompt = 'Work.'\ntimeout = '1m'\ntools = ['exec']",
];

pub fn start(random: &mut Rng) -> Timestamp {
    pick(random, &STARTS).parse::<Timestamp>().unwrap() + TimeDelta::seconds(random.i64(0..86_400))
}

pub fn config(defaults: Defaults, random: &mut Rng, start: Timestamp, folder: &TempDir) -> Arc<Config> {
    let daily_tokens = if random.bool() { SMALL_BUDGET_TOKENS } else { DEFAULT_DAILY_TOKENS };
    let mut text = format!(
        "timezone = '{}'\nowner = 'ops'\n[gateway]\nmax_runs = {POOL}\nbudget = {{ daily_tokens = {daily_tokens} }}\n\
         [channels.ops]\nkind = 'webhook'\nurl = 'http://ops.invalid'\n\
         [models.model]\napi = 'ollama'\nname = 'model'\n\
         [agents.main]\ntools = ['exec']\nsandbox = false\n[agents.main.heartbeat]\nevery = '2d'\nprompt = 'Check.'\n",
        pick(random, &ZONES),
    );
    for (number, trigger) in [pick(random, &TRIGGERS), pick(random, &TRIGGERS), BURST].into_iter().enumerate() {
        let missed = pick(random, &["'latest'", "'skip'", "'all'\nmax_late = '2d'", "'latest'\nmax_late = '6h'"]);
        let overlap = pick(random, &["skip", "queue", "replace", "allow"]);
        let payload = with_lock(random, &PAYLOADS);
        text += &format!("[jobs.recurring-{number}]\n{trigger}\n{payload}\nmissed = {missed}\noverlap = '{overlap}'\n");
    }
    for number in 0..4 {
        let at = start + TimeDelta::seconds(random.i64(1..LENGTH.millis() / 1000));
        text += &format!("[jobs.once-{number}]\nat = '{at}'\n{}\n", with_lock(random, &PAYLOADS));
    }
    text += &format!(
        "[jobs.{HOOK}]\nhook = {{ secret = 'the-secret-of-the-hook' }}\n{}\n",
        with_lock(random, &HOOK_PAYLOADS)
    );
    text += "[jobs.follower]\nafter = 'recurring-0'\nrun = 'external'\ntimeout = '1m'\n";
    let after_on = pick(random, &["success", "output", "failure", "always"]);
    text += &format!(
        "[jobs.{JOIN}]\nafter = ['recurring-1', 'follower']\nafter_on = '{after_on}'\n{}\n",
        with_lock(random, &PAYLOADS[..2])
    );
    text += super::silence::JOBS;
    if defaults == Defaults::FirstRelease {
        text += "[job_defaults]\ndisable_after = 10\n";
    }
    let paths =
        Paths { config: folder.path().join("config.toml"), config_required: true, state: folder.path().join("state") };
    fs::write(&paths.config, text).unwrap();
    Arc::new(Config::load(&paths).unwrap())
}

/// Picks one of `payloads`, and usually gives it one of two locks. A system event cannot have a lock.
fn with_lock(random: &mut Rng, payloads: &[&str]) -> String {
    let (payload, lock) =
        (pick(random, payloads), pick(random, &["", "lock = 'disk'", "lock = 'disk'", "lock = 'net'"]));
    if payload.starts_with("event") { payload.to_owned() } else { format!("{payload}\n{lock}") }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
