//! The handlers for the gateway itself: its status, pauses, backups, and the requests that its main loop carries out.

use axum::{
    Json, body,
    http::{
        StatusCode,
        header::{CONTENT_LENGTH, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use tokio::sync::oneshot;
use tokio_util::io::ReaderStream;

use super::{
    Api, ApiResult, State,
    extract::{Body, require_text},
    openapi::{DescribeOperation, OperationBuilder},
    wire::{GatewayState, GatewayStatus, PauseRequest, Reloaded, Requester, Restart},
};
use crate::{
    calendar::{Day, TimeDelta, Timestamp},
    clock,
    domain::{
        base::{problem::Problem, session_key::MAIN},
        gateway::{
            restart::{RestartOutcome, RestartRecord},
            store_fault::StoreFaultKind,
        },
        run::plan::{Plan, TurnRequest},
        trouble::{self, Facts},
    },
};

const BACKUP_CHUNK_BYTES: usize = 256 * 1024;
const SQLITE: &str = "application/vnd.sqlite3";

/// The facts about this gateway that are fixed at boot.
#[derive(Clone)]
pub struct Identity {
    pub name: String,
    /// The description of the PostgreSQL database that the gateway booted with, or `None` for SQLite.
    pub database: Option<String>,
    pub started_at: Timestamp,
}

/// The state that the main loop keeps in memory and shares with the API.
#[derive(Clone, Default)]
pub struct RuntimeState {
    /// When the drain, or a restart's wait for the calls in flight, runs out.
    pub drain_until: Option<Timestamp>,
    pub config_error: Option<String>,
    pub last_restart: RestartOutcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RestartMode {
    /// The new binary adopts the running commands.
    HandOver,
    /// The gateway drains before it executes the new binary.
    Drain,
}

pub type Reply = oneshot::Sender<Result<(), Problem>>;

/// A request from the API to the gateway's main loop.
pub enum ControlRequest {
    Reload(Reply),
    Stop(Reply),
    Restart(Box<RestartRecord>, RestartMode, Reply),
}

impl Api {
    /// Sends a request to the main loop, and waits for its reply.
    pub(super) async fn send_control_request(
        &self,
        request: impl FnOnce(Reply) -> ControlRequest,
    ) -> Result<(), Problem> {
        let (reply, answer) = oneshot::channel();
        self.control.send(request(reply)).await.map_err(|_| Problem::draining())?;
        answer.await.map_err(|_| Problem::draining())?
    }
}

pub async fn status(api: State) -> ApiResult<GatewayStatus> {
    let (config, phase) = (api.config(), api.bus.phase());
    let RuntimeState { drain_until, config_error, last_restart } = api.runtime_state.borrow().clone();
    let (overview, mut facts) = match api.store.trouble_facts(Some(config.clone())).await {
        Ok(stored) => stored,
        // The status must still be returned, so that it can report what is wrong with the store.
        Err(error) => {
            let store_faults = match api.store.faults() {
                faults if !faults.is_empty() => faults,
                _ if api.store.is_shared() => vec![StoreFaultKind::Server.with_cause(error)],
                _ => return Err(error.into()),
            };
            (Default::default(), Facts { store_faults, ..Facts::default() })
        }
    };
    let store_error = facts.store_faults.iter().find(|fault| fault.stops_work()).map(|fault| fault.cause.clone());
    // The config error may not be stored yet. It is stored only once the file has stopped changing, and only if the
    // store can be written.
    facts.config_errors.extend(config_error.clone().filter(|error| !facts.config_errors.contains(error)));
    let trouble_list = trouble::list(&facts, clock::now());
    let state = match (phase.is_draining(), &overview.pause, overview.safe_mode_since) {
        (true, ..) => GatewayState::Draining,
        _ if phase.is_restarting() => GatewayState::Restarting,
        (_, Some(_), _) => GatewayState::Paused,
        _ if api.store.is_shared() && store_error.is_some() => GatewayState::Paused,
        (.., Some(_)) => GatewayState::SafeMode,
        _ => GatewayState::Ready,
    };
    let waiting_for = match state {
        GatewayState::Draining | GatewayState::Restarting if store_error.is_none() => {
            api.store.awaited_work(state == GatewayState::Restarting).await.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let status = GatewayStatus {
        state,
        troubles: trouble::count(&trouble_list),
        trouble_list,
        store_error,
        pid: std::process::id(),
        gateway: api.store.incarnation().id,
        name: api.identity.name.clone(),
        database: api.identity.database.clone(),
        config_disagreement: facts.cluster.disagreement(),
        cluster: facts.cluster,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_at: api.identity.started_at,
        now: clock::now(),
        today: Day::of(clock::now(), &config.catalog.zone).date.to_string(),
        config: config.has_file().then(|| config.paths.config.clone()),
        config_error,
        drain_until,
        waiting_for,
        carried_over: last_restart.carried_over,
        restart_error: last_restart.error,
        listen: api.listen,
        config_warnings: config.warnings.clone(),
        degraded_channels: facts.degraded_channels.into_iter().map(|(name, _)| name).collect(),
        used_up_budgets: facts.used_up_budgets,
        scheduler_enabled: config.scheduler.enabled,
        overview: overview.into(),
    };
    Ok(Json(status))
}

pub async fn reload(api: State) -> ApiResult<Reloaded> {
    api.send_control_request(ControlRequest::Reload).await?;
    let config = api.config();
    let disagreement = api.store.cluster().await?.disagreement();
    let disagreement =
        disagreement.map(|text| format!("{text}; the declared jobs change once every gateway has the new file"));
    Ok(Json(Reloaded {
        jobs: config.jobs.len(),
        warnings: config.warnings.iter().cloned().chain(disagreement).collect(),
    }))
}

pub async fn stop(api: State) -> ApiResult<GatewayStatus> {
    api.send_control_request(ControlRequest::Stop).await?;
    status(api).await
}

pub async fn pause(api: State, Body(PauseRequest { models, length }): Body<PauseRequest>) -> ApiResult<GatewayStatus> {
    if length == Some(TimeDelta::ZERO) {
        return Err(Problem::invalid("`for` must be more than 0s"));
    }
    api.store.pause(models, length).await?;
    tracing::warn!("paused{}", if models { ", for work that calls a model" } else { "" });
    status(api).await
}

pub async fn resume(api: State) -> ApiResult<GatewayStatus> {
    api.store.resume().await?;
    tracing::info!("resumed");
    status(api).await
}

/// A response whose body is a SQLite file.
pub struct BackupResponse(Response);

impl IntoResponse for BackupResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

impl DescribeOperation for BackupResponse {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<String>(StatusCode::OK, SQLITE);
    }
}

/// Streams a snapshot of the database. The client writes the file, because a hardened gateway cannot write to most
/// folders.
pub async fn backup(api: State) -> Result<BackupResponse, Problem> {
    let in_flight = api.bus.begin_in_flight();
    let copy = api.store.snapshot().await?;
    let bytes = copy.metadata().map_err(|error| Problem::failed(error.to_string()))?.len();
    let headers = [(CONTENT_TYPE, SQLITE.to_owned()), (CONTENT_LENGTH, bytes.to_string())];
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(copy), BACKUP_CHUNK_BYTES);
    // A restart waits until the download has ended.
    let chunks = chunks.inspect(move |_| {
        let _held = &in_flight;
    });
    Ok(BackupResponse((headers, body::Body::from_stream(chunks)).into_response()))
}

pub async fn restart(api: State, Body(restart): Body<Restart>) -> ApiResult<GatewayStatus> {
    let catalog = &api.config().catalog;
    let route = catalog.routes.require(restart.to.as_deref().unwrap_or("owner")).map_err(Problem::invalid)?;
    let continuation = restart.continuation.map(|text| {
        require_text(&text)?;
        Plan::for_turn(
            catalog.session_turn(MAIN, MAIN, TurnRequest::Prompt(text)).without_restart(),
            Some(route.clone()),
        )
        .require_model()
    });
    let asked_by = Requester { asked_by: restart.asked_by }.name();
    let record = RestartRecord { asked_by, asked_at: clock::now(), continuation: continuation.transpose()?, route };
    let mode = if restart.drain { RestartMode::Drain } else { RestartMode::HandOver };
    api.send_control_request(|reply| ControlRequest::Restart(Box::new(record), mode, reply)).await?;
    status(api).await
}
