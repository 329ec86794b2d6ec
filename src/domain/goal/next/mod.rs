//! Decides which runs a goal should have. The store calls this after every change, so a goal needs no timer of its own.

#[cfg(test)]
mod tests;

use super::{GoalEventKind, GoalReason, GoalStatus, GoalUpdate};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::RunId, string_enum},
        effect::Effect,
        job::catalog::GoalConfig,
        run::{
            NewRun, Origin, Status,
            end::Reason,
            journal::Awaited,
            parking::WaitsFor,
            plan::{Evaluation, Plan, Work},
            resolution::{self, how_to_resolve},
        },
    },
};

/// The timeout of a whole evaluation. It is long enough for the maximum number of checks, even if each one times out.
const EVALUATION_TIMEOUT: TimeDelta = TimeDelta::hours(4);

string_enum! {
    /// The role that a run has in its goal.
    pub enum GoalRunRole {
        Segment = "segment",
        Evaluation = "evaluation",
        /// The run is a subagent or a background command that a segment started.
        Task = "task",
        Memo = "memo",
    }
}

/// A run that belongs to a goal and has not ended.
#[derive(Debug)]
pub struct GoalRun {
    pub id: RunId,
    pub role: GoalRunRole,
    pub status: Status,
    pub has_begun: bool,
    pub not_before: Timestamp,
    pub waits_for: Option<WaitsFor>,
}

/// The facts from the store that are needed to decide what a goal does next.
#[derive(Debug)]
pub struct GoalFacts {
    pub config: GoalConfig,
    /// The goal's unfinished runs, oldest first.
    pub runs: Vec<GoalRun>,
    /// A turn from outside the goal that occupies its session, or a person's turn that is queued for the session.
    pub other_turn: Option<RunId>,
    /// An unresolved run of the goal or its session that was lost with an unknown outcome, and that run's error.
    pub uncertain_run: Option<(RunId, String)>,
    pub is_awaited_task_open: bool,
    /// Whether all of Tend is paused by `tend pause`.
    pub is_gateway_paused: bool,
}

impl GoalUpdate {
    /// Updates the goal's status, withdraws the runs that it no longer needs, and admits its next run if one is due.
    pub fn reconcile_runs(&mut self, facts: &GoalFacts) {
        self.update_status(facts);
        let unwanted = facts.runs.iter().filter(|run| !self.needs_run(run, facts));
        self.effects.extend(unwanted.map(|run| Effect::CancelGoalRun(run.id.clone())).collect::<Vec<_>>());
        // Nothing has to poll: this method is called again whenever one of those runs, or `other_turn`, ends.
        if !self.is_active() || !facts.runs.is_empty() {
            return;
        }
        match self.goal.exhausted_limit(self.now).filter(|_| !self.state.needs_evaluation) {
            Some(budget) => self.exhaust(budget),
            None if facts.other_turn.is_some() => {}
            None if self.state.needs_evaluation => self.admit_evaluation(),
            None if self.may_start_segment(facts) => self.admit_segment(facts.config.cooldown),
            None => {}
        }
    }

    /// Applies the status changes that follow from the deadline, a config error, or a run with an unknown outcome.
    fn update_status(&mut self, facts: &GoalFacts) {
        match &facts.uncertain_run {
            _ if self.goal.status.is_open() && self.goal.budget.until.is_some_and(|until| self.now >= until) => {
                self.exhaust(GoalReason::Deadline);
            }
            Some((run, cause)) if self.is_active() => {
                let hint = how_to_resolve(run, Some(Reason::UncertainEffect));
                self.pause(GoalReason::Blocked, format!("in {run}, {cause}.\n{}", hint.trim_end_matches('.')));
                if let Some(Effect::Notify(notice)) = self.effects.last_mut() {
                    notice.buttons = resolution::buttons(run, Some(Reason::UncertainEffect));
                }
            }
            None if let Some(config_error) = self.state.config_error.clone().filter(|_| self.is_active()) => {
                self.pause(GoalReason::BadConfig, config_error);
            }
            None if self.goal.reason == Some(GoalReason::Blocked) && self.state.config_error.is_none() => {
                self.reopen(GoalEventKind::Resumed, "what was uncertain is settled".to_owned());
            }
            _ => {}
        }
    }

