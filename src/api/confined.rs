//! The handlers for `/confined`, which `tend mcp` uses. They offer jobs, tasks, goals and messages with no more
//! authority than one agent has. The caller is treated as a guest of that agent in a dedicated session, and sees only
//! what was created in that session.

use std::sync::Arc;

use axum::Json;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    ApiResult, State,
    extract::{Body, Path, Query, require_text},
    jobs,
    wire::{GoalDetail, GoalView, JobView, Page, Removed, RunDetail, view},
};
use crate::{
    clock,
    config::Config,
    domain::{
        agent::tool::Tool,
        base::{
            id::{GoalId, RunId},
            problem::{BadKey, Problem, ProblemCode},
            session_key::MAIN,
            text::{check_name, unknown_name_message},
        },
        effect::Effect,
        goal::{BudgetAmounts, GoalAction, NewGoal},
        job::{
            Job, JobCreator,
            agent_jobs::{AGENT_EDITABLE_KEYS, AgentJobEditor},
            spec::JobSpec,
        },
        message::outbox::{Message, NewMessage},
        run::{
            ledger::Run,
            plan::{Plan, Turn, TurnRequest},
        },
    },
    store::{GoalFilter, Paging, RunFilter},
};

const SESSION: &str = "mcp";
/// The limit on the messages that a caller can send in an hour, so that one stuck in a loop cannot flood a phone.
const MAX_MESSAGES_PER_HOUR: i64 = 60;

#[derive(Deserialize, JsonSchema)]
pub struct AgentQuery {
    /// The agent whose authority it has: main unless given.
    agent: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(transform = only_open_keys)]
