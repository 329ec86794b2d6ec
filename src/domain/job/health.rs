//! Tracks a job's health: its consecutive failures, its backoff, and its consecutive skipped slots.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{Moment, Slots, Span},
    domain::{
        base::backoff::{self, RETRIES},
        run::{
            Origin, Status,
            end::{Ending, Reason},
        },
    },
};

/// By default, a job is disabled once its turns have failed this many times in a row over at least this long, because
/// each further try would cost money. A command costs nothing, so it keeps its schedule.
pub const DISABLE_TURNS_AFTER: (u32, Span) = (10, Span::hours(1));
const LONGEST_BACKOFF: Span = Span::minutes(60);
/// The backoff of a job that runs turns, after its first consecutive failure, its second, and so on.
const TURN_BACKOFF: [Span; 5] =
    [Span::seconds(30), Span::minutes(1), Span::minutes(5), Span::minutes(15), LONGEST_BACKOFF];
/// A job is reported once it has been skipped for at least this many slots and at least this long.
const SKIPS_REPORTED: (i64, Span) = (3, Span::hours(1));
/// The number of consecutive errors in computing a job's schedule at which Tend gives up on it.
const SCHEDULE_ERRORS_ALLOWED: u32 = 3;
/// The delay before a schedule is computed again after an error. It gives a system upgrade time to put the time zone
/// files back.
pub const SCHEDULE_RETRY_AFTER: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Health {
    pub failures: u32,
    /// The number of those failures that were the job's own fault, and so count towards disabling it.
    pub strikes: u32,
    first_strike_at: Option<Moment>,
    /// Whether all the failures were in the gate. If so, the job has recovered as soon as the gate works again.
    only_gate_failed: bool,
    backoff_until: Option<Moment>,
    skipped_slots: i64,
    skipped_since: Option<Moment>,
    schedule_errors: u32,
    schedule_error_at: Option<Moment>,
}

/// The consequences that one failed run has for its job.
#[derive(Clone, Copy, Debug)]
pub struct Penalty {
    /// The delays after the first consecutive failure, the second, and so on. It is empty if the job never backs off.
    backoff: &'static [Span],
    /// Whether the failure counts towards disabling the job.
    is_a_strike: bool,
}

impl Penalty {
    /// Returns the penalty for a failed run. A manual run has none, because it is how a person tests a fix.
    pub fn of(origin: Origin, is_a_turn: bool) -> Option<Self> {
        let backoff: &[Span] = match origin {
            Origin::Manual => return None,
            _ if is_a_turn => &TURN_BACKOFF,
            // Without a backoff, the whole backlog would fail within moments while the command's target is down.
            origin if origin.is_an_event() => &RETRIES,
            _ => &[],
        };
        Some(Self { backoff, is_a_strike: !matches!(origin, Origin::Backfill | Origin::Resolve) })
    }
}

impl Health {
    /// Returns whether `ending` shows that whatever was failing works again.
    pub fn is_mended_by(&self, ending: &Ending) -> bool {
        ending.status == Status::Succeeded || self.only_gate_failed && ending.reason == Some(Reason::Gate)
    }

    /// Returns the job's health after a run with this end.
    pub fn after(&self, ending: &Ending, penalty: Option<Penalty>, now: Moment) -> Self {
        if self.is_mended_by(ending) {
            return Self::default();
        }
        let has_failed = matches!(ending.status, Status::Failed | Status::TimedOut);
        let Some(Penalty { backoff, is_a_strike }) = penalty.filter(|_| has_failed) else { return self.clone() };
        let is_jobs_fault = !matches!(
            ending.reason,
            Some(Reason::ProviderOutage | Reason::Tombstoned | Reason::Budget | Reason::Shortage)
        );
        let is_a_strike = is_a_strike && is_jobs_fault;
        Self {
            failures: self.failures.saturating_add(1),
            strikes: self.strikes.saturating_add(is_a_strike.into()),
            first_strike_at: self.first_strike_at.or(is_a_strike.then_some(now)),
            only_gate_failed: ending.reason == Some(Reason::GateFailed)
                && (self.failures == 0 || self.only_gate_failed),
            backoff_until: (!backoff.is_empty()).then(|| now + backoff::nth(backoff, self.failures as usize)),
            ..self.clone()
        }
    }

    /// Returns whether there have been at least `limit` strikes, and the first was at least `span` ago. A limit of 0 is
    /// never reached.
    pub fn has_struck_out(&self, limit: u32, span: Span, now: Moment) -> bool {
        let spanned = self.first_strike_at.map_or(Span::ZERO, |first| (now - first).abs());
        (1..=self.strikes).contains(&limit) && spanned >= span
    }

    pub fn end_backoff(&mut self) {
        self.backoff_until = None;
    }

    /// Returns the end of the current backoff, if there is one. An end that is much further away than the longest
    /// backoff is ignored, because it means that the clock was stepped back.
    pub fn backs_off_until(&self, now: Moment) -> Option<Moment> {
        self.backoff_until.filter(|&until| now < until && until - now <= LONGEST_BACKOFF * 2)
    }

