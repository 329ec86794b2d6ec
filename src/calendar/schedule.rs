//! Computes a job's slots, which are the times at which it is due, from its pattern, time zone and active hours.

use std::iter::successors;

use super::{ActiveHours, Cron, Moment, Span, Zone};

/// Limits the search for a slot inside the active hours. They open once a day, so this covers more than a year.
const OPENINGS_TRIED: usize = 400;
/// Only this much of the end of a range is split by active hours, because each day may add two rows of skipped slots.
const PARTED_FOR: Span = Span::days(31);

/// The rule that produces a schedule's slots.
#[derive(Clone, Debug)]
pub enum Pattern {
    Once(Moment),
    /// The slots are a whole number of intervals away from `anchor`.
    Grid {
        anchor: Moment,
        interval: Span,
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
pub struct Slots {
    pub first: Moment,
    pub last: Moment,
    pub count: i64,
}

impl Slots {
    pub fn one(at: Moment) -> Self {
        Self { first: at, last: at, count: 1 }
    }
}

impl Schedule {
    /// Returns the first slot strictly after `after`, whether or not it is within the active hours.
    pub fn next_after(&self, after: Moment) -> Option<Moment> {
        match &self.pattern {
            Pattern::Once(at) => (*at > after).then_some(*at),
            Pattern::Cron(cron) => cron.next_after(after, &self.zone),
            Pattern::Grid { anchor, interval } => {
                let near = (after - *anchor).millis().div_euclid(interval.millis());
                (near..).map(|index| self.grid_slot(*anchor, *interval, index)).find(|&slot| slot > after)
            }
        }
    }

    pub fn is_active(&self, at: Moment) -> bool {
        self.hours.is_none_or(|hours| hours.contains(at, &self.zone))
    }

    /// Returns the slots within the active hours, starting from `first`.
    pub fn firings(&self, first: Option<Moment>) -> impl Iterator<Item = Moment> {
        successors(self.first_active(first), |&slot| self.first_active(self.next_after(slot)))
    }

    /// Returns the slots from `first`, which must be a slot, up to and including `until`.
    pub fn slots(&self, first: Moment, until: Moment) -> Slots {
        self.at_most(i64::MAX, first, until)
    }

    /// Returns the same slots as `slots`, split into ranges that are inside (`true`) or outside the active hours. The
    /// oldest slots of a long period form a single range, which is treated as inside.
    pub fn stretches(&self, first: Moment, until: Moment) -> Vec<(bool, Slots)> {
        let stretch = |first: Moment| match self.hours {
            None => (true, self.slots(first, until)),
            Some(_) if until - first > PARTED_FOR => (true, self.slots(first, until - PARTED_FOR)),
            Some(hours) => {
                let end = hours.next_edge(first, &self.zone) - Span::from_millis(1);
                (self.is_active(first), self.slots(first, end.min(until)))
            }
        };
        let after = |(_, slots): &(_, Slots)| self.next_after(slots.last).filter(|&next| next <= until).map(stretch);
        successors(Some(stretch(first)), after).collect()
    }

    /// Returns the same slots as `slots`, but no more than the first `count`.
    pub fn at_most(&self, count: i64, first: Moment, until: Moment) -> Slots {
        if let Pattern::Grid { interval, .. } = self.pattern
            && !self.keeps_wall_clock(interval)
        {
            let later = ((until - first).millis() / interval.millis()).clamp(0, count - 1);
            return Slots { first, last: first + interval * later, count: later + 1 };
        }
        let mut slots = Slots::one(first);
        while let Some(next) = self.next_after(slots.last).filter(|&at| at <= until && slots.count < count) {
            let fits = |more: &Slots| more.last <= until && more.count <= count - slots.count;
            let more = match &self.pattern {
                Pattern::Cron(cron) => cron.stretches_from(next, &self.zone).find(fits),
                _ => None,
            };
            let more = more.unwrap_or(Slots::one(next));
            slots = Slots { last: more.last, count: slots.count + more.count, ..slots };
        }
        slots
    }

    fn first_active(&self, first: Option<Moment>) -> Option<Moment> {
        let Some(hours) = self.hours else { return first };
        let at_next_opening =
            |&slot: &Moment| self.next_after(hours.next_opening(slot, &self.zone) - Span::from_millis(1));
        successors(first, at_next_opening).take(OPENINGS_TRIED).find(|&slot| self.is_active(slot))
    }

    fn grid_slot(&self, anchor: Moment, interval: Span, index: i64) -> Moment {
        if self.keeps_wall_clock(interval) {
            self.zone
                .resolve(self.zone.wall_clock(anchor) + chrono::TimeDelta::milliseconds((interval * index).millis()))
        } else {
            anchor + interval * index
        }
    }

    /// Returns whether the interval is measured on the wall clock. In real time, an interval of whole days could drift
    /// out of the active hours at a DST change, and stay outside them for half a year.
    fn keeps_wall_clock(&self, interval: Span) -> bool {
        self.hours.is_some() && interval.millis() % Span::days(1).millis() == 0
    }
}
