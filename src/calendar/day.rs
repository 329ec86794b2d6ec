//! A calendar day in a time zone. Daily budgets are counted by these days.

use chrono::{Days, NaiveDate, NaiveTime};

use super::{Timestamp, Zone};

#[derive(Clone, Copy, Debug)]
pub struct Day {
    pub date: NaiveDate,
    pub ends_at: Timestamp,
}

impl Day {
    /// Returns the day that contains `at` in `zone`.
    pub fn of(at: Timestamp, zone: &Zone) -> Self {
        let date = zone.wall_clock(at).date();
        Self { date, ends_at: zone.resolve((date + Days::new(1)).and_time(NaiveTime::MIN)) }
    }
}
