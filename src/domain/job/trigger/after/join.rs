//! Decides when a job that follows others has all that it waits for.
//!
//! A join does not fire while one of its jobs is at work again, because that job may be rewriting the files that the
//! join reads. It waits for at most one further end of each, so jobs that are never idle together cannot starve it.
//!
//! Jobs that run at the same pace form **rounds**, such as one dump at 01:00 and another at 01:30. After a failure or
//! an extra run, each end of the first would be paired with the second's end from the round before, and that would
//! never correct itself. So a join also waits, once, for the rest of a round.

use std::cmp::Reverse;

use super::UpstreamEnd;
use crate::calendar::Timestamp;

/// What a join knows about one of the jobs that it follows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upstream {
    pub has_counted_end: bool,
    /// Whether the job has a run that has not ended.
    pub is_busy: bool,
    /// Whether the job's run of the current round is still to come.
    pub is_expected: bool,
    /// Whether the job has ended again since the join had an end of each of its jobs.
    pub was_awaited: bool,
}

impl Upstream {
    pub fn keeps_join_waiting(self) -> bool {
        !self.has_counted_end || (self.is_busy || self.is_expected) && !self.was_awaited
    }
}

/// Records an end of the job at `index`.
pub fn record_end(upstreams: &mut [Upstream], index: usize, end: UpstreamEnd) {
    let was_complete = upstreams.iter().all(|upstream| upstream.has_counted_end);
    upstreams[index].was_awaited = was_complete;
    upstreams[index].is_busy = false;
    upstreams[index].is_expected = false;
    match end {
        UpstreamEnd::Counts => upstreams[index].has_counted_end = true,
        UpstreamEnd::Revokes => {
            upstreams[index].has_counted_end = false;
            for upstream in upstreams.iter_mut() {
                (upstream.is_expected, upstream.was_awaited) = (false, false);
            }
        }
        UpstreamEnd::Ignored => {}
    }
}

/// Returns whether the end that was just recorded for the job at `index` is the last one that the join lacked.
pub fn is_completed_by(upstreams: &[Upstream], index: usize) -> bool {
    upstreams.len() > 1 && !upstreams[index].was_awaited && upstreams.iter().all(|upstream| upstream.has_counted_end)
}

/// Makes the join wait for the jobs that are still to run in the round of `slot`, whose run by the job at `index` has
/// completed the join. `next_slots` has the next two slots of each job.
///
/// A job keeps pace with that job if it has exactly one slot before that job's next. A round ends where the slots of
/// such jobs have their longest gap.
pub fn expect_rest_of_round(upstreams: &mut [Upstream], index: usize, slot: Timestamp, next_slots: &[Vec<Timestamp>]) {
    let Some(&own_next) = next_slots[index].first() else { return };
    let slot_in_pace = |slots: &[Timestamp]| match *slots {
        [next, second] if next < own_next && own_next <= second => Some(next),
        _ => None,
    };
    let mut cycle: Vec<_> = next_slots.iter().filter_map(|slots| slot_in_pace(slots)).chain([slot, own_next]).collect();
    cycle.sort_unstable();
    let longest_gap = cycle.windows(2).min_by_key(|pair| Reverse(pair[1] - pair[0]));
    let round_end = longest_gap.map_or(slot, |pair| pair[0]);
    for (upstream, slots) in upstreams.iter_mut().zip(next_slots) {
        upstream.is_expected = slot_in_pace(slots).is_some_and(|next| next <= round_end);
    }
}

pub fn is_ready(upstreams: &[Upstream]) -> bool {
    !upstreams.is_empty() && !upstreams.iter().any(|upstream| upstream.keeps_join_waiting())
}

#[cfg(test)]
mod tests {
    use super::{UpstreamEnd::*, *};

