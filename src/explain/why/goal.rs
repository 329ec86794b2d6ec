//! Explains why a goal is continuing, is waiting or has stopped.

use super::Explainer;
use crate::{
    domain::{
        base::{id::GoalId, text::one_line_excerpt},
        goal::{ExecutionState, GoalStatus},
    },
    store::{self, GoalView},
};

impl Explainer<'_> {
    pub async fn explain_goal(&mut self, id: GoalId) -> store::Result<()> {
        let view = self.store.goal(id).await?.view;
        view.suggested_command().into_iter().for_each(|command| self.advise(command));
        let GoalView { goal, execution } = view;
        let ended = goal.ended_at.map(|at| format!(" since {}", self.config.catalog.zone.show(at))).unwrap_or_default();
        self.say(format!("{} is {}{ended}: {}.", goal.subject(), goal.status, execution.describe(self.now)));
        self.say(format!("It has used {}.", goal.usage_summary()));
        if let Some(gap) = goal.gap.as_ref().filter(|_| goal.status != GoalStatus::Completed) {
            self.say(format!("Its last evaluation found: {}", one_line_excerpt(gap)));
        }
        match execution.run {
            Some(run) if execution.state == ExecutionState::Blocked => self.advise(format!("tend tasks show {run}")),
            Some(run) if matches!(execution.state, ExecutionState::Queued | ExecutionState::Running) => {
                self.explain_run(&self.store.run(run).await?).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
