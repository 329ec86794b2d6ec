//! Validates a request from a person or an agent, and creates a goal from it.

use std::{num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    BudgetAmounts, Check, Goal, GoalBudget, GoalCommand, GoalEventKind, GoalRun, GoalRunRole, GoalState, GoalStatus,
    GoalUpdate,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::tool::Tool,
        base::{
            OPERATOR,
            id::GoalId,
            problem::{BadKey, Problem, ProblemCode},
            session_key::{CURRENT, ISOLATED, MAIN, SessionKey},
            text::check_name,
        },
        budget::limits::Limit,
        effect::Effect,
        job::catalog::{Catalog, GoalConfig, Project},
        message::route::Route,
        run::plan::{Plan, Turn, TurnRequest},
    },
};

/// The objective is limited because it is part of the prompt of every segment and every evaluation.
const MAX_OBJECTIVE_CHARS: usize = 8000;
const MAX_CHECK_CHARS: usize = 2000;
const MAX_CHECKS: usize = 20;

impl Default for GoalConfig {
    fn default() -> Self {
        Self {
            evaluator: None,
            allow_follow_up: true,
            cooldown: TimeDelta::ZERO,
            turns: const { NonZeroU32::new(20).unwrap() },
            calls: const { NonZeroU32::new(200).unwrap() },
        }
    }
}

impl GoalConfig {
    /// Fills in the configured defaults for `turns` and `calls`.
    pub fn fill_defaults(&self, amounts: BudgetAmounts) -> BudgetAmounts {
        let [turns, calls] = [self.turns, self.calls].map(|usual| Some(usual.get()));
        BudgetAmounts { turns: amounts.turns.or(turns), calls: amounts.calls.or(calls), ..amounts }
    }
}

