//! Puts a forecast's changes and predictions into sentences.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        base::{
            redaction::REDACTION_MARK,
            text::{list_first, pluralize, start_of},
        },
        forecast::{
            Forecast, JobForecast,
            budgets::BudgetForecast,
            changes::{Changes, KeyChange},
            rehearsal::tally::{self, Skips, WaitCause, Waits},
        },
        run::end::Reason,
    },
};

const NAMES_SHOWN: usize = 5;
const VALUE_CHARS: usize = 60;
/// How much of what two long values have in common is shown before their first difference.
const CONTEXT_CHARS: usize = 25;

impl Forecast {
    /// Orders the jobs: those that lose work, then those that wait longest, then those that change.
    pub fn jobs_by_urgency(&self) -> Vec<&JobForecast> {
        let is_changed = |name: &String| {
            self.changes.as_ref().is_some_and(|changes| {
                changes.added.binary_search(name).is_ok()
                    || changes.changed.binary_search_by(|job| job.name.cmp(name)).is_ok()
            })
        };
        let mut jobs: Vec<_> = self.jobs.iter().collect();
        jobs.sort_by_cached_key(|job| {
            let tally = &job.tally;
            let skips = tally.skips.iter().filter(|skips| is_notable(skips.reason));
            let lost = skips.map(|skips| skips.count).sum::<i64>() + tally.replaced + tally.timed_out;
            let waits = tally.waits.iter().filter(|waits| waits.cause != WaitCause::Pause);
            let longest_wait = waits.map(|waits| waits.longest).max();
            Reverse((lost, longest_wait, job.may_overlap, is_changed(&job.name), job.tokens, job.has_work()))
        });
        jobs
    }

    /// Returns a sentence for each thing that needs attention, the most urgent first.
    pub fn findings(&self, zone: &Zone) -> Vec<String> {
        let used_up = self.budgets.iter().filter(|budget| budget.runs_out_at.is_some());
        let of_jobs = self.jobs_by_urgency().into_iter().flat_map(|job| about_job(job, zone));
        used_up.map(|budget| about_budget(budget, zone)).chain(of_jobs).collect()
    }

    pub fn spend_in_words(&self, zone: &Zone) -> Vec<String> {
        let Self { jobs, tokens, cost, based_on_runs, budgets, .. } = self;
        if !jobs.iter().any(|job| job.calls_model) {
            return Vec::new();
        }
        let cost = cost.map(|cost| format!(", at a cost of {cost}")).unwrap_or_default();
        let unknown = match jobs.iter().filter(|job| job.tokens.is_none()).count() {
            0 => String::new(),
            count => format!(" That leaves out {} whose spend is unknown.", pluralize(count as i64, "job")),
        };
        let total = match based_on_runs {
            0 => "No spend can be predicted, as no scheduled job that calls a model has past runs.".to_owned(),
            _ => format!("The jobs would use {tokens} tokens{cost} ({}).{unknown}", from_past_runs(*based_on_runs)),
        };
        let lasting = budgets.iter().filter(|budget| budget.runs_out_at.is_none());
        [total].into_iter().chain(lasting.map(|budget| about_budget(budget, zone))).collect()
    }
}

impl JobForecast {
    pub fn has_work(&self) -> bool {
        let Self { slots, runs, tally, .. } = self;
        *slots > 0 || runs.is_some_and(|runs| runs > 0) || !tally.waits.is_empty() || !tally.skips.is_empty()
    }
}

pub fn local_time(at: Timestamp, zone: &Zone) -> String {
    zone.wall_clock(at).format("%a %Y-%m-%d %H:%M").to_string()
}

fn from_past_runs(count: i64) -> String {
    if count == 0 { "no past runs".to_owned() } else { format!("from {}", pluralize(count, "past run")) }
}

/// Returns a line for each change. Jobs that change in the same way share a line, unless `shows_all` is set.
pub fn changes(forecast: &Forecast, changes: &Changes, shows_all: bool) -> Vec<String> {
    let mut lines: Vec<_> =
        changes.settings.iter().map(|change| format!("~ {}", key_change(change, shows_all))).collect();
    lines.extend(changes.removed.iter().map(|name| format!("- job {name}")));
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for job in &changes.changed {
        let keys = job.keys.iter().map(|change| key_change(change, shows_all)).collect::<Vec<_>>().join("; ");
        alike.entry((shows_all.then_some(&job.name), keys)).or_default().push(job.name.clone());
    }
    lines.extend(alike.iter().map(|((_, keys), names)| {
        format!("~ {} {}: {keys}", if names.len() == 1 { "job" } else { "jobs" }, list_first(names, NAMES_SHOWN))
    }));
    let added = forecast.jobs.iter().filter(|job| changes.added.binary_search(&job.name).is_ok());
    lines.extend(added.map(|job| format!("+ job {}: {}", job.name, job.trigger)));
    lines
}

