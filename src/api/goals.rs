//! The handlers for `/goals`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::{Body, Path, Query},
    wire::{AddCriterion, ExtendGoal, GoalDetail, GoalSet, GoalView, Page, Requester, ResumeGoal, view},
};
use crate::{
    clock,
    domain::{
        base::id::GoalId,
        goal::{BudgetAmounts, Execution, GoalAction, GoalAttempt, GoalEvent, NewGoal},
    },
    goals::Trial,
    store::{GoalFilter, Paging},
};

type Id = Path<GoalId>;

pub async fn set(api: State, Body(new): Body<NewGoal>) -> ApiResult<GoalSet> {
    let (config, runs_checks) = (api.config(), new.trial != Some(false));
    let update = new.for_operator(&config.catalog, clock::now())?;
    let stored_secrets = &api.store.secrets_of_stored_jobs().await?;
    // A restart cannot carry over a command that belongs to no run.
    let _in_flight = api.bus.begin_in_flight();
    let warnings = Trial { config: &config, goal: &update.goal, stored_secrets }.run(runs_checks).await?;
    let id = update.goal.id.clone();
    api.store.set_goal(update).await?;
    Ok(Json(GoalSet { detail: api.store.goal(id).await?.into(), warnings }))
}

pub async fn list(
    api: State,
    Query(filter): Query<GoalFilter>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<GoalView>> {
    Ok(Json(view::page(api.store.goals(filter, paging).await?)))
}

pub async fn show(api: State, Path(id): Id) -> ApiResult<GoalDetail> {
    Ok(Json(api.store.goal(id).await?.into()))
}

pub async fn events(api: State, Path(id): Id, Query(paging): Query<Paging>) -> ApiResult<Page<GoalEvent>> {
    Ok(Json(api.store.goal_events(id, paging).await?))
}

pub async fn execution(api: State, Path(id): Id) -> ApiResult<Execution> {
    Ok(Json(api.store.goal(id).await?.view.execution))
}

pub async fn attempts(api: State, Path(id): Id) -> ApiResult<Page<GoalAttempt>> {
    Ok(Json(Page { items: api.store.goal_attempts(id).await?, next: None }))
}

pub async fn add_criterion(
    api: State,
    id: Id,
    Body(AddCriterion { text, asked_by }): Body<AddCriterion>,
) -> ApiResult<GoalDetail> {
    apply_action(api, id, GoalAction::AddCriterion(text), Requester { asked_by }).await
}

pub async fn pause(api: State, id: Id, Body(asker): Body<Requester>) -> ApiResult<GoalDetail> {
    apply_action(api, id, GoalAction::Pause, asker).await
}

pub async fn resume(
    api: State,
    id: Id,
    Body(ResumeGoal { note, asked_by }): Body<ResumeGoal>,
) -> ApiResult<GoalDetail> {
    apply_action(api, id, GoalAction::Resume { note }, Requester { asked_by }).await
}

/// Raises a goal's budget. If the request names no amount, adds the turns and calls that a new goal gets.
pub async fn extend(
    api: State,
    id: Id,
    Body(ExtendGoal { budget, asked_by }): Body<ExtendGoal>,
) -> ApiResult<GoalDetail> {
    let catalog = &api.config().catalog;
    let budget = if budget == BudgetAmounts::default() { catalog.goals.fill_defaults(budget) } else { budget };
    let more = budget.resolve(clock::now(), &catalog.zone)?;
    api.store.load_goal_with_state(id.0.clone()).await?.check_limit_enforceable(more.limit(), catalog)?;
    apply_action(api, id, GoalAction::Extend(more), Requester { asked_by }).await
}

pub async fn complete(api: State, id: Id, Body(asker): Body<Requester>) -> ApiResult<GoalDetail> {
    apply_action(api, id, GoalAction::Complete, asker).await
}

pub async fn abandon(api: State, id: Id, Body(asker): Body<Requester>) -> ApiResult<GoalDetail> {
    apply_action(api, id, GoalAction::Abandon, asker).await
}

/// Applies an operator's action to a goal, and returns the updated goal.
async fn apply_action(api: State, id: Id, action: GoalAction, asker: Requester) -> ApiResult<GoalDetail> {
    api.store.apply_goal_action(id.0.clone(), action, asker.name()).await?;
    show(api, id).await
}
