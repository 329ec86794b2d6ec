//! The handlers for `/goals`.

use axum::Json;

use super::{
    Answer, State,
    extract::{Body, Path, Query},
    wire::{AddCriterion, Asker, ExtendGoal, GoalDetail, GoalView, Page, ResumeGoal},
};
use crate::{
    clock,
    domain::{
        base::id::GoalId,
        goal::{Amounts, Execution, GoalAttempt, GoalEvent, NewGoal, Order},
    },
    goals,
    store::{GoalFilter, Paging},
};

type Id = Path<GoalId>;

pub async fn set(api: State, Body(new): Body<NewGoal>) -> Answer<GoalDetail> {
    let config = api.config();
    let update = new.of_operator(&config.catalogue, clock::now())?;
    goals::try_checks(&config, &update.goal).await?;
    let id = update.goal.id.clone();
    api.store.set_goal(update).await?;
    show(api, Path(id)).await
}

pub async fn list(
    api: State,
    Query(filter): Query<GoalFilter>,
    Query(paging): Query<Paging>,
) -> Answer<Page<GoalView>> {
    Ok(Json(api.store.goals(filter, paging).await?))
}

pub async fn show(api: State, Path(id): Id) -> Answer<GoalDetail> {
    Ok(Json(api.store.goal(id).await?))
}

pub async fn events(api: State, Path(id): Id, Query(paging): Query<Paging>) -> Answer<Page<GoalEvent>> {
    Ok(Json(api.store.goal_events(id, paging).await?))
}

pub async fn execution(api: State, Path(id): Id) -> Answer<Execution> {
    Ok(Json(api.store.goal(id).await?.view.execution))
}

pub async fn attempts(api: State, Path(id): Id) -> Answer<Page<GoalAttempt>> {
    Ok(Json(Page { items: api.store.goal_attempts(id).await?, next: None }))
}

pub async fn add_criterion(
    api: State,
    id: Id,
    Body(AddCriterion { text, asked_by }): Body<AddCriterion>,
) -> Answer<GoalDetail> {
    order(api, id, Order::AddCriterion(text), Asker { asked_by }).await
}

pub async fn pause(api: State, id: Id, Body(asker): Body<Asker>) -> Answer<GoalDetail> {
    order(api, id, Order::Pause, asker).await
}

pub async fn resume(api: State, id: Id, Body(ResumeGoal { note, asked_by }): Body<ResumeGoal>) -> Answer<GoalDetail> {
    order(api, id, Order::Resume { note }, Asker { asked_by }).await
}

/// Raises a goal's budget. If the request names no amount, adds the turns and calls that a new goal gets.
pub async fn extend(api: State, id: Id, Body(ExtendGoal { budget, asked_by }): Body<ExtendGoal>) -> Answer<GoalDetail> {
    let catalogue = &api.config().catalogue;
    let budget = if budget == Amounts::default() { catalogue.goals.fill(budget) } else { budget };
    let more = budget.resolve(clock::now(), &catalogue.zone)?;
    api.store.pursuit(id.0.clone()).await?.check_can_limit(more.limit(), catalogue)?;
    order(api, id, Order::Extend(more), Asker { asked_by }).await
}

pub async fn complete(api: State, id: Id, Body(asker): Body<Asker>) -> Answer<GoalDetail> {
    order(api, id, Order::Complete, asker).await
}

pub async fn abandon(api: State, id: Id, Body(asker): Body<Asker>) -> Answer<GoalDetail> {
    order(api, id, Order::Abandon, asker).await
}

/// Applies an operator's action to a goal, and returns the updated goal.
async fn order(api: State, id: Id, action: Order, asker: Asker) -> Answer<GoalDetail> {
    api.store.order_goal(id.0.clone(), action, asker.name()).await?;
    show(api, id).await
}
