//! The handlers for `/imports`.

use axum::Json;

use super::{
    ApiResult, State,
    extract::Body,
    wire::{Import, ImportReport},
};
use crate::domain::job::import::EnabledImports;

pub async fn import(api: State, Body(Import { jobs, dry_run }): Body<Import>) -> ApiResult<ImportReport> {
    Ok(Json(ImportReport { jobs: api.store.import_jobs(jobs, api.config(), dry_run).await? }))
}

pub async fn enable(api: State) -> ApiResult<EnabledImports> {
    Ok(Json(api.store.enable_imported_jobs().await?))
}
