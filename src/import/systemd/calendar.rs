//! Parses the calendar events of systemd.time(7), which are the values of `OnCalendar=`.

use std::{collections::BTreeSet, ops::RangeInclusive};

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Timelike};

use crate::{calendar::Zone, config::zones};

pub type Values = BTreeSet<u32>;

/// The name and the range of each field of an event. Monday is weekday 1.
pub const FIELDS: [(&str, RangeInclusive<u32>); 7] = [
    ("weekday", 1..=7),
    ("year", 1970..=2199),
    ("month", 1..=12),
    ("day", 1..=31),
    ("hour", 0..=23),
    ("minute", 0..=59),
    ("second", 0..=59),
];
pub const WEEKDAY: usize = 0;
pub const YEAR: usize = 1;
pub const MONTH: usize = 2;
pub const DAY: usize = 3;
pub const HOUR: usize = 4;
pub const MINUTE: usize = 5;
pub const SECOND: usize = 6;

/// systemd counts back from the end of a month only as far as every month reaches.
const MAX_DAYS_FROM_END: u32 = 28;
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The times at which every field has one of its values.
#[derive(Clone)]
pub struct Event {
    pub fields: [Values; 7],
    /// Whether the days count back from the end of the month, so that day 1 is its last.
    pub counts_from_end: bool,
    pub zone: Zone,
}

impl Event {
    pub fn parse(text: &str, default_zone: &Zone) -> Result<Self, String> {
        if text.contains(['"', '\'']) {
            return Err("write it without quotes".to_owned());
        } else if text.contains(['#', ';']) {
            return Err("a comment needs a line of its own".to_owned());
        }
        let mut words: Vec<_> = text.split_ascii_whitespace().collect();
        let has_zone = words.len() > 1 && words.last().is_some_and(|last| last.starts_with(char::is_alphabetic));
        let mut zone = words.pop_if(|_| has_zone).map_or_else(|| Ok(default_zone.clone()), zone_named)?;
        let mut text = words.join(" ").to_lowercase();
        if let Some(seconds) = text.strip_prefix('@') {
            let time = seconds.parse().ok().and_then(|seconds| DateTime::from_timestamp(seconds, 0));
            text = time.ok_or("@ takes a number of seconds")?.naive_utc().to_string();
            zone = Zone::utc();
        }
        let mut words = expand_shorthand(&text).split(' ').peekable();
        let weekday = words.next_if(|word| word.starts_with(char::is_alphabetic));
        let date = words.next_if(|word| !word.contains(':')).unwrap_or("*-*");
        let time = words.next().unwrap_or("0:0");

        let malformed = || "write it like \"Mon..Fri *-*-* 07:00:00\"".to_owned();
        let (front, day) = date.rsplit_once(['-', '~']).filter(|_| words.next().is_none()).ok_or_else(malformed)?;
        let (year, month) = front.split_once('-').unwrap_or(("*", front));
        let (hour, rest) = time.split_once(':').ok_or_else(malformed)?;
        let (minute, second) = rest.split_once(':').unwrap_or((rest, "0"));
        let counts_from_end = date.contains('~') && day != "*";
        let mut fields = <[Values; 7]>::default();
        for (field, text) in (YEAR..).zip([year, month, day, hour, minute, second]) {
            fields[field] = numbers(field, text, field == DAY && counts_from_end)?;
        }
        fields[WEEKDAY] = match weekday {
            Some(text) => weekdays(text)
                .ok_or_else(|| format!("{text:?} is no shorthand, and no list of weekdays from Mon to Sun"))?,
            None => all(WEEKDAY),
        };
        Ok(Self { fields, counts_from_end, zone })
    }

    pub fn is_unrestricted(&self, field: usize) -> bool {
        self.fields[field] == all(field)
    }

    pub fn matches(&self, time: NaiveDateTime) -> bool {
        let day = if self.counts_from_end { u32::from(time.num_days_in_month()) - time.day0() } else { time.day() };
        let (weekday, year) = (time.weekday().number_from_monday(), time.year().unsigned_abs());
        let values = [weekday, year, time.month(), day, time.hour(), time.minute(), time.second()];
        self.fields.iter().zip(values).all(|(field, value)| field.contains(&value))
    }

