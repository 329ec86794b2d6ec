//! A daily window of wall-clock time.

use std::{fmt, str::FromStr};

use chrono::{Days, NaiveTime};

use super::{Moment, Zone, serde_as_text};

/// The start is included and the end is not. An end before the start wraps midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveHours {
    start: NaiveTime,
    /// `None` is 24:00.
    end: Option<NaiveTime>,
}

impl ActiveHours {
    pub fn contains(self, at: Moment, zone: &Zone) -> bool {
        let time = zone.wall_clock(at).time();
        match self.end {
            None => time >= self.start,
            Some(end) if self.start <= end => time >= self.start && time < end,
            Some(end) => time >= self.start || time < end,
        }
    }

    /// The first time that the window opens after `from`.
    pub fn next_opening(self, from: Moment, zone: &Zone) -> Moment {
        next(self.start, from, zone)
    }

    /// The first time that it opens or closes after `from`.
    pub fn next_edge(self, from: Moment, zone: &Zone) -> Moment {
        self.next_opening(from, zone).min(next(self.end.unwrap_or(NaiveTime::MIN), from, zone))
    }
}

fn next(time: NaiveTime, from: Moment, zone: &Zone) -> Moment {
    let today = zone.wall_clock(from).date().and_time(time);
    Some(zone.resolve(today)).filter(|&at| at > from).unwrap_or_else(|| zone.resolve(today + Days::new(1)))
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
