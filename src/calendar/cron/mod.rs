//! Cron expressions: the syntax of crontab(5) with an optional seconds field, and its rules for DST.
//!
//! The `cron` crate parses the numeric fields. The search for the next firing is implemented here, because the crate's
//! own search joins the two day fields with AND, and returns past times in a repeated hour.

mod words;

use std::{ops::RangeInclusive, str::FromStr};

use ::cron::TimeUnitSpec;
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::{SlotRange, TimeDelta, Timestamp, Zone, weekdays::Weekdays};

/// Limits the search for the next firing. Even a date as rare as Monday 29 February recurs within 40 years.
const SEARCH_YEARS: i32 = 40;

/// The fields that the `cron` crate parses. Each has a name, a description for errors, and a range of values.
const FIELDS: [(&str, &str, RangeInclusive<u32>); 5] = [
    ("second", "0-59", 0..=59),
    ("minute", "0-59", 0..=59),
    ("hour", "0-23", 0..=23),
    ("day-of-month", "1-31 or L", 1..=31),
    ("month", "1-12 or JAN-DEC", 1..=12),
];

/// A parsed cron expression.
#[derive(Clone, Debug)]
pub struct Cron {
    seconds: ValueSet,
    minutes: ValueSet,
    hours: ValueSet,
    days: ValueSet,
    /// Whether the day-of-month field contains `L`, the last day of the month.
    last_day: bool,
    months: ValueSet,
    weekdays: Weekdays,
    /// Whether both day fields are restricted, in which case a date has to match only one of them.
    either_day: bool,
    /// Whether the minute or the hour starts with `*`. This decides how the expression behaves at a DST change.
    follows_real_time: bool,
    /// A delay that is added to every firing.
    stagger: TimeDelta,
}

impl Cron {
    /// Returns a warning if both day fields are set, since crontab(5)'s rule for that case surprises most people.
    pub fn warning(expression: &str) -> Option<String> {
        let mut from_end = expression.split_whitespace().rev();
        (restricts_days(from_end.next()?) && restricts_days(from_end.nth(1)?))
            .then(|| "both day fields are set, so it fires when either matches, not only when both do".into())
    }

    /// Returns whether the expression fires at minute 0 with a wildcard hour, at the same time as many other schedules.
    pub fn is_on_hour(expression: &str) -> bool {
        let fields: Vec<_> = expand_macro(expression.trim()).unwrap_or_default().split_whitespace().collect();
        let [smaller_fields @ .., hour, _, _, _] = &fields[..] else { return false };
        hour.starts_with('*') && smaller_fields.iter().all(|field| field.parse() == Ok(0))
    }

    pub fn staggered(self, stagger: TimeDelta) -> Self {
        Self { stagger, ..self }
    }

    /// Returns the first firing strictly after `after`.
    pub fn next_after(&self, after: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let from = Timestamp::from_seconds((after - self.stagger).seconds() + 1);
        let next = if self.follows_real_time {
            self.next_in_real_time(from, zone)
        } else {
            self.next_on_wall_clock(from, zone)
        };
        next.map(|at| at + self.stagger)
    }

    /// Returns the firings of a whole day, and then those of a whole hour, if `slot` is the first firing of that period
    /// and the UTC offset does not change in it. Counting in such blocks makes it fast to count decades of firings.
    pub(super) fn blocks_from(&self, slot: Timestamp, zone: &Zone) -> impl Iterator<Item = SlotRange> {
        let (at, fields) = (slot - self.stagger, [(self.hours, 3600), (self.minutes, 60), (self.seconds, 1)]);
        let time = zone.wall_clock(at);
        let shown = [time.hour(), time.minute(), time.second()];
        (0..2).filter_map(move |fixed| {
            let begins = fields.iter().zip(shown).skip(fixed).all(|((values, _), shown)| values.first() == shown);
            let length = TimeDelta::seconds(fields[fixed..].iter().map(|(values, unit)| values.width() * unit).sum());
            let count = fields[fixed..].iter().map(|(values, _)| values.count()).product();
            // A firing at the end of a DST gap may have a time that does not match the expression.
            let is_plain = || self.first_match(time) == Some(time) && zone.offset(at) == zone.offset(at + length);
            (begins && count > 1 && is_plain()).then_some(SlotRange { first: slot, last: slot + length, count })
        })
    }