pub struct ConfinedJobKeys {
    #[serde(flatten)]
    #[schemars(with = "JobSpec")]
    keys: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
pub struct NewJob {
    /// Letters, digits and -
    name: String,
    #[serde(flatten)]
    keys: ConfinedJobKeys,
}

fn only_open_keys(schema: &mut Schema) {
    if let Some(Value::Object(keys)) = schema.get_mut("properties") {
        keys.retain(|key, _| AGENT_EDITABLE_KEYS.contains(&key.as_str()));
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfinedGoal {
    objective: String,
    /// What must be true at its end.
    #[serde(default)]
    criteria: Vec<String>,
    /// The most turns that it may take.
    turns: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfinedMessage {
    /// Markdown.
    text: String,
}

/// A confined caller. `turn` is never run: it only describes the caller's agent, session and tools.
struct Guest {
    config: Arc<Config>,
    turn: Turn,
}

impl Guest {
    fn of(api: &State, Query(AgentQuery { agent }): Query<AgentQuery>) -> Result<Self, Problem> {
        let (config, agent) = (api.config(), agent.as_deref().unwrap_or(MAIN));
        config.catalog.agent(agent).map_err(Problem::not_found)?;
        let turn =
            Turn { is_guest: true, ..config.catalog.session_turn(agent, SESSION, TurnRequest::Chat(String::new())) };
        Ok(Self { config, turn })
    }

    /// Fails unless the agent may use `tool` without approval, because nobody is present to approve a call.
    fn require_tool(self, tool: Tool) -> Result<Self, Problem> {
        if self.turn.tools.has(tool.as_str()) && !self.turn.approve.has(tool.as_str()) {
            return Ok(self);
        }
        let cause = format!("agent {} lacks the tool `{tool}`, or needs approval for it", self.turn.agent);
        Err(Problem::new(ProblemCode::Forbidden, cause)
            .hint(format!("The owner sets that under [agents.{}].", self.turn.agent)))
    }

    fn name(&self) -> String {
        format!("agent {} through MCP", self.turn.agent)
    }

    fn creator(&self) -> JobCreator {
        JobCreator::from_turn(&self.turn)
    }

    async fn jobs(&self, api: &State) -> Result<Vec<Job>, Problem> {
        let (jobs, own) = (api.store.list_agent_jobs().await?, Some(self.creator()));
        Ok(jobs.into_iter().filter(|job| job.definition.creator == own).collect())
    }

    async fn job(&self, api: &State, name: &str) -> Result<Job, Problem> {
        let jobs = self.jobs(api).await?;
        let none = || {
            Problem::not_found(unknown_name_message("job of yours", name, jobs.iter().map(|job| &job.definition.name)))
        };
        let job = jobs.iter().find(|job| job.definition.name == name).ok_or_else(none)?;
        AgentJobEditor::check_editable_by_agent(&job.definition).map(|()| job.clone()).map_err(Problem::conflict)
    }

    async fn define(
        &self,
        api: State,
        name: String,
        ConfinedJobKeys { keys }: ConfinedJobKeys,
        old: Option<Job>,
    ) -> ApiResult<JobView> {
        let planner =
            AgentJobEditor { turn: &self.turn, route: None, catalog: &self.config.catalog, now: clock::now() };
        let job = planner.define(&name, keys, old.as_ref(), None).map_err(Problem::invalid)?;
        api.store.apply_effect(Effect::DefineJob { job: job.into(), is_new: old.is_none(), by: self.name() }).await?;
        jobs::show(api, Path(name)).await
    }
}

pub async fn jobs(api: State, agent_query: Query<AgentQuery>) -> ApiResult<Page<JobView>> {
    let guest = Guest::of(&api, agent_query)?;
    let mut items = Vec::new();
    for job in guest
        .jobs(&api)
        .await?
        .into_iter()
        .filter(|job| AgentJobEditor::check_editable_by_agent(&job.definition).is_ok())
    {
        items.extend(api.store.job(job.definition.name).await.map(|listed| jobs::view(listed, &guest.config)));
    }
    Ok(Json(Page { items, next: None }))
}

pub async fn add_job(
    api: State,
    agent_query: Query<AgentQuery>,
    Body(NewJob { name, keys }): Body<NewJob>,
) -> ApiResult<JobView> {
    check_name("job", &name).map_err(BadKey::at("name"))?;
    Guest::of(&api, agent_query)?.require_tool(Tool::Schedule)?.define(api, name, keys, None).await
}

pub async fn edit_job(
    api: State,
    Path(name): Path<String>,
    agent_query: Query<AgentQuery>,
    Body(keys): Body<ConfinedJobKeys>,
) -> ApiResult<JobView> {
    let guest = Guest::of(&api, agent_query)?.require_tool(Tool::Schedule)?;
    let old = guest.job(&api, &name).await?;
    guest.define(api, name, keys, Some(old)).await
}

pub async fn remove_job(api: State, Path(name): Path<String>, agent_query: Query<AgentQuery>) -> ApiResult<Removed> {
    let guest = Guest::of(&api, agent_query)?.require_tool(Tool::Schedule)?;
    api.store
        .apply_effect(Effect::RemoveJob { job: guest.job(&api, &name).await?.definition.name, by: guest.name() })
        .await?;
    Ok(Json(Removed { name }))
}

pub async fn tasks(api: State, agent_query: Query<AgentQuery>, Query(paging): Query<Paging>) -> ApiResult<Page<Run>> {
    Ok(Json(api.store.runs(RunFilter::Creator(Guest::of(&api, agent_query)?.creator()), paging).await?))
}

pub async fn task(api: State, Path(id): Path<RunId>, agent_query: Query<AgentQuery>) -> ApiResult<Run> {
    Ok(Json(api.store.run_of_creator(Guest::of(&api, agent_query)?.creator(), id).await?))
}

pub async fn cancel_task(api: State, id: Path<RunId>, agent_query: Query<AgentQuery>) -> ApiResult<Run> {
    let own = task(api.clone(), id, agent_query).await?.0.id;
    let Json(RunDetail { run, .. }) = super::tasks::cancel(api, Path(own.to_string())).await?;
    Ok(Json(run))
}

pub async fn set_goal(
    api: State,
    agent_query: Query<AgentQuery>,
    Body(ConfinedGoal { objective, criteria, turns }): Body<ConfinedGoal>,
) -> ApiResult<GoalDetail> {
    let guest = Guest::of(&api, agent_query)?.require_tool(Tool::SetGoal)?;
    let budget = BudgetAmounts { turns, ..BudgetAmounts::default() };
    let new = NewGoal { objective, criteria, budget, asked_by: Some(guest.name()), ..NewGoal::default() };
    let update =
        new.for_agent(&Plan::for_turn(guest.turn.clone(), None), &guest.turn, &guest.config.catalog, clock::now())?;
    let id = update.goal.id.clone();
    api.store.set_goal(update).await?;
    Ok(Json(api.store.goal(id).await?.into()))
}

pub async fn goals(
    api: State,
    agent_query: Query<AgentQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<GoalView>> {
    let own = GoalFilter { status: None, session: Guest::of(&api, agent_query)?.turn.session };
    Ok(Json(view::page(api.store.goals(own, paging).await?)))
}

pub async fn goal(api: State, Path(id): Path<GoalId>, agent_query: Query<AgentQuery>) -> ApiResult<GoalDetail> {
    let session = Guest::of(&api, agent_query)?.turn.session;
    let goal = api.store.goal(id.clone()).await?;
    let is_own = session.as_ref() == Some(&goal.view.goal.session);
    is_own.then_some(Json(goal.into())).ok_or_else(|| Problem::not_found(format!("{id} is no goal of yours")))
}

pub async fn abandon_goal(api: State, id: Path<GoalId>, agent_query: Query<AgentQuery>) -> ApiResult<GoalDetail> {
    let own = goal(api.clone(), id, agent_query).await?.0.view.goal;
    api.store.apply_goal_action(own.id.clone(), GoalAction::Abandon, own.creator).await?;
    Ok(Json(api.store.goal(own.id).await?.into()))
}

pub async fn send(
    api: State,
    agent_query: Query<AgentQuery>,
    Body(ConfinedMessage { text }): Body<ConfinedMessage>,
) -> ApiResult<Message> {
    require_text(&text)?;
    let guest = Guest::of(&api, agent_query)?.require_tool(Tool::Message)?;
    let message = NewMessage::new(guest.config.catalog.routes.owner.route.clone(), text);
    let message = NewMessage { job: Some(format!("{SESSION}:{}", guest.turn.agent)), ..message };
    Ok(Json(api.store.queue_rate_limited(MAX_MESSAGES_PER_HOUR, message).await?))
}
