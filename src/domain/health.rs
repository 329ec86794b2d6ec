//! How a job has been faring: its failures in a row, its backoff, and its stretch of skipped slots.

use serde::{Deserialize, Serialize};

use super::{
    ending::{Ending, Reason},
    run::Status,
    waits,
};
use crate::calendar::{Moment, Slots, Span};

pub const DISABLE_AFTER: u32 = 10;
const LONGEST_BACKOFF: Span = Span::minutes(60);
const BACKOFF: [Span; 5] = [Span::seconds(30), Span::minutes(1), Span::minutes(5), Span::minutes(15), LONGEST_BACKOFF];
/// A job is reported once it has been skipped for this many slots, and this long.
const SKIPS_REPORTED: (i64, Span) = (3, Span::hours(1));
const SCHEDULE_ERRORS_ALLOWED: u32 = 3;
/// Time enough for an upgrade to put the zone files back.
pub const SCHEDULE_RETRY_AFTER: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Health {
    pub failures: u32,
    /// Those of the failures that were the job's own, and count towards disabling it.
    pub strikes: u32,
    /// The payload is not among what failed, so a gate that works again is a recovery.
    only_gate_failed: bool,
    backoff_until: Option<Moment>,
    skipped_slots: i64,
    skipped_since: Option<Moment>,
    schedule_errors: u32,
    schedule_error_at: Option<Moment>,
}

impl Health {
    /// Whether `ending` shows that whatever failed works again.
    pub fn is_mended_by(&self, ending: &Ending) -> bool {
        ending.status == Status::Succeeded || self.only_gate_failed && ending.reason == Some(Reason::Gate)
    }

    pub fn after(&self, ending: &Ending, backs_off: bool, now: Moment) -> Self {
        if self.is_mended_by(ending) {
            return Self::default();
        }
        if !matches!(ending.status, Status::Failed | Status::TimedOut) {
            return self.clone();
        }
        let is_its_own = !matches!(ending.reason, Some(Reason::ProviderOutage | Reason::Tombstoned | Reason::Budget));
        Self {
            failures: self.failures.saturating_add(1),
            strikes: self.strikes.saturating_add(is_its_own.into()),
            only_gate_failed: ending.reason == Some(Reason::GateFailed)
                && (self.failures == 0 || self.only_gate_failed),
            backoff_until: backs_off.then(|| now + waits::nth(&BACKOFF, self.failures as usize)),
            ..self.clone()
        }
    }

    /// A wait far longer than any backoff comes from a clock that was stepped back.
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

    /// The number of slots and the time, once the job has been skipped for long enough to tell the owner.
    pub fn long_skipped(&self, latest: Reason, now: Moment) -> Option<(i64, Span)> {
        let stretch = (self.skipped_slots, now - self.skipped_since?);
        (!is_meant(latest) && stretch.0 >= SKIPS_REPORTED.0 && stretch.1 >= SKIPS_REPORTED.1).then_some(stretch)
    }

    /// Returns whether that was one error too many. Those in quick succession count as one.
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
        reasons.iter().fold(Health::default(), |health, &reason| health.after(&ending(reason), true, NOW))
    }

    #[test]
    fn backoff_grows_to_an_hour_and_outages_are_no_strikes() {
        let waits =
            (1..=6).map(|count| after(&vec![Reason::ProviderOutage; count]).backs_off_until(NOW).unwrap() - NOW);
        assert_eq!(waits.map(|wait| wait.to_string()).collect::<Vec<_>>(), ["30s", "1m", "5m", "15m", "1h", "1h"]);
        assert_eq!(after(&[Reason::ModelError, Reason::ProviderOutage, Reason::EmptyAnswer]).strikes, 2);
        assert_eq!(after(&[Reason::ModelError]).backs_off_until(NOW - Span::days(400)), None);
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
