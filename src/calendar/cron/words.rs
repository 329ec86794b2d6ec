//! Puts a cron expression into words. It reads the parsed fields, so the words cannot differ from what fires.

use chrono::Month;

use super::{Cron, ValueSet};

/// Up to this many times of day are listed one by one.
const MAX_TIMES_LISTED: i64 = 4;
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const WEEKS: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "last"];

impl Cron {
    pub fn in_words(self) -> String {
        let days = self.days_in_words();
        let times = match self.clock_times() {
            Some(times) if days.is_none() => format!("at {times} every day"),
            Some(times) => format!("at {times}"),
            None => self.repeats_in_words(),
        };
        let month = |number: u32| Month::try_from(number as u8).map_or("", |month| month.name()).to_owned();
        let months = (self.months.count() < 12).then(|| format!("in {}", ranges(self.months.values(), month)));
        [Some(times), days, months].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// Lists the times of day, if there are few.
    fn clock_times(&self) -> Option<String> {
        if self.seconds.count() > 1 || self.minutes.count() * self.hours.count() > MAX_TIMES_LISTED {
            return None;
        }
        let second = Some(self.seconds.first()).filter(|&second| second > 0);
        let second = &second.map(|second| format!(":{second:02}")).unwrap_or_default();
        let of_hour =
            |hour| self.minutes.values().into_iter().map(move |minute| format!("{hour:02}:{minute:02}{second}"));
        Some(listed(self.hours.values().into_iter().flat_map(of_hour).collect()))
    }

    fn repeats_in_words(&self) -> String {
        let seconds = (self.seconds.values() != [0]).then(|| self.seconds.in_words("second", 60));
        let fields = [seconds, Some(self.minutes.in_words("minute", 60)), Some(self.hours.in_words("hour", 24))];
        let mut words = String::new();
        let mut repeats = false;
        for field in fields.into_iter().flatten() {
            // "Every 5 minutes" needs no "of every hour".
            if repeats && ["every minute", "every hour"].contains(&field.as_str()) {
                continue;
            }
            repeats = field.starts_with("every");
            words += match (words.is_empty(), repeats) {
                (true, true) => "",
                (true, false) => "at ",
                (false, _) => " of ",
            };
            words += &field;
        }
        words
    }

    fn days_in_words(&self) -> Option<String> {
        let mut dates = Vec::from_iter((self.days.count() > 0).then(|| self.days.numbered("day")));
        dates.extend(self.last_day.then(|| "the last day".to_owned()));
        let dates = (self.days.count() < 31).then(|| format!("{} of the month", listed(dates)));

        let name = |day: u32| WEEKDAYS[day as usize].to_owned();
        let weekly = self.weekdays.of_every_week();
        let is_every_weekday = weekly.len() == 7;
        let mut weekdays = Vec::from_iter((!weekly.is_empty()).then(|| ranges(weekly, name)));
        let single = self.weekdays.of_single_weeks().into_iter();
        weekdays.extend(single.map(|(day, week)| format!("the {} {} of the month", WEEKS[week], name(day))));
        match (dates, (!is_every_weekday).then(|| listed(weekdays))) {
            (Some(dates), Some(weekdays)) if self.either_day => Some(format!("on {dates} and also on {weekdays}")),
            (Some(dates), Some(weekdays)) => Some(format!("on {dates} if that is {weekdays}")),
            _ if self.either_day => None,
            (dates, weekdays) => dates.or(weekdays).map(|days| format!("on {days}")),
        }
    }
}

impl ValueSet {
    fn values(self) -> Vec<u32> {
        self.starting_at(0).collect()
    }

    /// Describes a field that has `size` possible values, from 0 on.
    fn in_words(self, unit: &str, size: u32) -> String {
        let step = size / self.count() as u32;
        match self.values() == Vec::from_iter((0..size).step_by(step as usize)) && size.is_multiple_of(step) {
            true if step == 1 => format!("every {unit}"),
            true if step < size => format!("every {step} {unit}s"),
            _ => self.numbered(unit),
        }
    }

    fn numbered(self, unit: &str) -> String {
        let plural = if self.count() > 1 { "s" } else { "" };
        format!("{unit}{plural} {}", ranges(self.values(), |value| value.to_string()))
    }
}

/// Lists rising values, and shortens three or more in a row to "first to last".
fn ranges(values: Vec<u32>, name: impl Fn(u32) -> String) -> String {
    let words = values.chunk_by(|one, next| one + 1 == *next).flat_map(|row| match row {
        [first, _, .., last] => vec![format!("{} to {}", name(*first), name(*last))],
        _ => row.iter().map(|&value| name(value)).collect(),
    });
    listed(words.collect())
}

fn listed(words: Vec<String>) -> String {
    match &words[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_put_into_words() {
        for (expression, expected) in [
            ("0 7 * * *", "at 07:00 every day"),
            ("30 7,19 * * 1-5", "at 07:30 and 19:30 on Monday to Friday"),
            ("15 30 7 * * sat,sun", "at 07:30:15 on Saturday and Sunday"),
            ("* * * * *", "every minute"),
            ("*/15 * * * *", "every 15 minutes"),
            ("*/25 * * * *", "at minutes 0, 25 and 50 of every hour"),
            ("*/5 9-17 * * *", "every 5 minutes of hours 9 to 17"),
            ("@hourly", "at minute 0 of every hour"),
            ("15 */2 * * *", "at minute 15 of every 2 hours"),
            ("*/10 * * * * *", "every 10 seconds"),
            ("30 * * * * *", "at second 30 of every minute"),
            ("@yearly", "at 00:00 on day 1 of the month in January"),
            ("0 0 15,L 6-8 *", "at 00:00 on day 15 and the last day of the month in June to August"),
            ("0 0 13 * 5", "at 00:00 on day 13 of the month and also on Friday"),
            ("0 0 1-31 * 5", "at 00:00 every day"),
            ("0 0 */10 * 1", "at 00:00 on days 1, 11, 21 and 31 of the month if that is Monday"),
            ("0 9 * * MON#2,5L", "at 09:00 on the second Monday of the month and the last Friday of the month"),
        ] {
            assert_eq!(expression.parse::<Cron>().unwrap().in_words(), expected, "{expression}");
        }
    }
}
