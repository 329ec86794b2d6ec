//! Describes what a goal is currently doing or waiting for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GoalFacts, GoalReason, GoalRun, GoalRunRole, GoalStatus, GoalUpdate};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            id::{GoalId, RunId},
            string_enum,
            text::one_line_excerpt,
        },
        run::{Status, attempt::Attempt, journal::Awaited, parking::WaitsFor},
    },
};

string_enum! {
    pub enum ExecutionState {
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
    pub enum GoalWaitReason {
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
    pub state: ExecutionState,
    pub waits_for: Option<GoalWaitReason>,
    /// A readable description of the state.
    pub reason: String,
    pub run: Option<RunId>,
    pub part: Option<GoalRunRole>,
    pub until: Option<Timestamp>,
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
    pub part: GoalRunRole,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub replay_safety: ReplaySafety,
}

/// A goal's state, what it is waiting for, and a readable description of both.
type GoalActivity = (ExecutionState, Option<GoalWaitReason>, String);

impl GoalUpdate {
    pub fn execution(&self, facts: &GoalFacts) -> Execution {
        let (run, detail) = (facts.runs.first(), self.goal.detail.clone().unwrap_or_default());
        let (state, waits_for, reason) = match (self.goal.status, run) {
            (GoalStatus::Active, Some(run)) => self.run_activity(run, facts),
            (GoalStatus::Active, None) => self.idle_activity(facts),
            (GoalStatus::Paused, _) if self.goal.reason == Some(GoalReason::Blocked) => {
                (ExecutionState::Blocked, None, detail)
            }
            (GoalStatus::Paused, _) => waiting_for(GoalWaitReason::Resume, detail),
            _ => (ExecutionState::Ended, None, detail),
        };
        Execution {
            state,
            waits_for,
            reason,
            run: run.map(|run| &run.id).or(facts.uncertain_run.as_ref().map(|(run, _)| run)).cloned(),
            part: run.map(|run| run.role),
            until: run.map(|run| run.not_before).filter(|&at| at > self.now),
            failures: self.state.failures,
            stalls: self.state.stalls,
        }
    }

    /// Returns whether the goal needs a person's attention. A goal that is blocked by a lost run is left out, because
    /// that run is already reported.
    pub fn needs_attention(&self) -> bool {
        match self.goal.reason {
            Some(GoalReason::Requested | GoalReason::Stopped | GoalReason::Blocked) => false,
            _ if matches!(self.goal.status, GoalStatus::Paused | GoalStatus::Exhausted) => true,
            _ => matches!(self.state.awaited, Some(Awaited::Reply(_))),
        }
    }

    fn run_activity(
        &self,
        GoalRun { role, status, not_before, waits_for, .. }: &GoalRun,
        facts: &GoalFacts,
    ) -> GoalActivity {
        let what = match role {
            GoalRunRole::Segment => format!("turn {} of {}", self.goal.turns_used + 1, self.goal.budget.turns),
            part => format!("its {part}"),
        };
        match (waits_for, &self.state.setback, &self.state.awaited) {
            _ if *status == Status::Running => (ExecutionState::Running, None, format!("{what} is running")),
            (Some(WaitsFor::Approval), ..) => waiting_for(GoalWaitReason::Approval, "a tool call waits for approval"),
            (Some(WaitsFor::Children), ..) => waiting_for(GoalWaitReason::Task, format!("{what} waits for its tasks")),
            (Some(WaitsFor::Budget), ..) => waiting_for(GoalWaitReason::DailyBudget, "a daily `budget` is used up"),
            (Some(WaitsFor::Retry), ..) => (ExecutionState::Retry, None, format!("{what} calls its model again")),
            _ if facts.is_gateway_paused => waiting_for(GoalWaitReason::Gateway, "Tend is paused"),
            _ if *not_before <= self.now => (ExecutionState::Queued, None, format!("{what} is queued")),
            (_, Some(error), _) => (ExecutionState::Retry, None, format!("it tries again after: {error}")),
            (.., Some(Awaited::Time(_))) => waiting_for(GoalWaitReason::Time, "the agent waits for a time"),
            _ => waiting_for(GoalWaitReason::Time, "it waits out the `cooldown`"),
        }
    }

    fn idle_activity(&self, facts: &GoalFacts) -> GoalActivity {
        match (&facts.other_turn, &self.state.awaited) {
            (Some(turn), _) => waiting_for(GoalWaitReason::Session, format!("{turn} of its session goes first")),
            (_, Some(Awaited::Reply(question))) => {
                waiting_for(GoalWaitReason::Reply, format!("the agent asks: {}", one_line_excerpt(question)))
            }
            (_, Some(Awaited::Task(task))) if facts.is_awaited_task_open => {
                waiting_for(GoalWaitReason::Task, format!("the agent waits for {task}"))
            }
            _ if self.goal.follow_up => {
                waiting_for(GoalWaitReason::FollowUp, "it is frozen by `allow_follow_up` under [goals]")
            }
            _ => waiting_for(GoalWaitReason::FollowUp, "it has no follow-ups, and waits for a message or a resume"),
        }
    }
}

fn waiting_for(hold: GoalWaitReason, reason: impl Into<String>) -> GoalActivity {
    (ExecutionState::Waiting, Some(hold), reason.into())
}

impl Execution {
    /// Returns the command that would let the goal continue, if it is waiting for something that a person controls.
    pub fn suggested_command(&self, goal: &GoalId) -> Option<String> {
        Some(match self.waits_for? {
            GoalWaitReason::Reply => format!("tend goals resume {goal} --note ANSWER"),
            GoalWaitReason::FollowUp | GoalWaitReason::Resume => format!("tend goals resume {goal}"),
            GoalWaitReason::Approval => "tend approvals list".to_owned(),
            GoalWaitReason::DailyBudget => "tend usage --by job".to_owned(),
            GoalWaitReason::Gateway => "tend resume".to_owned(),
            GoalWaitReason::Time | GoalWaitReason::Task | GoalWaitReason::Session => return None,
        })
    }

    pub fn describe(&self, now: Timestamp) -> String {
        let until = self.until.map(|at| format!(" (goes on {})", at.relative_to(now))).unwrap_or_default();
        format!("{}{until}", self.reason)
    }
}
