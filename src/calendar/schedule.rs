//! Computes a job's slots, which are the times at which it is due, from its pattern, time zone and active hours.

use std::iter::successors;

use super::{ActiveHours, Cron, TimeDelta, Timestamp, Zone};

/// Limits the search for a slot inside the active hours. They open once a day, so this covers more than a year.
const MAX_OPENINGS_TRIED: usize = 400;
/// Only this much of the end of a range is split by active hours, because each day may add two rows of skipped slots.
const MAX_SPLIT_PERIOD: TimeDelta = TimeDelta::days(31);

/// The rule that produces a schedule's slots.
#[derive(Clone, Debug)]
pub enum Pattern {
    Once(Timestamp),
    /// The slots are a whole number of intervals away from `anchor`.
    Interval {
        anchor: Timestamp,
        interval: TimeDelta,
    },
    Cron(Cron),
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub pattern: Pattern,
    pub zone: Zone,
    pub hours: Option<ActiveHours>,
}

/// A range of consecutive slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotRange {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: i64,
}

impl SlotRange {
    pub fn one(at: Timestamp) -> Self {
        Self { first: at, last: at, count: 1 }
    }
}

impl Schedule {
    /// Returns the first slot strictly after `after`, whether or not it is within the active hours.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        match &self.pattern {
            Pattern::Once(at) => (*at > after).then_some(*at),
            Pattern::Cron(cron) => cron.next_after(after, &self.zone),
            Pattern::Interval { anchor, interval } => {
                let near = (after - *anchor).millis().div_euclid(interval.millis());
                (near..).map(|index| self.interval_slot(*anchor, *interval, index)).find(|&slot| slot > after)
            }
        }
    }

    pub fn is_active(&self, at: Timestamp) -> bool {
        self.hours.is_none_or(|hours| hours.contains(at, &self.zone))
    }

    /// Returns the slots within the active hours, starting from `first`.
    pub fn firings(&self, first: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        successors(self.first_active(first), |&slot| self.first_active(self.next_after(slot)))
    }

    /// Counts the slots within the active hours from `first`, which must be a slot, up to and including `until`. It does
    /// not visit each of them.
    pub fn count_firings(&self, first: Timestamp, until: Timestamp) -> i64 {
        let (mut count, mut next) = (0, Some(first));
        while let Some(first) = self.first_active(next).filter(|&first| first <= until) {
            let closes_at = self.hours.map(|hours| hours.next_edge(first, &self.zone) - TimeDelta::from_millis(1));
            let slots = self.slots(first, closes_at.map_or(until, |at| at.min(until)));
            (count, next) = (count + slots.count, self.next_after(slots.last));
        }
        count
    }

    /// Returns the slots from `first`, which must be a slot, up to and including `until`.
    pub fn slots(&self, first: Timestamp, until: Timestamp) -> SlotRange {
        self.first_slots(i64::MAX, first, until)
    }

    /// Returns the same slots as `slots`, split into ranges that are inside (`true`) or outside the active hours. The
    /// oldest slots of a long period form a single range, which is treated as inside.
    pub fn split_by_active_hours(&self, first: Timestamp, until: Timestamp) -> Vec<(bool, SlotRange)> {
        let stretch = |first: Timestamp| match self.hours {
            None => (true, self.slots(first, until)),
            Some(_) if until - first > MAX_SPLIT_PERIOD => (true, self.slots(first, until - MAX_SPLIT_PERIOD)),
            Some(hours) => {
                let end = hours.next_edge(first, &self.zone) - TimeDelta::from_millis(1);
                (self.is_active(first), self.slots(first, end.min(until)))
            }
        };
        let after =
            |(_, slots): &(_, SlotRange)| self.next_after(slots.last).filter(|&next| next <= until).map(stretch);
        successors(Some(stretch(first)), after).collect()
    }

    /// Returns the same slots as `slots`, but no more than the first `count`.
    pub fn first_slots(&self, count: i64, first: Timestamp, until: Timestamp) -> SlotRange {
        if let Pattern::Interval { interval, .. } = self.pattern
            && !self.keeps_wall_clock(interval)
        {
            let later = ((until - first).millis() / interval.millis()).clamp(0, count - 1);
            return SlotRange { first, last: first + interval * later, count: later + 1 };
        }
        let mut slots = SlotRange::one(first);
        while let Some(next) = self.next_after(slots.last).filter(|&at| at <= until && slots.count < count) {
            let fits = |more: &SlotRange| more.last <= until && more.count <= count - slots.count;
            let more = match &self.pattern {
                Pattern::Cron(cron) => cron.blocks_from(next, &self.zone).find(fits),
                _ => None,
            };
            let more = more.unwrap_or(SlotRange::one(next));
            slots = SlotRange { last: more.last, count: slots.count + more.count, ..slots };
        }
        slots
    }

    fn first_active(&self, first: Option<Timestamp>) -> Option<Timestamp> {
        let Some(hours) = self.hours else { return first };
        let at_next_opening =
            |&slot: &Timestamp| self.next_after(hours.next_opening(slot, &self.zone) - TimeDelta::from_millis(1));
        successors(first, at_next_opening).take(MAX_OPENINGS_TRIED).find(|&slot| self.is_active(slot))
    }

    fn interval_slot(&self, anchor: Timestamp, interval: TimeDelta, index: i64) -> Timestamp {
        if self.keeps_wall_clock(interval) {
            self.zone
                .resolve(self.zone.wall_clock(anchor) + chrono::TimeDelta::milliseconds((interval * index).millis()))
        } else {
            anchor + interval * index
        }
    }

    /// Returns whether the interval is measured on the wall clock. In real time, an interval of whole days could drift
    /// out of the active hours at a DST change, and stay outside them for half a year.
    fn keeps_wall_clock(&self, interval: TimeDelta) -> bool {
        self.hours.is_some() && interval.millis() % TimeDelta::days(1).millis() == 0
    }
}
