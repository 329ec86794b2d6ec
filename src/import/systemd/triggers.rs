//! Turns a timer's `[Timer]` section into the triggers of one or more jobs.

use chrono::Datelike;

use super::{
    calendar::{Event, YEAR, all},
    cron,
    specifiers::Manager,
    syntax,
    unit::Unit,
};
use crate::{
    calendar::{At, JobAt, TimeDelta, Timestamp, Zone},
    domain::job::{
        occurrence::{MissedPolicy, OverlapPolicy},
        spec::JobSpec,
    },
};

const BOOT_KEYS: [&str; 3] = ["OnBootSec", "OnStartupSec", "OnActiveSec"];
const INTERVAL_KEYS: [&str; 2] = ["OnUnitActiveSec", "OnUnitInactiveSec"];
/// Limits the one-shots that an event with a year becomes.
const MAX_ONE_SHOTS: usize = 12;

/// The timing keys of one job, and the notes that concern only that job.
pub struct Trigger {
    pub keys: JobSpec,
    pub notes: Vec<String>,
}

/// Returns a trigger for each job that the timer needs, since a job has only one.
pub fn take(timer: &mut Unit, manager: &Manager, zone: &Zone, now: Timestamp) -> Result<Vec<Trigger>, String> {
    let is_time = |key: &str| key == "OnCalendar" || BOOT_KEYS.contains(&key) || INTERVAL_KEYS.contains(&key);
    let (mut events, mut calendars, mut boots, mut intervals) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for setting in timer.take_group("Timer", is_time) {
        let value = manager.expand(timer, &setting.value)?;
        let written = format!("{}={value}", setting.key);
        if setting.key == "OnCalendar" {
            events.push(Event::parse(&value, zone).map_err(|cause| format!("{written}: {cause}"))?);
            calendars.push(written);
        } else if let Some(span) = syntax::time_span(&setting.key, &value)? {
            let list = if BOOT_KEYS.contains(&setting.key.as_str()) { &mut boots } else { &mut intervals };
            list.push((span, written));
        }
    }
    let delays =
        [timer.take_time_span("Timer", "RandomizedDelaySec")?, timer.take_time_span("Timer", "RandomizedOffsetSec")?];
    let [random_delay, offset] = delays.map(|delay| delay.unwrap_or_default().millis());
    let stagger = Some(TimeDelta::from_millis(random_delay + offset)).filter(|&delay| delay >= TimeDelta::seconds(1));
    let delay_varies = !timer.take_flag("Timer", "FixedRandomDelay")? && random_delay > 0;
    let missed = if timer.take_flag("Timer", "Persistent")? { MissedPolicy::Latest } else { MissedPolicy::Skip };
    // If a time passes while the service runs, systemd starts it again as soon as it has ended.
    let overlap =
        if timer.take_flag("Timer", "DeferReactivation")? { OverlapPolicy::Skip } else { OverlapPolicy::Queue };

    let mut triggers = of_events(events, now).map_err(|cause| format!("{}: {cause}", calendars.join(", ")))?;
    for Trigger { keys, notes } in &mut triggers {
        keys.missed = Some(missed);
        if keys.cron.is_some() {
            (keys.overlap, keys.stagger, keys.exact) = (Some(overlap), stagger, stagger.is_none().then_some(true));
            notes.extend(stagger.filter(|_| delay_varies).map(|stagger| {
                format!("RandomizedDelaySec becomes `stagger`, so its delay of up to {stagger} is the same each time")
            }));
        }
    }
    // The shortest interval starts the service before any other can pass.
    triggers.extend(match intervals.into_iter().min() {
        Some((interval, written)) => Some(of_interval(interval, &written, &boots, !calendars.is_empty())),
        None => (!boots.is_empty()).then(|| of_boot(&boots)),
    });
    for trigger in triggers.iter_mut().filter(|trigger| trigger.keys.cron.is_none()) {
        trigger.notes.extend(stagger.map(|_| "dropped: RandomizedDelaySec, as only `cron` has a stagger".to_owned()));
    }
    match (triggers.is_empty(), calendars.is_empty()) {
        (true, true) => Err("it sets no time, such as OnCalendar or OnUnitActiveSec".to_owned()),
        (true, false) => Err(format!("{}: no such time is still to come", calendars.join(", "))),
        _ => Ok(triggers),
    }
}

