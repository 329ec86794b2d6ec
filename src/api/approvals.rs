//! The handlers for `/approvals`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::{Body, Path, Query},
    wire::{AllQuery, Answer, Approval, Page, Requester, view},
};
use crate::{
    domain::{agent::approval::Response, base::id::ApprovalId},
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
    Ok(Json(api.store.respond_to_approval(id, Response::Allow, asker.name()).await?.into()))
}

pub async fn deny(api: State, Path(id): Path<ApprovalId>, Body(asker): Body<Requester>) -> ApiResult<Approval> {
    Ok(Json(api.store.respond_to_approval(id, Response::Deny, asker.name()).await?.into()))
}

pub async fn answer(
    api: State,
    Path(id): Path<ApprovalId>,
    Body(Answer { text, asked_by }): Body<Answer>,
) -> ApiResult<Approval> {
    Ok(Json(api.store.respond_to_approval(id, Response::Answer(text), Requester { asked_by }.name()).await?.into()))
}
