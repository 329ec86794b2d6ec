//! Turns calendar events into cron expressions that fire at exactly the same times.

use chrono::{Datelike, NaiveDate};

use super::calendar::{DAY, Event, FIELDS, HOUR, MINUTE, MONTH, SECOND, Values, WEEKDAY};
use crate::calendar::{Cron, TimeDelta, Timestamp, Zone};

/// Limits the jobs that one timer becomes.
const MAX_EVENTS: usize = 32;
/// Dates fall on the same weekdays again after 28 years, so that period has every case of daylight saving time.
const DST_SEARCH_WEEKS: i64 = 28 * 53;

/// Returns events with the same times as `events`: as few as it can, and with no time in two of them. Events that
/// cannot be compared are left as they are.
pub fn without_repeats(events: Vec<Event>) -> Result<Vec<Event>, String> {
    let mut kept = Vec::<Event>::new();
    for event in events {
        kept.retain(|earlier| !is_comparable(earlier, &event) || !subtract(earlier.clone(), &event).is_empty());
        let mut pieces = vec![event];
        for earlier in &kept {
            pieces = pieces.into_iter().flat_map(|piece| subtract(piece, earlier)).collect();
            check_count(pieces.len())?;
        }
        for mut piece in pieces {
            while let Some(index) = kept.iter().position(|earlier| can_merge(earlier, &piece)) {
                piece.fields.iter_mut().zip(kept.remove(index).fields).for_each(|(own, other)| own.extend(other));
            }
            kept.push(piece);
        }
        check_count(kept.len())?;
    }
    kept.retain(|event| event.dates().next().is_some());
    Ok(kept)
}

fn check_count(count: usize) -> Result<(), String> {
    match count {
        ..=MAX_EVENTS => Ok(()),
        _ => Err(format!("its OnCalendar lines would need over {MAX_EVENTS} jobs; split the timer")),
    }
}

/// Returns whether two of the events that `without_repeats` returned may still share a time.
pub fn may_coincide(one: &Event, other: &Event) -> bool {
    let is_shared = |field: usize| field == DAY || !one.fields[field].is_disjoint(&other.fields[field]);
    one.zone.name() != other.zone.name() || !is_comparable(one, other) && (0..FIELDS.len()).all(is_shared)
}

fn is_comparable(one: &Event, other: &Event) -> bool {
    one.zone.name() == other.zone.name() && one.counts_from_end == other.counts_from_end
}

fn can_merge(one: &Event, other: &Event) -> bool {
    is_comparable(one, other) && one.fields.iter().zip(&other.fields).filter(|(one, other)| one != other).count() <= 1
}

/// Returns events with the times of `event` that are not times of `other`.
fn subtract(mut event: Event, other: &Event) -> Vec<Event> {
    if !is_comparable(&event, other)
        || event.fields.iter().zip(&other.fields).any(|(own, other)| own.is_disjoint(other))
    {
        return vec![event];
    }
    let mut pieces = Vec::new();
    for (field, others) in other.fields.iter().enumerate() {
        let mut piece = event.clone();
        piece.fields[field] = &event.fields[field] - others;
        event.fields[field] = &event.fields[field] & others;
        pieces.extend((!piece.fields[field].is_empty()).then_some(piece));
    }
    pieces
}

/// Returns the cron expression of an event that recurs in every year.
///
/// When the clocks change, systemd leaves out the times in a skipped hour, and fires once in a repeated hour. Tend does
/// the first for an expression with a `*` in its minute or hour, and the second for one without. So both spellings are
/// tried, and a note names the difference if neither agrees.
pub fn expression(event: &Event, now: Timestamp, notes: &mut Vec<String>) -> Result<String, String> {
    let (day, weekday) = day_fields(event)?;
    if day.starts_with("*/") || weekday.starts_with("*/") {
        notes.push(
            "a day field starts with `*/`, so that the date and the weekday must both match, as in systemd".to_owned(),
        );
    }
    let month = if event.is_unrestricted(MONTH) { "*".to_owned() } else { list(&event.fields[MONTH]) };
    let second =
        if event.fields[SECOND] == Values::from([0]) { String::new() } else { time_field(event, SECOND, true) + " " };
    let [usual, without_stars] = [true, false].map(|may_use_star| {
        let [minute, hour] = [MINUTE, HOUR].map(|field| time_field(event, field, may_use_star));
        format!("{second}{minute} {hour} {day} {month} {weekday}")
    });
    let Some(extra) = first_extra_firing(event, &usual.parse()?, now) else { return Ok(usual) };
    if first_extra_firing(event, &without_stars.parse()?, now).is_none() {
        return Ok(without_stars);
    }
    let cause = match event.matches(event.zone.wall_clock(extra)) {
        true => "when the clocks go back, it fires in both passes of the repeated hour, and systemd only in one",
        false => "when the clocks go forward past its time, it fires at the end of the gap, and systemd not at all",
    };
    notes.push(format!("{cause}; next on {}", event.zone.wall_clock(extra).date()));
    Ok(usual)
}

