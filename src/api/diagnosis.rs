//! The handlers for `/why`, `/doctor`, `/tasks/audit` and `/logs`.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    ApiResult, ControlRequest, RuntimeState, State,
    extract::{Body, Path, Query},
    wire::Page,
};
use crate::{
    diagnose::{self, Doctor, DoctorOptions, Finding, Report},
    domain::base::problem::Problem,
    explain::{self, Explanation},
    log_buffer::Line,
};

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogsQuery {
    pub limit: usize,
}

impl Default for LogsQuery {
    fn default() -> Self {
        Self { limit: 100 }
    }
}

pub async fn why(api: State, Path(subject): Path<String>) -> ApiResult<Explanation> {
    let RuntimeState { config_error, .. } = api.runtime_state.borrow().clone();
    let refused =
        config_error.map(|error| format!("The config's latest change was refused, and is not in force: {error}"));
    let mut explanation = match (explain::why(&api.store, &api.config(), &subject).await, &refused) {
        (Err(error), Some(refused)) => return Err(Problem::from(error).hint(refused)),
        (explanation, _) => explanation?,
    };
    let phase = api.bus.phase();
    let draining = phase.is_draining().then(|| "The gateway is draining, and starts no work.".to_owned());
    let restarting =
        phase.is_restarting().then(|| "The gateway is restarting, and starts no turn until then.".to_owned());
    let unavailable =
        api.store.unavailable_reason().map(|cause| format!("No work starts, as the store takes no writes: {cause}."));
    explanation.sentences.splice(..0, [draining, restarting, unavailable, refused].into_iter().flatten());
    Ok(Json(explanation))
}

pub async fn audit(api: State) -> ApiResult<Page<Finding>> {
    Ok(Json(Page { items: diagnose::audit(&api.store).await?, next: None }))
}

/// Runs the doctor's checks. They run in a separate task, so that a client which disconnects cannot cancel a live check
/// in the middle of a send.
pub async fn doctor(api: State, Body(options): Body<DoctorOptions>) -> ApiResult<Report> {
    let examine = async move {
        let _in_flight = api.bus.begin_in_flight();
        let config = api.config();
        let doctor = Doctor {
            paths: &config.paths,
            config: Some(&config),
            config_error: config.load_again(None).await.err(),
            store: Some(&api.store),
            store_error: None,
            is_running: true,
        };
        doctor.examine(options, api.send_control_request(ControlRequest::Reload)).await
    };
    tokio::spawn(examine).await.map(Json).map_err(|error| Problem::failed(error.to_string()))
}

pub async fn logs(api: State, Query(tail): Query<LogsQuery>) -> ApiResult<Page<Line>> {
    Ok(Json(Page { items: api.log_buffer.tail(tail.limit).await?.0, next: None }))
}
