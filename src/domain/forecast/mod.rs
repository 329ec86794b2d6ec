//! Forecasts what a config would do over a span of time, for `tend plan`. The config that is tried is the draft, and
//! the state of the running gateway is the baseline.
//!
//! `jobs` applies the draft to the baseline as a reload would, `slots` lists each job's slots, and `rehearsal` plays
//! them through the pools, the locks and the budgets. This file has the request and the result.

pub mod baseline;
pub mod budgets;
pub mod changes;
pub mod findings;
pub mod history;
mod jobs;
mod notes;
pub mod rehearsal;
pub mod slots;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{collections::BTreeMap, rc::Rc};

use serde::{Serialize, Serializer};

use self::{
    baseline::Baseline,
    budgets::{BudgetForecast, Budgets},
    changes::{Changes, Settings},
    jobs::DraftJob,
    rehearsal::{Rehearsal, tally::Tally},
    slots::Slots,
    timeline::Grid,
};
use super::{
    base::{problem::Problem, redaction::Redactor},
    budget::{
        limits::Budget,
        spend::{Cost, Price},
    },
    job::{DisabledReason, JobDefinition, JobSource, catalog::Catalog, occurrence::OverlapPolicy},
};
use crate::calendar::{TimeDelta, Timestamp};

/// The longest span of a forecast. It covers a yearly job, and both changes of daylight saving time.
pub const MAX_SPAN: TimeDelta = TimeDelta::days(366);

/// What a forecast needs to know about the config that is tried.
pub struct Draft<'a> {
    pub catalog: &'a Catalog,
    /// The declared jobs and the heartbeats.
    pub jobs: Vec<JobDefinition>,
    /// The keys of every table except the jobs.
    pub settings: Settings,
    pub redactor: &'a Redactor,
    pub budgets: &'a [Budget],
    pub prices: BTreeMap<&'a str, Price>,
    pub pool_size: usize,
    pub is_scheduler_on: bool,
}

/// The time that a forecast covers. The draft is taken to be saved at `now`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub now: Timestamp,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Span {
    pub fn new(now: Timestamp, from: Option<Timestamp>, length: TimeDelta) -> Result<Self, Problem> {
        if length == TimeDelta::ZERO || length > MAX_SPAN {
            let cause = format!("--for is {length}, but it must be more than 0s and at most {MAX_SPAN}");
            return Err(Problem::invalid(cause).hint("To look at a later time, use --from."));
        }
        let from = from.unwrap_or(now);
        if from < now {
            let cause = format!("--from {from} was {}", from.relative_to(now));
            return Err(Problem::invalid(cause).hint("Give a time to come. `tend tasks list` shows the past."));
        }
        Ok(Self { now, from, until: from + length })
    }

    /// Returns whether the span begins in the future, when today's open runs and overdue slots no longer matter.
    pub fn begins_later(self) -> bool {
        self.from > self.now
    }

    /// Returns the last instant at which a slot counts. A span has only one of its ends, so that a day has one slot of
    /// a daily job. A job that is defined now has its first slot after now, but `--from` may name a slot.
    fn last_instant(self) -> Timestamp {
        self.until - TimeDelta::from_millis(self.begins_later().into())
    }
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub from: Timestamp,
    pub until: Timestamp,
    /// The end of the predictions. It is before `until` if a limit on slots or runs was reached.
    pub predicted_until: Timestamp,
    pub zone: String,
    /// What differs from the running config, or `None` if no gateway answered.
    pub changes: Option<Changes>,
    /// The sums over the jobs whose spend can be predicted, and the number of past runs that they rest on.
    pub tokens: i64,
    pub cost: Option<Cost>,
    pub based_on_runs: i64,
    pub budgets: Vec<BudgetForecast>,
    /// What the forecast assumes, or could not predict.
    pub notes: Vec<String>,
    pub jobs: Vec<JobForecast>,
}