/// Returns the first time at which `cron` fires and systemd would not. That happens only just after a change of the
/// clocks, and the opposite never happens.
fn first_extra_firing(event: &Event, cron: &Cron, now: Timestamp) -> Option<Timestamp> {
    let zone = &event.zone;
    let mut firings =
        clock_changes(zone, now).filter_map(|change| cron.next_after(change - TimeDelta::seconds(1), zone));
    firings.find(|&at| !event.matches(zone.wall_clock(at)) || zone.resolve(zone.wall_clock(at)) != at)
}

fn clock_changes(zone: &Zone, now: Timestamp) -> impl Iterator<Item = Timestamp> {
    let week = TimeDelta::days(7);
    let starts = (0..DST_SEARCH_WEEKS).map(move |count| now + week * count);
    starts
        .filter(move |&start| zone.offset(start) != zone.offset(start + week))
        .map(move |start| zone.change_between(start, start + week))
}

/// Returns the day-of-month field and the weekday field. systemd fires when both match, but cron does so only if one of
/// the two starts with `*`.
fn day_fields(event: &Event) -> Result<(String, String), String> {
    let weekdays = &event.fields[WEEKDAY];
    let each_weekday = |suffix: &str| Vec::from_iter(weekdays.iter().map(|day| format!("{day}{suffix}"))).join(",");
    let is_every_weekday = event.is_unrestricted(WEEKDAY);
    if event.counts_from_end && event.fields[DAY] == (1..=7).collect::<Values>() {
        return Ok(("*".to_owned(), each_weekday("L")));
    }
    let days = match event.counts_from_end {
        false => event.fields[DAY].clone(),
        true if event.fields[DAY] == Values::from([1]) && is_every_weekday => {
            return Ok(("L".to_owned(), "*".to_owned()));
        }
        true if event.fields[DAY] == Values::from([1]) && weekdays.contains(&7) => {
            return Ok(("L".to_owned(), starred(weekdays, 7, "*/7")));
        }
        true => days_from_start(event).ok_or(
            "cron counts back from the end of a month only to its last day or its last week; add a daily job with a \
             `gate` that checks the date",
        )?,
    };
    let week_of = |day: u32| day.div_ceil(7);
    let weeks: Values = days.iter().map(|&day| week_of(day)).collect();
    let is_whole_weeks = FIELDS[DAY].1.clone().all(|day| days.contains(&day) == weeks.contains(&week_of(day)));
    Ok(match (days.len() == FIELDS[DAY].1.clone().count(), is_every_weekday) {
        (true, true) => ("*".to_owned(), "*".to_owned()),
        (true, false) => ("*".to_owned(), list(weekdays)),
        (false, true) => (list(&days), "*".to_owned()),
        _ if is_whole_weeks => {
            ("*".to_owned(), Vec::from_iter(weeks.iter().map(|week| each_weekday(&format!("#{week}")))).join(","))
        }
        _ if days.contains(&1) => (starred(&days, 1, "*/31"), list(weekdays)),
        _ if weekdays.contains(&7) => (list(&days), starred(weekdays, 7, "*/7")),
        _ => {
            return Err(
                "it fires when both the weekday and the date match, and cron would fire when either does; add \
                        a job for the date with a `gate` that checks the weekday"
                    .to_owned(),
            );
        }
    })
}

/// Counts the event's days from the start of the month, which is possible if all its months always have one length.
fn days_from_start(event: &Event) -> Option<Values> {
    let length =
        |year, month| NaiveDate::from_ymd_opt(year, month, 1).map(|first| u32::from(first.num_days_in_month()));
    // One of these is a leap year, so February has two lengths.
    let lengths: Values =
        event.fields[MONTH].iter().flat_map(|&month| [length(2000, month), length(2001, month)]).flatten().collect();
    let length = lengths.first().filter(|_| lengths.len() == 1)?;
    Some(event.fields[DAY].iter().map(|day| length + 1 - day).collect())
}

/// Writes `values` as a field that starts with `*`. `star` is a step so wide that it matches only `value`.
fn starred(values: &Values, value: u32, star: &str) -> String {
    let others = list(&(values - &Values::from([value])));
    if others.is_empty() { star.to_owned() } else { format!("{star},{others}") }
}

fn time_field(event: &Event, field: usize, may_use_star: bool) -> String {
    let (values, range) = (&event.fields[field], &FIELDS[field].1);
    let whole = if may_use_star { "*".to_owned() } else { format!("0-{}", range.end()) };
    match values.iter().nth(1).filter(|&&step| range.clone().step_by(step as usize).eq(values.iter().copied())) {
        Some(1) => whole,
        Some(step) => format!("{whole}/{step}"),
        None => list(values),
    }
}

/// Writes `values` as a list, with a range for three or more in a row.
fn list(values: &Values) -> String {
    let values = Vec::from_iter(values.iter().copied());
    let items = values.chunk_by(|one, next| one + 1 == *next).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        short => short.iter().map(u32::to_string).collect(),
    });
    items.collect::<Vec<_>>().join(",")
}
