//! Tests what a forecast predicts for small sets of jobs with known histories.

use serde_json::{Value, json};

use super::{
    baseline::{PastSpend, RunningJob, UnfinishedRun},
    history::History,
    *,
};
use crate::domain::{
    budget::limits::Used,
    gateway::pause::Pause,
    job::{
        Job,
        fixtures::{at, catalog, spec},
    },
    run::Origin,
};

/// A gateway at midnight, and a draft that starts out the same as its config.
struct Scene {
    catalog: Catalog,
    jobs: Vec<JobDefinition>,
    baseline: Baseline,
    pool_size: usize,
    budgets: Vec<Budget>,
}

impl Scene {
    /// Each job has a name, its keys, and the minutes that its ten past runs took. Each run used 100 tokens.
    fn new(jobs: &[(&str, &str, i64)]) -> Self {
        let (catalog, now) = (catalog(""), at("00:00:00"));
        let define = |&(name, keys, _): &(&str, &str, i64)| catalog.define(name, JobSource::Config, spec(keys));
        let running = |row: &(&str, &str, i64)| {
            let duration = TimeDelta::minutes(row.2);
            let history = History { runs: 10, duration, longest: duration, tokens: 1000, ..History::default() };
            let job = Job::define(define(row), None, now, catalog.find_zone).unwrap();
            RunningJob::new(job, Default::default(), history, &catalog, &Redactor::default())
        };
        let baseline =
            Baseline { now, is_scheduler_on: true, jobs: jobs.iter().map(running).collect(), ..Baseline::default() };
        Self { jobs: jobs.iter().map(define).collect(), baseline, pool_size: 8, budgets: Vec::new(), catalog }
    }

    fn with_budget(self, tokens: i64) -> Self {
        let budget = Budget { agent: None, limit: format!("tokens={tokens}").parse().unwrap(), chat: false };
        Self { budgets: vec![budget], ..self }
    }

    fn history(&mut self, job: usize) -> &mut History {
        &mut self.baseline.jobs[job].history
    }

    fn forecast(&self, length: &str) -> Forecast {
        let draft = Draft {
            catalog: &self.catalog,
            jobs: self.jobs.clone(),
            settings: Settings::new(),
            redactor: &Redactor::default(),
            budgets: &self.budgets,
            prices: BTreeMap::new(),
            pool_size: self.pool_size,
            is_scheduler_on: true,
        };
        let span = Span::new(self.baseline.now, None, length.parse().unwrap()).unwrap();
        Forecast::new(draft, Some(&self.baseline), span, Grid::fitting(span, &self.catalog.zone, 50)).unwrap()
    }

    fn json(&self, length: &str) -> Value {
        json!(self.forecast(length))
    }
}

fn running_since_midnight(job: &str) -> UnfinishedRun {
    UnfinishedRun {
        job: job.into(),
        origin: Origin::Manual,
        rank: 1,
        due_at: at("00:00:00"),
        not_before: Timestamp::IMMEDIATELY,
        waits_for_earlier_runs: false,
        running_since: Some(at("00:00:00")),
    }
}

/// Sums up a job as its runs, its skips and its waits.
fn summary(job: &JobForecast) -> String {
    let skips = job.tally.skips.iter().map(|skips| format!("{} {}", skips.count, skips.reason));
    let waits =
        job.tally.waits.iter().map(|waits| {
            format!("{} {} {} behind {}", waits.count, waits.cause, waits.longest, waits.behind.join("+"))
        });
    let replaced = (job.tally.replaced > 0).then(|| format!("{} replaced", job.tally.replaced));
    let runs = job.runs.map_or("?".to_owned(), |runs| runs.to_string());
    [format!("{runs} runs")].into_iter().chain(skips).chain(replaced).chain(waits).collect::<Vec<_>>().join(", ")
}

fn summaries(scene: &Scene, length: &str) -> Vec<String> {
    scene.forecast(length).jobs.iter().map(summary).collect()
}

#[test]
fn a_slow_job_meets_its_own_overlap_policy() {
    for (keys, expected) in [
        ("overlap = 'skip'", "3 runs, 3 overlap"),
        ("overlap = 'queue'", "4 runs, 1 overlap, 3 earlier_run 1h behind a"),
        ("overlap = 'replace'", "6 runs, 5 replaced"),
        ("overlap = 'allow'", "6 runs"),
        ("timeout = '30m'", "6 runs"),
    ] {
        let scene = Scene::new(&[("a", &format!("every = '1h'; run = 'x'; {keys}"), 90)]);
        assert_eq!(summaries(&scene, "6h"), [expected], "{keys}");
    }
}

