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
            _ if !run.events.is_empty() || run.plan.goal.is_some() => None,
            origin if waits_for_next_day(origin, run.is_one_shot) => None,
            origin if origin.is_timed() && run.payload_steps().is_empty() => {
                Some(RunEnd::skipped(Reason::Budget, Some(cause)))
            }
            _ => Some(RunEnd::failed(Reason::Budget, cause)),
        }
    }
}

/// Returns whether such a run waits when a daily budget stops it, because no later run would do its work.
pub fn waits_for_next_day(origin: Origin, is_one_shot: bool) -> bool {
    is_one_shot
        || origin.is_event()
        || matches!(origin, Origin::Wake | Origin::Backfill | Origin::Restart | Origin::Boot)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        calendar::TimeDelta,
        domain::{
            fixtures::{NOW, chat_turn, event, job_turn, reply, segment, with},
            goal::GoalReason,
            run::Status,
        },
    };

    const LIMIT: Limit = Limit { tokens: Some(100), cost: None };

    fn with_events(run: OpenRun, hours_old: &[i64]) -> OpenRun {
        OpenRun { events: hours_old.iter().map(|&hours| event(TimeDelta::hours(hours), 0)).collect(), ..run }
    }

    #[test]
    fn a_daily_budget_delays_only_the_work_that_no_later_run_would_do() {
        let budget = Budget { agent: None, limit: LIMIT, chat: true };
        let exceeded = BudgetExceeded::Day(BudgetUsage { budget, used: Used { tokens: 100, ..Used::default() } });
        let slot = || job_turn(Origin::Schedule, vec![]);
        for (case, run, expected) in [
            ("a slot", slot(), Some(Status::Skipped)),
            ("a slot that has begun", job_turn(Origin::Schedule, vec![reply("", &["read"])]), Some(Status::Failed)),
            ("a manual run", job_turn(Origin::Manual, vec![]), Some(Status::Failed)),
            ("a chat turn", chat_turn(vec![]), Some(Status::Failed)),
            ("a one-shot", with(slot(), |run| run.is_one_shot = true), None),
            ("a hook", job_turn(Origin::Hook, vec![]), None),
            ("a backfill", job_turn(Origin::Backfill, vec![]), None),
            ("a slot with an event", with_events(slot(), &[23]), None),
            ("a slot with an overdue event", with_events(slot(), &[1, 24]), Some(Status::Failed)),
            ("a segment with an overdue event", with_events(segment(vec![]), &[24]), None),
        ] {
            let end = exceeded.run_end(&run, NOW).map(|end| (end.status, end.reason));
            assert_eq!(end, expected.map(|status| (status, Some(Reason::Budget))), "{case}");
        }
    }

    #[test]
    fn a_runs_own_limit_or_its_goals_ends_it_at_once() {
        for (exceeded, expected) in [
            (
                BudgetExceeded::Run(LIMIT, Used { tokens: 120, ..Used::default() }),
                RunEnd::failed(Reason::Budget, "it has used its job's `budget`: 120 of 100 tokens"),
            ),
            (
                BudgetExceeded::Goal(CallRefusal::LimitReached(GoalReason::Calls)),
                RunEnd::failed(Reason::Budget, "its goal has reached its limit on calls"),
            ),
            (BudgetExceeded::Goal(CallRefusal::Suspended), RunEnd::goal_changed()),
        ] {
            assert_eq!(exceeded.run_end(&segment(vec![]), NOW), Some(expected));
        }
    }

    #[test]
    fn a_stopped_run_is_retried_when_the_day_ends_or_its_oldest_event_expires() {
        for (hours_old, hours_to_wait) in [(&[][..], 10), (&[1], 10), (&[1, 20], 4)] {
            let run = with_events(job_turn(Origin::Wake, vec![]), hours_old);
            assert_eq!(next_retry_at(&run, NOW + TimeDelta::hours(10)), NOW + TimeDelta::hours(hours_to_wait));
        }
    }
}
