//! Tracks a job's health: its consecutive failures, its backoff, and its consecutive skipped slots.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{SlotRange, TimeDelta, Timestamp},
    domain::{
        base::backoff::{self, RETRY_BACKOFF},
        run::{
            Origin, Status,
            end::{Reason, RunEnd},
        },
    },
};

/// By default, a job is disabled once its turns have failed this many times in a row over at least this long, because
/// each further try would cost money. A command costs nothing, so it keeps its schedule.
pub const DISABLE_TURNS_AFTER: (u32, TimeDelta) = (10, TimeDelta::hours(1));
const MAX_BACKOFF: TimeDelta = TimeDelta::minutes(60);
/// The backoff of a job that runs turns, after its first consecutive failure, its second, and so on.
const TURN_BACKOFF: [TimeDelta; 5] =
    [TimeDelta::seconds(30), TimeDelta::minutes(1), TimeDelta::minutes(5), TimeDelta::minutes(15), MAX_BACKOFF];
/// A job is reported once it has been skipped for at least this many slots and at least this long.
const SKIP_REPORT_THRESHOLD: (i64, TimeDelta) = (3, TimeDelta::hours(1));
/// The number of consecutive errors in computing a job's schedule at which Tend gives up on it.
const MAX_SCHEDULE_ERRORS: u32 = 3;
/// The delay before a schedule is computed again after an error. It gives a system upgrade time to put the time zone
/// files back.
pub const SCHEDULE_RETRY_AFTER: TimeDelta = TimeDelta::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Health {
    pub failures: u32,
    /// The number of those failures that were the job's own fault, and so count towards disabling it.
    pub strikes: u32,
    first_strike_at: Option<Timestamp>,
    /// Whether all the failures were in the gate. If so, the job has recovered as soon as the gate works again.
    only_gate_failed: bool,
    backoff_until: Option<Timestamp>,
    skipped_slots: i64,
    skipped_since: Option<Timestamp>,
    schedule_errors: u32,
    schedule_error_at: Option<Timestamp>,
}

/// The consequences that one failed run has for its job.
#[derive(Clone, Copy, Debug)]
pub struct Penalty {
    /// The delays after the first consecutive failure, the second, and so on. It is empty if the job never backs off.
    backoff: &'static [TimeDelta],
    /// Whether the failure counts towards disabling the job.
    is_strike: bool,
}

impl Penalty {
    /// Returns the penalty for a failed run. A manual run has none, because it is how a person tests a fix.
    pub fn of(origin: Origin, is_turn: bool) -> Option<Self> {
        let backoff: &[TimeDelta] = match origin {
            Origin::Manual => return None,
            _ if is_turn => &TURN_BACKOFF,
            // Without a backoff, the whole backlog would fail within moments while the command's target is down.
            origin if origin.is_event() => &RETRY_BACKOFF,
            _ => &[],
        };
        Some(Self { backoff, is_strike: !matches!(origin, Origin::Backfill | Origin::Resolve) })
    }
}

impl Health {
    /// Returns whether `run_end` shows that whatever was failing works again.
    pub fn is_recovered_by(&self, run_end: &RunEnd) -> bool {
        run_end.status == Status::Succeeded || self.only_gate_failed && run_end.reason == Some(Reason::Gate)
    }

    /// Returns the job's health after a run with this end.
    pub fn after_run(&self, run_end: &RunEnd, penalty: Option<Penalty>, now: Timestamp) -> Self {
        if self.is_recovered_by(run_end) {
            return Self::default();
        }
        if !matches!(run_end.status, Status::Failed | Status::TimedOut) {
            return self.clone();
        }
        let only_gate_failed =
            run_end.reason == Some(Reason::GateFailed) && (self.failures == 0 || self.only_gate_failed);
        let Some(Penalty { backoff, is_strike }) = penalty else {
            return Self { only_gate_failed, ..self.clone() };
        };
        let is_jobs_fault = !matches!(
            run_end.reason,
            Some(Reason::ProviderOutage | Reason::ServerDown | Reason::Tombstoned | Reason::Budget | Reason::Shortage)
        );
        let is_strike = is_strike && is_jobs_fault;
        Self {
            failures: self.failures.saturating_add(1),
            strikes: self.strikes.saturating_add(is_strike.into()),
            first_strike_at: self.first_strike_at.or(is_strike.then_some(now)),
            only_gate_failed,
            backoff_until: (!backoff.is_empty()).then(|| now + backoff::nth(backoff, self.failures as usize)),
            ..self.clone()
        }
    }

    /// Returns whether there have been at least `limit` strikes, and the first was at least `span` ago. A limit of 0 is
    /// never reached.
    pub fn should_disable(&self, limit: u32, span: TimeDelta, now: Timestamp) -> bool {
        let spanned = self.first_strike_at.map_or(TimeDelta::ZERO, |first| (now - first).abs());
        (1..=self.strikes).contains(&limit) && spanned >= span
    }

    pub fn end_backoff(&mut self) {
        self.backoff_until = None;
    }