#[test]
fn a_free_lock_goes_to_the_run_that_was_due_first_and_waiting_takes_no_place() {
    let mut scene = Scene::new(&[
        ("a", "cron = '0 1 * * *'; run = 'x'; lock = 'disk'", 60),
        ("b", "cron = '20 1 * * *'; run = 'x'; lock = 'disk'", 5),
        ("c", "cron = '10 1 * * *'; run = 'x'; lock = 'disk'", 10),
        ("d", "cron = '30 1 * * *'; run = 'x'", 5),
        ("e", "cron = '40 1 * * *'; run = 'x'; lock = 'disk'; max_late = '10m'", 5),
        ("f", "cron = '45,55 1 * * *'; run = 'x'; lock = 'disk'", 5),
    ]);
    scene.pool_size = 2;
    let expected = [
        "1 runs",
        "1 runs, 1 lock 50m behind a+c",
        "1 runs, 1 lock 50m behind a",
        "1 runs",
        "0 runs, 1 missed, 1 lock 10m 1ms behind a",
        "1 runs, 1 overlap, 1 lock 30m behind a+c+b",
    ];
    assert_eq!(summaries(&scene, "1d"), expected);
}

#[test]
fn commands_wait_for_their_pool_and_turns_for_their_session() {
    let mut scene = Scene::new(&[
        ("a", "cron = '0 1 * * *'; run = 'x'", 20),
        ("b", "cron = '5 1 * * *'; run = 'x'", 5),
        ("c", "cron = '0 1 * * *'; prompt = 'x'; session = 'main'", 10),
        ("d", "cron = '5 1 * * *'; prompt = 'x'; session = 'main'", 10),
    ]);
    scene.pool_size = 1;
    let expected = ["1 runs", "1 runs, 1 pool 15m behind a", "1 runs", "1 runs, 1 session 5m behind c"];
    assert_eq!(summaries(&scene, "1d"), expected);
    assert_eq!(scene.json("1d")["jobs"][1]["waits"][0]["based_on_runs"], 10);
}

#[test]
fn a_follower_runs_once_each_upstream_has_ended_anew_in_the_way_that_it_asks() {
    let mut scene = Scene::new(&[
        ("a", "every = '1h'; run = 'x'", 1),
        ("b", "every = '5h'; run = 'x'", 1),
        ("both", "after = ['a', 'b']; after_on = 'always'; run = 'x'", 1),
        ("hook", "hook = { secret = 'x' }; run = 'x'", 1),
        ("on-failure", "after = 'a'; after_on = 'failure'; run = 'x'", 1),
        ("on-hook", "after = ['a', 'hook']; run = 'x'", 1),
        ("then", "after = 'both'; run = 'x'", 1),
    ]);
    scene.history(0).failed = 2;
    let expected = ["20 runs", "4 runs", "4 runs", "? runs", "4 runs", "? runs", "4 runs"];
    assert_eq!(summaries(&scene, "20h 30m"), expected);
    let notes = scene.forecast("20h").notes;
    assert!(notes.iter().any(|note| note.ends_with("as often as before: both, on-failure.")), "{notes:?}");
    scene.baseline.ended_upstreams.insert("both".into(), vec!["b".into()]);
    assert_eq!(summaries(&scene, "90m")[2], "1 runs");
}

#[test]
fn a_budget_skips_slots_and_delays_a_one_shot_until_midnight() {
    let mut scene = Scene::new(&[
        ("a", "cron = '30 * * * *'; prompt = 'x'", 1),
        ("once", "at = '2027-01-01 22:00'; prompt = 'x'", 1),
    ])
    .with_budget(2000);
    let (agent, used) = ("main".to_owned(), Used { tokens: 500, ..Used::default() });
    let today = PastSpend { for_agent: agent.clone(), agent, job: "a".into(), is_chat: false, calls: 5, used };
    scene.baseline.spend_today.push(today);
    assert_eq!(summaries(&scene, "47h"), ["34 runs, 13 budget", "1 runs, 1 budget 2h behind "]);
    let forecast = scene.json("47h");
    let budget = &forecast["budgets"][0];
    assert_eq!((&budget["runs_out_at"], &budget["days_used_up"]), (&json!(at("14:30:00")), &json!(2)));
    assert_eq!((&budget["stopped_jobs"], &budget["based_on_runs"]), (&json!(["a", "once"]), &json!(20)));
    assert_eq!(forecast["tokens"], 3500);
}

