//! Parses and resolves one end of a range of time, such as `--since` or `--until`.

use std::{fmt, str::FromStr};

use chrono::{Days, NaiveDate, NaiveTime};

use super::{At, TimeDelta, Timestamp, Zone, serde_as_text};

/// One end of a range as it was written. A range includes the whole of a day at either of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBound {
    At(At),
    Date(NaiveDate),
    Today,
    Yesterday,
}

impl TimeBound {
    /// Resolves the start of a range in the past.
    pub fn first_instant(self, now: Timestamp, zone: &Zone) -> Timestamp {
        self.resolve(now, zone, Days::new(0))
    }

    /// Resolves the end of a range in the past. A time of day that would come before `start` means its next occurrence.
    pub fn last_instant(self, start: Option<Timestamp>, now: Timestamp, zone: &Zone) -> Timestamp {
        let end = self.resolve(now, zone, Days::new(1));
        match self {
            Self::At(time @ At::TimeOfDay(_)) if Some(end) < start => time.resolve(now, zone),
            Self::At(_) => end,
            _ => end - TimeDelta::from_millis(1),
        }
    }

    /// Resolves both ends of a range in the past, and fails if they leave no range.
    pub fn resolve_range(
        since: Option<Self>,
        until: Option<Self>,
        now: Timestamp,
        zone: &Zone,
    ) -> Result<(Option<Timestamp>, Option<Timestamp>), String> {
        let since = since.map(|bound| bound.first_instant(now, zone));
        let until = until.map(|bound| bound.last_instant(since, now, zone));
        match since.zip(until).filter(|(since, until)| since > until) {
            Some((since, until)) => {
                Err(format!("`since` ({}) is later than `until` ({})", zone.show(since), zone.show(until)))
            }
            None => Ok((since, until)),
        }
    }

    /// Resolves the instant after which a range in the future begins. A delay then counts forward.
    pub fn just_before(self, now: Timestamp, zone: &Zone) -> Timestamp {
        match self {
            Self::At(at) => at.resolve(now, zone),
            day => day.first_instant(now, zone) - TimeDelta::from_millis(1),
        }
    }

    /// Resolves a time as it is, and a day as the midnight that comes `later` than its start.
    fn resolve(self, now: Timestamp, zone: &Zone, later: Days) -> Timestamp {
        let date = match self {
            Self::At(at) => return at.resolve_in_past(now, zone),
            Self::Date(date) => date,
            Self::Today => zone.wall_clock(now).date(),
            Self::Yesterday => zone.wall_clock(now).date() - Days::new(1),
        };
        zone.resolve((date + later).and_time(NaiveTime::MIN))
    }
}

impl FromStr for TimeBound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text {
            "today" => Ok(Self::Today),
            "yesterday" => Ok(Self::Yesterday),
            "now" => Ok(Self::At(At::Delay(TimeDelta::ZERO))),
            _ if let Ok(at) = text.parse() => Ok(Self::At(at)),
            _ if let Ok(At::WallClock(midnight)) = format!("{text} 00:00").parse() => Ok(Self::Date(midnight.date())),
            _ => Err(format!(
                "{text:?} is not a time; write it like \"2027-03-14\", \"2027-03-14 07:00\", \"yesterday\" or \"2d\""
            )),
        }
    }
}

impl fmt::Display for TimeBound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::At(at) => at.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Today => f.write_str("today"),
            Self::Yesterday => f.write_str("yesterday"),
        }
    }
}

serde_as_text!(
    TimeBound,
    "a date, a time such as \"2027-03-14 07:00\", or a duration such as \"2d\" for that long ago"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_covered_whole_in_its_zone_and_any_other_time_is_one_instant() {
        let (now, berlin) = ("2027-03-29T10:00:00Z".parse().unwrap(), Zone::built_in("Europe/Berlin").unwrap());
        for (text, first, last) in [
            ("2027-03-14", "03-13T23:00:00", Some("03-14T22:59:59.999")),
            ("yesterday", "03-27T23:00:00", Some("03-28T21:59:59.999")),
            ("today", "03-28T22:00:00", Some("03-29T21:59:59.999")),
            ("2027-03-14 07:00", "03-14T06:00:00", None),
            ("2027-03-14T07:00:00+02:00", "03-14T05:00:00", None),
            ("2027-03-14t07:00:00z", "03-14T07:00:00", None),
            ("09:00", "03-29T07:00:00", None),
            ("1d 12h", "03-27T22:00:00", None),
            ("now", "03-29T10:00:00", None),
        ] {
            let bound: TimeBound = text.parse().unwrap();
            let resolved = [bound.first_instant(now, &berlin), bound.last_instant(None, now, &berlin)];
            assert_eq!(
                resolved.map(|at| at.to_string()),
                [first, last.unwrap_or(first)].map(|at| format!("2027-{at}Z"))
            );
            assert_eq!(bound.to_string().parse(), Ok(bound));
        }
        let evening = "23:00".parse::<TimeBound>().unwrap().last_instant(Some(now), now, &berlin);
        assert_eq!(evening.to_string(), "2027-03-29T21:00:00Z");
        for text in ["", "soon", "2027-02-30", "27-03-14", "2027", "3M"] {
            assert!(text.parse::<TimeBound>().is_err_and(|error| error.contains("write it like")), "{text}");
        }
    }
}
