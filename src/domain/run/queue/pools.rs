//! Decides how the places in one gateway's pool are shared.

use crate::domain::run::{Rank, plan::Pool};

/// Limits how many runs that need no pool are claimed in one pass, to bound the transaction and the memory in use.
const MAX_UNPOOLED_PER_PASS: usize = 256;

/// Describes which runs may take a free place in a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolVacancy {
    pub lowest_rank: Rank,
    /// Whether a run may start while another run of its job is running.
    pub takes_overlaps: bool,
}

impl PoolVacancy {
    pub const OPEN_TO_ALL: Self = Self { lowest_rank: Rank::Backlog, takes_overlaps: true };
}

/// Counts the places of a pool that are in use, during one pass of claiming.
#[derive(Debug)]
pub struct PoolUsage {
    pool: Pool,
    size: usize,
    /// The places that were taken when the pass began.
    held: usize,
    claimed: usize,
    behind: usize,
}

impl PoolUsage {
    /// `running` has the rank of each run that holds a place.
    pub fn new(pool: Pool, size: usize, running: &[Rank]) -> Self {
        let behind = running.iter().filter(|&&rank| rank >= Rank::Behind).count();
        Self { pool, size, held: running.len(), claimed: 0, behind }
    }

    /// Returns which runs may take the next place, or `None` if no place is free. Runs that are behind take at most
    /// half of the pool, so that catching up cannot delay the runs that are on time.
    pub fn vacancy(&self) -> Option<PoolVacancy> {
        if self.pool == Pool::None {
            return (self.claimed < MAX_UNPOOLED_PER_PASS).then_some(PoolVacancy::OPEN_TO_ALL);
        }
        (self.taken() < self.size).then(|| PoolVacancy {
            lowest_rank: if self.behind < self.half() { Rank::Backlog } else { Rank::OnTime },
            takes_overlaps: self.has_room_for_overlap(),
        })
    }

    /// Counts a run that was picked for a place. If the run was ended instead of started, it takes no place, but still
    /// counts towards the share of runs that are behind until the next pass.
    pub fn record_claim(&mut self, rank: Rank, has_started: bool) {
        self.behind += usize::from(rank >= Rank::Behind);
        self.claimed += usize::from(has_started);
    }

    /// Returns whether the pool is full enough that some rule could deny a run a place. The strictest rule applies once
    /// half of the pool is in use.
    pub fn is_crowded(&self) -> bool {
        self.taken() >= self.half()
    }

    /// Runs that overlap their own job start only while the pool is less than half full, so a job that hangs at every
    /// slot leaves the other half to other jobs.
    fn has_room_for_overlap(&self) -> bool {
        self.taken() < self.size.div_ceil(2)
    }

    fn taken(&self) -> usize {
        self.held + self.claimed
    }

    fn half(&self) -> usize {
        (self.size / 2).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts runs of `rank` for as long as the vacancy is `acceptable`, and returns how many started.
    fn fill(usage: &mut PoolUsage, rank: Rank, acceptable: impl Fn(PoolVacancy) -> bool) -> usize {
        let mut started = 0;
        while usage.vacancy().is_some_and(|vacancy| rank <= vacancy.lowest_rank && acceptable(vacancy)) {
            usage.record_claim(rank, true);
            started += 1;
        }
        started
    }

    #[test]
    fn a_pool_fills_its_free_places_but_gives_only_half_to_runs_that_are_behind() {
        use Rank::*;
        for (pool, size, running, rank, expected) in [
            (Pool::Turns, 4, &[][..], OnTime, 4),
            (Pool::Turns, 4, &[Tick, Behind, Backlog], OnTime, 1),
            (Pool::Turns, 2, &[OnTime, OnTime, OnTime], Tick, 0),
            (Pool::Commands, 1, &[], Behind, 1),
            (Pool::Commands, 5, &[], Behind, 2),
            (Pool::Commands, 8, &[OnTime], Backlog, 4),
            (Pool::Commands, 8, &[Behind, Backlog, Backlog], Behind, 1),
            (Pool::Commands, 4, &[OnTime, OnTime, OnTime], Behind, 1),
            (Pool::Commands, 8, &[], Held, 0),
            (Pool::None, 1, &[Behind, Behind], Backlog, 256),
        ] {
            let started = fill(&mut PoolUsage::new(pool, size, running), rank, |_| true);
            assert_eq!(started, expected, "{rank:?} in {size} places of {pool}, beside {running:?}");
        }
    }

    #[test]
    fn overlapping_runs_take_half_of_a_pool_and_never_its_last_place() {
        for (pool_size, places) in [(1, 1), (2, 1), (3, 2), (8, 4), (9, 5)] {
            let mut usage = PoolUsage::new(Pool::Commands, pool_size, &[]);
            assert!(!usage.is_crowded());
            let taken = fill(&mut usage, Rank::OnTime, |vacancy| vacancy.takes_overlaps);
            assert_eq!(taken, places, "in a pool of {pool_size}");
            assert!(usage.is_crowded());
        }
    }

    #[test]
    fn a_run_that_was_ended_instead_of_started_leaves_its_place_free() {
        for (has_started, expected) in [(true, None), (false, Some(PoolVacancy::OPEN_TO_ALL))] {
            let mut usage = PoolUsage::new(Pool::Turns, 1, &[]);
            usage.record_claim(Rank::OnTime, has_started);
            assert_eq!(usage.vacancy(), expected);
        }
    }
}
