//! A goal that is being updated, and its status transitions. Each transition is logged once and sends one notice.

use serde::{Deserialize, Serialize};

use super::{Goal, GoalEventKind, GoalReason, GoalStatus};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::tool::ToolSet,
        base::id::RunId,
        effect::Effect,
        message::notice::{Audience, Notice},
        run::{
            NewRun, Origin,
            journal::Awaited,
            plan::{Memo, Plan, Turn, Work},
        },
    },
};

const MEMO_TIMEOUT: TimeDelta = TimeDelta::minutes(1);

/// A goal that has been loaded for an update, with the log entries and effects that the update has produced so far.
#[derive(Clone, Debug)]
pub struct GoalUpdate {
    pub goal: Goal,
    pub state: GoalState,
    pub now: Timestamp,
    /// `log` is stored, and `effects` are applied, in the same transaction as the change.
    pub log: Vec<(GoalEventKind, String)>,
    pub effects: Vec<Effect>,
}

/// The internal state of a goal, which only the gateway needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GoalState {
    /// The turn that every segment runs.
    pub(super) turn: Turn,
    pub(super) evaluator: Option<String>,
    /// The config error that prevents the goal from continuing.
    #[serde(rename = "misfit")]
    pub(super) config_error: Option<String>,
    /// If an agent set the goal, the tools of that turn. Segments never get more tools than these.
    pub(super) ceiling: Option<ToolSet>,
    /// Whether a person asked for the next segment, in which case it does not count as a follow-up.
    pub is_asked: bool,
    pub(super) needs_evaluation: bool,
    /// The evaluation run whose result counts. Any other evaluation is out of date, because a turn has come after it.
    pub(super) evaluation: Option<RunId>,
    /// This flag and `has_new_evidence` cover the time since the last evaluation.
    pub(super) has_had_a_segment: bool,
    pub(super) has_new_evidence: bool,
    pub(super) stalls: u32,
    pub(super) failures: u32,
    pub(super) outage_since: Option<Timestamp>,
    /// The error that is delaying the next run. `delay` is the length of the wait.
    pub(super) setback: Option<String>,
    pub(super) delay: TimeDelta,
    pub awaited: Option<Awaited>,
    /// The agent's latest answer.
    pub answer: String,
    /// The note from the person who resumed the goal, which the next segment is shown.
    pub note: Option<String>,
    pub resumes: u32,
}

impl GoalState {
    pub(super) fn new(turn: Turn) -> Self {
        Self {
            turn,
            evaluator: None,
            config_error: None,
            ceiling: None,
            is_asked: true,
            needs_evaluation: false,
            evaluation: None,
            has_had_a_segment: false,
            has_new_evidence: false,
            stalls: 0,
            failures: 0,
            outage_since: None,
            setback: None,
            delay: TimeDelta::ZERO,
            awaited: None,
            answer: String::new(),
            note: None,
            resumes: 0,
        }
    }

    /// Resets the failure count, the outage and the retry backoff.
    pub(super) fn reset_backoff(&mut self) {
        (self.failures, self.outage_since, self.setback, self.delay) = (0, None, None, TimeDelta::ZERO);
    }
}

impl GoalUpdate {
    pub fn new(goal: Goal, state: GoalState, now: Timestamp) -> Self {
        Self { goal, state, now, log: Vec::new(), effects: Vec::new() }
    }

    pub(super) fn is_active(&self) -> bool {
        self.goal.status == GoalStatus::Active
    }

    /// Pauses the goal if it is active. A goal that has stalled and also used up its budget is marked exhausted
    /// instead, since resuming it would achieve nothing.
    pub(super) fn pause_or_exhaust(&mut self, reason: GoalReason, detail: String) {
        match self.goal.exhausted_limit(self.now) {
            _ if !self.is_active() => {}
            Some(budget) if reason == GoalReason::NoProgress => self.exhaust(budget),
            _ => self.pause(reason, detail),
        }
    }

    pub(super) fn pause(&mut self, reason: GoalReason, detail: String) {
        self.set_status(GoalStatus::Paused, Some(reason), GoalEventKind::Paused, detail);
    }

    pub(super) fn exhaust(&mut self, budget: GoalReason) {
        let detail = match budget {
            GoalReason::Deadline => "its deadline has passed".to_owned(),
            _ => format!("its budget of {budget} is used up"),
        };
        self.set_status(GoalStatus::Exhausted, Some(budget), GoalEventKind::Exhausted, detail);
    }

    pub(super) fn reopen(&mut self, event: GoalEventKind, detail: String) {
        self.state.reset_backoff();
        self.state.stalls = 0;
        self.set_status(GoalStatus::Active, None, event, detail);
    }

    pub(super) fn complete(&mut self, reason: GoalReason, detail: String) {
        self.set_status(GoalStatus::Completed, Some(reason), GoalEventKind::Completed, detail);
        // Some goals leave no memo. An outside agent does not read `MEMORY.md`, and its workspace is someone's
        // repository. A guest's turn, or a turn in a shared chat, may not write that file.
        if !self.state.turn.is_acp && !self.state.turn.is_guest && self.state.turn.shared_chat.is_none() {
            let memo = Memo { agent: self.goal.agent.clone(), text: self.goal.memo(self.now) };
            let plan = Plan { goal: Some(self.goal.id.clone()), ..Plan::new(Work::Memo(memo), None, MEMO_TIMEOUT) };
            self.effects.push(Effect::Admit(NewRun::new(Origin::Memo, plan)));
        }
    }

    /// Sets the goal's status, logs the event, and queues a notice about it. Any pending evaluation no longer counts.
    pub(super) fn set_status(
        &mut self,
        status: GoalStatus,
        reason: Option<GoalReason>,
        event: GoalEventKind,
        detail: String,
    ) {
        let goal = &mut self.goal;
        (goal.status, goal.reason, goal.detail) = (status, reason, Some(detail.clone()));
        goal.ended_at = (!status.is_open()).then_some(self.now);
        self.state.evaluation = None;
        self.log.push((event, detail));
        let report = Notice::new(self.audience(), self.goal.status_report());
        self.effects.push(Effect::Notify(Notice { reported_goal: Some(self.goal.id.clone()), ..report }));
        if self.is_active() {
            self.goal.detail = None;
        }
    }

    pub(super) fn audience(&self) -> Audience {
        Audience::Route(self.goal.route.clone().unwrap_or_default())
    }
}