impl Project {
    pub fn check(&self, name: &str, catalog: &Catalog) -> Result<(), BadKey> {
        if GoalCommand::parse(&format!("{name} it")) != GoalCommand::Set(format!("{name} it")) {
            return BadKey::refuse("", "`/goal` has a command of that name; choose another");
        } else if self.cwd.as_os_str().is_empty() {
            return BadKey::refuse("cwd", "`cwd` is empty; give the project's folder");
        } else if self.checks.len() > MAX_CHECKS {
            return BadKey::refuse("checks", format!("a goal has {MAX_CHECKS} checks at most"));
        }
        let bad_check = self.checks.iter().find_map(|check| validate_text("check", check, MAX_CHECK_CHARS).err());
        bad_check.map_or(Ok(()), |problem| BadKey::refuse("checks", problem.message))?;
        self.agent.iter().try_for_each(|agent| catalog.agent(agent).map(drop)).map_err(BadKey::at("agent"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewGoal {
    pub objective: String,
    pub checks: Vec<String>,
    pub criteria: Vec<String>,
    pub budget: BudgetAmounts,
    pub agent: Option<String>,
    pub session: Option<String>,
    pub cwd: Option<PathBuf>,
    pub to: Option<String>,
    pub follow_up: Option<bool>,
    /// With `false`, the checks are not run before the first turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<bool>,
    pub asked_by: Option<String>,
}

impl NewGoal {
    /// Creates a goal for the operator. The goal gets a session of its own unless the request names one.
    pub fn for_operator(self, catalog: &Catalog, now: Timestamp) -> Result<GoalUpdate, Problem> {
        let id = GoalId::random();
        let agent = self.agent.as_deref().unwrap_or(MAIN);
        let name = self.session.clone().filter(|name| name != ISOLATED).unwrap_or_else(|| id.to_string());
        check_name("session", &name).map_err(BadKey::at("session"))?;
        let to = Some(self.to.as_deref().unwrap_or("owner")).filter(|&to| to != "none");
        let route = to.map(|to| catalog.routes.require(to)).transpose().map_err(BadKey::at("to"))?;
        let session = SessionKey::new(agent, &name);
        self.create(id, session, route, catalog, now)
    }

    /// Creates a goal in an existing session. It reports to `chat`, or to the owner if there is no chat.
    pub fn in_chat(
        self,
        session: &SessionKey,
        chat: Option<&Route>,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Result<GoalUpdate, Problem> {
        let route = chat.unwrap_or(&catalog.routes.owner.route).clone();
        self.create(GoalId::random(), session.clone(), Some(route), catalog, now)
    }

    /// Creates a goal that an agent asked for. `turn` counts as the goal's first turn, and limits its tools and
    /// spending.
    pub fn for_agent(
        mut self,
        plan: &Plan,
        turn: &Turn,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Result<GoalUpdate, Problem> {
        let session = turn.persistent_session().ok_or_else(|| Problem::invalid("a goal needs a lasting session"))?;
        self.budget.turns = self.budget.turns.map(|turns| turns.min(catalog.goals.turns.get()));
        let mut update = self.in_chat(session, plan.route.as_ref(), catalog, now)?;
        let (limit, budget) = (turn.budget.unwrap_or_default(), &mut update.goal.budget);
        *budget = GoalBudget { tokens: limit.tokens, cost: limit.cost, ..*budget };
        (update.state.ceiling, update.state.is_asked) = (Some(turn.tools.clone()), false);
        update.state.turn = update.state.turn.with_restrictions_of(turn);
        update.apply_config(catalog).map(|()| update)
    }

    fn create(
        self,
        id: GoalId,
        session: SessionKey,
        route: Option<Route>,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Result<GoalUpdate, Problem> {
        let (agent, name) = session.parts();
        catalog.agent(agent).map_err(BadKey::at("agent"))?;
        if [ISOLATED, CURRENT].contains(&name) {
            return Err(
                Problem::invalid(format!("a goal needs a lasting session, and {name:?} is none")).with_key("session")
            );
        } else if self.checks.len() > MAX_CHECKS {
            return Err(Problem::new(ProblemCode::TooLarge, format!("a goal has {MAX_CHECKS} checks at most"))
                .with_key("checks"));
        }
        let turn = catalog.session_turn(agent, name, TurnRequest::Goal);
        Plan::for_turn(turn.clone(), None).require_model()?;
        let at = |key| move |problem: Problem| problem.with_key(key);
        let check =
            |command: &String| Ok(Check { command: validate_text("check", command, MAX_CHECK_CHARS)?, passed: None });
        let goal = Goal {
            id,
            objective: validate_text("objective", &self.objective, MAX_OBJECTIVE_CHARS).map_err(at("objective"))?,
            status: GoalStatus::Active,
            reason: None,
            detail: None,
            agent: agent.to_owned(),
            session,
            workspace: self.cwd.map(|cwd| catalog.folders.resolve(&cwd)),
            creator: self.asked_by.unwrap_or_else(|| OPERATOR.to_owned()),
            route,
            follow_up: self.follow_up != Some(false),
            checks: self.checks.iter().map(check).collect::<Result<_, _>>().map_err(at("checks"))?,
            criteria: Vec::new(),
            score: None,
            gap: None,
            budget: catalog.goals.fill_defaults(self.budget).resolve(now, &catalog.zone)?,
            turns_used: 0,
            calls_used: 0,
            tokens_used: 0,
            cost_used: None,
            created_at: now,
            ended_at: None,
        };
        let creator = goal.creator.clone();
        let mut update = GoalUpdate::new(goal, GoalState::new(turn), now);
        self.criteria.iter().try_for_each(|text| update.add_criterion(text, &creator)).map_err(at("criteria"))?;
        update.log = vec![(GoalEventKind::Created, format!("by {creator}"))];
        update.apply_config(catalog).map(|()| update)
    }
}

impl GoalUpdate {
    /// Applies the current config, so that a long-running goal follows a reload. If that changes the turn, any segment
    /// that has not started is withdrawn, to be replaced by one with the new settings.
    pub fn follow_config(&mut self, catalog: &Catalog, runs: &[GoalRun]) {
        let before = json!(self.state.turn);
        self.state.config_error = self.apply_config(catalog).err().map(|problem| problem.message);
        if json!(self.state.turn) != before {
            let outdated = runs.iter().filter(|run| run.role == GoalRunRole::Segment && !run.has_begun);
            self.effects.extend(outdated.map(|run| Effect::CancelGoalRun(run.id.clone())));
        }
    }

    /// Takes the goal's model, tools and evaluator from the config. Fails if the goal cannot be evaluated with them, or
    /// if its budget cannot be enforced.
    fn apply_config(&mut self, catalog: &Catalog) -> Result<(), Problem> {
        let (agent, name) = self.goal.session.parts();
        let turn = catalog.session_turn(agent, name, TurnRequest::Goal);
        let tools = turn.tools.intersection(self.state.ceiling.as_ref().unwrap_or(&turn.tools)).without(Tool::Restart);
        self.state.evaluator = catalog.goals.evaluator.clone().or_else(|| turn.model.clone());
        self.state.turn =
            Turn { tools, workspace: self.goal.workspace.clone(), ..turn }.with_restrictions_of(&self.state.turn);
        if self.goal.checks.is_empty() || self.goal.criteria.iter().any(|criterion| !criterion.passed) {
            self.require_evaluator()?;
        }
        self.check_limit_enforceable(self.goal.budget.limit(), catalog)
    }

    pub(super) fn require_evaluator(&self) -> Result<(), Problem> {
        let problem =
            Problem::invalid("there is no model to evaluate this goal, so only checks can tell when it is done");
        let hint = "Give it a --check and no criterion, or set `evaluator` under [goals].";
        self.state.evaluator.as_ref().map(drop).ok_or_else(|| problem.hint(hint))
    }

    /// Rejects a cost limit if the agent's or the evaluator's model has no price, since such a limit would protect
    /// nothing.
    pub fn check_limit_enforceable(&self, limit: Limit, catalog: &Catalog) -> Result<(), Problem> {
        let GoalState { turn, evaluator, .. } = &self.state;
        catalog
            .check_priced(Some(limit), turn.model.iter().chain(evaluator))
            .map_err(|bad| Problem::invalid(bad.message))
    }
}

/// Trims `text` and normalises its line endings. Fails if it is empty or too long; `what` names it in the error.
pub(super) fn validate_text(what: &str, text: &str, max_chars: usize) -> Result<String, Problem> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Problem::invalid(format!("the {what} is empty"))),
        text if text.chars().count() > max_chars => {
            Err(Problem::new(ProblemCode::TooLarge, format!("the {what} is over {max_chars} characters")))
        }
        text => Ok(text.replace("\r\n", "\n")),
    }
}
