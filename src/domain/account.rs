//! The budgets that apply to one model call, and what happens to a run whose budget is used up.

use super::{
    budget::limits::{Budget, BudgetUsage, Limit, Payer, Used},
    goal::{CallRefusal, Caller},
    run::{
        Origin,
        end::{Reason, RunEnd},
        open_run::OpenRun,
        system_event,
    },
};
use crate::calendar::Timestamp;

/// A payer, and the limits that its calls are checked against.
#[derive(Clone, Debug)]
pub struct Account {
    pub payer: Payer,
    pub day_ends_at: Timestamp,
    /// The limit shared by the first run of the lineage and all the work that it started.
    pub run_limit: Option<Limit>,
    pub budgets: Vec<Budget>,
    pub caller: Caller,
}

impl Account {
    pub fn has_cost_limit(&self) -> bool {
        self.budgets.iter().map(|budget| budget.limit).chain(self.run_limit).any(|limit| limit.cost.is_some())
    }
}

/// The budget that stops a model call: a daily budget, the run's own limit, or that of its goal.
#[derive(Clone, Debug)]
pub enum BudgetExceeded {
    Day(BudgetUsage),
    Run(Limit, Used),
    Goal(CallRefusal),
}

impl BudgetExceeded {
    pub fn cause(&self) -> String {
        match self {
            Self::Run(limit, used) => format!("it has used its job's `budget`: {}", limit.fraction_used(*used).1),
            Self::Goal(CallRefusal::Suspended) => "its goal has changed".to_owned(),
            Self::Goal(CallRefusal::LimitReached(budget)) => format!("its goal has reached its limit on {budget}"),
            Self::Day(usage) => usage.describe(),
        }
    }

    /// Returns how the stopped run ends. Returns `None` if the run should wait for the next day instead, because no
    /// later run would do its work.
    pub fn run_end(&self, run: &OpenRun, now: Timestamp) -> Option<RunEnd> {
        let cause = self.cause();
        match self {
            Self::Goal(CallRefusal::Suspended) => return Some(RunEnd::goal_changed()),
            Self::Run(..) | Self::Goal(_) => return Some(RunEnd::failed(Reason::Budget, cause)),
            Self::Day(_) => {}
        }
        match run.origin {
            _ if start_deadline(run).is_some_and(|at| at <= now) => Some(RunEnd::failed(Reason::Budget, cause)),
            _ if run.is_one_shot || !run.events.is_empty() || run.plan.goal.is_some() => None,
            Origin::Wake | Origin::Backfill | Origin::Restart => None,
            origin if origin.is_event() => None,
            origin if origin.is_timed() && run.payload_steps().is_empty() => {
                Some(RunEnd::skipped(Reason::Budget, Some(cause)))
            }
            _ => Some(RunEnd::failed(Reason::Budget, cause)),
        }
    }
}

/// Returns the time at which to retry a run that a daily budget has stopped.
pub fn next_retry_at(run: &OpenRun, day_ends_at: Timestamp) -> Timestamp {
    start_deadline(run).map_or(day_ends_at, |at| at.min(day_ends_at))
}

/// Returns the time at which a waiting run gives up its system events, which is when the oldest is due to be forwarded
/// to the owner. Without this deadline, waiting runs would pile up for ever if each day brought more events than the
/// budget pays for.
fn start_deadline(run: &OpenRun) -> Option<Timestamp> {
    let oldest = run.events.iter().map(|event| event.created_at).min();
    oldest.filter(|_| run.plan.goal.is_none()).map(|at| at + system_event::EVENT_TIMEOUT)
}
