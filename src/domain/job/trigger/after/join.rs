//! Decides when a job that follows others has all that it waits for.
//!
//! A join does not fire while one of its jobs is at work again, because that job may be rewriting the files that the
//! join reads. It waits for at most one further end of each, so jobs that are never idle together cannot starve it.

use super::UpstreamEnd;

/// What a join knows about one of the jobs that it follows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upstream {
    pub has_counted_end: bool,
    /// Whether the job has a run that has not ended.
    pub is_busy: bool,
    /// Whether the job has ended again since the join had an end of each of its jobs.
    pub was_awaited: bool,
}

impl Upstream {
    pub fn keeps_join_waiting(self) -> bool {
        !self.has_counted_end || self.is_busy && !self.was_awaited
    }
}

/// Records an end of the job at `index`, and returns whether the join fires now.
pub fn record_end(upstreams: &mut [Upstream], index: usize, end: UpstreamEnd) -> bool {
    let was_complete = upstreams.iter().all(|upstream| upstream.has_counted_end);
    upstreams[index].was_awaited = was_complete;
    upstreams[index].is_busy = false;
    match end {
        UpstreamEnd::Counts => upstreams[index].has_counted_end = true,
        UpstreamEnd::Revokes => {
            upstreams[index].has_counted_end = false;
            upstreams.iter_mut().for_each(|upstream| upstream.was_awaited = false);
        }
        UpstreamEnd::Ignored => {}
    }
    is_ready(upstreams)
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
                record_end(&mut upstreams, index, end)
            });
            assert_eq!(firing, Some(ends.len() - 1), "{ends:?}");
        }
    }

    #[test]
    fn a_job_that_follows_one_other_fires_at_each_end_that_counts() {
        for (end, fires) in [(Counts, true), (Revokes, false), (Ignored, false)] {
            assert_eq!(record_end(&mut [Upstream { is_busy: true, ..Upstream::default() }], 0, end), fires);
        }
    }
}
