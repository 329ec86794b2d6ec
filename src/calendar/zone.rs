//! Converts between instants and the wall-clock time of a time zone.

use std::sync::Arc;

use chrono::{NaiveDateTime, Offset, TimeZone};

use super::{TimeDelta, Timestamp};

/// A named time zone, whose rules come from the built-in database or from a zone file.
#[derive(Clone, Debug)]
pub struct Zone {
    name: Arc<str>,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Rules {
    BuiltIn(chrono_tz::Tz),
    File(Arc<tz::TimeZone>),
}

impl Zone {
    pub fn built_in(zone: chrono_tz::Tz) -> Self {
        Self { name: zone.name().into(), rules: Rules::BuiltIn(zone) }
    }

    pub fn from_file(name: &str, rules: tz::TimeZone) -> Self {
        Self { name: name.into(), rules: Rules::File(Arc::new(rules)) }
    }

    pub fn utc() -> Self {
        Self::built_in(chrono_tz::UTC)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns how far the wall clock is ahead of UTC at the instant `at`.
    pub fn offset(&self, at: Timestamp) -> TimeDelta {
        let seconds = match &self.rules {
            Rules::BuiltIn(zone) => zone.offset_from_utc_datetime(&at.utc().naive_utc()).fix().local_minus_utc(),
            // A file with no rule for later years keeps its last offset.
            Rules::File(zone) => match zone.find_local_time_type(at.seconds()) {
                Ok(local) => local.ut_offset(),
                Err(_) => {
                    let zone = tz::TimeZone::as_ref(zone);
                    let last = zone.transitions().last().map_or(0, |change| change.local_time_type_index());
                    zone.local_time_types()[last].ut_offset()
                }
            },
        };
        TimeDelta::seconds(seconds.into())
    }

    pub fn wall_clock(&self, at: Timestamp) -> NaiveDateTime {
        (at + self.offset(at)).utc().naive_utc()
    }

    /// Converts a wall-clock time to an instant. A time in a repeated hour resolves to its first occurrence, and a time
    /// in a DST gap resolves to the end of the gap.
    pub fn resolve(&self, wall_clock: NaiveDateTime) -> Timestamp {
        let as_utc = Timestamp::from_millis(wall_clock.and_utc().timestamp_millis());
        let (before, after) = (self.offset(as_utc - TimeDelta::days(1)), self.offset(as_utc + TimeDelta::days(1)));
        [before, after]
            .into_iter()
            .find(|&offset| self.offset(as_utc - offset) == offset)
            .map_or_else(|| self.change_between(as_utc - after, as_utc - before), |offset| as_utc - offset)
    }

    /// Returns the first second after `from` at which the UTC offset differs. The offset at `until` must differ.
    pub(super) fn change_between(&self, from: Timestamp, until: Timestamp) -> Timestamp {
        let offset = self.offset(from);
        let (mut old, mut new) = (from.seconds(), until.seconds());
        while new - old > 1 {
            let middle = old.midpoint(new);
            if self.offset(Timestamp::from_seconds(middle)) == offset { old = middle } else { new = middle }
        }
        Timestamp::from_seconds(new)
    }

    /// Formats an instant for people, as in `Mon 2027-03-15 07:00:00 Europe/Berlin`.
    pub fn show(&self, at: Timestamp) -> String {
        format!("{} {}", self.wall_clock(at).format("%a %Y-%m-%d %H:%M:%S"), self.name)
    }
}
