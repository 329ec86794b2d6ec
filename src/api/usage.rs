//! The handlers for `/usage` and `/budgets`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::Query,
    wire::{Usage, UsageQuery, view},
};
use crate::{
    calendar::{Day, TimeDelta},
    clock,
    domain::{base::problem::Problem, budget::limits::BudgetUsage},
    store::{Page, Paging},
};

pub async fn usage(
    api: State,
    Query(UsageQuery { by, days }): Query<UsageQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Usage>> {
    let earlier = days.checked_sub(1).ok_or_else(|| Problem::invalid("`days` must be 1 or more"))?;
    let zone = &api.config().catalog.zone;
    // Days are counted back from noon, so that a DST change cannot shift the result to another date.
    let noon = Day::of(clock::now(), zone).ends_at - TimeDelta::hours(12);
    Ok(Json(view::page(api.store.usage(by, Day::of(noon - TimeDelta::days(earlier.into()), zone), paging).await?)))
}

pub async fn budgets(api: State) -> ApiResult<Page<BudgetUsage>> {
    let config = api.config();
    let items = api.store.budget_usages(config.budgets.clone(), Day::of(clock::now(), &config.catalog.zone)).await?;
    Ok(Json(Page { items, next: None }))
}
