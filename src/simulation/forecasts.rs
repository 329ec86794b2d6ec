//! Checks that a forecast names exactly the slots that the real scheduler then admits, across changes of the clocks,
//! and that it predicts which of them run when commands compete for locks and for a pool.
//!
//! `TEND_SEEDS=300` runs that many seeds, and `TEND_SEED=17` replays one.

use std::{collections::BTreeMap, env, fs, sync::Arc};

use fastrand::Rng;
use tempfile::TempDir;
use tokio::{
    sync::{mpsc::UnboundedReceiver, watch},
    time::{Instant, sleep_until},
};

use super::world::{World, read};
use crate::{
    bus::{Bus, ShutdownStages, Worker},
    calendar::{TimeDelta, Timestamp},
    config::{Config, Paths},
    domain::{
        forecast::{Forecast, JobForecast, Span, history::History, timeline::Grid},
        gateway::peer::JoinRequest,
        run::{Status, ledger::Run},
    },
    gateway::Workers,
    probe,
    store::{
        ApplyMode, Paging, RunFilter, Store,
        simulated::{PendingTransaction, SimulatedDisk},
    },
};

/// Changes of the clocks in spring and in autumn. Lord Howe moves by half an hour, and Santiago at midnight.
const CHANGES: [(&str, &str); 8] = [
    ("Europe/Berlin", "2027-03-28T01:00:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00:00Z"),
    ("America/New_York", "2027-03-14T07:00:00Z"),
    ("America/New_York", "2027-11-07T06:00:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
    ("America/Santiago", "2027-09-05T04:00:00Z"),
    ("America/Santiago", "2027-04-04T03:00:00Z"),
];
const TRIGGERS: [&str; 19] = [
    "cron = '30 2 * * *'",
    "cron = '30 1,23 * * *'",
    "cron = '0 0 * * *'",
    "cron = '*/30 0-3 * * *'",
    "cron = '0 */2 * * *'",
    "cron = '0 */2 * * *'; exact = true",
    "cron = '0 */2 * * *'; stagger = '90m'",
    "cron = '30 2 * * *'; offset = '45m'",
    "cron = '15 * * * *'; active_hours = '23:00-02:30'",
    "cron = '0 2 * * *'; timezone = 'Asia/Kolkata'",
    "every = '5h'",
    "every = '7h'; start = '02:30'",
    "every = '1d'; start = '02:15'; active_hours = '01:00-04:00'",
    "every = '50m'; active_hours = '22:00-03:00'",
    "every = '3h'; enabled = false",
    "at = '02:30'",
    "at = '30h'",
    "at = '2027-01-01 00:00'",
    "cron = '45 1 * * SUN'",
];
const JOBS: usize = 10;
const SPAN: TimeDelta = TimeDelta::days(2);

/// The real workers and store, on the virtual clock.
struct Gateway {
    disk: SimulatedDisk,
    store: Store,
    bus: Bus,
    waiting: UnboundedReceiver<PendingTransaction>,
    config: watch::Sender<Arc<Config>>,
}

impl Gateway {
    fn boot(world: &World, config: Arc<Config>) -> Self {
        let (disk, bus, (config, current)) = (SimulatedDisk::new(), Bus::default(), watch::channel(config));
        let (queued_store, waiting) = disk.queued_store(&bus);
        let (request, own_bus) = (JoinRequest::named("simulated", world.time()), bus.clone());
        tokio::spawn(async move {
            let workers = Workers::start(queued_store, current, &request, &mut Default::default()).await.unwrap();
            workers.work(&own_bus, &ShutdownStages::default()).await;
        });
        Self { store: disk.direct_store(), disk, bus, waiting, config }
    }

    async fn work(&mut self, length: TimeDelta) {
        let deadline = Instant::now() + length.to_std();
        loop {
            tokio::select! {
                biased;
                pending = self.waiting.recv() => drop(self.disk.run(vec![pending.unwrap()])),
                () = sleep_until(deadline) => return,
            }
        }
    }

    fn reload(&self, config: Arc<Config>) {
        read(self.store.reconcile_jobs(config.clone(), ApplyMode::Requested)).unwrap();
        self.config.send_replace(config);
        self.bus.wake(Worker::Scheduler);
    }

    /// Returns the runs of `job`, newest first. A job that does not exist yet has none.
    fn runs(&self, job: &str) -> Vec<Run> {
        let paging = Paging { limit: Some(1000), cursor: None };
        read(self.store.runs(RunFilter::Job(job.to_owned()), paging)).map(|page| page.items).unwrap_or_default()
    }

    /// Returns the due time of each run of `job`, oldest first.
    fn admitted(&self, job: &str) -> Vec<Timestamp> {
        self.runs(job).iter().rev().filter(|run| run.status != Status::Skipped).filter_map(|run| run.due_at).collect()
    }
}

fn load(folder: &TempDir, text: &str) -> Arc<Config> {
    let paths =
        Paths { config: folder.path().join("config.toml"), config_required: true, state: folder.path().join("state") };
    fs::write(&paths.config, text).unwrap();
    Arc::new(Config::load(&paths).unwrap())
}

fn config_text(zone: &str, jobs: &BTreeMap<String, String>) -> String {
    let tables: String = jobs.iter().map(|(name, keys)| format!("[jobs.{name}]\n{keys}\nsay = 'Now.'\n")).collect();
    format!("timezone = '{zone}'\n[job_defaults]\nto = 'none'\n{}", tables.replace("; ", "\n"))
}

fn random_keys(random: &mut Rng) -> String {
    let missed = random.choice(["latest", "skip", "all"]).unwrap();
    format!("{}; missed = '{missed}'", random.choice(TRIGGERS).unwrap())
}

/// Runs one config for a while, forecasts an edit of it, and then saves that edit. Returns how many slots were compared.
async fn check_slots(seed: u64) -> usize {
    let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let (zone, change) = CHANGES[seed as usize % CHANGES.len()];
    // The odd milliseconds keep the end of each stretch of work from coinciding with a slot.
    let lead = TimeDelta::from_millis(random.i64(24 * 3600..48 * 3600) * 1000 - 1);
    let world = Arc::new(World::new(change.parse::<Timestamp>().unwrap() - lead, random.fork()));
    probe::set_world(world.clone());
    let mut jobs: BTreeMap<_, _> =
        (0..JOBS).map(|number| (format!("job-{number}"), random_keys(&mut random))).collect();
    let old_text = config_text(if random.u8(..4) == 0 { "UTC" } else { zone }, &jobs);
    let mut gateway = Gateway::boot(&world, load(&folder, &old_text));
    gateway.work(TimeDelta::from_millis(random.i64(1..12 * 3600) * 1000 + 1)).await;
    if random.bool() {
        // While the scheduler is off, slots become overdue.
        gateway.reload(load(&folder, &format!("{old_text}[scheduler]\nenabled = false\n")));
        gateway.work(TimeDelta::seconds(random.i64(1..11 * 3600))).await;
    }

    jobs.retain(|_, _| random.u8(..10) > 0);
    for keys in jobs.values_mut() {
        match random.u8(..4) {
            0 => *keys = random_keys(&mut random),
            1 if keys.starts_with("cron") && keys.matches(';').count() == 1 => *keys += "; offset = '20m'",
            _ => {}
        }
    }
    jobs.extend((0..3).map(|number| (format!("new-{number}"), random_keys(&mut random))));
    let new_text = config_text(zone, &jobs);
    let draft = load(&folder, &new_text);

    let baseline = read(gateway.store.baseline(gateway.config.borrow().clone())).unwrap();
    let baseline = serde_json::from_value(serde_json::json!(baseline)).unwrap();
    let span = Span::new(world.time(), None, SPAN).unwrap();
    let grid = Grid::fitting(span, &draft.catalog.zone, 50);
    let forecast = Forecast::new(draft.as_draft().unwrap(), Some(&baseline), span, grid).unwrap();
    assert!(forecast.jobs.iter().map(|job| &job.name).eq(jobs.keys()));
    let earlier: Vec<_> = jobs.keys().map(|name| gateway.admitted(name).len()).collect();

    gateway.reload(draft);
    gateway.work(TimeDelta::from_millis(SPAN.millis() + 1)).await;
    for (job, earlier) in forecast.jobs.iter().zip(earlier) {
        let context = format!("{} with TEND_SEED={seed}, from {}\n{old_text}\n{new_text}", job.name, span.now);
        assert_eq!(job.times[..], gateway.admitted(&job.name)[earlier..], "{context}");
        assert_eq!(job.slots, job.times.len() as i64, "{context}");
    }
    forecast.jobs.iter().map(|job| job.times.len()).sum()
}

/// Returns a config whose commands compete for a small pool and two locks, and the time that each job takes. No two
/// events fall on the same millisecond, because their order would be open.
fn competing_jobs(random: &mut Rng) -> (String, Vec<TimeDelta>) {
    let mut text = format!("[gateway]\nmax_runs = {}\n[job_defaults]\nto = 'none'\n", random.u8(1..5));
    let mut durations = Vec::new();
    for number in 0..JOBS {
        let minutes = random.choice([1, 5, 20, 70]).unwrap();
        let millis = random.i64(1..minutes * 60) * 1000 + random.i64(1..1000);
        let trigger = match number {
            7 => "after = 'job-0'".to_owned(),
            8 | 9 => format!("after = ['job-{}', 'job-{}']", random.u8(..3), random.u8(3..8)),
            _ => {
                let overlap = random.choice(["skip", "queue", "allow"]).unwrap();
                let max_late = random.choice(["", "", "max_late = '1230s'"]).unwrap();
                let minute = number * 8 + random.usize(1..8);
                format!("cron = '{minute} * * * *'\nexact = true\noverlap = '{overlap}'\n{max_late}")
            }
        };
        let lock = random.choice(["", "lock = 'disk'", "lock = 'disk'", "lock = 'net'"]).unwrap();
        text += &format!("[jobs.job-{number}]\n{trigger}\n{lock}\nrun = 'take {millis}'\n");
        durations.push(TimeDelta::from_millis(millis));
    }
    (text, durations)
}

/// Forecasts competing commands whose durations are known, and then lets them run. Returns how many skips were compared.
async fn check_competition(seed: u64) -> usize {
    let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let world = Arc::new(World::new("2027-01-01T00:00:00Z".parse().unwrap(), random.fork()));
    probe::set_world(world.clone());
    let (text, durations) = competing_jobs(&mut random);
    let config = load(&folder, &format!("timezone = 'UTC'\n{text}"));
    let mut gateway = Gateway::boot(&world, config.clone());
    gateway.work(TimeDelta::seconds(1)).await;

    let mut baseline = read(gateway.store.baseline(config.clone())).unwrap();
    baseline.jobs.sort_by(|one, other| one.name.cmp(&other.name));
    for (job, duration) in baseline.jobs.iter_mut().zip(durations) {
        job.history = History { runs: 1, duration, longest: duration, ..History::default() };
    }
    let span = Span::new(world.time(), None, TimeDelta::hours(8)).unwrap();
    let grid = Grid::fitting(span, &config.catalog.zone, 50);
    let forecast = Forecast::new(config.as_draft().unwrap(), Some(&baseline), span, grid).unwrap();

    gateway.work(span.until - span.now).await;
    let compare = |job: &JobForecast| {
        let runs = gateway.runs(&job.name);
        let started = runs.iter().filter(|run| run.started_at.is_some()).count() as i64;
        let skipped: i64 = runs.iter().filter(|run| run.status == Status::Skipped).map(|run| run.count).sum();
        let predicted = (job.runs, job.tally.skips.iter().map(|skips| skips.count).sum());
        assert_eq!(predicted, (Some(started), skipped), "{} with TEND_SEED={seed}\n{text}", job.name);
        skipped as usize
    };
    forecast.jobs.iter().map(compare).sum()
}

/// Runs `check` for each seed on a virtual clock, and asserts that it has found something to compare.
fn for_each_seed(check: impl AsyncFn(u64) -> usize) {
    let number = |variable| env::var(variable).ok().map(|number| number.parse::<u64>().unwrap());
    let all = 0..number("TEND_SEEDS").unwrap_or(2 * CHANGES.len() as u64);
    let compare = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        fastrand::seed(seed);
        runtime.block_on(check(seed))
    };
    assert!(number("TEND_SEED").map_or(all, |seed| seed..seed + 1).map(compare).sum::<usize>() > 0);
}

#[test]
fn a_forecast_names_exactly_the_slots_that_the_scheduler_then_admits() {
    for_each_seed(check_slots);
}

#[test]
fn a_forecast_counts_the_runs_and_skips_that_locks_joins_and_a_pool_then_lead_to() {
    for_each_seed(check_competition);
}