    pub fn note_skips(&mut self, reason: Reason, slots: Slots) {
        if !is_meant(reason) {
            self.skipped_slots += slots.count;
            self.skipped_since = Some(self.skipped_since.map_or(slots.first, |since| since.min(slots.first)));
        }
    }

    pub fn note_run(&mut self) {
        (self.skipped_slots, self.skipped_since) = (0, None);
    }

    /// Returns the number of skipped slots and the time since the first, once both are large enough to report.
    pub fn long_skipped(&self, latest: Reason, now: Moment) -> Option<(i64, Span)> {
        let stretch = (self.skipped_slots, now - self.skipped_since?);
        (!is_meant(latest) && stretch.0 >= SKIPS_REPORTED.0 && stretch.1 >= SKIPS_REPORTED.1).then_some(stretch)
    }

    /// Records an error in computing the schedule, and returns whether the limit has been reached. Errors in quick
    /// succession count as one.
    pub fn note_schedule_error(&mut self, now: Moment) -> bool {
        if self.schedule_error_at.is_none_or(|last| (now - last).abs() >= SCHEDULE_RETRY_AFTER) {
            (self.schedule_errors, self.schedule_error_at) = (self.schedule_errors + 1, Some(now));
        }
        self.schedule_errors >= SCHEDULE_ERRORS_ALLOWED
    }

    pub fn note_schedule_works(&mut self) {
        (self.schedule_errors, self.schedule_error_at) = (0, None);
    }
}

/// Returns whether the owner asked for this kind of skip, in which case it is not reported.
fn is_meant(skip: Reason) -> bool {
    matches!(skip, Reason::OutsideHours | Reason::Paused)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment::from_seconds(1_800_000_000);

    fn after(reasons: &[Reason]) -> Health {
        let ending =
            |reason| if reason == Reason::Gate { Ending::skipped(reason, None) } else { Ending::failed(reason, "") };
        let turn = Penalty::of(Origin::Schedule, true);
        reasons.iter().fold(Health::default(), |health, &reason| health.after(&ending(reason), turn, NOW))
    }

    #[test]
    fn backoff_grows_to_an_hour_and_outages_are_no_strikes() {
        let waits =
            (1..=6).map(|count| after(&vec![Reason::ProviderOutage; count]).backs_off_until(NOW).unwrap() - NOW);
        assert_eq!(waits.map(|wait| wait.to_string()).collect::<Vec<_>>(), ["30s", "1m", "5m", "15m", "1h", "1h"]);
        assert_eq!(after(&[Reason::ModelError, Reason::ProviderOutage, Reason::EmptyAnswer]).strikes, 2);
        assert_eq!(after(&[Reason::Shortage, Reason::Budget]).strikes, 0);
        assert_eq!(after(&[Reason::ModelError]).backs_off_until(NOW - Span::days(400)), None);
    }

    #[test]
    fn what_three_failures_do_to_a_job_depends_on_what_began_its_runs() {
        // The columns are the origin, whether the runs are turns, the strikes, and the last backoff in seconds.
        for (origin, is_a_turn, strikes, backoff) in [
            (Origin::Schedule, false, 3, None),
            (Origin::Schedule, true, 3, Some(300)),
            (Origin::Hook, false, 3, Some(25)),
            (Origin::Hook, true, 3, Some(300)),
            (Origin::Backfill, true, 0, Some(300)),
            (Origin::Manual, true, 0, None),
        ] {
            let (failure, penalty) = (Ending::failed(Reason::ExitStatus, ""), Penalty::of(origin, is_a_turn));
            let health = (0..3).fold(Health::default(), |health, _| health.after(&failure, penalty, NOW));
            let until = backoff.map(|seconds| NOW + Span::seconds(seconds));
            assert_eq!((health.strikes, health.backs_off_until(NOW)), (strikes, until), "{origin} {is_a_turn}");
        }
    }

    #[test]
    fn ten_failed_turns_disable_a_job_only_if_they_span_an_hour() {
        let (limit, span) = DISABLE_TURNS_AFTER;
        for (strikes, minutes, is_out) in [(10, 60, true), (10, 59, false), (9, 600, false), (50, 60, true)] {
            let health = after(&vec![Reason::ModelError; strikes]);
            assert_eq!(health.has_struck_out(limit, span, NOW + Span::minutes(minutes)), is_out);
            assert!(!health.has_struck_out(0, Span::ZERO, NOW));
        }
    }

    #[test]
    fn a_gate_that_skips_mends_its_own_failures_but_not_the_payloads() {
        assert_eq!(after(&[Reason::GateFailed, Reason::GateFailed, Reason::Gate]), Health::default());
        assert_eq!(after(&[Reason::ExitStatus, Reason::GateFailed, Reason::Gate]).strikes, 2);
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
            health.note_skips(reason, Slots { count, ..Slots::one(NOW) });
            assert_eq!(
                health.long_skipped(Reason::Missed, NOW + Span::minutes(minutes)).is_some(),
                is_reported,
                "{reason} {count}"
            );
        }
    }
}