    /// Returns the end of the current backoff, if there is one. An end that is much further away than the longest
    /// backoff is ignored, because it means that the clock was stepped back.
    pub fn backs_off_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.backoff_until.filter(|&until| now < until && until - now <= MAX_BACKOFF * 2)
    }

    pub fn record_skips(&mut self, reason: Reason, slots: SlotRange) {
        if !is_intended_skip(reason) {
            self.skipped_slots += slots.count;
            self.skipped_since = Some(self.skipped_since.map_or(slots.first, |since| since.min(slots.first)));
        }
    }

    pub fn reset_skips(&mut self) {
        (self.skipped_slots, self.skipped_since) = (0, None);
    }

    /// Returns the number of skipped slots and the time since the first, once both are large enough to report.
    pub fn long_skipped(&self, latest: Reason, now: Timestamp) -> Option<(i64, TimeDelta)> {
        let stretch = (self.skipped_slots, now - self.skipped_since?);
        (!is_intended_skip(latest) && stretch.0 >= SKIP_REPORT_THRESHOLD.0 && stretch.1 >= SKIP_REPORT_THRESHOLD.1)
            .then_some(stretch)
    }

    /// Records an error in computing the schedule, and returns whether the limit has been reached. Errors in quick
    /// succession count as one.
    pub fn record_schedule_error(&mut self, now: Timestamp) -> bool {
        if self.schedule_error_at.is_none_or(|last| (now - last).abs() >= SCHEDULE_RETRY_AFTER) {
            (self.schedule_errors, self.schedule_error_at) = (self.schedule_errors + 1, Some(now));
        }
        self.schedule_errors >= MAX_SCHEDULE_ERRORS
    }

    pub fn reset_schedule_errors(&mut self) {
        (self.schedule_errors, self.schedule_error_at) = (0, None);
    }
}

/// Returns whether the owner asked for this kind of skip, in which case it is not reported.
fn is_intended_skip(skip: Reason) -> bool {
    matches!(skip, Reason::OutsideHours | Reason::Paused)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

    fn after(reasons: &[Reason]) -> Health {
        let run_end =
            |reason| if reason == Reason::Gate { RunEnd::skipped(reason, None) } else { RunEnd::failed(reason, "") };
        let turn = Penalty::of(Origin::Schedule, true);
        reasons.iter().fold(Health::default(), |health, &reason| health.after_run(&run_end(reason), turn, NOW))
    }

    #[test]
    fn backoff_grows_to_an_hour_and_outages_are_no_strikes() {
        let waits =
            (1..=6).map(|count| after(&vec![Reason::ProviderOutage; count]).backs_off_until(NOW).unwrap() - NOW);
        assert_eq!(waits.map(|wait| wait.to_string()).collect::<Vec<_>>(), ["30s", "1m", "5m", "15m", "1h", "1h"]);
        assert_eq!(after(&[Reason::ModelError, Reason::ProviderOutage, Reason::EmptyAnswer]).strikes, 2);
        assert_eq!(after(&[Reason::Shortage, Reason::Budget]).strikes, 0);
        assert_eq!(after(&[Reason::ModelError]).backs_off_until(NOW - TimeDelta::days(400)), None);
    }

    #[test]
    fn what_three_failures_do_to_a_job_depends_on_what_began_its_runs() {
        // The columns are the origin, whether the runs are turns, the strikes, and the last backoff in seconds.
        for (origin, is_turn, strikes, backoff) in [
            (Origin::Schedule, false, 3, None),
            (Origin::Schedule, true, 3, Some(300)),
            (Origin::Hook, false, 3, Some(25)),
            (Origin::Hook, true, 3, Some(300)),
            (Origin::Backfill, true, 0, Some(300)),
            (Origin::Manual, true, 0, None),
        ] {
            let (failure, penalty) = (RunEnd::failed(Reason::ExitStatus, ""), Penalty::of(origin, is_turn));
            let health = (0..3).fold(Health::default(), |health, _| health.after_run(&failure, penalty, NOW));
            let until = backoff.map(|seconds| NOW + TimeDelta::seconds(seconds));
            assert_eq!((health.strikes, health.backs_off_until(NOW)), (strikes, until), "{origin} {is_turn}");
        }
    }

    #[test]
    fn ten_failed_turns_disable_a_job_only_if_they_span_an_hour() {
        let (limit, span) = DISABLE_TURNS_AFTER;
        for (strikes, minutes, is_out) in [(10, 60, true), (10, 59, false), (9, 600, false), (50, 60, true)] {
            let health = after(&vec![Reason::ModelError; strikes]);
            assert_eq!(health.should_disable(limit, span, NOW + TimeDelta::minutes(minutes)), is_out);
            assert!(!health.should_disable(0, TimeDelta::ZERO, NOW));
        }
    }

    #[test]
    fn a_gate_that_skips_mends_its_own_failures_but_not_the_payloads() {
        assert_eq!(after(&[Reason::GateFailed, Reason::GateFailed, Reason::Gate]), Health::default());
        assert_eq!(after(&[Reason::ExitStatus, Reason::GateFailed, Reason::Gate]).strikes, 2);
        let by_hand = Health::default().after_run(&RunEnd::failed(Reason::GateFailed, ""), None, NOW);
        assert!(by_hand.is_recovered_by(&RunEnd::skipped(Reason::Gate, None)));
    }

    #[test]
    fn skips_are_reported_after_three_slots_and_an_hour_unless_they_were_meant() {
        for (reason, count, minutes, is_reported) in [
            (Reason::Overlap, 3, 60, true),
            (Reason::Overlap, 2, 600, false),
            (Reason::Missed, 500, 59, false),
            (Reason::Paused, 500, 600, false),
            (Reason::OutsideHours, 500, 600, false),
        ] {
            let mut health = Health::default();
            health.record_skips(reason, SlotRange { count, ..SlotRange::one(NOW) });
            assert_eq!(
                health.long_skipped(Reason::Missed, NOW + TimeDelta::minutes(minutes)).is_some(),
                is_reported,
                "{reason} {count}"
            );
        }
    }
}
