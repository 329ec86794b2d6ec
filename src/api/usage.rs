//! The handlers for `/usage` and `/budgets`.

use axum::Json;

use super::{
    Answer, State,
    extract::Query,
    wire::{Period, Usage},
};
use crate::{
    calendar::{Day, Span},
    clock,
    domain::{base::problem::Problem, budget::limits::Standing},
    store::{Page, Paging},
};

pub async fn usage(
    api: State,
    Query(Period { by, days }): Query<Period>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Usage>> {
    let earlier = days.checked_sub(1).ok_or_else(|| Problem::invalid("`days` must be 1 or more"))?;
    let zone = &api.config().catalogue.zone;
    // Days are counted back from noon, so that a DST change cannot shift the result to another date.
    let noon = Day::of(clock::now(), zone).ends_at - Span::hours(12);
    Ok(Json(api.store.usage(by, Day::of(noon - Span::days(earlier.into()), zone), paging).await?))
}

pub async fn budgets(api: State) -> Answer<Page<Standing>> {
    let config = api.config();
    let items = api.store.standings(config.budgets.clone(), Day::of(clock::now(), &config.catalogue.zone)).await?;
    Ok(Json(Page { items, next: None }))
}