    #[test]
    fn a_join_waits_for_a_job_that_is_at_work_again_but_only_once() {
        // Each end is the index of its job, how it ended, and whether the other job is busy. Only the last one fires.
        for ends in [
            &[(0, Counts, false), (1, Counts, false)][..],
            &[(0, Counts, true), (0, Counts, true), (1, Counts, false)],
            &[(0, Counts, false), (1, Counts, true), (0, Counts, false)],
            &[(0, Counts, false), (1, Counts, true), (0, Ignored, false)],
            &[(0, Counts, false), (1, Counts, true), (1, Counts, true), (0, Counts, true)],
            &[(0, Counts, true), (1, Counts, true), (0, Counts, true), (1, Counts, true)],
            &[(0, Counts, false), (1, Counts, true), (0, Revokes, false), (0, Counts, true), (1, Counts, false)],
        ] {
            let mut upstreams = [Upstream::default(); 2];
            let firing = ends.iter().position(|&(index, end, is_other_busy)| {
                upstreams[1 - index].is_busy = is_other_busy;
                record_end(&mut upstreams, index, end);
                is_ready(&upstreams)
            });
            assert_eq!(firing, Some(ends.len() - 1), "{ends:?}");
        }
    }

    #[test]
    fn a_job_that_follows_one_other_fires_at_each_end_that_counts() {
        for (end, fires) in [(Counts, true), (Revokes, false), (Ignored, false)] {
            let mut only = [Upstream { is_busy: true, ..Upstream::default() }];
            record_end(&mut only, 0, end);
            assert_eq!(is_ready(&only), fires);
        }
    }

    /// Plays four days of jobs that end at once, and returns the hours at which the join fires. Each job is its first
    /// hour, its period in hours, and whether the join already has an end of it.
    fn hours_of_firings(jobs: &[(i64, i64, bool)]) -> Vec<i64> {
        let at = |hour: i64| Timestamp::from_seconds(hour * 3600);
        let mut upstreams: Vec<_> =
            jobs.iter().map(|&(_, _, has_counted_end)| Upstream { has_counted_end, ..Upstream::default() }).collect();
        let mut cursors: Vec<_> = jobs.iter().map(|&(first, ..)| first).collect();
        let mut firings = Vec::new();
        while let Some((hour, index)) = cursors.iter().copied().zip(0..).min().filter(|&(hour, _)| hour < 96) {
            cursors[index] += jobs[index].1;
            record_end(&mut upstreams, index, Counts);
            if is_completed_by(&upstreams, index) {
                let next_two = |(&next, job): (&i64, &(i64, i64, bool))| vec![at(next), at(next + job.1)];
                let next_slots: Vec<_> = cursors.iter().zip(jobs).map(next_two).collect();
                expect_rest_of_round(&mut upstreams, index, at(hour), &next_slots);
            }
            if is_ready(&upstreams) {
                firings.push(hour);
                upstreams.fill(Upstream::default());
            }
        }
        firings
    }

    #[test]
    fn a_join_fires_at_the_end_of_each_round_whatever_ends_it_began_with() {
        for (jobs, expected) in [
            (&[(1, 24, false), (2, 24, false)][..], &[2, 26, 50, 74][..]),
            (&[(1, 24, false), (2, 24, true)], &[2, 26, 50, 74]),
            (&[(1, 24, true), (2, 24, false)], &[2, 26, 50, 74]),
            // The jobs were added between their slots.
            (&[(25, 24, false), (2, 24, false)], &[26, 50, 74]),
            (&[(1, 24, false), (1, 24, true)], &[1, 25, 49, 73]),
            (&[(1, 24, false), (2, 24, true), (5, 24, true)], &[5, 29, 53, 77]),
            // Slots that are evenly spread form no rounds, and neither do those of jobs with different paces.
            (&[(0, 24, false), (8, 24, true), (16, 24, true)], &[0, 24, 48, 72]),
            (&[(5, 24, false), (0, 6, false)], &[5, 29, 53, 77]),
            (&[(1, 24, false), (30, 48, false)], &[30, 78]),
        ] {
            assert_eq!(hours_of_firings(jobs), expected, "{jobs:?}");
        }
    }

    #[test]
    fn waiting_for_a_round_never_starves_a_join() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let jobs: Vec<_> =
                (0..random.usize(2..6)).map(|_| (random.i64(0..8), random.i64(6..=8), random.bool())).collect();
            let hours: Vec<_> = [0].into_iter().chain(hours_of_firings(&jobs)).chain([96]).collect();
            assert!(hours.windows(2).all(|pair| pair[1] - pair[0] <= 16), "{jobs:?}: {hours:?}");
        }
    }
}
