//! Implements the tools with which an agent sets and works on a goal. None of them can end a goal or raise its budget.

use serde::Deserialize;

use super::{CallEnd, Outcome, Toolbox};
use crate::{
    calendar::{At, TimeDelta},
    clock,
    domain::{
        base::id::GoalId,
        effect::Effect,
        goal::{BudgetAmounts, GoalAction, GoalStatus, NewGoal},
        run::{
            journal::{Awaited, StepResult, ToolCall},
            open_run::OpenRun,
            plan::Turn,
        },
    },
    store::{GoalView, Journal},
};

const MAX_WAIT: TimeDelta = TimeDelta::days(30);
const MAX_QUESTION_CHARS: usize = 4000;

#[derive(Deserialize)]
pub struct SetGoal {
    objective: String,
    criteria: Option<Vec<String>>,
    turns: Option<u32>,
    follow_up: Option<bool>,
}

#[derive(Deserialize)]
pub struct AddCriterion {
    #[serde(alias = "text")]
    criterion: String,
}

#[derive(Deserialize)]
pub struct Wait {
    until: Option<At>,
    task: Option<String>,
    question: Option<String>,
}

impl Toolbox<'_> {
    pub(super) fn set_goal(
        &self,
        run: &OpenRun,
        SetGoal { objective, criteria, turns, follow_up }: SetGoal,
    ) -> Outcome {
        let handed_down = self.exposure.inherited_sites(&objective).map(Box::new);
        let turn = Turn { is_guest: !self.may_steer(), handed_down, ..self.turn.clone() };
        let new = NewGoal {
            objective,
            criteria: criteria.into_iter().flatten().filter(|text| !text.trim().is_empty()).collect(),
            budget: BudgetAmounts { turns: turns.filter(|&turns| turns > 0), ..BudgetAmounts::default() },
            follow_up,
            asked_by: Some(self.actor_name()),
            ..NewGoal::default()
        };
        let update = new.for_agent(&run.plan, &turn, &self.config.catalog, clock::now());
        let update = update.map_err(|problem| problem.message)?;
        let goal = &update.goal;
        let text = format!(
            "{} is set, with {} turns. Your work is evaluated each time that you end one.",
            goal.id, goal.budget.turns
        );
        CallEnd::with(text, Effect::SetGoal(Box::new(update)))
    }

    pub(super) fn add_goal_criterion(&self, AddCriterion { criterion }: AddCriterion) -> Outcome {
        let (goal, action) = (self.own_goal()?, GoalAction::AddCriterion(criterion));
        CallEnd::with(
            "Added. It cannot be taken back.",
            Effect::ApplyGoalAction { goal, action, by: self.actor_name() },
        )
    }

    pub(super) async fn goal_status(&self, journal: &Journal) -> Outcome {
        let GoalView { goal, .. } = self.goal_view(journal).await?;
        CallEnd::with(format!("{} is {}: {}\n{}", goal.id, goal.status, goal.objective, goal.progress_report()), None)
    }

    pub(super) async fn wait(&self, journal: &Journal, wait: Wait) -> Outcome {
        let (zone, now) = (&self.config.catalog.zone, clock::now());
        let status = self.goal_view(journal).await?.goal.status;
        let (awaited, text) = match wait {
            _ if status != GoalStatus::Active && self.turn.is_chat() => return Err(format!("the goal is {status}")),
            Wait { until: Some(until), task: None, question: None } => match until.resolve(now, zone) {
                at if at <= now => return Err(format!("that time has passed; it is {}", zone.show(now))),
                at if at - now > MAX_WAIT => return Err(format!("a wait lasts {MAX_WAIT} at most")),
                at => (Awaited::Time(at), format!("I am waiting until {}.", zone.show(at))),
            },
            Wait { until: None, task: Some(task), question: None } => {
                let task =
                    journal.store.run(task.trim().parse()?).await.map_err(|_| format!("there is no task {task}"))?.run;
                if !task.status.is_open() {
                    return Err(format!("{} has ended already, with the status {}", task.id, task.status));
                }
                (Awaited::Task(task.id.clone()), format!("I am waiting for {}.", task.id))
            }
            Wait { until: None, task: None, question: Some(question) } => {
                let question = question.trim().to_owned();
                if question.chars().count() > MAX_QUESTION_CHARS {
                    return Err(format!("a question has {MAX_QUESTION_CHARS} characters at most; shorten it"));
                }
                (Awaited::Reply(question.clone()), question)
            }
            _ => return Err("give exactly one of `until`, `task` and `question`".to_owned()),
        };
        Ok(CallEnd::Finished(StepResult::Wait { awaited, text }, Vec::new()))
    }

    async fn goal_view(&self, journal: &Journal) -> Result<GoalView, String> {
        journal.store.goal(self.own_goal()?).await.map(|detail| detail.view).map_err(|error| error.to_string())
    }

    fn own_goal(&self) -> Result<GoalId, String> {
        self.goal.clone().ok_or_else(|| "there is no goal here".to_owned())
    }

    fn actor_name(&self) -> String {
        format!("agent {}", self.turn.agent)
    }
}

/// Implements `complete_goal`. The call only ends the turn, and does so even without a `summary`.
pub(super) fn complete(call: &ToolCall) -> CallEnd {
    let summary = call.arguments["summary"].as_str().map(str::trim).filter(|summary| !summary.is_empty());
    let text = summary.unwrap_or("I think that the goal is reached.").to_owned();
    CallEnd::Finished(StepResult::Response { notify: true, text }, Vec::new())
}