fn of_events(mut events: Vec<Event>, now: Timestamp) -> Result<Vec<Trigger>, String> {
    for event in &mut events {
        let this_year = event.zone.wall_clock(now).year().unsigned_abs();
        if all(YEAR).range(this_year..).all(|year| event.fields[YEAR].contains(year)) {
            event.fields[YEAR] = all(YEAR);
        }
    }
    let events = cron::without_repeats(events)?;
    let mut triggers = Vec::new();
    for (index, event) in events.iter().enumerate() {
        let mut notes = Vec::new();
        if events[..index].iter().any(|earlier| cron::may_coincide(earlier, event)) {
            notes
                .push("if another job of this timer is due at the same time, both run, and systemd ran one".to_owned());
        }
        let keys = JobSpec { timezone: Some(event.zone.name().to_owned()), ..JobSpec::default() };
        if event.is_unrestricted(YEAR) {
            let cron = Some(cron::expression(event, now, &mut notes)?);
            triggers.push(Trigger { keys: JobSpec { cron, ..keys }, notes });
        } else {
            let one_shot =
                |at| Trigger { keys: JobSpec { at: Some(JobAt::Time(at)), ..keys.clone() }, notes: notes.clone() };
            triggers.extend(times_to_come(event, now)?.into_iter().map(one_shot));
        }
    }
    Ok(triggers)
}

/// Returns the remaining times of an event that is limited to some years, which cron cannot express.
fn times_to_come(event: &Event, now: Timestamp) -> Result<Vec<At>, String> {
    let (zone, [.., hours, minutes, seconds]) = (&event.zone, &event.fields);
    let dates = event.dates().filter(|&date| date >= zone.wall_clock(now).date());
    let times = dates.flat_map(|date| {
        let whole_minutes = hours.iter().flat_map(move |&hour| minutes.iter().map(move |&minute| (hour, minute)));
        whole_minutes.flat_map(move |(hour, minute)| {
            seconds.iter().filter_map(move |&second| date.and_hms_opt(hour, minute, second))
        })
    });
    // systemd leaves out a time that the clocks skip.
    let times = times.filter(|&time| zone.resolve(time) > now && zone.wall_clock(zone.resolve(time)) == time);
    let times: Vec<_> = times.take(MAX_ONE_SHOTS + 1).map(At::WallClock).collect();
    if times.len() > MAX_ONE_SHOTS {
        return Err(format!(
            "cron has no years, and over {MAX_ONE_SHOTS} of its times are to come; write * for the year"
        ));
    }
    Ok(times)
}

fn of_interval(interval: TimeDelta, written: &str, boots: &[(TimeDelta, String)], has_calendar: bool) -> Trigger {
    let counts_from_end = written.starts_with("OnUnitInactiveSec");
    let from = if counts_from_end { "end" } else { "start" };
    let mut notes = vec![format!(
        "{written} becomes `every`, which keeps fixed times and does not count from the last run's {from}"
    )];
    notes.extend(boots.iter().map(|(_, written)| format!("dropped: {written}, as the interval goes on across boots")));
    if boots.is_empty() && !has_calendar {
        notes.push(
            "systemd repeated it only once something else had started its service, and Tend always does".to_owned(),
        );
    }
    let keys = JobSpec {
        every: Some(interval),
        missed: Some(MissedPolicy::Latest),
        overlap: Some(if counts_from_end { OverlapPolicy::Skip } else { OverlapPolicy::Queue }),
        ..JobSpec::default()
    };
    Trigger { keys, notes }
}

fn of_boot(boots: &[(TimeDelta, String)]) -> Trigger {
    let delayed = boots.iter().filter(|(delay, _)| *delay > TimeDelta::ZERO);
    let note = |(_, written): &(_, String)| {
        format!("dropped: the delay of {written}; it runs once, when the gateway first starts after a boot")
    };
    Trigger { keys: JobSpec { at: Some(JobAt::Boot), ..JobSpec::default() }, notes: delayed.map(note).collect() }
}