#[test]
fn work_without_a_schedule_draws_on_the_budget_too() {
    let mut scene = Scene::new(&[("hook", "hook = { secret = 'x' }; prompt = 'x'", 1)]).with_budget(7200);
    for (job, is_chat) in [("hook", false), ("removed", false), ("", true)] {
        let (agent, used) = ("main".to_owned(), Used { tokens: 28_800, ..Used::default() });
        let row = PastSpend { for_agent: agent.clone(), agent, job: job.into(), is_chat, calls: 9, used };
        scene.baseline.spend_earlier.push(row);
    }
    scene.baseline.earlier_days = 2;
    let budget = &scene.forecast("1d").budgets[0];
    assert_eq!((budget.runs_out_at, budget.based_on_calls), (Some(at("11:50:00")), 9));
}

#[test]
fn a_gate_lowers_the_spend_and_a_job_without_history_is_not_counted_as_free() {
    let gated = "cron = '30 * * * *'; prompt = 'x'; gate = 'x'";
    let mut scene = Scene::new(&[("a", gated, 1), ("b", gated, 1)]);
    scene.history(0).declined = 9;
    *scene.history(1) = History::default();
    let forecast = scene.forecast("20h");
    assert_eq!(summary(&forecast.jobs[0]), "2 runs, 18 gate");
    assert_eq!((forecast.jobs[0].tokens, forecast.jobs[1].tokens, forecast.based_on_runs), (Some(2000), None, 10));
    assert!(forecast.notes.iter().any(|note| note.ends_with("is missing from the total: b.")), "{:?}", forecast.notes);
    scene.jobs[0] = scene.catalog.define("a", JobSource::Config, spec("cron = '30 * * * *'; prompt = 'x'"));
    assert_eq!(scene.forecast("20h").jobs[0].tokens, Some(20_000));
}

#[test]
fn a_pause_an_open_run_and_overdue_slots_are_in_the_picture() {
    let hourly = "every = '1h'; run = 'x'";
    let mut paused = Scene::new(&[("a", hourly, 1), ("once", "at = '1h'; run = 'x'", 1)]);
    paused.baseline.pause = Some(Pause::new(false, Some(TimeDelta::minutes(150)), at("00:00:00")));
    assert_eq!(summaries(&paused, "4h"), ["2 runs, 2 paused", "1 runs, 1 pause 1h 30m behind "]);

    let mut busy = Scene::new(&[("a", hourly, 100)]);
    busy.baseline.open_runs.push(running_since_midnight("a"));
    assert_eq!(summaries(&busy, "2h"), ["1 runs, 1 overlap"]);

    let mut late = Scene::new(&[("a", hourly, 1)]);
    late.baseline.now = at("03:30:00");
    assert_eq!(summaries(&late, "1h"), ["2 runs, 2 missed"]);
    assert_eq!(late.forecast("1h").jobs[0].times[..], [at("03:00:00"), at("04:00:00")]);
}

#[test]
fn a_changed_default_shows_only_at_the_jobs_that_it_affects() {
    let jobs = [("a", "every = '1h'; run = 'x'", 1), ("b", "every = '1h'; prompt = 'x'", 1)];
    let mut scene = Scene::new(&jobs);
    scene.catalog = catalog("retries = 2");
    let change = json!({"key": "retries", "old": null, "new": 2, "inherited": true});
    assert_eq!(scene.json("1h")["changes"]["changed"], json!([{"name": "a", "keys": [change]}]));
}

#[test]
fn a_removed_job_keeps_its_lock_until_its_run_ends_and_strands_its_follower() {
    let locked = "every = '1h'; run = 'x'; lock = 'disk'";
    let mut scene = Scene::new(&[("next", "after = 'old'; run = 'x'", 1), ("old", locked, 90), ("tick", locked, 1)]);
    scene.baseline.open_runs.push(running_since_midnight("old"));
    scene.jobs.remove(1);
    assert_eq!(summaries(&scene, "100m")[1..], ["1 runs, 1 lock 30m behind old"]);
    let forecast = scene.forecast("1h");
    assert!(forecast.notes.iter().any(|note| note.ends_with("a job that is gone: next.")), "{:?}", forecast.notes);
    assert!(forecast.changes.is_some_and(|changes| changes.removed == ["old"] && changes.changed.is_empty()));
}
