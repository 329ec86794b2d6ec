//! The handlers for `/approvals`.

use axum::Json;

use super::{
    Answer, State,
    extract::{Body, Path, Query},
    wire::{Asker, Page, WithAll},
};
use crate::{
    domain::{
        agent::approval::{Approval, Verdict},
        base::id::ApprovalId,
    },
    store::Paging,
};

pub async fn list(
    api: State,
    Query(WithAll { all }): Query<WithAll>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Approval>> {
    Ok(Json(api.store.approvals(all, paging).await?))
}

pub async fn show(api: State, Path(id): Path<ApprovalId>) -> Answer<Approval> {
    Ok(Json(api.store.approval(id).await?))
}

pub async fn allow(api: State, Path(id): Path<ApprovalId>, Body(asker): Body<Asker>) -> Answer<Approval> {
    Ok(Json(api.store.decide_approval(id, Verdict::Allowed, Some(asker.name())).await?))
}

pub async fn deny(api: State, Path(id): Path<ApprovalId>, Body(asker): Body<Asker>) -> Answer<Approval> {
    Ok(Json(api.store.decide_approval(id, Verdict::Denied, Some(asker.name())).await?))
}
