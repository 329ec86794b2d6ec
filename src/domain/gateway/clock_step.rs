//! Decides what a step of the wall clock, or a long gap between two writes, means for schedules and pruning.

use super::downtime::ALWAYS_REPORTED_AFTER;
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        job::occurrence::MISSED_AFTER,
        message::notice::{Audience, Notice},
    },
};

/// How stale the stored clock time may become: the first value applies to a group that writes anyway, and the second to
/// one that changes nothing else.
const CLOCK_RECORD_INTERVALS: (TimeDelta, TimeDelta) = (TimeDelta::seconds(1), TimeDelta::minutes(10));
/// After a backward step up to this size, cursors stay where they are, so that no slot repeats. After a larger step
/// that would hold up every job for too long, so schedules restart.
const MAX_STEP_WAITED_OUT: TimeDelta = TimeDelta::hours(24);
/// A forward jump beyond this size may come from a wrong clock, which would make the whole history look old enough to
/// prune.
const SUSPECT_JUMP: TimeDelta = TimeDelta::days(30);
/// How long pruning is suspended after a suspect jump, which leaves time to correct the clock.
const PRUNING_DELAY_AFTER_JUMP: TimeDelta = TimeDelta::days(1);
/// Limits how many large backward steps are remembered.
const MAX_STEPS_REMEMBERED: usize = 100;
/// Explains the skip of a slot that `already_passed` covers.
pub const ALREADY_PASSED_DETAIL: &str = "the clock was wrongly behind, and its time had really passed before";

/// How the clock has moved since the last write.
#[derive(Debug, PartialEq)]
pub enum ClockMove {
    /// The clock was stepped back, so every stored wait has to end that much earlier.
    Back { by: TimeDelta, restarts_schedules: bool },
    /// Time has passed or the clock was stepped forward. The two cannot be told apart.
    Forward {
        no_pruning_before: Option<Timestamp>,
        may_have_missed_slots: bool,
        /// Whether the gap is long enough to be reported as downtime.
        is_downtime: bool,
    },
}

impl ClockMove {
    pub fn since(last_write: Timestamp, now: Timestamp) -> Self {
        let (back, gap) = (last_write - now, now - last_write);
        if back > CLOCK_RECORD_INTERVALS.0 {
            return Self::Back { by: back, restarts_schedules: back > MAX_STEP_WAITED_OUT };
        }
        Self::Forward {
            no_pruning_before: (gap > SUSPECT_JUMP).then(|| now + PRUNING_DELAY_AFTER_JUMP),
            may_have_missed_slots: gap > MISSED_AFTER,
            is_downtime: gap >= ALWAYS_REPORTED_AFTER,
        }
    }
}

/// Returns whether the stored time of the last write is missing or too stale.
pub fn should_record_time(last_write: Option<Timestamp>, is_writing_anyway: bool, now: Timestamp) -> bool {
    let stale_after = if is_writing_anyway { CLOCK_RECORD_INTERVALS.0 } else { CLOCK_RECORD_INTERVALS.1 };
    last_write.is_none_or(|last_write| now - last_write >= stale_after)
}

/// Adds `left_at` to the times that the clock showed before each large backward step, which are kept newest first.
pub fn remember_step(times_left: Vec<Timestamp>, left_at: Timestamp) -> Vec<Timestamp> {
    [left_at].into_iter().chain(times_left).take(MAX_STEPS_REMEMBERED).collect()
}

/// If the clock is back at any of `times_left`, returns the time up to which slots are skipped, and the times that are
/// still ahead. The backward step was then the mistake, as after a boot with a flat battery, so no slot is made up.
pub fn already_passed(times_left: Vec<Timestamp>, now: Timestamp) -> Option<(Timestamp, Vec<Timestamp>)> {
    let (reached, ahead): (Vec<_>, Vec<_>) = times_left.into_iter().partition(|&at| at <= now);
    // The clock may also have reached this time without a jump, and then a slot that is on time must still run.
    Some((reached.into_iter().max()?.min(now - MISSED_AFTER), ahead))
}

/// Builds the notice that schedules have restarted, after the clock was stepped back from `left_at`.
pub fn schedules_restarted(left_at: Timestamp, now: Timestamp) -> Notice {
    let text = format!(
        "The clock was stepped back by {}, to {now}. Every schedule starts afresh from there, and slots that have run \
         already are left out.\nSee `tend jobs list`.",
        (left_at - now).rounded(),
    );
    Notice::new(Audience::Owner, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
    const DAY: i64 = 24 * 60 * 60;

    fn ago(seconds: i64) -> Timestamp {
        NOW - TimeDelta::seconds(seconds)
    }

    #[test]
    fn the_size_and_direction_of_a_step_decide_what_it_disturbs() {
        let back =
            |seconds, restarts_schedules| ClockMove::Back { by: TimeDelta::seconds(seconds), restarts_schedules };
        let forward = |may_have_missed_slots, is_downtime, no_pruning_before| ClockMove::Forward {
            no_pruning_before,
            may_have_missed_slots,
            is_downtime,
        };
        for (seconds, expected) in [
            (-DAY - 1, back(DAY + 1, true)),
            (-DAY, back(DAY, false)),
            (-2, back(2, false)),
            (-1, forward(false, false, None)),
            (60, forward(false, false, None)),
            (61, forward(true, false, None)),
            (DAY - 1, forward(true, false, None)),
            (DAY, forward(true, true, None)),
            (30 * DAY, forward(true, true, None)),
            (30 * DAY + 1, forward(true, true, Some(NOW + TimeDelta::days(1)))),
        ] {
            assert_eq!(ClockMove::since(ago(seconds), NOW), expected, "{seconds}");
        }
    }

    #[test]
    fn the_time_is_recorded_each_second_while_busy_and_every_ten_minutes_while_idle() {
        for (age, is_writing_anyway, expected) in [
            (None, false, true),
            (Some(0), true, false),
            (Some(1), true, true),
            (Some(599), false, false),
            (Some(600), false, true),
        ] {
            assert_eq!(should_record_time(age.map(ago), is_writing_anyway, NOW), expected, "{age:?}");
        }
    }

    #[test]
    fn a_clock_that_returns_skips_the_slots_that_had_passed_but_none_that_is_on_time() {
        let times = |ages: Vec<i64>| ages.into_iter().map(ago).collect::<Vec<_>>();
        // Each time is given in seconds before now.
        for (left, expected) in [
            (vec![], None),
            (vec![-1], None),
            (vec![0], Some((60, vec![]))),
            (vec![900, -DAY, 300], Some((300, vec![-DAY]))),
        ] {
            let expected = expected.map(|(until, ahead)| (ago(until), times(ahead)));
            assert_eq!(already_passed(times(left), NOW), expected);
        }
    }

    #[test]
    fn only_the_latest_hundred_steps_are_remembered() {
        let remembered = (0..150).map(ago).fold(Vec::new(), remember_step);
        assert_eq!(remembered, (50..150).rev().map(ago).collect::<Vec<_>>());
    }
}