/// Describes a change. Unless `is_whole` is set, long values are cut to the part where they begin to differ.
fn key_change(KeyChange { key, old, new, inherited }: &KeyChange, is_whole: bool) -> String {
    let [old, new] = [old, new].map(|value| match value {
        None => "unset".to_owned(),
        Some(value) if value == REDACTION_MARK => REDACTION_MARK.to_owned(),
        Some(value) => value.to_string(),
    });
    let shared = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count();
    let is_short = [&old, &new].iter().all(|text| text.chars().count() <= VALUE_CHARS);
    let show = |text: &str| match shared {
        _ if is_whole || is_short => text.to_owned(),
        ..=CONTEXT_CHARS => start_of(text, VALUE_CHARS),
        _ => format!("…{}", start_of(&text.chars().skip(shared - CONTEXT_CHARS).collect::<String>(), VALUE_CHARS)),
    };
    format!("{key} {} → {}{}", show(&old), show(&new), if *inherited { " (inherited)" } else { "" })
}

/// Returns a sentence for each thing about the job that needs attention. A pause is left to one note for all jobs.
fn about_job(job: &JobForecast, zone: &Zone) -> Vec<String> {
    let (tally, basis) = (&job.tally, from_past_runs(job.based_on_runs));
    let takes = job.duration.map_or_else(|| basis.clone(), |duration| format!("takes {}, {basis}", duration.rounded()));
    let notable = tally.skips.iter().filter(|skips| is_notable(skips.reason));
    let mut lines: Vec<_> = notable.map(|skips| skipped(job, skips, &takes, zone)).collect();
    if tally.replaced > 0 {
        lines.push(format!("{} would be replaced by the next slot ({takes})", pluralize(tally.replaced, "run")));
    }
    if tally.timed_out > 0 {
        lines.push(format!("{} would reach the job's `timeout` ({takes})", pluralize(tally.timed_out, "run")));
    }
    let overlaps = tally.replaced > 0
        || tally.skips.iter().any(|skips| skips.reason == Reason::Overlap)
        || tally.waits.iter().any(|waits| waits.cause == WaitCause::EarlierRun);
    lines.extend(tally.waits.iter().filter(|waits| waits.cause != WaitCause::Pause).map(|waits| waited(waits, zone)));
    if let Some(longest) = job.longest_duration.filter(|_| job.may_overlap && !overlaps) {
        lines.push(format!(
            "a run as slow as its slowest, {}, would overlap the next slot ({takes})",
            longest.rounded()
        ));
    }
    lines.into_iter().map(|line| format!("{}: {line}.", job.name)).collect()
}

fn is_notable(reason: Reason) -> bool {
    !tally::is_routine(reason) && reason != Reason::Paused
}

fn skipped(job: &JobForecast, Skips { reason, count, first_at }: &Skips, takes: &str, zone: &Zone) -> String {
    let why = match reason {
        Reason::Overlap | Reason::Busy => format!("an earlier run has not ended ({takes})"),
        Reason::Budget => "a daily budget is used up".to_owned(),
        Reason::NoModel => "its agent has no model".to_owned(),
        Reason::Missed => "it is too late to start".to_owned(),
        Reason::BacklogFull => format!("its backlog is full ({takes})"),
        other => other.why_skipped().to_owned(),
    };
    let count = pluralize(*count, if job.slots > 0 { "slot" } else { "run" });
    format!("{count} would be skipped, first on {}, because {why}", local_time(*first_at, zone))
}

fn waited(waits: &Waits, zone: &Zone) -> String {
    let (name, basis) = (waits.name.as_deref().unwrap_or_default(), from_past_runs(waits.based_on_runs));
    let what = match waits.cause {
        WaitCause::EarlierRun => "be queued behind an earlier run".to_owned(),
        WaitCause::Lock => format!("wait for lock {name:?}"),
        WaitCause::Session => format!("wait for session {name:?}"),
        WaitCause::Pool => format!("wait for a place in the pool of {name}"),
        WaitCause::Budget => "wait for the next day's budget".to_owned(),
        WaitCause::Pause => "wait for the end of the pause".to_owned(),
    };
    let behind = match waits.cause {
        _ if waits.behind.is_empty() => String::new(),
        WaitCause::EarlierRun => format!(" ({basis})"),
        _ => format!(", behind {} ({basis})", waits.behind.join(", ")),
    };
    let (count, at) = (pluralize(waits.count, "run"), local_time(waits.longest_at, zone));
    format!("{count} would {what}. The longest wait is {}, on {at}{behind}", waits.longest.rounded())
}

fn about_budget(forecast: &BudgetForecast, zone: &Zone) -> String {
    let mut basis = from_past_runs(forecast.based_on_runs);
    if forecast.based_on_calls > 0 {
        basis += &format!(", and {} of unscheduled work", pluralize(forecast.based_on_calls, "model call"));
    }
    let (budget, peak) = (&forecast.budget, forecast.budget.limit.fraction_used(forecast.peak).1);
    let Some(at) = forecast.runs_out_at else {
        return match forecast.based_on_runs + forecast.based_on_calls {
            0 => format!("The daily {budget} cannot be predicted ({basis})."),
            _ => format!("The daily {budget} lasts: the busiest day comes to {peak} ({basis})."),
        };
    };
    let stopped = match forecast.stopped_runs {
        0 => String::new(),
        count => {
            format!(" It stops {} of {}.", pluralize(count, "run"), list_first(&forecast.stopped_jobs, NAMES_SHOWN))
        }
    };
    let (at, days) = (local_time(at, zone), pluralize(forecast.days_used_up, "day"));
    format!("The daily {budget} would run out on {at}, at {peak}, and on {days} in all ({basis}).{stopped}")
}
