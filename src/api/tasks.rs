//! The handlers for `/tasks`. A job's name may take the place of a run's id.

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::broadcast::error::RecvError;

use super::{
    ApiResult, LongRequests, State,
    extract::{Body, Path, Query},
    wire::{NewTask, Notify, Page, Resolve, RunDetail, RunListQuery, RunQuery},
};
use crate::{
    blocking,
    bus::Change,
    clock,
    domain::{
        base::{id::RunId, problem::Problem},
        job::spec::JobSpec,
        message::notice::Audience,
        run::{
            NewRun, Origin, UpdatePolicy,
            ledger::Run,
            plan::{COMMAND_TIMEOUT, Plan, Work},
        },
    },
    store::{Paging, RunFilter},
};

#[derive(Deserialize, JsonSchema)]
pub struct TaskListQuery {
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct ShowTaskQuery {
    #[serde(default)]
    wait: bool,
}

pub async fn list(
    api: State,
    Query(query): Query<RunQuery>,
    Query(listing): Query<RunListQuery>,
    Query(TaskListQuery { all }): Query<TaskListQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Run>> {
    let criteria = query.resolve(clock::now(), &api.config().catalog.zone)?;
    Ok(Json(api.store.runs_matching(RunFilter::Ledger { all }, listing.apply_to(criteria), paging).await?))
}

/// Returns a run. With `wait`, responds only when the run has ended or the gateway is about to stop.
pub async fn show(
    api: State,
    Extension(long_requests): Extension<LongRequests>,
    Path(name): Path<String>,
    Query(ShowTaskQuery { wait }): Query<ShowTaskQuery>,
) -> ApiResult<RunDetail> {
    let id = api.store.find_run(name).await?;
    let detail = api.store.run(id.clone()).await?;
    if !wait || !detail.run.status.is_open() {
        return Ok(Json(detail.into()));
    }
    let _permit = long_requests.try_acquire()?;
    await_end(api, id).await
}

async fn await_end(api: State, id: RunId) -> ApiResult<RunDetail> {
    let mut changes = api.bus.subscribe();
    loop {
        let is_closing = api.closing.is_cancelled();
        let detail = api.store.run(id.clone()).await?;
        if is_closing || !detail.run.status.is_open() {
            return Ok(Json(detail.into()));
        }
        let is_relevant = |change: Result<Change, RecvError>| match change {
            Ok(Change::Run { id: changed, .. }) => changed == id,
            Ok(Change::Gateway) | Err(_) => true,
            Ok(_) => false,
        };
        api.closing.run_until_cancelled(async { while !is_relevant(changes.recv().await) {} }).await;
    }
}

pub async fn cancel(api: State, Path(name): Path<String>) -> ApiResult<RunDetail> {
    let id = api.store.find_run(name).await?;
    api.store.cancel_run(id.clone()).await?;
    await_end(api, id).await
}

/// Queues a command that belongs to no job. Its result goes to the caller's route, which is the owner's by default.
pub async fn run(api: State, Body(task): Body<NewTask>) -> ApiResult<RunDetail> {
    let (NewTask { run, cwd, timeout, to, notify, asked_by }, catalog) = (task, &api.config().catalog);
    let spec = JobSpec { run: Some(run.clone()), cwd, timeout, to, ..JobSpec::default() };
    catalog.check_values(&spec).map_err(|bad| Problem::invalid(bad.message))?;
    let to = Some(spec.to.as_deref().unwrap_or("owner")).filter(|&to| to != "none");
    let route = to.map(|to| catalog.routes.require(to)).transpose().map_err(Problem::invalid)?;
    let updates = notify.unwrap_or(if route.is_some() { UpdatePolicy::DoneOnly } else { UpdatePolicy::Silent });
    let command = catalog.command(&run, &spec);
    let cwd = command.cwd.clone();
    let exists = blocking::run(&command.cwd, move || cwd.is_dir()).await;
    if !exists.map_err(|error| Problem::failed(error.to_string()))? {
        let cause = format!("the gateway finds no folder {}", command.cwd.display());
        return Err(Problem::invalid(cause).hint("Give another with --cwd."));
    }
    let plan = Plan {
        alert: route.clone().map(Audience::Route),
        // The run is pinned to this gateway, because its working folder is on this host.
        gateway: api.store.is_shared().then(|| api.identity.name.clone()),
        ..Plan::new(Work::Command(command), route, timeout.unwrap_or(COMMAND_TIMEOUT))
    };
    let id = api.store.admit_run(NewRun { asked_by, updates, ..NewRun::new(Origin::Task, plan) }).await?;
    Ok(Json(api.store.run(id).await?.into()))
}

pub async fn retry(api: State, Path(name): Path<String>) -> ApiResult<RunDetail> {
    let id = api.store.find_undelivered_run(name).await?;
    api.store.retry_result(id.clone()).await?;
    Ok(Json(api.store.run(id).await?.into()))
}

pub async fn dismiss(api: State, Path(name): Path<String>) -> ApiResult<RunDetail> {
    let id = api.store.find_undelivered_run(name).await?;
    api.store.dismiss_result(id.clone()).await?;
    Ok(Json(api.store.run(id).await?.into()))
}

pub async fn notify(
    api: State,
    Path(name): Path<String>,
    Body(Notify { notify }): Body<Notify>,
) -> ApiResult<RunDetail> {
    let id = api.store.find_run(name).await?;
    api.store.set_update_policy(id.clone(), notify).await?;
    Ok(Json(api.store.run(id).await?.into()))
}

/// Records whether a lost run took effect. Returns the run that continues it, or the lost run if it is abandoned.
pub async fn resolve(
    api: State,
    Path(name): Path<String>,
    Body(Resolve { resolution }): Body<Resolve>,
) -> ApiResult<RunDetail> {
    let id = api.store.find_run_to_resolve(name).await?;
    let next = api.store.resolve_run(id.clone(), resolution).await?;
    Ok(Json(api.store.run(next.unwrap_or(id)).await?.into()))
}
