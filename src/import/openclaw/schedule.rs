//! Converts an OpenClaw job's schedule to keys that make the job next fire at the same time as it would have there.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::fields::Fields;
use crate::{
    calendar::{At, Cron, JobAt, TimeDelta, Timestamp, Zone},
    domain::job::import::Candidate,
};

const HOURLY_STAGGER: TimeDelta = TimeDelta::minutes(5);

/// Reads the job's schedule into `candidate`. `zone` is the time zone of the machine that OpenClaw ran on.
pub fn read(job: &mut Fields, candidate: &mut Candidate, id: &str, zone: &str) -> Result<(), String> {
    let written = job.take::<Value>("schedule")?.ok_or("it has no schedule")?;
    let mut schedule =
        Fields::of("schedule", Some(if written.is_string() { json!({"expr": written}) } else { written }))?;
    let by_its_fields = [("at", "at"), ("atMs", "at"), ("everyMs", "every"), ("expr", "cron"), ("cron", "cron")];
    let guess = by_its_fields.into_iter().find(|(field, _)| schedule.has(field)).map(|(_, kind)| kind.to_owned());
    let (mut state, keys) = (job.nested("state")?, &mut candidate.keys);
    let instant = |since_1970: TimeDelta| At::Instant(Timestamp::from_millis(since_1970.millis()));
    match schedule.keyword("kind")?.or(guess).unwrap_or_default().as_str() {
        "at" => {
            let time = schedule.text(&["at", "atMs"])?.ok_or("schedule.at is missing")?;
            let at = time.parse().map(|millis| At::Instant(Timestamp::from_millis(millis)));
            let at: At =
                at.or_else(|_| time.parse().or_else(|error| format!("{time} 00:00").parse().or(Err(error))))?;
            // A time without an offset is in UTC.
            let at = at.resolve(Timestamp::default(), &Zone::utc());
            if state.span("lastRunAtMs", 1.0)?.is_some_and(|last| last.millis() >= at.millis())
                && !state.has("nextRunAtMs")
            {
                return Err("it is a one-shot that has had its run".to_owned());
            }
            keys.at = Some(JobAt::Time(At::Instant(at)));
        }
        "every" => {
            let interval = schedule.span("everyMs", 1.0)?.ok_or("schedule.everyMs is missing")?;
            // OpenClaw counts the interval from the job's last run, if there was one.
            let after_last =
                state.span("lastRunAtMs", 1.0)?.map(|last| TimeDelta::from_millis(last.millis() + interval.millis()));
            let anchor = schedule.span("anchorMs", 1.0)?.or(job.span("createdAtMs", 1.0)?);
            // After a failure, the stored next time is that of a retry, so it does not show the phase of the interval.
            let has_failed = state.take::<f64>("consecutiveErrors")? > Some(0.0);
            let start = state.span("nextRunAtMs", 1.0)?.or(after_last).filter(|_| !has_failed).or(anchor);
            (keys.every, keys.start) = (Some(interval), start.map(instant));
        }
        "cron" => {
            let expression = either_day(&schedule.text(&["expr", "cron"])?.ok_or("schedule.expr is missing")?);
            if expression.contains('+') {
                return Err(
                    "its + asks that both day fields match; give the date to `cron`, and the weekday to a `gate`"
                        .to_owned(),
                );
            }
            let window = schedule.span("staggerMs", 1.0)?.or(Cron::is_on_hour(&expression).then_some(HOURLY_STAGGER));
            keys.offset = window.and_then(|window| offset(id, window));
            keys.timezone = Some(schedule.text(&["tz"])?.unwrap_or_else(|| zone.to_owned()));
            (keys.exact, keys.cron) = (keys.offset.is_none().then_some(true), Some(expression));
        }
        "onexit" => (keys.on_exit, keys.cwd) = (schedule.take("command")?, schedule.take("cwd")?),
        "stream" => {
            (keys.stream, keys.cwd) = (schedule.take("command")?, schedule.take("cwd")?);
            let takes_every_line = schedule.choice("mode", &["line", "match"])? == Some("line");
            keys.r#match = if takes_every_line { None } else { schedule.take("match")? };
        }
        other => return Err(format!("a schedule of the kind {other:?} has no equivalent")),
    }
    candidate.notes.extend(schedule.dropped());
    Ok(())
}

/// Returns the stagger that OpenClaw gives this job, which is how long after its cron time it fires.
fn offset(id: &str, window: TimeDelta) -> Option<TimeDelta> {
    let number = Sha256::digest(id)[..4].iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
    number.checked_rem(window.millis()).filter(|&millis| millis > 0).map(TimeDelta::from_millis)
}

/// Rewrites `*` as an explicit range if both day fields are set. OpenClaw fires when either day field matches, even if
/// one is a step such as `*/2`. Tend does so only if neither field starts with `*`.
fn either_day(expression: &str) -> String {
    let mut fields: Vec<_> = expression.split_whitespace().map(str::to_owned).collect();
    if let [_, .., day, _, weekday] = &mut fields[..]
        && [&day, &weekday].iter().all(|field| !["*", "?"].contains(&field.as_str()))
    {
        (*day, *weekday) = (day.replace('*', "1-31"), weekday.replace('*', "0-6"));
    }
    fields.join(" ")
}
