//! Where a recurring slot stands among its job's open runs.

use super::{
    ending::Reason,
    id::RunId,
    occurrence::{MOST_MADE_UP, Missed, Overlap, Policy},
    run::{NewRun, Origin, Rank},
};

/// With `overlap = "allow"`, a job that hangs would otherwise fill the queue ahead of all others.
const MOST_WAITING: usize = 10;

/// Another open run of the same job.
#[derive(Clone, Debug)]
pub struct Sibling {
    pub id: RunId,
    pub origin: Origin,
    pub rank: Rank,
    pub has_begun: bool,
    /// It may not start yet.
    pub is_delayed: bool,
}

#[derive(Debug, PartialEq)]
pub enum Placement {
    Skip(Reason),
    /// It runs, and these others end for it.
    Run(Vec<(RunId, Reason)>),
}

pub fn place(run: &NewRun, policy: Policy, siblings: &[Sibling]) -> Placement {
    let (backlog, others): (Vec<_>, Vec<_>) = siblings.iter().partition(|other| other.rank == Rank::Backlog);
    if run.rank == Rank::Backlog {
        let is_full = backlog.iter().filter(|other| other.origin.is_timed()).count() as i64 >= MOST_MADE_UP;
        return if is_full { Placement::Skip(Reason::Missed) } else { Placement::Run(Vec::new()) };
    }
    // A slot that has waited since before an absence, or is waiting out the boot delay, is no longer the latest.
    let (stale, rivals): (Vec<_>, Vec<_>) = others.into_iter().partition(|other| {
        let is_overtaken = policy.missed != Missed::All && (other.is_delayed || run.rank == Rank::Behind);
        other.origin.is_timed() && !other.has_begun && is_overtaken
    });
    let waiting = rivals.iter().filter(|other| !other.has_begun).count();
    let ending = |others: &[&Sibling], why| others.iter().map(|other| (other.id.clone(), why)).collect::<Vec<_>>();
    match policy.overlap {
        Overlap::Skip if waiting > 0 && run.origin == Origin::Heartbeat => Placement::Skip(Reason::Busy),
        Overlap::Skip if !rivals.is_empty() => Placement::Skip(Reason::Overlap),
        Overlap::Queue if waiting > 0 => Placement::Skip(Reason::Overlap),
        Overlap::Allow if waiting >= MOST_WAITING => Placement::Skip(Reason::Overlap),
        Overlap::Replace => {
            // A lost run is resolved only once, so what goes on from it could not be had again.
            let replaced: Vec<_> = rivals.into_iter().filter(|other| other.origin != Origin::Resolve).collect();
            Placement::Run([ending(&stale, Reason::Missed), ending(&replaced, Reason::Overlap)].concat())
        }
        _ => Placement::Run(ending(&stale, Reason::Missed)),
    }
}
