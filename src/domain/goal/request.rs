//! Validates a request from a person or an agent, and creates a goal from it.

use std::{num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Allowance, Amounts, Check, Course, Goal, GoalRun, GoalStatus, Happening, Part, Pursuit};
use crate::{
    calendar::{Moment, Span},
    domain::{
        agent::tool::Tool,
        base::{
            id::GoalId,
            problem::{BadKey, Code, Problem},
            session_key::{CURRENT, ISOLATED, MAIN, SessionKey},
            text::check_name,
        },
        budget::limits::Limit,
        effect::Effect,
        job::catalog::{Catalogue, GoalKeys},
        message::route::Route,
        run::plan::{Ask, Plan, Turn},
    },
};

/// The objective is limited because it is part of the prompt of every segment and every evaluation.
const LONGEST_OBJECTIVE_CHARS: usize = 8000;
const LONGEST_CHECK_CHARS: usize = 2000;
const MOST_CHECKS: usize = 20;

impl Default for GoalKeys {
    fn default() -> Self {
        Self {
            evaluator: None,
            allow_follow_up: true,
            cooldown: Span::ZERO,
            turns: const { NonZeroU32::new(20).unwrap() },
            calls: const { NonZeroU32::new(200).unwrap() },
        }
    }
}

impl GoalKeys {
    /// Fills in the configured defaults for `turns` and `calls`.
    pub fn fill(&self, amounts: Amounts) -> Amounts {
        let [turns, calls] = [self.turns, self.calls].map(|usual| Some(usual.get()));
        Amounts { turns: amounts.turns.or(turns), calls: amounts.calls.or(calls), ..amounts }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewGoal {
    pub objective: String,
    pub checks: Vec<String>,
    pub criteria: Vec<String>,
    pub budget: Amounts,
    pub agent: Option<String>,
    pub session: Option<String>,
    pub cwd: Option<PathBuf>,
    pub to: Option<String>,
    pub follow_up: Option<bool>,
    pub asked_by: Option<String>,
}

impl NewGoal {
    /// Creates a goal for the operator. The goal gets a session of its own unless the request names one.
    pub fn of_operator(self, catalogue: &Catalogue, now: Moment) -> Result<Pursuit, Problem> {
        let id = GoalId::random();
        let agent = self.agent.as_deref().unwrap_or(MAIN);
        let name = self.session.clone().filter(|name| name != ISOLATED).unwrap_or_else(|| id.to_string());
        check_name("session", &name).map_err(BadKey::at("session"))?;
        let to = Some(self.to.as_deref().unwrap_or("owner")).filter(|&to| to != "none");
        let route = to.map(|to| catalogue.routes.require(to)).transpose().map_err(BadKey::at("to"))?;
        let session = SessionKey::new(agent, &name);
        self.into_pursuit(id, session, route, catalogue, now)
    }

    /// Creates a goal in an existing session. It reports to `chat`, or to the owner if there is no chat.
    pub fn in_chat(
        self,
        session: &SessionKey,
        chat: Option<&Route>,
        catalogue: &Catalogue,
        now: Moment,
    ) -> Result<Pursuit, Problem> {
        let route = chat.unwrap_or(&catalogue.routes.owner.route).clone();
        self.into_pursuit(GoalId::random(), session.clone(), Some(route), catalogue, now)
    }

    /// Creates a goal that an agent asked for. `turn` counts as the goal's first turn, and limits its tools and
    /// spending.
    pub fn of_agent(
        mut self,
        plan: &Plan,
        turn: &Turn,
        catalogue: &Catalogue,
        now: Moment,
    ) -> Result<Pursuit, Problem> {
        let session = turn.lasting_session().ok_or_else(|| Problem::invalid("a goal needs a lasting session"))?;
        self.budget.turns = self.budget.turns.map(|turns| turns.min(catalogue.goals.turns.get()));
        let mut pursuit = self.in_chat(session, plan.route.as_ref(), catalogue, now)?;
        let (limit, budget) = (turn.budget.unwrap_or_default(), &mut pursuit.goal.budget);
        *budget = Allowance { tokens: limit.tokens, cost: limit.cost, ..*budget };
        (pursuit.course.ceiling, pursuit.course.is_asked) = (Some(turn.tools.clone()), false);
        pursuit.course.turn = pursuit.course.turn.with_limits_of(turn);
        pursuit.equip(catalogue).map(|()| pursuit)
    }

    fn into_pursuit(
        self,
        id: GoalId,
        session: SessionKey,
        route: Option<Route>,
        catalogue: &Catalogue,
        now: Moment,
    ) -> Result<Pursuit, Problem> {
        let (agent, name) = session.parts();
        catalogue.agent(agent).map_err(BadKey::at("agent"))?;
        if [ISOLATED, CURRENT].contains(&name) {
            return Err(Problem::invalid(format!("a goal needs a lasting session, and {name:?} is none")).at("session"));
        } else if self.checks.len() > MOST_CHECKS {
            return Err(Problem::new(Code::TooLarge, format!("a goal has {MOST_CHECKS} checks at most")).at("checks"));
        }
        let turn = catalogue.session_turn(agent, name, Ask::Goal);
        Plan::of_turn(turn.clone(), None).with_a_model()?;
        let at = |key| move |problem: Problem| problem.at(key);
        let check =
            |command: &String| Ok(Check { command: tidy("check", command, LONGEST_CHECK_CHARS)?, passed: None });
        let goal = Goal {
            id,
            objective: tidy("objective", &self.objective, LONGEST_OBJECTIVE_CHARS).map_err(at("objective"))?,
            status: GoalStatus::Active,
            reason: None,
            detail: None,
            agent: agent.to_owned(),
            session,
            workspace: self.cwd.map(|cwd| catalogue.folders.resolve(&cwd)),
            creator: self.asked_by.unwrap_or_else(|| "the operator".to_owned()),
            route,
            follow_up: self.follow_up != Some(false),
            checks: self.checks.iter().map(check).collect::<Result<_, _>>().map_err(at("checks"))?,
            criteria: Vec::new(),
            score: None,
            gap: None,
            budget: catalogue.goals.fill(self.budget).resolve(now, &catalogue.zone)?,
            turns_used: 0,
            calls_used: 0,
            tokens_used: 0,
            cost_used: None,
            created_at: now,
            ended_at: None,
        };
        let creator = goal.creator.clone();
        let mut pursuit = Pursuit::new(goal, Course::new(turn), now);
        self.criteria.iter().try_for_each(|text| pursuit.add_criterion(text, &creator)).map_err(at("criteria"))?;
        pursuit.log = vec![(Happening::Created, format!("by {creator}"))];
        pursuit.equip(catalogue).map(|()| pursuit)
    }
}

impl Pursuit {
    /// Applies the current config, so that a long-running goal follows a reload. If that changes the turn, any segment
    /// that has not started is withdrawn, to be replaced by one with the new settings.
    pub fn follow_config(&mut self, catalogue: &Catalogue, runs: &[GoalRun]) {
        let before = json!(self.course.turn);
        self.course.misfit = self.equip(catalogue).err().map(|problem| problem.message);
        if json!(self.course.turn) != before {
            let outdated = runs.iter().filter(|run| run.part == Part::Segment && !run.has_begun);
            self.effects.extend(outdated.map(|run| Effect::Withdraw(run.id.clone())));
        }
    }

    /// Takes the goal's model, tools and evaluator from the config. Fails if the goal cannot be evaluated with them, or
    /// if its budget cannot be enforced.
    fn equip(&mut self, catalogue: &Catalogue) -> Result<(), Problem> {
        let (agent, name) = self.goal.session.parts();
        let turn = catalogue.session_turn(agent, name, Ask::Goal);
        let tools = turn.tools.within(self.course.ceiling.as_ref().unwrap_or(&turn.tools)).without(Tool::Restart);
        self.course.evaluator = catalogue.goals.evaluator.clone().or_else(|| turn.model.clone());
        self.course.turn =
            Turn { tools, workspace: self.goal.workspace.clone(), ..turn }.with_limits_of(&self.course.turn);
        if self.goal.checks.is_empty() || self.goal.criteria.iter().any(|criterion| !criterion.passed) {
            self.require_an_evaluator()?;
        }
        self.check_can_limit(self.goal.budget.limit(), catalogue)
    }

    pub(super) fn require_an_evaluator(&self) -> Result<(), Problem> {
        let problem =
            Problem::invalid("there is no model to evaluate this goal, so only checks can tell when it is done");
        let hint = "Give it a --check and no criterion, or set `evaluator` under [goals].";
        self.course.evaluator.as_ref().map(drop).ok_or_else(|| problem.hint(hint))
    }

    /// Rejects a cost limit if the agent's or the evaluator's model has no price, since such a limit would protect
    /// nothing.
    pub fn check_can_limit(&self, limit: Limit, catalogue: &Catalogue) -> Result<(), Problem> {
        let Course { turn, evaluator, .. } = &self.course;
        catalogue
            .check_priced(Some(limit), turn.model.iter().chain(evaluator))
            .map_err(|bad| Problem::invalid(bad.message))
    }
}

/// Trims `text` and normalises its line endings. Fails if it is empty or too long; `what` names it in the error.
pub(super) fn tidy(what: &str, text: &str, max_chars: usize) -> Result<String, Problem> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Problem::invalid(format!("the {what} is empty"))),
        text if text.chars().count() > max_chars => {
            Err(Problem::new(Code::TooLarge, format!("the {what} is over {max_chars} characters")))
        }
        text => Ok(text.replace("\r\n", "\n")),
    }
}
