//! States which ended runs may be pruned. The store selects them in SQL, with the view `prunable_runs`, and one of its
//! tests checks that it selects exactly these.

use super::retention::Retention;
use crate::{
    calendar::Timestamp,
    domain::{
        message::outbox::MessageStatus,
        run::{Status, end::Reason, handover::Handover},
    },
};

/// The facts about an ended run that decide how long it is kept.
#[derive(Clone, Copy, Debug)]
pub struct EndedRun {
    pub status: Status,
    pub reason: Option<Reason>,
    pub ended_at: Timestamp,
    /// Whether a person has resolved the run after it was lost.
    pub is_resolved: bool,
    pub handover: Option<Handover>,
    /// The status of the message that carries the run's result. A notice about the run does not count.
    pub delivery: Option<MessageStatus>,
    /// Whether the run's goal, or the goal of its session, is still open.
    pub has_open_goal: bool,
    /// What the run's job has recorded since, or `None` if the run has no job or the job no longer exists.
    pub later: Option<LaterRuns>,
}

/// The numbers of a job's ended runs that are newer than a given one.
#[derive(Clone, Copy, Debug)]
pub struct LaterRuns {
    /// The runs that were not skipped.
    pub runs: usize,
    pub skips: usize,
}

impl EndedRun {
    /// Returns a run that has no job and needs nobody's attention.
    pub fn new(status: Status, ended_at: Timestamp) -> Self {
        Self {
            status,
            reason: None,
            ended_at,
            is_resolved: false,
            handover: None,
            delivery: None,
            has_open_goal: false,
            later: None,
        }
    }

    pub fn may_be_pruned(&self, limits: Retention, now: Timestamp) -> bool {
        // A blocked goal would continue by itself once the run that blocks it was gone.
        let blocks_goal = self.is_lost_and_unresolved() && self.has_open_goal;
        if blocks_goal || self.is_among_latest(limits.latest_runs) {
            return false;
        }
        let age = now - self.ended_at;
        if self.needs_attention() {
            return age > limits.long_age();
        }
        let max_age = if self.status == Status::Lost { limits.lost_run_age } else { limits.run_age };
        self.is_surplus(limits.max_runs) || age > max_age
    }

    fn is_lost_and_unresolved(&self) -> bool {
        self.status == Status::Lost && !self.is_resolved
    }

    fn needs_attention(&self) -> bool {
        self.is_lost_and_unresolved() && self.reason == Some(Reason::UncertainEffect)
            || matches!(self.handover, Some(Handover::Queued | Handover::Blocked))
            || !matches!(self.delivery, None | Some(MessageStatus::Delivered | MessageStatus::Dismissed))
    }

    /// Returns whether this is one of its job's latest `count` runs, or one of the latest `count` skips among them.
    fn is_among_latest(&self, count: usize) -> bool {
        self.later.is_some_and(|later| later.runs < count && (later.skips < count || self.status != Status::Skipped))
    }

    /// Returns whether the job already has its limit of newer runs. Skips and other runs are counted separately.
    fn is_surplus(&self, max_runs: usize) -> bool {
        let same_kind = |later: LaterRuns| if self.status == Status::Skipped { later.skips } else { later.runs };
        self.later.is_some_and(|later| same_kind(later) >= max_runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{calendar::TimeDelta, domain::gateway::retention::RetentionConfig};

    const ENDED_AT: Timestamp = Timestamp::from_seconds(1_800_000_000);

    #[test]
    fn a_run_is_kept_for_as_long_as_the_ledgers_documentation_says() {
        let [done, skip, lost] =
            [Status::Succeeded, Status::Skipped, Status::Lost].map(|status| EndedRun::new(status, ENDED_AT));
        let uncertain = EndedRun { reason: Some(Reason::UncertainEffect), ..lost };
        let followed = |run, runs, skips| EndedRun { later: Some(LaterRuns { runs, skips }), ..run };
        // The second column is the number of days for which the run is kept. `None` means for ever.
        for (run, days) in [
            (done, Some(7)),
            (skip, Some(7)),
            (lost, Some(1)),
            (uncertain, Some(30)),
            (EndedRun { is_resolved: true, ..uncertain }, Some(1)),
            (EndedRun { handover: Some(Handover::Queued), ..done }, Some(30)),
            (EndedRun { handover: Some(Handover::Blocked), ..lost }, Some(30)),
            (EndedRun { handover: Some(Handover::Taken), ..done }, Some(7)),
            (EndedRun { delivery: Some(MessageStatus::Failed), ..done }, Some(30)),
            (EndedRun { delivery: Some(MessageStatus::Delivered), ..done }, Some(7)),
            (EndedRun { delivery: Some(MessageStatus::Dismissed), ..done }, Some(7)),
            (EndedRun { has_open_goal: true, ..done }, Some(7)),
            (EndedRun { has_open_goal: true, ..lost }, None),
            (EndedRun { has_open_goal: true, is_resolved: true, ..lost }, Some(1)),
            (followed(done, 0, 0), None),
            (followed(done, 29, 5000), None),
            (followed(done, 30, 0), Some(7)),
            (followed(lost, 29, 0), None),
            (followed(skip, 29, 29), None),
            (followed(skip, 0, 30), Some(7)),
            (followed(skip, 30, 0), Some(7)),
            (followed(done, 1999, 5000), Some(7)),
            (followed(done, 2000, 0), Some(0)),
            (followed(skip, 5000, 1999), Some(7)),
            (followed(skip, 0, 2000), Some(0)),
            (followed(uncertain, 2000, 0), Some(30)),
        ] {
            assert_eq!(days_kept(run, RetentionConfig::default()), days, "{run:?}");
        }
        for run in [done, skip, lost, uncertain, followed(done, 90 * 24 * 60, 0)] {
            assert_eq!(days_kept(run, RetentionConfig { days: Some(90), ..Default::default() }), Some(90), "{run:?}");
        }
    }

    fn days_kept(run: EndedRun, config: RetentionConfig) -> Option<i64> {
        let just_after = |day| ENDED_AT + TimeDelta::days(day) + TimeDelta::from_millis(1);
        (0..1000).find(|&day| run.may_be_pruned(config.limits(), just_after(day)))
    }
}