    /// Finds the next firing, such that each matching wall-clock time fires once. A time in a repeated hour fires on
    /// the first pass, and a time in a DST gap fires at the end of the gap.
    fn next_on_wall_clock(&self, from: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let second = chrono::TimeDelta::seconds(1);
        // The search starts a second early, so that it includes the times in a gap that ends exactly at `from`.
        let mut wall_clock = zone.wall_clock(from - TimeDelta::seconds(1));
        loop {
            wall_clock = self.first_match(wall_clock + second)?;
            let at = zone.resolve(wall_clock);
            if at >= from {
                return Some(at);
            }
        }
    }

    /// Finds the next instant whose wall-clock time matches. A time in a repeated hour fires twice, and a time in a DST
    /// gap does not fire.
    fn next_in_real_time(&self, mut from: Timestamp, zone: &Zone) -> Option<Timestamp> {
        loop {
            let offset = zone.offset(from);
            let wall_clock = self.first_match(zone.wall_clock(from))?;
            let candidate = Timestamp::from_seconds(wall_clock.and_utc().timestamp()) - offset;
            // The offset is compared at most a day ahead, so that two changes cannot cancel each other out unnoticed.
            let horizon = candidate.min(from + TimeDelta::days(1));
            if zone.offset(horizon) != offset {
                from = zone.change_between(from, horizon);
            } else if horizon == candidate {
                return Some(candidate);
            } else {
                from = horizon.max(candidate - TimeDelta::days(2));
            }
        }
    }

    fn first_match(&self, from: NaiveDateTime) -> Option<NaiveDateTime> {
        let (mut date, mut earliest) = (from.date(), from.time());
        while date.year() <= from.year() + SEARCH_YEARS {
            if !self.months.contains(date.month()) {
                date = date.with_day(1)? + Months::new(1);
            } else if let Some(time) = self.matches_day(date).then(|| self.first_time(earliest)).flatten() {
                return Some(date.and_time(time));
            } else {
                date = date.succ_opt()?;
            }
            earliest = NaiveTime::MIN;
        }
        None
    }

    fn matches_day(&self, date: NaiveDate) -> bool {
        let by_date =
            self.days.contains(date.day()) || self.last_day && date.day() == u32::from(date.num_days_in_month());
        let by_weekday = self.weekdays.contains(date);
        if self.either_day { by_date || by_weekday } else { by_date && by_weekday }
    }

    fn first_time(&self, from: NaiveTime) -> Option<NaiveTime> {
        self.hours.starting_at(from.hour()).find_map(|hour| {
            let same_hour = hour == from.hour();
            self.minutes.starting_at(if same_hour { from.minute() } else { 0 }).find_map(|minute| {
                let same_minute = same_hour && minute == from.minute();
                let second = self.seconds.starting_at(if same_minute { from.second() } else { 0 }).next()?;
                NaiveTime::from_hms_opt(hour, minute, second)
            })
        })
    }

