//! Which runs a goal should have now. This is asked after every change, so a goal needs no clock of its own.

use super::{Awaited, GoalKeys, GoalReason, GoalStatus, Happening, Pursuit, evaluation::Evaluation};
use crate::{
    calendar::{Moment, Span},
    domain::{
        effect::Effect,
        ending::Reason,
        id::RunId,
        parking::WaitsFor,
        plan::{Plan, Work},
        resolution::how_to_resolve,
        run::{NewRun, Origin, Status},
        words,
    },
};

/// Room for the most checks that a goal can have, each at its own limit.
const EVALUATION_TIMEOUT: Span = Span::hours(4);

words! {
    /// What a run is to its goal.
    pub enum Part {
        Segment = "segment",
        Evaluation = "evaluation",
        /// A subagent or a background command of a segment.
        Task = "task",
        Memo = "memo",
    }
}

#[derive(Debug)]
pub struct GoalRun {
    pub id: RunId,
    pub part: Part,
    pub status: Status,
    pub has_begun: bool,
    pub not_before: Moment,
    pub waits_for: Option<WaitsFor>,
}

/// How things stand around a goal.
#[derive(Debug)]
pub struct Facts {
    pub keys: GoalKeys,
    /// Those of its own that are open, oldest first.
    pub runs: Vec<GoalRun>,
    /// Another turn that has its session, or a person's that waits for it.
    pub other_turn: Option<RunId>,
    /// A run of its own or of its session that is lost to an uncertain effect, with the cause.
    pub in_doubt: Option<(RunId, String)>,
    pub is_awaited_task_open: bool,
    /// By `tend pause`.
    pub is_held: bool,
}

impl Pursuit {
    pub fn steer(&mut self, facts: &Facts) {
        self.settle_status(facts);
        let unwanted = facts.runs.iter().filter(|run| !self.wants(run, facts));
        self.effects.extend(unwanted.map(|run| Effect::Withdraw(run.id.clone())).collect::<Vec<_>>());
        // The end of each of those runs, and of that turn, brings the goal here again.
        if !self.is_active() || !facts.runs.is_empty() {
            return;
        }
        match self.goal.used_up(self.now).filter(|_| !self.course.needs_evaluation) {
            Some(budget) => self.exhaust(budget),
            None if facts.other_turn.is_some() => {}
            None if self.course.needs_evaluation => self.admit_evaluation(),
            None if self.may_go_on(facts) => self.admit_segment(facts.keys.cooldown),
            None => {}
        }
    }

    fn settle_status(&mut self, facts: &Facts) {
        match &facts.in_doubt {
            _ if self.goal.status.is_open() && self.goal.budget.until.is_some_and(|until| self.now >= until) => {
                self.exhaust(GoalReason::Deadline);
            }
            Some((run, cause)) if self.is_active() => {
                let cure = how_to_resolve(run, Some(Reason::UncertainEffect));
                self.pause(GoalReason::Blocked, format!("in {run}, {cause}.\n{}", cure.trim_end_matches('.')));
            }
            None if let Some(misfit) = self.course.misfit.clone().filter(|_| self.is_active()) => {
                self.pause(GoalReason::BadConfig, misfit);
            }
            None if self.goal.reason == Some(GoalReason::Blocked) && self.course.misfit.is_none() => {
                self.reopen(Happening::Resumed, "what was uncertain is settled".to_owned());
            }
            _ => {}
        }
    }

    /// In a goal that is paused, work that is running stops by itself before its next call, and so is never cut.
    fn wants(&self, run: &GoalRun, facts: &Facts) -> bool {
        let is_over = matches!(self.goal.status, GoalStatus::Completed | GoalStatus::Abandoned)
            || self.goal.reason == Some(GoalReason::Deadline);
        match run.part {
            Part::Memo => true,
            _ if is_over || self.goal.reason == Some(GoalReason::Stopped) && run.part == Part::Task => false,
            Part::Evaluation => self.course.evaluation.as_ref() == Some(&run.id),
            Part::Segment | Part::Task if !self.is_active() => run.status == Status::Running,
            Part::Segment if !run.has_begun => {
                // One that waits for a time gives way to one that a person has asked for now.
                let is_overtaken = self.course.is_asked && self.course.setback.is_none() && run.not_before > self.now;
                !self.course.needs_evaluation && self.may_go_on(facts) && !is_overtaken
            }
            Part::Segment | Part::Task => true,
        }
    }

    fn may_go_on(&self, facts: &Facts) -> bool {
        let is_waiting = matches!(self.course.awaited, Some(Awaited::Reply(_))) || facts.is_awaited_task_open;
        !is_waiting && (self.course.is_asked || self.goal.follow_up && facts.keys.allow_follow_up)
    }

    fn admit_segment(&mut self, cooldown: Span) {
        let mut run = self.new_run(Origin::Goal, Plan::of_turn(self.course.turn.clone(), None));
        if !self.course.is_asked {
            let awaited = if let Some(Awaited::Time(at)) = self.course.awaited { at } else { Moment::AT_ONCE };
            run.not_before = run.not_before.max(awaited).max(after(self.now, cooldown));
            let turn = format!("turn {}", self.goal.turns_used + 1);
            self.log.extend(self.course.outage_since.is_none().then_some((Happening::FollowupInjected, turn)));
        }
        self.effects.push(Effect::Admit(run));
    }

    fn admit_evaluation(&mut self) {
        let evaluation = Evaluation {
            agent: self.goal.agent.clone(),
            workspace: self.goal.workspace.clone(),
            checks: self.goal.checks.iter().map(|check| check.command.clone()).collect(),
            model: self.course.evaluator.clone(),
        };
        let run = self.new_run(Origin::Evaluation, Plan::new(Work::Evaluation(evaluation), None, EVALUATION_TIMEOUT));
        self.course.evaluation.clone_from(&run.id);
        self.effects.push(Effect::Admit(run));
    }

    fn new_run(&mut self, origin: Origin, plan: Plan) -> NewRun {
        let (goal, route) = (Some(self.goal.id.clone()), self.goal.route.clone());
        NewRun {
            id: Some(RunId::random()),
            asked_by: Some(self.goal.creator.clone()),
            not_before: after(self.now, std::mem::take(&mut self.course.delay)),
            ..NewRun::new(origin, Plan { goal, route, alert: Some(self.audience()), ..plan })
        }
    }
}

fn after(now: Moment, wait: Span) -> Moment {
    if wait == Span::ZERO { Moment::AT_ONCE } else { now + wait }
}
