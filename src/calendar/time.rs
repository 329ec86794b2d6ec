//! Instants and durations, both in whole milliseconds.

use std::{
    fmt,
    ops::{Add, Div, Mul, Sub},
    str::FromStr,
    time::Duration,
};

use chrono::{DateTime, SecondsFormat, Utc};

use super::serde_as_text;

/// An instant, as UTC milliseconds since 1970.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The due time of anything that may happen immediately. It is earlier than any `now`, even if the clock steps
    /// back.
    pub const IMMEDIATELY: Self = Self(0);
    /// `MIN` and `MAX` span the years 0 to 9999, which are all that RFC 3339 can express.
    const MIN: Self = Self::from_seconds(-62_167_219_200);
    const MAX: Self = Self(253_402_300_799_999);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// Rejects an instant that could not be formatted and parsed again.
    pub(super) fn checked(self) -> Result<Self, String> {
        match (Self::MIN..=Self::MAX).contains(&self) {
            true => Ok(self),
            false => Err("in UTC, that time is outside the years 0 to 9999; give a nearer one".to_owned()),
        }
    }

    /// Describes the instant relative to `now`, as in `in 5m` or `3h ago`.
    pub fn relative_to(self, now: Self) -> String {
        if self > now { format!("in {}", (self - now).rounded()) } else { format!("{} ago", (now - self).rounded()) }
    }

    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.0).unwrap_or_default()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // In a zone west of UTC, the last hours of 9999 are after `MAX`. Clamping keeps the output readable by any
        // parser.
        let written = (*self).clamp(Self::MIN, Self::MAX);
        f.write_str(&written.utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        DateTime::parse_from_rfc3339(text.trim())
            .map(|time| Self(time.timestamp_millis()))
            .map_err(|_| format!("{text:?} is not an instant; write it like 2027-03-14T07:00:00Z"))?
            .checked()
    }
}

serde_as_text!(Timestamp, "an instant such as \"2027-03-14T07:00:00Z\"", "format": "date-time");

/// A signed duration in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeDelta(i64);

impl TimeDelta {
    pub const ZERO: Self = Self(0);
    /// The longest duration that can be parsed. It keeps the sum of an instant and a duration far from overflowing.
    const MAX: Self = Self::days(36_500);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn minutes(minutes: i64) -> Self {
        Self::seconds(minutes * 60)
    }

    pub const fn hours(hours: i64) -> Self {
        Self::minutes(hours * 60)
    }

    pub const fn days(days: i64) -> Self {
        Self::hours(days * 24)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    pub const fn abs(self) -> Self {
        Self(self.0.abs())
    }

    /// Converts to a `Duration`. A negative value becomes zero.
    pub fn to_std(self) -> Duration {
        Duration::from_millis(self.0.max(0).unsigned_abs())
    }

    /// Returns the absolute value, rounded to a precision that is easy to read, such as `3h 20m`, `45s` or `12ms`.
    pub fn rounded(self) -> Self {
        let millis = self.0.abs();
        let grain = match Self(millis) {
            span if span >= Self::days(1) => Self::hours(1),
            span if span >= Self::hours(1) => Self::minutes(1),
            span if span >= Self::seconds(1) => Self::seconds(1),
            _ => Self(1),
        };
        Self((millis + grain.0 / 2) / grain.0 * grain.0)
    }
}

impl fmt::Display for TimeDelta {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0;
        let mut parts = Vec::new();
        for (unit, size) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= size {
                parts.push(format!("{}{unit}", rest / size));
                rest %= size;
            }
        }
        f.write_str(&if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") })
    }
}

impl FromStr for TimeDelta {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // humantime reads `5M` as five months, but most people mean five minutes.
        if text.contains('M') {
            return Err(format!("{text:?} is ambiguous; write minutes as \"m\", and months as days (\"30d\")"));
        }
        let (mut duration, mut rest) = (Duration::ZERO, Some(text.trim()));
        // The terms are added here, since humantime panics on some sums that overflow.
        while let Some(terms) = rest {
            let unit = terms.find(char::is_alphabetic).unwrap_or(terms.len());
            let end = terms[unit..].find(|c: char| c.is_ascii_digit()).map(|length| unit + length);
            let term = humantime::parse_duration(&terms[..end.unwrap_or(terms.len())])
                .map_err(|_| format!("{text:?} is not a duration; write it like \"90s\", \"30m\" or \"1h 30m\""))?;
            duration = duration.saturating_add(term);
            rest = end.map(|end| &terms[end..]);
        }
        match i64::try_from(duration.as_millis()) {
            Ok(millis) if millis <= Self::MAX.0 => Ok(Self(millis)),
            _ => Err(format!("{text:?} is longer than 100 years")),
        }
    }
}

serde_as_text!(TimeDelta, "a duration with its unit, such as \"90s\" or \"30m\"");

impl Add<TimeDelta> for Timestamp {
    type Output = Self;

    fn add(self, span: TimeDelta) -> Self {
        Self(self.0 + span.0)
    }
}

impl Sub<TimeDelta> for Timestamp {
    type Output = Self;

    fn sub(self, span: TimeDelta) -> Self {
        Self(self.0 - span.0)
    }
}

impl Sub for Timestamp {
    type Output = TimeDelta;

    fn sub(self, earlier: Self) -> TimeDelta {
        TimeDelta(self.0 - earlier.0)
    }
}

impl Add for TimeDelta {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Div<i64> for TimeDelta {
    type Output = Self;

    fn div(self, parts: i64) -> Self {
        Self(self.0 / parts)
    }
}

impl Mul<i64> for TimeDelta {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self(self.0 * times)
    }
}
