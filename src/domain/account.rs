//! The budgets that apply to one model call, and what happens to a run whose budget is used up.

use super::{
    budget::limits::{Budget, Limit, Payer, Standing, Used},
    goal::{Caller, Refusal},
    run::{
        Origin,
        end::{Ending, Reason},
        open_run::OpenRun,
        system_event,
    },
};
use crate::calendar::Moment;

/// A payer, and the limits that its calls are checked against.
#[derive(Clone, Debug)]
pub struct Account {
    pub payer: Payer,
    pub day_ends_at: Moment,
    /// The limit shared by the first run of the lineage and all the work that it started.
    pub run_limit: Option<Limit>,
    pub budgets: Vec<Budget>,
    pub caller: Caller,
}

impl Account {
    pub fn limits_cost(&self) -> bool {
        self.budgets.iter().map(|budget| budget.limit).chain(self.run_limit).any(|limit| limit.cost.is_some())
    }
}

/// The budget that stops a model call: a daily budget, the run's own limit, or that of its goal.
#[derive(Clone, Debug)]
pub enum Overdrawn {
    Day(Standing),
    Run(Limit, Used),
    Goal(Refusal),
}

impl Overdrawn {
    pub fn cause(&self) -> String {
        match self {
            Self::Run(limit, used) => format!("it has used its job's `budget`: {}", limit.share(*used).1),
            Self::Goal(Refusal::Held) => "its goal has changed".to_owned(),
            Self::Goal(Refusal::UsedUp(budget)) => format!("its goal has reached its limit on {budget}"),
            Self::Day(usage) => usage.describe(),
        }
    }

    /// Returns how the stopped run ends. Returns `None` if the run should wait for the next day instead, because no
    /// later run would do its work.
    pub fn ending(&self, run: &OpenRun, now: Moment) -> Option<Ending> {
        let cause = self.cause();
        match self {
            Self::Goal(Refusal::Held) => return Some(Ending::goal_changed()),
            Self::Run(..) | Self::Goal(_) => return Some(Ending::failed(Reason::Budget, cause)),
            Self::Day(_) => {}
        }
        match run.origin {
            _ if latest_start(run).is_some_and(|at| at <= now) => Some(Ending::failed(Reason::Budget, cause)),
            _ if run.once || !run.events.is_empty() || run.plan.goal.is_some() => None,
            Origin::Wake | Origin::Backfill | Origin::Restart => None,
            origin if origin.is_an_event() => None,
            origin if origin.is_timed() && run.payload_steps().is_empty() => {
                Some(Ending::skipped(Reason::Budget, Some(cause)))
            }
            _ => Some(Ending::failed(Reason::Budget, cause)),
        }
    }
}

/// Returns the time at which to retry a run that a daily budget has stopped.
pub fn next_try(run: &OpenRun, day_ends_at: Moment) -> Moment {
    latest_start(run).map_or(day_ends_at, |at| at.min(day_ends_at))
}

/// Returns the time at which a waiting run gives up its system events, which is when the oldest is due to be forwarded
/// to the owner. Without this deadline, waiting runs would pile up for ever if each day brought more events than the
/// budget pays for.
fn latest_start(run: &OpenRun) -> Option<Moment> {
    let oldest = run.events.iter().map(|event| event.created_at).min();
    oldest.filter(|_| run.plan.goal.is_none()).map(|at| at + system_event::LONGEST_WAIT)
}
