//! Limits how often a session is woken.

use crate::calendar::{TimeDelta, Timestamp};

/// Limits the wakes of each session, so that a source that floods it with events costs a bounded number of turns.
pub const MAX_WAKES_PER_MINUTE: usize = 5;
/// A wake counts towards the limit for this long after it has started.
pub const WAKE_WINDOW: TimeDelta = TimeDelta::minutes(1);

/// Returns the time until which a wake is postponed, or `None` if it may start now. `starts` holds the start times of
/// the session's other wakes, newest first. A start in the future does not count, because the clock has stepped back.
pub fn postponed_until(starts: &[Timestamp], now: Timestamp) -> Option<Timestamp> {
    let mut counted = starts.iter().filter(|&&start| start > now - WAKE_WINDOW && start <= now);
    counted.nth(MAX_WAKES_PER_MINUTE - 1).map(|&oldest| oldest + WAKE_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sixth_wake_in_a_minute_waits_until_only_four_count() {
        let now = Timestamp::from_seconds(1_800_000_000);
        // Each row has how many seconds ago the other wakes started, and how many seconds this one waits.
        for (ages, expected) in [
            (&[][..], None),
            (&[0, 1, 2, 3], None),
            (&[0, 0, 0, 0, 0], Some(60)),
            (&[1, 2, 3, 4, 59], Some(1)),
            (&[1, 2, 3, 4, 60], None),
            (&[1, 2, 3, 4, 20, 50], Some(40)),
            (&[-5, 1, 2, 3, 4], None),
        ] {
            let starts: Vec<_> = ages.iter().map(|&age| now - TimeDelta::seconds(age)).collect();
            assert_eq!(postponed_until(&starts, now), expected.map(|wait| now + TimeDelta::seconds(wait)), "{ages:?}");
        }
    }
}
