//! Applies a job's overlap policy: decides whether a recurring slot runs while the job has other open runs.

use super::occurrence::{MOST_MADE_UP, Missed, Overlap, Policy};
use crate::domain::{
    base::id::RunId,
    run::{NewRun, Origin, Rank, end::Reason},
};

/// The limit on waiting runs with `overlap = "allow"`. Without it, a job that hangs would fill the queue ahead of all
/// other jobs.
const MOST_WAITING: usize = 10;

/// Another open run of the same job.
#[derive(Clone, Debug)]
pub struct Sibling {
    pub id: RunId,
    pub origin: Origin,
    pub rank: Rank,
    pub has_begun: bool,
    /// Whether the run is not yet allowed to start.
    pub is_delayed: bool,
}

#[derive(Debug, PartialEq)]
pub enum Placement {
    Skip(Reason),
    /// The slot runs, and the listed runs are ended to make way for it.
    Run(Vec<(RunId, Reason)>),
}

/// Decides whether `run` is skipped or admitted, given the job's other open runs.
pub fn place(run: &NewRun, policy: Policy, siblings: &[Sibling]) -> Placement {
    let (backlog, others): (Vec<_>, Vec<_>) = siblings.iter().partition(|other| other.rank == Rank::Backlog);
    if run.rank == Rank::Backlog {
        let is_full = backlog.iter().filter(|other| other.origin.is_timed()).count() as i64 >= MOST_MADE_UP;
        return if is_full { Placement::Skip(Reason::Missed) } else { Placement::Run(Vec::new()) };
    }
    // A slot that was queued before downtime, or is still in the boot delay, is superseded by the new one.
    let (stale, competing): (Vec<_>, Vec<_>) = others.into_iter().partition(|other| {
        let is_overtaken = policy.missed != Missed::All && (other.is_delayed || run.rank == Rank::Behind);
        other.origin.is_timed() && !other.has_begun && is_overtaken
    });
    let waiting = competing.iter().filter(|other| !other.has_begun).count();
    let ending = |others: &[&Sibling], why| others.iter().map(|other| (other.id.clone(), why)).collect::<Vec<_>>();
    match policy.overlap {
        Overlap::Skip if waiting > 0 && run.origin == Origin::Heartbeat => Placement::Skip(Reason::Busy),
        Overlap::Skip if !competing.is_empty() => Placement::Skip(Reason::Overlap),
        Overlap::Queue if waiting > 0 => Placement::Skip(Reason::Overlap),
        Overlap::Allow if waiting >= MOST_WAITING => Placement::Skip(Reason::Overlap),
        Overlap::Replace => {
            // A run that continues a lost run is never replaced, because a lost run can be resolved only once.
            let replaced: Vec<_> = competing.into_iter().filter(|other| other.origin != Origin::Resolve).collect();
            Placement::Run([ending(&stale, Reason::Missed), ending(&replaced, Reason::Overlap)].concat())
        }
        _ => Placement::Run(ending(&stale, Reason::Missed)),
    }
}
