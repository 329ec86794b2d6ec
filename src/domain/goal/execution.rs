//! Describes what a goal is currently doing or waiting for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Facts, GoalReason, GoalRun, GoalStatus, Part, Pursuit};
use crate::{
    calendar::Moment,
    domain::{
        base::{
            id::{GoalId, RunId},
            string_enum,
            text::quoted,
        },
        run::{Status, attempt::Attempt, journal::Awaited, parking::WaitsFor},
    },
};

string_enum! {
    pub enum State {
        Queued = "queued",
        Running = "running",
        Retry = "retry",
        Waiting = "waiting",
        Blocked = "blocked",
        Ended = "ended",
    }
}

string_enum! {
    /// What a goal is waiting for.
    pub enum Hold {
        Time = "time",
        Task = "task",
        Reply = "reply",
        Approval = "approval",
        /// The goal waits for another turn in its session to end.
        Session = "session",
        DailyBudget = "daily_budget",
        /// The goal waits because `tend pause` is in force.
        Gateway = "gateway",
        FollowUp = "follow_up",
        Resume = "resume",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Execution {
    pub state: State,
    pub waits_for: Option<Hold>,
    /// A readable description of the state.
    pub reason: String,
    pub run: Option<RunId>,
    pub part: Option<Part>,
    pub until: Option<Moment>,
    /// The number of consecutive segments that failed. `stalls` is the number that made no progress.
    pub failures: u32,
    pub stalls: u32,
}

string_enum! {
    pub enum ReplaySafety {
        Safe = "safe",
        /// The attempt started a step with an external effect, and did not finish it.
        Uncertain = "uncertain",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoalAttempt {
    pub run: RunId,
    pub part: Part,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub replay_safety: ReplaySafety,
}

/// A goal's state, what it is waiting for, and a readable description of both.
type Doing = (State, Option<Hold>, String);

impl Pursuit {
    pub fn execution(&self, facts: &Facts) -> Execution {
        let (run, detail) = (facts.runs.first(), self.goal.detail.clone().unwrap_or_default());
        let (state, waits_for, reason) = match (self.goal.status, run) {
            (GoalStatus::Active, Some(run)) => self.doing(run, facts),
            (GoalStatus::Active, None) => self.idle(facts),
            (GoalStatus::Paused, _) if self.goal.reason == Some(GoalReason::Blocked) => (State::Blocked, None, detail),
            (GoalStatus::Paused, _) => waits(Hold::Resume, detail),
            _ => (State::Ended, None, detail),
        };
        Execution {
            state,
            waits_for,
            reason,
            run: run.map(|run| &run.id).or(facts.in_doubt.as_ref().map(|(run, _)| run)).cloned(),
            part: run.map(|run| run.part),
            until: run.map(|run| run.not_before).filter(|&at| at > self.now),
            failures: self.course.failures,
            stalls: self.course.stalls,
        }
    }

    /// Returns whether the goal needs a person's attention. A goal that is blocked by a lost run is left out, because
    /// that run is already reported.
    pub fn needs_a_person(&self) -> bool {
        match self.goal.reason {
            Some(GoalReason::Requested | GoalReason::Stopped | GoalReason::Blocked) => false,
            _ if matches!(self.goal.status, GoalStatus::Paused | GoalStatus::Exhausted) => true,
            _ => matches!(self.course.awaited, Some(Awaited::Reply(_))),
        }
    }

    fn doing(&self, GoalRun { part, status, not_before, waits_for, .. }: &GoalRun, facts: &Facts) -> Doing {
        let what = match part {
            Part::Segment => format!("turn {} of {}", self.goal.turns_used + 1, self.goal.budget.turns),
            part => format!("its {part}"),
        };
        match (waits_for, &self.course.setback, &self.course.awaited) {
            _ if *status == Status::Running => (State::Running, None, format!("{what} is running")),
            (Some(WaitsFor::Approval), ..) => waits(Hold::Approval, "a tool call waits for approval"),
            (Some(WaitsFor::Children), ..) => waits(Hold::Task, format!("{what} waits for its tasks")),
            (Some(WaitsFor::Budget), ..) => waits(Hold::DailyBudget, "a daily `budget` is used up"),
            (Some(WaitsFor::Retry), ..) => (State::Retry, None, format!("{what} calls its model again")),
            _ if facts.is_held => waits(Hold::Gateway, "Tend is paused"),
            _ if *not_before <= self.now => (State::Queued, None, format!("{what} is queued")),
            (_, Some(error), _) => (State::Retry, None, format!("it tries again after: {error}")),
            (.., Some(Awaited::Time(_))) => waits(Hold::Time, "the agent waits for a time"),
            _ => waits(Hold::Time, "it waits out the `cooldown`"),
        }
    }

    fn idle(&self, facts: &Facts) -> Doing {
        match (&facts.other_turn, &self.course.awaited) {
            (Some(turn), _) => waits(Hold::Session, format!("{turn} of its session goes first")),
            (_, Some(Awaited::Reply(question))) => waits(Hold::Reply, format!("the agent asks: {}", quoted(question))),
            (_, Some(Awaited::Task(task))) if facts.is_awaited_task_open => {
                waits(Hold::Task, format!("the agent waits for {task}"))
            }
            _ if self.goal.follow_up => waits(Hold::FollowUp, "it is frozen by `allow_follow_up` under [goals]"),
            _ => waits(Hold::FollowUp, "it has no follow-ups, and waits for a message or a resume"),
        }
    }
}

fn waits(hold: Hold, reason: impl Into<String>) -> Doing {
    (State::Waiting, Some(hold), reason.into())
}

impl Execution {
    /// Returns the command that would let the goal continue, if it is waiting for something that a person controls.
    pub fn cure(&self, goal: &GoalId) -> Option<String> {
        Some(match self.waits_for? {
            Hold::Reply => format!("tend goals resume {goal} --note ANSWER"),
            Hold::FollowUp | Hold::Resume => format!("tend goals resume {goal}"),
            Hold::Approval => "tend approvals list".to_owned(),
            Hold::DailyBudget => "tend usage --by job".to_owned(),
            Hold::Gateway => "tend resume".to_owned(),
            Hold::Time | Hold::Task | Hold::Session => return None,
        })
    }

    pub fn describe(&self, now: Moment) -> String {
        let until = self.until.map(|at| format!(" (goes on {})", at.relative_to(now))).unwrap_or_default();
        format!("{}{until}", self.reason)
    }
}
