//! A goal while it is being changed, and the changes of status themselves. Each is logged and told once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Goal, GoalReason, GoalStatus, Happening};
use crate::{
    calendar::{Moment, Span},
    domain::{
        effect::Effect,
        id::RunId,
        notice::{Audience, Notice},
        plan::{Memo, Plan, Turn, Work},
        run::{NewRun, Origin},
        tool::Tools,
    },
};

const MEMO_TIMEOUT: Span = Span::minutes(1);

#[derive(Clone, Debug)]
pub struct Pursuit {
    pub goal: Goal,
    pub course: Course,
    pub now: Moment,
    /// These two are stored and applied together with the change.
    pub log: Vec<(Happening, String)>,
    pub effects: Vec<Effect>,
}

/// What only the gateway needs to know of a goal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Course {
    /// Each segment is this turn.
    pub(super) turn: Turn,
    pub(super) evaluator: Option<String>,
    /// Why the config no longer lets it go on.
    pub(super) misfit: Option<String>,
    /// The tools of the turn that set it.
    pub(super) ceiling: Option<Tools>,
    /// A person asked for the next segment, so it is no follow-up.
    pub is_asked: bool,
    pub(super) needs_evaluation: bool,
    /// The one whose finding counts. Any other has been overtaken by a turn.
    pub(super) evaluation: Option<RunId>,
    /// Since the last evaluation.
    pub(super) has_had_a_segment: bool,
    pub(super) has_new_evidence: bool,
    pub(super) stalls: u32,
    pub(super) failures: u32,
    pub(super) outage_since: Option<Moment>,
    /// Why the next run is put off, and for how long.
    pub(super) setback: Option<String>,
    pub(super) delay: Span,
    pub awaited: Option<Awaited>,
    /// The agent's latest.
    pub answer: String,
    /// What the person who resumed it had to say.
    pub note: Option<String>,
    pub resumes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Time(Moment),
    Task(RunId),
    /// To this question.
    Reply(String),
}

impl Course {
    pub(super) fn new(turn: Turn) -> Self {
        Self {
            turn,
            evaluator: None,
            misfit: None,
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
            delay: Span::ZERO,
            awaited: None,
            answer: String::new(),
            note: None,
            resumes: 0,
        }
    }

    pub(super) fn forget_setbacks(&mut self) {
        (self.failures, self.outage_since, self.setback, self.delay) = (0, None, None, Span::ZERO);
    }
}

impl Pursuit {
    pub fn new(goal: Goal, course: Course, now: Moment) -> Self {
        Self { goal, course, now, log: Vec::new(), effects: Vec::new() }
    }

    pub(super) fn is_active(&self) -> bool {
        self.goal.status == GoalStatus::Active
    }

    /// Where its budget is used up too, there would be nothing to resume.
    pub(super) fn give_up(&mut self, reason: GoalReason, detail: String) {
        match self.goal.used_up(self.now) {
            _ if !self.is_active() => {}
            Some(budget) if reason == GoalReason::NoProgress => self.exhaust(budget),
            _ => self.pause(reason, detail),
        }
    }

    pub(super) fn pause(&mut self, reason: GoalReason, detail: String) {
        self.turn_to(GoalStatus::Paused, Some(reason), Happening::Paused, detail);
    }

    pub(super) fn exhaust(&mut self, budget: GoalReason) {
        let detail = match budget {
            GoalReason::Deadline => "its deadline has passed".to_owned(),
            _ => format!("its budget of {budget} is used up"),
        };
        self.turn_to(GoalStatus::Exhausted, Some(budget), Happening::Exhausted, detail);
    }

    pub(super) fn reopen(&mut self, how: Happening, detail: String) {
        self.course.forget_setbacks();
        self.course.stalls = 0;
        self.turn_to(GoalStatus::Active, None, how, detail);
    }

    pub(super) fn complete(&mut self, reason: GoalReason, detail: String) {
        self.turn_to(GoalStatus::Completed, Some(reason), Happening::Completed, detail);
        // An outside agent reads no such file, and its workspace is someone's repository. A guest writes none.
        if !self.course.turn.is_acp && !self.course.turn.is_guest && self.course.turn.shared_chat.is_none() {
            let memo = Memo { agent: self.goal.agent.clone(), text: self.goal.memo(self.now) };
            let plan = Plan { goal: Some(self.goal.id.clone()), ..Plan::new(Work::Memo(memo), None, MEMO_TIMEOUT) };
            self.effects.push(Effect::Admit(NewRun::new(Origin::Memo, plan)));
        }
    }

    pub(super) fn turn_to(&mut self, status: GoalStatus, reason: Option<GoalReason>, how: Happening, detail: String) {
        let goal = &mut self.goal;
        (goal.status, goal.reason, goal.detail) = (status, reason, Some(detail.clone()));
        goal.ended_at = (!status.is_open()).then_some(self.now);
        self.course.evaluation = None;
        self.log.push((how, detail));
        self.tell(self.goal.news());
        if self.is_active() {
            self.goal.detail = None;
        }
    }

    pub(super) fn tell(&mut self, text: String) {
        self.effects.push(Effect::Notify(Notice::new(self.audience(), text)));
    }

    pub(super) fn audience(&self) -> Audience {
        Audience::Route(self.goal.route.clone().unwrap_or_default())
    }
}
