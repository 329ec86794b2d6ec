//! Runs the production store and workers on a virtual clock, through months of faults that a seed chooses.
//!
//! `TEND_SEEDS=300` runs that many seeds, and `TEND_SEED=17` replays one, with its trace.

mod driver;
mod faults;
mod forecasts;
mod fuzz;
pub mod invariants;
mod joins;
pub mod liveness;
mod locks;
mod operator;
mod scenario;
mod silence;
mod world;

use std::{env, num::NonZero, panic, thread};

use self::{driver::Simulation, scenario::Defaults};

/// One seed is enough here, because the test of replays checks the same invariants on seeds 1 to 4.
const DEFAULT_SEEDS: u64 = 1;

/// Simulates one seed, and returns the trace.
fn simulate(seed: u64) -> Vec<String> {
    simulate_with(Defaults::Current, seed)
}

fn simulate_with(defaults: Defaults, seed: u64) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    // Ids and jitter come from the thread's own generator.
    fastrand::seed(seed);
    runtime.block_on(async { Simulation::new(defaults, seed).run().await })
}

#[test]
fn the_invariants_hold_through_months_of_faults() {
    let number = |variable| env::var(variable).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = number("TEND_SEED").map_or(0..number("TEND_SEEDS").unwrap_or(DEFAULT_SEEDS), |seed| seed..seed + 1);
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        for first in 0..threads {
            let seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(|| {
                for seed in seeds {
                    let outcome = panic::catch_unwind(|| simulate(seed));
                    assert!(outcome.is_ok(), "replay it with: TEND_SEED={seed} cargo test --lib months_of_faults");
                }
            });
        }
    });
}

#[test]
fn a_seed_replays_exactly_and_meets_every_kind_of_trouble() {
    let traces = [1, 1, 2, 3, 4].map(simulate);
    assert!(traces[0] == traces[1] && traces[0] != traces[2]);
    let all = traces.concat().join("\n");
    for sign in [
        "lost uncertain_effect",
        "skipped missed",
        "skipped overlap",
        "skipped paused",
        "skipped budget",
        "stale write",
        "unknown",
        "an outage of: Target",
        "an outage of: Model",
        "an outage of: Channel",
        "an outage of: Commands",
        "is off its schedule",
        "is completed",
        "takes the lock after a wait",
        "the join fires",
        "failed silence",
        "calls again",
        "has lost a call, with no alarm",
    ] {
        assert!(all.contains(sign), "no seed came to {sign:?}");
    }
}

#[test]
fn with_ten_failures_disabling_any_job_and_no_reminder_a_job_stops_unheard() {
    let breaks = |seed| {
        let Err(panic) = panic::catch_unwind(|| simulate_with(Defaults::FirstRelease, seed)) else { return false };
        panic.downcast_ref::<String>().is_some_and(|cause| cause.starts_with("hook is off its schedule"))
    };
    assert!((0..24).any(breaks));
}
