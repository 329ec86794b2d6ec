//! Detects and describes work that has waited too long for a place in a pool.

use std::collections::BTreeMap;

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::RunId, text::pluralize},
        message::notice::{Audience, Notice},
        run::plan::Pool,
    },
};

/// Work that has waited this long for a place raises a notice.
const LONG_WAIT: TimeDelta = TimeDelta::minutes(10);
/// While a pool is crowded, its queue is checked this often.
const QUEUE_CHECK_INTERVAL: TimeDelta = TimeDelta::minutes(1);
const MAX_JOBS_NAMED: usize = 10;

/// A run that holds a place in a pool, or that is ready and waits only for a place.
#[derive(Clone, Debug)]
pub struct PoolRun {
    pub id: RunId,
    /// The name of the run's job, or its origin if it has no job.
    pub label: String,
    /// When the run took its place or, if it is waiting, when it was admitted.
    pub since: Timestamp,
}

/// Tracks in memory how long each run has waited for a place in one pool. The stored run cannot tell this, because it
/// may first have waited for its job's earlier runs or for a pause to end.
#[derive(Clone, Debug, Default)]
pub struct QueueMonitor {
    checked_at: Option<Timestamp>,
    waiting_since: BTreeMap<RunId, Timestamp>,
}

impl QueueMonitor {
    /// Returns when the queue should next be checked, if at all. The first check is always due immediately, because it
    /// clears any fault that an earlier gateway reported.
    pub fn next_check_at(&self, is_crowded: bool, now: Timestamp) -> Option<Timestamp> {
        let Some(looked_at) = self.checked_at else { return Some(now) };
        match is_crowded {
            true if looked_at <= now => Some(looked_at + QUEUE_CHECK_INTERVAL),
            true => Some(now),
            false => (!self.waiting_since.is_empty()).then_some(now),
        }
    }

    /// Records the runs that are now waiting for a place, and returns those that have waited too long.
    pub fn check(&mut self, waiting: &[PoolRun], holders: &[PoolRun], now: Timestamp) -> Vec<PoolRun> {
        // A newly seen run began to wait no earlier than the last check, and no earlier than the pool filled up.
        let filled_at = holders.iter().map(|holder| holder.since).max().unwrap_or(now);
        let earliest = self.checked_at.replace(now).map_or(filled_at, |looked_at| looked_at.max(filled_at));
        let since = |run: &PoolRun| self.waiting_since.get(&run.id).copied().unwrap_or(run.since.max(earliest));
        let waiting: Vec<_> = waiting.iter().map(|run| PoolRun { since: since(run).min(now), ..run.clone() }).collect();
        self.waiting_since = waiting.iter().map(|run| (run.id.clone(), run.since)).collect();
        waiting.into_iter().filter(|run| now - run.since >= LONG_WAIT).collect()
    }
}

/// Describes the runs that have waited too long, and the runs that hold the places.
pub fn describe_wait(pool: Pool, overdue: &[PoolRun], holders: &[PoolRun], now: Timestamp) -> String {
    format!(
        "Work has waited over {LONG_WAIT} for a place in the pool of {pool}: {}. The places are held by {}",
        describe_by_job(overdue, now),
        describe_by_job(holders, now),
    )
}

pub fn wait_notice(description: &str) -> Notice {
    let advice = "End a run with `tend tasks cancel RUN`, give its job a `timeout`, or raise `max_runs`.";
    let share = "Catch-up, events and runs that overlap their own job get only half of the pool.";
    Notice::new(Audience::Owner, format!("{description}.\n{share} {advice}"))
}

pub fn wait_over_notice(pool: Pool) -> Notice {
    Notice::new(Audience::Owner, format!("Work no longer waits long for a place in the pool of {pool}."))
}

/// Lists runs by job, naming each job's oldest run: `"sync" (4 runs, run_… for 2h), "backup" (run_… for 12m)`.
fn describe_by_job(runs: &[PoolRun], now: Timestamp) -> String {
    let mut runs = runs.to_vec();
    runs.sort_by(|one, other| (&one.label, one.since).cmp(&(&other.label, other.since)));
    let mut jobs: Vec<_> = runs.chunk_by(|one, other| one.label == other.label).collect();
    jobs.sort_by_key(|runs| runs[0].since);
    let describe = |runs: &&[PoolRun]| {
        let PoolRun { id, label, since } = &runs[0];
        let count = if runs.len() > 1 { format!("{} runs, ", runs.len()) } else { String::new() };
        format!("\"{label}\" ({count}{id} for {})", (now - *since).rounded())
    };
    let unnamed = jobs.len().saturating_sub(MAX_JOBS_NAMED);
    let rest = (unnamed > 0).then(|| pluralize(unnamed as i64, "other job"));
    jobs.iter().take(MAX_JOBS_NAMED).map(describe).chain(rest).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_seconds(1_800_000_000) + TimeDelta::minutes(minute)
    }

    fn run(label: &str, since: i64) -> PoolRun {
        PoolRun { id: RunId::random(), label: label.to_owned(), since: minute(since) }
    }

    #[test]
    fn a_wait_counts_from_when_the_run_lacked_only_a_place() {
        let holders = [run("hung", 0)];
        // Each row has the minutes at which the run was admitted, was first seen to be ready, and becomes overdue.
        for (admitted, ready, overdue) in [(5, 5, 15), (-600, 0, 10), (1, 30, 39)] {
            let (mut watch, backup) = (QueueMonitor::default(), [run("backup", admitted)]);
            let mut is_overdue =
                |at: i64| !watch.check(&backup[..usize::from(at >= ready)], &holders, minute(at)).is_empty();
            assert_eq!((0..60).find(|&at| is_overdue(at)), Some(overdue));
        }
    }

    #[test]
    fn a_queue_is_looked_at_once_at_first_and_then_only_while_its_pool_is_crowded() {
        let mut watch = QueueMonitor::default();
        assert_eq!(watch.next_check_at(false, minute(0)), Some(minute(0)));
        watch.check(&[], &[], minute(0));
        assert_eq!([false, true].map(|is_crowded| watch.next_check_at(is_crowded, minute(0))), [None, Some(minute(1))]);
        watch.check(&[run("backup", 1)], &[], minute(1));
        assert_eq!(watch.next_check_at(false, minute(1)), Some(minute(1)));
    }
}