    /// Returns whether the goal still needs `run`. A paused goal keeps its running work, which stops by itself before
    /// its next call, so that no step is cut short.
    fn needs_run(&self, run: &GoalRun, facts: &GoalFacts) -> bool {
        let is_over = matches!(self.goal.status, GoalStatus::Completed | GoalStatus::Abandoned)
            || self.goal.reason == Some(GoalReason::Deadline);
        match run.role {
            GoalRunRole::Memo => true,
            _ if is_over || self.goal.reason == Some(GoalReason::Stopped) && run.role == GoalRunRole::Task => false,
            GoalRunRole::Evaluation => self.state.evaluation.as_ref() == Some(&run.id),
            GoalRunRole::Segment | GoalRunRole::Task if !self.is_active() => run.status == Status::Running,
            GoalRunRole::Segment if !run.has_begun => {
                // A delayed segment is withdrawn when a person asks for one immediately, unless the delay is a retry
                // backoff.
                let is_superseded = self.state.is_asked && self.state.setback.is_none() && run.not_before > self.now;
                !self.state.needs_evaluation && self.may_start_segment(facts) && !is_superseded
            }
            GoalRunRole::Segment | GoalRunRole::Task => true,
        }
    }

    /// Returns whether a segment may start: the agent awaits no reply or task, and either a person asked for the
    /// segment or follow-ups are enabled.
    fn may_start_segment(&self, facts: &GoalFacts) -> bool {
        let is_waiting = matches!(self.state.awaited, Some(Awaited::Reply(_))) || facts.is_awaited_task_open;
        !is_waiting && (self.state.is_asked || self.goal.follow_up && facts.config.allow_follow_up)
    }

    fn admit_segment(&mut self, cooldown: TimeDelta) {
        let mut run = self.new_run(Origin::Goal, Plan::for_turn(self.state.turn.clone(), None));
        if !self.state.is_asked {
            let awaited = if let Some(Awaited::Time(at)) = self.state.awaited { at } else { Timestamp::IMMEDIATELY };
            run.not_before = run.not_before.max(awaited).max(start_time(self.now, cooldown));
            let turn = format!("turn {}", self.goal.turns_used + 1);
            self.log.extend(self.state.outage_since.is_none().then_some((GoalEventKind::FollowupInjected, turn)));
        }
        self.effects.push(Effect::Admit(run));
    }

    fn admit_evaluation(&mut self) {
        let evaluation = Evaluation {
            agent: self.goal.agent.clone(),
            workspace: self.goal.workspace.clone(),
            checks: self.goal.checks.iter().map(|check| check.command.clone()).collect(),
            model: self.state.evaluator.clone(),
        };
        let run = self.new_run(Origin::Evaluation, Plan::new(Work::Evaluation(evaluation), None, EVALUATION_TIMEOUT));
        self.state.evaluation.clone_from(&run.id);
        self.effects.push(Effect::Admit(run));
    }

    fn new_run(&mut self, origin: Origin, plan: Plan) -> NewRun {
        let (goal, route) = (Some(self.goal.id.clone()), self.goal.route.clone());
        NewRun {
            id: Some(RunId::random()),
            asked_by: Some(self.goal.creator.clone()),
            not_before: start_time(self.now, std::mem::take(&mut self.state.delay)),
            ..NewRun::new(origin, Plan { goal, route, alert: Some(self.audience()), ..plan })
        }
    }
}

fn start_time(now: Timestamp, wait: TimeDelta) -> Timestamp {
    if wait == TimeDelta::ZERO { Timestamp::IMMEDIATELY } else { now + wait }
}
