//! Builds the subtasks that an agent's turn asks for, with no more rights than that turn has.

use super::catalog::Catalog;
use crate::domain::{
    agent::{addresses::Sites, quiet::QuietPolicy, tool::Tool},
    base::session_key::ISOLATED,
    budget::lineage::Lineage,
    run::{
        NewRun, Origin, UpdatePolicy,
        command::Command,
        delegation::MAX_ROUNDS,
        open_run::OpenRun,
        plan::{EXEC_TIMEOUT, Plan, Turn, TurnRequest, Work},
    },
};

/// Builds the tasks that one turn starts.
pub struct Delegator<'a> {
    pub run: &'a OpenRun,
    pub turn: &'a Turn,
    pub catalog: &'a Catalog,
}

impl Delegator<'_> {
    /// Builds the run of a subagent. The subagent gets only tools that both this turn and its own agent have, and needs
    /// every approval that either of them would need.
    pub fn subagent(
        &self,
        task: String,
        agent: &str,
        tools: Option<&[String]>,
        handed_down: Option<Sites>,
    ) -> Result<NewRun, String> {
        let lineage = self.run.lineage();
        let plan = self.catalog.session_turn(agent, ISOLATED, TurnRequest::Task(task));
        let grantable =
            self.turn.tools.intersection(&self.catalog.agent(agent)?.tools).without(Tool::Restart).unattended(None);
        if let Some(name) = grantable.first_unmatched(tools.unwrap_or_default()) {
            return Err(format!("a subagent cannot have the tool {name:?}; it can have: {grantable}"));
        }
        let depth = lineage.depth + 1;
        let mut tools = grantable.unattended(tools);
        if depth >= self.catalog.agent(&lineage.agent)?.max_depth {
            tools = tools.without(Tool::Spawn);
        }
        let turn = Turn {
            tools,
            approve: plan.approve.union(&self.turn.approve),
            model: if agent == self.turn.agent { self.turn.model.clone() } else { plan.model.clone() },
            is_guest: self.turn.is_guest || agent != self.turn.agent,
            works_for_chat: self.turn.works_for_chat.clone(),
            shared_chat: self.turn.shared_chat.clone(),
            handed_down: handed_down.map(Box::new),
            workspace: self.turn.workspace.clone().filter(|_| agent == self.turn.agent),
            budget: self.turn.budget,
            lineage: Some(Lineage { depth, ..lineage }.into()),
            ..plan
        };
        self.task(Origin::Subagent, Plan::for_turn(turn, None).require_model().map_err(|problem| problem.message)?)
    }

    /// Builds the run of a background command.
    pub fn background(&self, command: Command) -> Result<NewRun, String> {
        self.task(Origin::Background, Plan::new(Work::Command(command), None, EXEC_TIMEOUT))
    }

    fn task(&self, origin: Origin, plan: Plan) -> Result<NewRun, String> {
        let Self { run, turn, .. } = self;
        let lineage = run.lineage();
        if lineage.rounds >= MAX_ROUNDS {
            return Err(format!("this work has gone through {MAX_ROUNDS} rounds of tasks; report how far it has come"));
        }
        // A person who chats on the command line will have left before the result arrives, so it goes to the owner.
        let route = run.plan.route.clone().or_else(|| turn.is_chat().then(|| self.catalog.routes.owner.route.clone()));
        let lineage = Some(Lineage { rounds: lineage.rounds + 1, ..lineage }.into());
        let wake = Turn { lineage, quiet: QuietPolicy::default(), ..turn.follow_up(TurnRequest::Events) };
        let reports_to = (!turn.waits_for_tasks())
            .then(|| Box::new(Plan { alert: run.plan.alert.clone(), ..Plan::for_turn(wake, route.clone()) }));
        Ok(NewRun {
            parent: Some(run.id.clone()),
            asked_by: Some(format!("agent {}", turn.agent)),
            updates: UpdatePolicy::DoneOnly,
            ..NewRun::new(
                origin,
                Plan { route, alert: run.plan.alert.clone(), reports_to, goal: run.plan.goal.clone(), ..plan },
            )
        })
    }
}