    fn read(expression: &str) -> Result<Self, String> {
        let expression = expand_macro(expression.trim())?.replace('?', "*");
        let [second, minute, hour, day, month, weekday] = match expression.split_whitespace().collect::<Vec<_>>()[..] {
            [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday],
            [second, minute, hour, day, month, weekday] => [second, minute, hour, day, month, weekday],
            ref fields => {
                let count = if fields.len() == 1 { "1 field".to_owned() } else { format!("{} fields", fields.len()) };
                return Err(format!("it has {count}; write minute, hour, day, month, weekday: \"0 7 * * 1-5\""));
            }
        };
        let (last, numbered): (Vec<_>, Vec<_>) = day.split(',').partition(|item| item.eq_ignore_ascii_case("L"));
        let cron = Self {
            seconds: read_field(0, second)?,
            minutes: read_field(1, minute)?,
            hours: read_field(2, hour)?,
            days: if numbered.is_empty() { ValueSet(0) } else { read_field(3, &numbered.join(","))? },
            last_day: !last.is_empty(),
            months: read_field(4, month)?,
            weekdays: Weekdays::parse(weekday)
                .filter(|_| !weekday.contains('+'))
                .ok_or_else(|| format!("the weekday field {weekday:?} takes 0-7, SUN-SAT, 5L or MON#2"))?,
            either_day: restricts_days(day) && restricts_days(weekday),
            follows_real_time: minute.starts_with('*') || hour.starts_with('*'),
            stagger: TimeDelta::ZERO,
        };
        match cron.first_match(NaiveDateTime::default()) {
            Some(_) => Ok(cron),
            None => Err("it never fires, as no month that it names has such a day".to_owned()),
        }
    }
}

impl FromStr for Cron {
    type Err = String;

    fn from_str(expression: &str) -> Result<Self, String> {
        Self::read(expression).map_err(|cause| format!("cron {expression:?}: {cause}"))
    }
}

fn restricts_days(field: &str) -> bool {
    !field.starts_with(['*', '?'])
}

fn expand_macro(expression: &str) -> Result<&str, String> {
    if !expression.starts_with('@') {
        return Ok(expression);
    }
    Ok(match expression.to_ascii_lowercase().as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ => return Err("the macros are @hourly, @daily, @weekly, @monthly and @yearly".to_owned()),
    })
}

fn read_field(place: usize, written: &str) -> Result<ValueSet, String> {
    let (name, takes, all) = &FIELDS[place];
    let width = all.clone().count();
    let mut steps = written.split(',').filter_map(|item| item.split_once('/')?.1.parse::<usize>().ok());
    if let Some(step) = steps.find(|&step| step > width) {
        return Err(format!("the step {step} is wider than the {name} field; for such an interval use `every`"));
    }
    // The crate needs no space between fields, and so would read `5*` as two of them.
    let is_plain = written.split([',', '-', '/']).all(is_one_value);
    let values = match written {
        _ if !is_plain => None,
        // `*` and a single number are the most common fields, and the crate takes ten times as long to parse them.
        "*" => Some(ValueSet::of(all.clone())),
        _ if let Ok(number) = written.parse() => all.contains(&number).then(|| ValueSet::of([number])),
        // `*/60` and `*/24` mean "at 0", but the crate rejects a step above the field's highest value.
        _ if *all.start() == 0 && written == format!("*/{width}") => Some(ValueSet::of([0])),
        _ => read_list(place, written),
    };
    values.ok_or_else(|| format!("the {name} field {written:?} takes {takes}"))
}

fn read_list(place: usize, written: &str) -> Option<ValueSet> {
    let mut alone = ["*"; 6];
    alone[place] = written;
    let read = ::cron::Schedule::from_str(&alone.join(" ")).ok()?;
    let fields = [read.seconds().iter(), read.minutes().iter(), read.hours().iter(), read.days_of_month().iter()];
    Some(ValueSet::of(fields.into_iter().nth(place).unwrap_or_else(|| read.months().iter())))
}

fn is_one_value(text: &str) -> bool {
    text == "*" || text.bytes().all(|byte| byte.is_ascii_digit()) || text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The set of values that one field matches, with one bit for each value.
#[derive(Clone, Copy, Debug)]
struct ValueSet(u64);

impl ValueSet {
    fn of(values: impl IntoIterator<Item = u32>) -> Self {
        Self(values.into_iter().fold(0, |bits, value| bits | 1 << value))
    }

    fn contains(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    fn first(self) -> u32 {
        self.0.trailing_zeros()
    }

    /// Returns the difference between the highest and the lowest value.
    fn width(self) -> i64 {
        (self.0.ilog2() - self.first()).into()
    }

    fn count(self) -> i64 {
        self.0.count_ones().into()
    }

    fn starting_at(self, first: u32) -> impl Iterator<Item = u32> {
        (first..60).filter(move |&value| self.contains(value))
    }
}
