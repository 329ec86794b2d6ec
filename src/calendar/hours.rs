//! Active hours, which are a daily window of wall-clock time.

use std::{fmt, str::FromStr};

use chrono::NaiveTime;

use super::{TimeDelta, Timestamp, Zone, serde_as_text};

/// A daily window that includes its start and excludes its end. If the end is before the start, the window spans
/// midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveHours {
    start: NaiveTime,
    /// `None` means that the window ends at 24:00.
    end: Option<NaiveTime>,
}

impl ActiveHours {
    pub fn contains(self, at: Timestamp, zone: &Zone) -> bool {
        let time = zone.wall_clock(at).time();
        match self.end {
            None => time >= self.start,
            Some(end) if self.start <= end => time >= self.start && time < end,
            Some(end) => time >= self.start || time < end,
        }
    }

    /// Returns when the window next opens. It must be closed at `from`.
    pub fn next_opening(self, from: Timestamp, zone: &Zone) -> Timestamp {
        let edge = self.next_edge(from, zone);
        if self.contains(edge, zone) { edge } else { self.next_edge(edge, zone) }
    }

    /// Returns the first time after `from` at which the window may open or close. A change of the zone's UTC offset
    /// counts as such a time.
    pub fn next_edge(self, from: Timestamp, zone: &Zone) -> Timestamp {
        let (now, day) = (zone.wall_clock(from).time(), TimeDelta::days(1).millis());
        let until = |time: NaiveTime| day - (now - time).num_milliseconds().rem_euclid(day);
        let edge = from + TimeDelta::from_millis(until(self.start).min(until(self.end.unwrap_or(NaiveTime::MIN))));
        if zone.offset(edge) == zone.offset(from) { edge } else { zone.change_between(from, edge) }
    }
}

impl FromStr for ActiveHours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = |text: &str| NaiveTime::parse_from_str(text.trim(), "%H:%M").ok();
        let window = || {
            let (start, end) = text.split_once(['-', '–'])?;
            let end = if end.trim() == "24:00" { None } else { Some(time(end)?) };
            Some(Self { start: time(start)?, end })
        };
        window().ok_or_else(|| format!("{text:?} is not a window of hours; write it like \"09:00-22:00\""))
    }
}

impl fmt::Display for ActiveHours {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-", self.start.format("%H:%M"))?;
        match self.end {
            Some(end) => write!(f, "{}", end.format("%H:%M")),
            None => f.write_str("24:00"),
        }
    }
}

serde_as_text!(ActiveHours, "a window such as \"09:00-22:00\"");
