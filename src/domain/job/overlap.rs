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
    /// Whether the run waits for a person's approval or answer.
    pub awaits_person: bool,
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
        // One slot waits behind a run that waits for a person. A daily job whose request nobody answers would
        // otherwise lose its next slot too, which comes just before the request expires.
        OverlapPolicy::Skip if competing.iter().any(|other| !other.awaits_person) => {
            OverlapDecision::Skip(Reason::Overlap)
        }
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

#[cfg(test)]
mod tests {
    use OverlapPolicy::{Allow, Queue, Replace, Skip};
    use Reason::{Busy, Missed, Overlap};

    use super::*;
    use crate::domain::job::fixtures::say_plan;

    fn waiting() -> Sibling {
        let (origin, rank) = (Origin::Schedule, Rank::OnTime);
        Sibling { id: RunId::random(), origin, rank, has_started: false, is_delayed: false, awaits_person: false }
    }

    fn running() -> Sibling {
        Sibling { has_started: true, ..waiting() }
    }

    /// Returns the reason why the slot is skipped, or else the index of each sibling that it ends, with the reason.
    fn decide(
        origin: Origin,
        rank: Rank,
        policy: SlotPolicy,
        siblings: &[Sibling],
    ) -> Result<Vec<(usize, Reason)>, Reason> {
        let index = |id| siblings.iter().position(|sibling| sibling.id == id).unwrap();
        match decide_overlap(&NewRun { rank, ..NewRun::new(origin, say_plan()) }, policy, siblings) {
            OverlapDecision::Skip(reason) => Err(reason),
            OverlapDecision::Run(ended) => Ok(ended.into_iter().map(|(id, reason)| (index(id), reason)).collect()),
        }
    }

    #[test]
    fn the_overlap_policy_decides_how_many_runs_may_be_open() {
        for (overlap, siblings, expected) in [
            (Skip, vec![], Ok(vec![])),
            (Skip, vec![running()], Err(Overlap)),
            (Skip, vec![waiting()], Err(Overlap)),
            (Skip, vec![Sibling { rank: Rank::Backlog, ..running() }], Ok(vec![])),
            (Skip, vec![Sibling { awaits_person: true, ..running() }], Ok(vec![])),
            (Skip, vec![Sibling { awaits_person: true, ..running() }, waiting()], Err(Overlap)),
            (Queue, vec![running()], Ok(vec![])),
            (Queue, vec![running(), waiting()], Err(Overlap)),
            (Allow, vec![running(); 50], Ok(vec![])),
            (Allow, vec![waiting(); 9], Ok(vec![])),
            (Allow, vec![waiting(); 10], Err(Overlap)),
            (Replace, vec![running(), waiting()], Ok(vec![(0, Overlap), (1, Overlap)])),
            (Replace, vec![Sibling { origin: Origin::Resolve, ..running() }], Ok(vec![])),
        ] {
            let policy = SlotPolicy { overlap, ..SlotPolicy::default() };
            assert_eq!(decide(Origin::Schedule, Rank::OnTime, policy, &siblings), expected, "{overlap} {siblings:?}");
        }
    }

    #[test]
    fn a_slot_supersedes_one_that_is_left_from_before_downtime_unless_all_are_made_up() {
        let delayed = || Sibling { is_delayed: true, ..waiting() };
        for (rank, missed, sibling, expected) in [
            (Rank::OnTime, MissedPolicy::Latest, delayed(), Ok(vec![(0, Missed)])),
            (Rank::Behind, MissedPolicy::Latest, waiting(), Ok(vec![(0, Missed)])),
            (Rank::OnTime, MissedPolicy::All, delayed(), Err(Overlap)),
            (Rank::Behind, MissedPolicy::Latest, Sibling { has_started: true, ..delayed() }, Err(Overlap)),
            (Rank::Behind, MissedPolicy::Latest, Sibling { origin: Origin::Manual, ..waiting() }, Err(Overlap)),
        ] {
            let (policy, siblings) = (SlotPolicy { missed, ..SlotPolicy::default() }, [sibling]);
            assert_eq!(decide(Origin::Schedule, rank, policy, &siblings), expected, "{rank:?} {missed} {siblings:?}");
        }
    }

    #[test]
    fn a_heartbeat_whose_last_tick_still_waits_is_skipped_as_busy() {
        for (sibling, expected) in [(waiting(), Busy), (running(), Overlap)] {
            let tick = Sibling { origin: Origin::Heartbeat, rank: Rank::Tick, ..sibling };
            assert_eq!(decide(Origin::Heartbeat, Rank::Tick, SlotPolicy::default(), &[tick]), Err(expected));
        }
    }

    #[test]
    fn at_most_a_hundred_missed_slots_wait_and_backfills_do_not_count() {
        for (origin, count, expected) in [
            (Origin::Schedule, 99, Ok(vec![])),
            (Origin::Schedule, 100, Err(Missed)),
            (Origin::Backfill, 100, Ok(vec![])),
        ] {
            let mut siblings = vec![Sibling { origin, rank: Rank::Backlog, ..waiting() }; count];
            siblings.push(running());
            assert_eq!(
                decide(Origin::Schedule, Rank::Backlog, SlotPolicy::default(), &siblings),
                expected,
                "{origin} {count}"
            );
        }
    }
}
