//! Parses and resolves a time that a person writes, such as the time of a one-shot job.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Days, NaiveDateTime, NaiveTime};

use super::{TimeDelta, Timestamp, Zone, serde_as_text};

/// A time as it was written: an instant, a local date and time, a time of day, or a delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Instant(Timestamp),
    WallClock(NaiveDateTime),
    /// The next time that the wall clock shows this time of day.
    TimeOfDay(NaiveTime),
    Delay(TimeDelta),
}

impl At {
    pub fn resolve(self, now: Timestamp, zone: &Zone) -> Timestamp {
        match self {
            Self::Instant(at) => at,
            Self::WallClock(time) => zone.resolve(time),
            Self::Delay(delay) => now + delay,
            Self::TimeOfDay(time) => {
                let today = zone.wall_clock(now).date().and_time(time);
                Some(zone.resolve(today)).filter(|&at| at > now).unwrap_or_else(|| zone.resolve(today + Days::new(1)))
            }
        }
    }

    /// Resolves a bound of a range in the past. A delay means that long ago, and a time of day means its latest
    /// occurrence.
    pub fn resolve_in_past(self, now: Timestamp, zone: &Zone) -> Timestamp {
        match self {
            Self::Delay(ago) => now - ago,
            Self::TimeOfDay(_) => self.resolve(now - TimeDelta::days(1), zone),
            _ => self.resolve(now, zone),
        }
    }

    pub fn needs_zone(self) -> bool {
        matches!(self, Self::WallClock(_) | Self::TimeOfDay(_))
    }
}

impl FromStr for At {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.contains([':', '-']) && text.starts_with(|first: char| first.is_ascii_digit()) {
            return text.parse().map(Self::Delay);
        }
        let dated = text.replacen([' ', 't'], "T", usize::from(!text.contains('T')));
        let read = |clock: &str| {
            DateTime::parse_from_str(&dated, &format!("%Y-%m-%dT{clock}%#z"))
                .map(|at| Self::Instant(Timestamp::from_millis(at.timestamp_millis())))
                .or_else(|_| NaiveDateTime::parse_from_str(&dated, &format!("%Y-%m-%dT{clock}")).map(Self::WallClock))
                .or_else(|_| NaiveTime::parse_from_str(text, clock).map(Self::TimeOfDay))
        };
        // Requiring a four-digit year keeps every stored time valid RFC 3339, and rejects `27-03-14`.
        let whole_year = text.split_once('-').is_none_or(|(year, _)| year.len() == 4 && !year.starts_with('+'));
        let at = read("%H:%M:%S%.f").or_else(|_| read("%H:%M")).ok().filter(|_| whole_year).ok_or_else(|| {
            format!("{text:?} is not a time; write it like \"2027-03-14 07:00\", \"2027-03-14T06:00:00Z\" or \"20m\"")
        })?;
        if let Self::Instant(instant) = at { instant.checked().map(Self::Instant) } else { Ok(at) }
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Instant(at) => at.fmt(f),
            Self::WallClock(time) => time.fmt(f),
            Self::TimeOfDay(time) => time.fmt(f),
            Self::Delay(delay) => delay.fmt(f),
        }
    }
}

serde_as_text!(At, "a time such as \"2027-03-14 07:00\", or a delay such as \"20m\"");

/// The value of a job's `at`, which may also name the boot of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobAt {
    Time(At),
    Boot,
}

impl JobAt {
    pub fn time(self) -> Option<At> {
        if let Self::Time(at) = self { Some(at) } else { None }
    }
}

impl FromStr for JobAt {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "boot" => Ok(Self::Boot),
            "reboot" | "@reboot" => Err(format!("{text:?} is not a time; did you mean \"boot\"?")),
            _ => text.parse().map(Self::Time),
        }
    }
}

impl fmt::Display for JobAt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Time(at) => at.fmt(f),
            Self::Boot => f.write_str("boot"),
        }
    }
}

serde_as_text!(JobAt, "a time such as \"2027-03-14 07:00\", a delay such as \"20m\", or \"boot\"");
