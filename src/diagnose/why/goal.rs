//! Explains why a goal is continuing, is waiting or has stopped.

use super::Story;
use crate::{
    domain::{
        base::{id::GoalId, text::quoted},
        goal::{GoalStatus, State},
    },
    store::{self, GoalView},
};

impl Story<'_> {
    pub async fn goal(&mut self, id: GoalId) -> store::Result<()> {
        let view = self.store.goal(id).await?.view;
        view.cure().into_iter().for_each(|command| self.advise(command));
        let GoalView { goal, execution } = view;
        let ended =
            goal.ended_at.map(|at| format!(" since {}", self.config.catalogue.zone.show(at))).unwrap_or_default();
        self.say(format!("{} is {}{ended}: {}.", goal.subject(), goal.status, execution.describe(self.now)));
        self.say(format!("It has used {}.", goal.spent()));
        if let Some(gap) = goal.gap.as_ref().filter(|_| goal.status != GoalStatus::Completed) {
            self.say(format!("Its last evaluation found: {}", quoted(gap)));
        }
        match execution.run {
            Some(run) if execution.state == State::Blocked => self.advise(format!("tend tasks show {run}")),
            Some(run) if matches!(execution.state, State::Queued | State::Running) => {
                self.run(&self.store.run(run).await?).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
