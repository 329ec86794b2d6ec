//! Repeats the boot and CLI measurements with a million stored runs, each with an attempt, a step and a message.

use crate::{boot, commands::succeeds, crowds, jobs, lateness, report::*, support::*};

const JOBS: usize = 500;
/// The number of runs that retention keeps for one job.
pub const RUNS_A_JOB: usize = 2000;
const COMMANDS: [&str; 9] = [
    "status",
    "jobs list",
    "jobs runs job-1",
    "jobs run job-1 --wait",
    "tasks list",
    "tasks audit",
    "inbox",
    "outbox list --status delivered",
    "why job-1",
];

pub fn measure() {
    // The baseline has 30 runs per job, which is enough to fill one screen of a listing.
    let [mut old, mut young] = [RUNS_A_JOB, 30].map(with_runs);
    let both = medians(|| boot::to_ready(&mut old), || boot::to_ready(&mut young));
    row("start to ready, a million runs", "ms", both, "the same with 15,000 runs");
    [&mut old, &mut young].into_iter().for_each(Tend::start);
    for line in COMMANDS {
        let both = medians(|| succeeds(old.command(line)), || succeeds(young.command(line)));
        row(&format!("`{line}`, a million runs"), "ms", both, "the same");
    }
    old.stop();
    lateness::measure("a million runs", &mut old);
    crowds::measure(", a million runs", &mut old);
}

/// Returns a gateway whose jobs have each run about every four minutes.
fn with_runs(runs_a_job: usize) -> Tend {
    let mut tend = jobs::stored(JOBS);
    add_history(&mut tend, JOBS, runs_a_job, 500);
    tend
}

/// Gives a stopped gateway with no runs a history, by copying the rows of one real run. The jobs `job-0` and so on take
/// turns, and one run follows another after `gap_ms`.
pub fn add_history(tend: &mut Tend, jobs: usize, runs_a_job: usize, gap_ms: usize) {
    tend.start();
    tend.run("jobs run job-0 --wait");
    tend.stop();
    let last = jobs * runs_a_job - 1;
    tend.tamper(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000; BEGIN;
         CREATE TEMP TABLE copies AS
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
         SELECT 'run_' || lower(hex(randomblob(6))) AS new_run, 'msg_' || lower(hex(randomblob(6))) AS new_message,
                'job-' || (n % {jobs}) AS new_job, (SELECT created_at FROM runs) - ({last} - n) * {gap_ms} - 1000 AS new_at
         FROM numbers;
         INSERT INTO runs (id, origin, job, due_at, last_due_at, status, route, pool, rank, attempt, created_at,
                           started_at, ended_at, plan, output)
         SELECT new_run, 'schedule', new_job, new_at, new_at, status, route, pool, rank, attempt, new_at, new_at, new_at,
                plan, output FROM runs CROSS JOIN copies;
         INSERT INTO attempts SELECT new_run, number, owner, new_at, new_at, new_at, finish_reason, checkpoint, decision,
                slow_at FROM attempts CROSS JOIN copies;
         INSERT INTO steps (run, number, attempt, effect, started_at, ended_at, action, result)
         SELECT new_run, number, attempt, effect, new_at, new_at, action, result FROM steps CROSS JOIN copies;
         INSERT INTO messages (id, run, job, route, notice, status, is_markdown, created_at, queued_at)
         SELECT new_message, new_run, new_job, route, notice, status, is_markdown, new_at, new_at
         FROM messages CROSS JOIN copies;
         INSERT INTO parts (message, number, provider_id, delivered_at, text, to_send)
         SELECT new_message, number, new_message, new_at, text, to_send FROM parts CROSS JOIN copies;
         COMMIT"
    ));
    // Flush the file first, so that the kernel does not write it out in the middle of a measurement.
    std::fs::File::open(tend.path("state/tend.db")).unwrap().sync_all().unwrap();
}
