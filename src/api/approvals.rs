//! The handlers for `/approvals`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::{Body, Path, Query},
    wire::{AllQuery, Approval, Page, Requester, view},
};
use crate::{
    domain::{agent::approval::ApprovalStatus, base::id::ApprovalId},
    store::Paging,
};

pub async fn list(
    api: State,
    Query(AllQuery { all }): Query<AllQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Approval>> {
    Ok(Json(view::page(api.store.approvals(all, paging).await?)))
}

pub async fn show(api: State, Path(id): Path<ApprovalId>) -> ApiResult<Approval> {
    Ok(Json(api.store.approval(id).await?.into()))
}

pub async fn allow(api: State, Path(id): Path<ApprovalId>, Body(asker): Body<Requester>) -> ApiResult<Approval> {
    Ok(Json(api.store.decide_approval(id, ApprovalStatus::Allowed, Some(asker.name())).await?.into()))
}

pub async fn deny(api: State, Path(id): Path<ApprovalId>, Body(asker): Body<Requester>) -> ApiResult<Approval> {
    Ok(Json(api.store.decide_approval(id, ApprovalStatus::Denied, Some(asker.name())).await?.into()))
}
