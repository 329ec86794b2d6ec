//! Applies a job's overlap policy: decides whether a recurring slot runs while the job has other open runs.

use super::occurrence::{MAX_CATCH_UP_SLOTS, MissedPolicy, OverlapPolicy, SlotPolicy};
use crate::domain::{
    base::id::RunId,
    run::{NewRun, Origin, Rank, end::Reason},
};

/// The limit on waiting runs with `overlap = "allow"`. Without it, a job that hangs would fill the queue ahead of all
/// other jobs.
const MAX_WAITING: usize = 10;

/// Another open run of the same job.
#[derive(Clone, Debug)]
pub struct Sibling {
    pub id: RunId,
    pub origin: Origin,
    pub rank: Rank,
    pub has_started: bool,
    /// Whether the run is not yet allowed to start.
    pub is_delayed: bool,
}

#[derive(Debug, PartialEq)]
pub enum OverlapDecision {
    Skip(Reason),
    /// The slot runs, and the listed runs are ended to make way for it.
    Run(Vec<(RunId, Reason)>),
}

/// Decides whether `run` is skipped or admitted, given the job's other open runs.
pub fn decide_overlap(run: &NewRun, policy: SlotPolicy, siblings: &[Sibling]) -> OverlapDecision {
    let (backlog, others): (Vec<_>, Vec<_>) = siblings.iter().partition(|other| other.rank == Rank::Backlog);
    if run.rank == Rank::Backlog {
        let is_full = backlog.iter().filter(|other| other.origin.is_timed()).count() as i64 >= MAX_CATCH_UP_SLOTS;
        return if is_full { OverlapDecision::Skip(Reason::Missed) } else { OverlapDecision::Run(Vec::new()) };
    }
    // A slot that was queued before downtime, or is still in the boot delay, is superseded by the new one.
    let (stale, competing): (Vec<_>, Vec<_>) = others.into_iter().partition(|other| {
        let is_overtaken = policy.missed != MissedPolicy::All && (other.is_delayed || run.rank == Rank::Behind);
        other.origin.is_timed() && !other.has_started && is_overtaken
    });
    let waiting = competing.iter().filter(|other| !other.has_started).count();
    let run_end = |others: &[&Sibling], why| others.iter().map(|other| (other.id.clone(), why)).collect::<Vec<_>>();
    match policy.overlap {
        OverlapPolicy::Skip if waiting > 0 && run.origin == Origin::Heartbeat => OverlapDecision::Skip(Reason::Busy),
        OverlapPolicy::Skip if !competing.is_empty() => OverlapDecision::Skip(Reason::Overlap),
        OverlapPolicy::Queue if waiting > 0 => OverlapDecision::Skip(Reason::Overlap),
        OverlapPolicy::Allow if waiting >= MAX_WAITING => OverlapDecision::Skip(Reason::Overlap),
        OverlapPolicy::Replace => {
            // A run that continues a lost run is never replaced, because a lost run can be resolved only once.
            let replaced: Vec<_> = competing.into_iter().filter(|other| other.origin != Origin::Resolve).collect();
            OverlapDecision::Run([run_end(&stale, Reason::Missed), run_end(&replaced, Reason::Overlap)].concat())
        }
        _ => OverlapDecision::Run(run_end(&stale, Reason::Missed)),
    }
}