#[derive(Debug, Serialize)]
pub struct JobForecast {
    pub name: String,
    pub source: JobSource,
    /// The trigger's key and value, such as `every 5m`.
    pub trigger: String,
    pub disabled_reason: Option<DisabledReason>,
    pub slots: i64,
    /// The number of past runs that this job's predictions rest on.
    pub based_on_runs: i64,
    /// The median and the longest duration of the past runs that did their work.
    pub duration: Option<TimeDelta>,
    pub longest_duration: Option<TimeDelta>,
    /// Whether the longest past run would not end before the job's next slot.
    pub may_overlap: bool,
    /// The number of runs that would do their work, or `None` if that depends on a person or an outside event.
    pub runs: Option<i64>,
    #[serde(flatten)]
    pub tally: Tally,
    pub calls_model: bool,
    /// The spend is `None` if it cannot be predicted. The cost is also `None` for a model that has no price.
    pub tokens: Option<i64>,
    pub cost: Option<Cost>,
    /// Whether `times` has fewer entries than `slots`, because it reached its limit.
    pub times_truncated: bool,
    #[serde(serialize_with = "as_list")]
    pub times: Rc<[Timestamp]>,
}

impl Forecast {
    /// Forecasts `draft`. Without a `baseline`, every job is new and has no history.
    pub fn new(draft: Draft, baseline: Option<&Baseline>, span: Span, grid: Grid) -> Result<Self, Problem> {
        let (jobs, changes) = jobs::apply(&draft, baseline, span.now)?;
        // `TEND_SKIP_CRON` turns the gateway's scheduler off, whatever its config says.
        let stays_off = baseline.is_some_and(|baseline| !baseline.is_scheduler_on)
            && !changes.settings.iter().any(|change| change.key == "scheduler.enabled");
        let draft = Draft { is_scheduler_on: draft.is_scheduler_on && !stays_off, ..draft };
        let slots = slots::list(&jobs, &draft, baseline, span)?;
        let budgets = Budgets::new(&draft, baseline, &jobs, span);
        let outcome = Rehearsal::new(&jobs, &slots, budgets, &draft, baseline, span, grid).play();

        let each_job = jobs.iter().zip(&slots).zip(outcome.tallies);
        let forecasts: Vec<_> = each_job.map(|((job, slots), tally)| JobForecast::new(job, slots, tally)).collect();
        let spenders = || forecasts.iter().filter(|job| job.calls_model && job.tokens.is_some());
        let mut forecast = Self {
            from: span.from,
            until: span.until,
            predicted_until: outcome.stopped_at.unwrap_or(span.until),
            zone: draft.catalog.zone.name().to_owned(),
            changes: baseline.map(|_| changes),
            tokens: spenders().filter_map(|job| job.tokens).sum(),
            cost: spenders().filter_map(|job| job.cost).reduce(|sum, cost| Cost(sum.0.saturating_add(cost.0))),
            based_on_runs: spenders().map(|job| job.based_on_runs).sum(),
            budgets: outcome.budgets,
            notes: Vec::new(),
            jobs: forecasts,
        };
        forecast.notes = notes::list(&forecast, &jobs, &draft, baseline, span);
        if let Some(Changes { removed, .. }) = &forecast.changes {
            forecast.jobs.retain(|job| removed.binary_search(&job.name).is_err());
        }
        Ok(forecast)
    }
}

impl JobForecast {
    fn new(job: &DraftJob, slots: &Slots, tally: Tally) -> Self {
        let (definition, history) = (&job.job.definition, &job.history);
        let has_worked = history.worked() > 0;
        let calls_model = definition.calls_model();
        let is_spend_known = job.is_predictable && job.plan.turn().is_some() && history.spend_basis() > 0;
        let spend = history.spend_of(tally.charged_runs);
        let (tokens, cost) = match is_spend_known {
            true => (Some(spend.tokens), history.cost.map(|_| spend.cost)),
            false if calls_model && job.job.is_active() => (None, None),
            false => (Some(0), None),
        };
        Self {
            name: definition.name.clone(),
            source: definition.source,
            trigger: job.trigger.clone(),
            disabled_reason: job.job.disabled,
            slots: slots.count,
            based_on_runs: history.runs,
            duration: has_worked.then_some(history.duration),
            longest_duration: has_worked.then_some(history.longest),
            may_overlap: job.policy.overlap != OverlapPolicy::Allow
                && slots.shortest_gap.is_some_and(|gap| history.longest > gap),
            runs: job.is_predictable.then_some(tally.worked_runs),
            tally,
            calls_model,
            tokens,
            cost,
            times_truncated: slots.is_truncated(),
            times: slots.times.clone(),
        }
    }
}

fn as_list<S: Serializer>(times: &Rc<[Timestamp]>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(times.iter())
}
