//! The things that a rehearsal's runs compete for: a pool, a lock, or the lane of a session.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque},
};

use super::{RunRef, tally::WaitCause};
use crate::{
    calendar::Timestamp,
    domain::run::{Rank, plan::Pool, queue::order::LockPlace},
};

/// This many ended runs are remembered for each resource, to name the jobs behind a wait.
const REMEMBERED_HOLDS: usize = 64;
/// At most this many jobs are named as the cause of a wait.
const NAMED_HOLDERS: usize = 3;

/// The runs that hold a resource now, and those that held it last.
#[derive(Default)]
pub struct Holders {
    /// Each run, with its job and its start.
    pub current: Vec<(RunRef, usize, Timestamp)>,
    /// The job, the start and the end of each run.
    past: VecDeque<(usize, Timestamp, Timestamp)>,
}

impl Holders {
    /// Ends the hold of `run`, and returns the index that it had in `current`.
    pub fn release(&mut self, run: RunRef, now: Timestamp) -> Option<usize> {
        let index = self.current.iter().position(|&(holder, ..)| holder == run)?;
        let (_, job, since) = self.current.swap_remove(index);
        if now > since {
            if self.past.len() == REMEMBERED_HOLDS {
                self.past.pop_front();
            }
            self.past.push_back((job, since, now));
        }
        Some(index)
    }

    /// Returns the jobs that held the resource for the longest time between `since` and `now`.
    pub fn longest_between(&self, since: Timestamp, now: Timestamp) -> Vec<usize> {
        let mut millis = BTreeMap::<usize, i64>::new();
        let current = self.current.iter().map(|&(_, job, start)| (job, start, now));
        for (job, start, end) in self.past.iter().copied().chain(current) {
            if end > start.max(since) {
                *millis.entry(job).or_default() += (end - start.max(since)).millis();
            }
        }
        let mut jobs: Vec<_> = millis.into_iter().collect();
        jobs.sort_by_key(|&(_, millis)| Reverse(millis));
        jobs.into_iter().take(NAMED_HOLDERS).map(|(job, _)| job).collect()
    }
}

pub struct PoolQueue {
    pub pool: Pool,
    pub holders: Holders,
    /// The rank of each current holder, in the same order.
    pub ranks: Vec<Rank>,
    /// The runs that need only a place, in the order in which they are claimed.
    pub ready: BinaryHeap<Reverse<(u8, RunRef)>>,
    /// The runs that would overlap their own job, and wait for the pool to be less than half full.
    pub overlapping: Vec<RunRef>,
}

impl PoolQueue {
    pub fn new(pool: Pool) -> Self {
        let (holders, ranks, ready, overlapping) = Default::default();
        Self { pool, holders, ranks, ready, overlapping }
    }
}

/// A job's lock, or the lane of a session. One run holds it at a time, and it then goes to the first in line.
pub struct Lock {
    pub cause: WaitCause,
    pub name: String,
    pub holders: Holders,
    pub waiting: BTreeSet<(LockPlace, RunRef)>,
}

impl Lock {
    /// Returns the run that may take the lock now.
    pub fn next_holder(&self) -> Option<RunRef> {
        self.waiting.first().filter(|_| self.holders.current.is_empty()).map(|&(_, run)| run)
    }
}
