//! Counts what happens to one job's runs during a rehearsal.

use serde::Serialize;

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::string_enum,
        forecast::timeline::{Grid, Mark},
        run::end::Reason,
    },
};

string_enum! {
    /// What keeps a run from starting.
    pub enum WaitCause {
        EarlierRun = "earlier_run",
        Lock = "lock",
        Session = "session",
        Pool = "pool",
        Budget = "budget",
        Pause = "pause",
    }
}

#[derive(Debug, Serialize)]
pub struct Tally {
    pub skips: Vec<Skips>,
    /// The number of runs that a later slot would cancel while they are running.
    pub replaced: i64,
    pub timed_out: i64,
    pub waits: Vec<Waits>,
    #[serde(skip)]
    pub worked_runs: i64,
    /// The number of runs that are charged the job's mean spend, which includes those that its gate declines.
    #[serde(skip)]
    pub charged_runs: i64,
    #[serde(skip)]
    pub marks: Vec<Mark>,
}

/// The slots or events of a job that are skipped for one reason.
#[derive(Debug, Serialize)]
pub struct Skips {
    pub reason: Reason,
    pub count: i64,
    pub first_at: Timestamp,
}

/// The waits of a job's runs that have one cause.
#[derive(Debug, Serialize)]
pub struct Waits {
    pub cause: WaitCause,
    /// The name of the lock, the session or the pool.
    pub name: Option<String>,
    pub count: i64,
    pub total: TimeDelta,
    pub longest: TimeDelta,
    /// When the longest wait begins.
    pub longest_at: Timestamp,
    /// The jobs that run for most of the longest wait, and the number of their past runs.
    pub behind: Vec<String>,
    pub based_on_runs: i64,
}

impl Tally {
    pub(super) fn new(grid: Grid) -> Self {
        let (skips, waits, marks) = (Vec::new(), Vec::new(), vec![Mark::Nothing; grid.cells]);
        Self { skips, replaced: 0, timed_out: 0, waits, worked_runs: 0, charged_runs: 0, marks }
    }

    /// Marks the cells from the one that contains `from` to the one that contains `last`.
    pub(super) fn mark(&mut self, grid: Grid, mark: Mark, from: Timestamp, last: Timestamp) {
        for cell in &mut self.marks[grid.index_of(from)..=grid.index_of(last.max(from))] {
            *cell = mark.max(*cell);
        }
    }

    pub(super) fn record_skips(&mut self, grid: Grid, reason: Reason, count: i64, at: Timestamp) {
        match self.skips.iter_mut().find(|skips| skips.reason == reason) {
            Some(skips) => skips.count += count,
            None => self.skips.push(Skips { reason, count, first_at: at }),
        }
        if !is_routine(reason) {
            self.mark(grid, Mark::Skipped, at, at);
        }
    }

    /// Counts a wait. If it is the longest so far, returns the entry, so that the caller can say who is waited for.
    pub(super) fn record_wait(&mut self, cause: WaitCause, since: Timestamp, length: TimeDelta) -> Option<&mut Waits> {
        let index = self.waits.iter().position(|waits| waits.cause == cause).unwrap_or_else(|| {
            self.waits.push(Waits {
                cause,
                name: None,
                count: 0,
                total: TimeDelta::ZERO,
                longest: TimeDelta::ZERO,
                longest_at: since,
                behind: Vec::new(),
                based_on_runs: 0,
            });
            self.waits.len() - 1
        });
        let waits = &mut self.waits[index];
        waits.count += 1;
        waits.total = TimeDelta::from_millis(waits.total.millis().saturating_add(length.millis()));
        if length <= waits.longest {
            return None;
        }
        (waits.longest, waits.longest_at) = (length, since);
        Some(waits)
    }
}

/// Returns whether a skip is what the job is meant to do, and so needs no attention.
pub fn is_routine(reason: Reason) -> bool {
    matches!(reason, Reason::Gate | Reason::NothingToCheck)
}
