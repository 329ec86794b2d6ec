//! Follows the daily budgets through the days of a forecast.

use std::collections::HashSet;

use serde::Serialize;

use super::{
    Draft, Span,
    baseline::{Baseline, PastSpend},
    jobs::DraftJob,
};
use crate::{
    calendar::{Day, TimeDelta, Timestamp, Zone},
    domain::{
        base::id::RunId,
        budget::{
            limits::{Budget, BudgetUsage, Payer, Used},
            lineage::Lineage,
            spend::Cost,
        },
    },
};

/// The spend of work without a schedule is added in steps of this length.
const STEP: TimeDelta = TimeDelta::minutes(10);

#[derive(Debug, Serialize)]
pub struct BudgetForecast {
    #[serde(flatten)]
    pub budget: Budget,
    pub used_today: Used,
    /// The most tokens, and the highest cost, of any day.
    pub peak: Used,
    /// When the budget is first used up, and the local date of that time.
    pub runs_out_at: Option<Timestamp>,
    pub runs_out_on: Option<String>,
    pub days_used_up: i64,
    /// The number of runs that the budget skips or delays, and the names of their jobs.
    pub stopped_runs: i64,
    pub stopped_jobs: Vec<String>,
    /// The number of past runs of the jobs that are charged to the budget.
    pub based_on_runs: i64,
    /// The mean daily spend of chats, goals and jobs that wait for events, and the number of model calls behind it.
    pub unscheduled_per_day: Used,
    pub based_on_calls: i64,
}

/// One budget on the current day.
struct Meter {
    forecast: BudgetForecast,
    usage: BudgetUsage,
    is_used_up: bool,
}

pub(super) struct Budgets {
    meters: Vec<Meter>,
    /// For each job, the indexes of the meters that it is charged to.
    covering: Vec<Vec<usize>>,
    zone: Zone,
    day: Day,
    stepped_until: Timestamp,
}

impl Budgets {
    pub fn new(draft: &Draft, baseline: Option<&Baseline>, jobs: &[DraftJob], span: Span) -> Self {
        let zone = draft.catalog.zone.clone();
        let day = Day::of(span.from, &zone);
        let covering_job = |job: &DraftJob| {
            let is_covered =
                |budget| job.plan.turn().is_some_and(|turn| covers(budget, &turn.agent, &turn.agent, false));
            (0..draft.budgets.len()).filter(|&index| is_covered(&draft.budgets[index])).collect()
        };
        let covering: Vec<Vec<_>> = jobs.iter().map(covering_job).collect();
        let is_unscheduled = |job: &&DraftJob| {
            let hands_over_event = job.job.is_active() && job.job.definition.spec.event.is_some();
            job.job.definition.calls_model() && !job.is_predictable || hands_over_event
        };
        let unscheduled: HashSet<_> = jobs.iter().filter(is_unscheduled).map(DraftJob::name).chain([""]).collect();
        let no_baseline = Baseline::default();
        let Baseline { spend_today, spend_earlier, earlier_days, .. } = baseline.unwrap_or(&no_baseline);

        let meter = |(index, budget): (usize, &Budget)| {
            let (used_today, _) = total(budget, spend_today.iter());
            let (earlier, calls) = total(budget, spend_earlier.iter().filter(|row| unscheduled.contains(&*row.job)));
            let charged = jobs
                .iter()
                .zip(&covering)
                .filter(|(job, own)| own.contains(&index) && job.is_predictable && job.job.is_active());
            let forecast = BudgetForecast {
                budget: budget.clone(),
                used_today,
                peak: Used::default(),
                runs_out_at: None,
                runs_out_on: None,
                days_used_up: 0,
                stopped_runs: 0,
                stopped_jobs: Vec::new(),
                based_on_runs: charged.map(|(job, _)| job.history.spend_basis()).sum(),
                unscheduled_per_day: scaled(earlier, 1.0 / (*earlier_days).max(1) as f64),
                based_on_calls: calls,
            };
            let usage = BudgetUsage { budget: budget.clone(), used: Used::default() };
            let mut meter = Meter { forecast, usage, is_used_up: false };
            if day.date == Day::of(span.now, &zone).date {
                meter.charge(used_today, span.from, day);
            }
            meter
        };
        let meters = draft.budgets.iter().enumerate().map(meter).collect();
        Self { meters, covering, zone, day, stepped_until: span.from }
    }

