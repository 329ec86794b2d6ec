//! Parses cron's day-of-week field as crontab(5) numbers it. The `cron` crate cannot be used, because it counts Sunday
//! as 1 and does not support `L` or `#`.

use chrono::{Datelike, NaiveDate};

const NAMES: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const EVERY_WEEK: u8 = 0b1_1111;
const LAST_WEEK: u8 = 1 << 5;

/// Holds a bit mask for each weekday, starting with Sunday. Bits 0 to 4 and `LAST_WEEK` mark the weeks of the month in
/// which that weekday matches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weekdays([u8; 7]);

impl Weekdays {
    pub fn parse(field: &str) -> Option<Self> {
        let mut weekdays = Self::default();
        for item in field.to_ascii_lowercase().split(',') {
            if let Some((day, week)) = item.split_once('#') {
                let week = week.parse::<u8>().ok().filter(|week| (1..=5).contains(week))?;
                weekdays.0[number(day)? % 7] |= 1 << (week - 1);
            } else if let Some(day) = item.strip_suffix('l') {
                weekdays.0[number(day)? % 7] |= LAST_WEEK;
            } else {
                range(item)?.for_each(|day| weekdays.0[day % 7] |= EVERY_WEEK);
            }
        }
        Some(weekdays)
    }

    /// Returns the weekdays that match in every week, counting Monday as 0.
    pub fn of_every_week(self) -> Vec<u32> {
        (0..7).filter(|&day| self.weeks_of(day) & EVERY_WEEK == EVERY_WEEK).collect()
    }

    /// Returns the other matches, each as a weekday and its week of the month from 0. Week 5 is the last week.
    pub fn of_single_weeks(self) -> Vec<(u32, usize)> {
        let days = (0..7).filter(|&day| self.weeks_of(day) & EVERY_WEEK != EVERY_WEEK);
        let matches = days.flat_map(|day| (0..6).map(move |week| (day, week)));
        matches.filter(|&(day, week)| self.weeks_of(day) >> week & 1 == 1).collect()
    }

    fn weeks_of(self, days_from_monday: u32) -> u8 {
        self.0[(days_from_monday as usize + 1) % 7]
    }

    pub fn contains(self, date: NaiveDate) -> bool {
        let is_last = date.day() + 7 > u32::from(date.num_days_in_month());
        let weeks = 1 << (date.day0() / 7) | if is_last { LAST_WEEK } else { 0 };
        self.0[date.weekday().num_days_from_sunday() as usize] & weeks != 0
    }
}

fn range(item: &str) -> Option<impl Iterator<Item = usize>> {
    let (days, step) = match item.split_once('/') {
        Some((days, step)) => (days, Some(step.parse().ok().filter(|step| (1..=7).contains(step))?)),
        None => (item, None),
    };
    let (first, last) = match days.split_once('-') {
        Some((first, last)) => (number(first)?, number(last)?),
        None if days == "*" => (0, 7),
        None => (number(days)?, if step.is_some() { 7 } else { number(days)? }),
    };
    // In `FRI-SUN`, Sunday is 7.
    let last = if last == 0 && first > 0 { 7 } else { last };
    (first <= last).then(|| (first..=last).step_by(step.unwrap_or(1)))
}

fn number(day: &str) -> Option<usize> {
    let by_name = NAMES.iter().position(|name| day.len() >= 3 && name.starts_with(day));
    by_name.or_else(|| day.parse().ok().filter(|&day| day <= 7))
}