    /// Returns the days of the event, in order.
    pub fn dates(&self) -> impl Iterator<Item = NaiveDate> {
        let [_, years, months, ..] = &self.fields;
        let firsts = years.iter().flat_map(move |&year| {
            months.iter().filter_map(move |&month| NaiveDate::from_ymd_opt(year as i32, month, 1))
        });
        let days = firsts.flat_map(|first| first.iter_days().take(first.num_days_in_month().into()));
        days.filter(|&date| self.first_time_on(date).is_some_and(|time| self.matches(time)))
    }

    pub fn first_time_on(&self, date: NaiveDate) -> Option<NaiveDateTime> {
        let [.., hours, minutes, seconds] = &self.fields;
        date.and_hms_opt(*hours.first()?, *minutes.first()?, *seconds.first()?)
    }
}

pub fn all(field: usize) -> Values {
    FIELDS[field].1.clone().collect()
}

fn zone_named(name: &str) -> Result<Zone, String> {
    match name {
        _ if name.eq_ignore_ascii_case("UTC") => Ok(Zone::utc()),
        // systemd reads an abbreviation such as CET in one way if the host's own zone uses it, and in another if not.
        _ if name != "GMT" && name.chars().all(|letter| letter.is_ascii_uppercase()) => {
            Err(format!("what {name} means depends on the host; name the zone like \"Europe/Berlin\""))
        }
        _ => zones::find(name),
    }
}

fn expand_shorthand(text: &str) -> &str {
    match text {
        "minutely" => "*:*",
        "hourly" => "*:0",
        "daily" => "0:0",
        "weekly" => "mon",
        "monthly" => "*-1",
        "quarterly" => "1,4,7,10-1",
        "semiannually" | "semi-annually" | "biannually" | "bi-annually" => "1,7-1",
        "yearly" | "annually" | "anually" => "1-1",
        _ => text,
    }
}

fn weekdays(text: &str) -> Option<Values> {
    let number =
        |name: &str| (1..).zip(WEEKDAYS).find(|(_, day)| *day == name || day[..3] == *name).map(|(number, _)| number);
    let mut days = Values::new();
    for item in text.strip_suffix(',').unwrap_or(text).split(',') {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        days.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(days)
}

/// Parses `*`, or a list of values, ranges and repetitions.
fn numbers(field: usize, text: &str, counts_from_end: bool) -> Result<Values, String> {
    let (name, range) = &FIELDS[field];
    let (lowest, highest) = (*range.start(), if counts_from_end { MAX_DAYS_FROM_END } else { *range.end() });
    if text == "*" {
        return Ok(all(field));
    } else if field == SECOND && text.replace("..", "").contains('.') {
        return Err("Tend's schedules have no fractions of a second; round it".to_owned());
    }
    let number = |text: &str| text.parse::<u16>().ok().filter(|_| !text.starts_with('+')).map(u32::from);
    let value = |text: &str| match number(text)? {
        year @ ..70 if field == YEAR => Some(year + 2000),
        year @ ..100 if field == YEAR => Some(year + 1900),
        other => Some(other),
    };
    let item = |item: &str| {
        let (span, step) = match item.split_once('/') {
            Some((span, step)) => (span, Some(number(step).filter(|&step| step > 0)? as usize)),
            None => (item, None),
        };
        let (values, at_least): (Vec<u32>, _) = match (span.split_once(".."), step) {
            (Some((first, last)), _) => ((value(first)?..=value(last)?).step_by(step.unwrap_or(1)).collect(), 1),
            (None, None) => (vec![value(span)?], 1),
            // systemd refuses a repetition that has no room to repeat.
            (None, Some(step)) if counts_from_end => ((lowest..=value(span)?).rev().step_by(step).collect(), 2),
            (None, Some(step)) => ((value(span)?..=highest).step_by(step).collect(), 2),
        };
        (values.len() >= at_least && values.iter().all(|value| (lowest..=highest).contains(value))).then_some(values)
    };
    let mut values = Values::new();
    for text in text.split(',') {
        values.extend(item(text).ok_or_else(|| {
            format!("the {name} {text:?} is no value, range or repetition within {lowest}..{highest}")
        })?);
    }
    Ok(values)
}