    /// Adds the unscheduled spend up to `now`, and starts each new day afresh.
    pub fn advance_to(&mut self, now: Timestamp) {
        loop {
            let next = (self.stepped_until + STEP).min(self.day.ends_at);
            if next > now {
                return;
            }
            let share = (next - self.stepped_until).millis() as f64 / TimeDelta::days(1).millis() as f64;
            for meter in self.meters.iter_mut().filter(|meter| meter.forecast.based_on_calls > 0 && !meter.is_used_up) {
                meter.charge(scaled(meter.forecast.unscheduled_per_day, share), self.stepped_until, self.day);
            }
            self.stepped_until = next;
            if next == self.day.ends_at {
                // Where the clocks go back over midnight, the next day may seem to have ended already.
                let day = Day::of(next, &self.zone);
                self.day = Day { ends_at: day.ends_at.max(next + STEP), ..day };
                for meter in &mut self.meters {
                    (meter.usage.used, meter.is_used_up) = (Used::default(), false);
                }
            }
        }
    }

    pub fn day_ends_at(&self) -> Timestamp {
        self.day.ends_at
    }

    pub fn is_used_up_for(&self, job: usize) -> bool {
        self.covering[job].iter().any(|&index| self.meters[index].is_used_up)
    }

    /// Counts a run that is stopped by the first of its job's budgets that is used up.
    pub fn record_stop(&mut self, job: usize, name: &str) {
        let Some(&index) = self.covering[job].iter().find(|&&index| self.meters[index].is_used_up) else { return };
        let BudgetForecast { stopped_runs, stopped_jobs, .. } = &mut self.meters[index].forecast;
        *stopped_runs += 1;
        if let Err(place) = stopped_jobs.binary_search_by(|known| known.as_str().cmp(name)) {
            stopped_jobs.insert(place, name.to_owned());
        }
    }

    pub fn charge(&mut self, job: usize, spend: Used, now: Timestamp) {
        self.covering[job].iter().for_each(|&index| self.meters[index].charge(spend, now, self.day));
    }

    pub fn into_forecasts(self) -> Vec<BudgetForecast> {
        self.meters.into_iter().map(|meter| meter.forecast).collect()
    }
}

impl Meter {
    fn charge(&mut self, spend: Used, now: Timestamp, day: Day) {
        let (used, forecast) = (sum(self.usage.used, spend), &mut self.forecast);
        self.usage.used = used;
        forecast.peak =
            Used { tokens: forecast.peak.tokens.max(used.tokens), cost: Cost(forecast.peak.cost.0.max(used.cost.0)) };
        if !self.is_used_up && self.usage.is_used_up() {
            self.is_used_up = true;
            forecast.days_used_up += 1;
            forecast.runs_out_at.get_or_insert(now);
            forecast.runs_out_on.get_or_insert_with(|| day.date.to_string());
        }
    }
}

fn covers(budget: &Budget, agent: &str, for_agent: &str, is_chat: bool) -> bool {
    let lineage = Lineage { root: RunId::random(), job: None, agent: for_agent.to_owned(), depth: 0, rounds: 0 };
    let (day, model) = Default::default();
    Payer { day, model, agent: agent.to_owned(), is_chat, lineage, goal: None }.is_covered_by(budget)
}

/// Returns the spend and the number of calls in the rows that `budget` covers.
fn total<'a>(budget: &Budget, rows: impl Iterator<Item = &'a PastSpend>) -> (Used, i64) {
    rows.filter(|row| covers(budget, &row.agent, &row.for_agent, row.is_chat))
        .fold((Used::default(), 0), |(used, calls), row| (sum(used, row.used), calls + row.calls))
}

fn sum(one: Used, other: Used) -> Used {
    Used { tokens: one.tokens.saturating_add(other.tokens), cost: Cost(one.cost.0.saturating_add(other.cost.0)) }
}

fn scaled(used: Used, factor: f64) -> Used {
    let [tokens, cost] = [used.tokens, used.cost.0].map(|amount| (amount as f64 * factor).round() as i64);
    Used { tokens, cost: Cost(cost) }
}
