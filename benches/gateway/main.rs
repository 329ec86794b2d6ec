//! Benchmarks the release binary against pueue, or against a lower bound that is measured in the same run. The
//! arguments select among the `GROUPS`.

mod boot;
mod commands;
mod crowds;
mod dashboard;
mod history;
mod idle;
mod jobs;
mod lateness;
mod plan;
mod pueue;
mod recall;
mod report;
mod restart;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use support::Tend;

const GROUPS: [(&str, fn()); 10] = [
    ("boot", boot::measure),
    ("restart", restart::measure),
    ("idle", idle::measure),
    ("commands", commands::measure),
    ("lateness", || lateness::measure("100,000 jobs", &mut jobs::stored(100_000))),
    ("crowds", || crowds::measure("", &mut Tend::new(""))),
    ("history", history::measure),
    ("plan", plan::measure),
    ("recall", recall::measure),
    ("dashboard", dashboard::measure),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    report::head();
    for (_, measure) in GROUPS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
        measure();
    }
}
