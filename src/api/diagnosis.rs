//! The handlers for `/why`, `/doctor`, `/tasks/audit` and `/logs`.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Answer, Condition, Request, State,
    extract::{Body, Path, Query},
    wire::Page,
};
use crate::{
    config::{Config, Places},
    diagnose::{self, Doctor, Explanation, Finding, Report, Treatment},
    domain::base::problem::Problem,
    logbook::Line,
};

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tail {
    pub limit: usize,
}

impl Default for Tail {
    fn default() -> Self {
        Self { limit: 100 }
    }
}

pub async fn why(api: State, Path(subject): Path<String>) -> Answer<Explanation> {
    let Condition { draining, config_error } = api.condition.borrow().clone();
    let refused =
        config_error.map(|error| format!("The config's latest change was refused, and is not in force: {error}"));
    let mut explanation = match (diagnose::why(&api.store, &api.config(), &subject).await, &refused) {
        (Err(error), Some(refused)) => return Err(Problem::from(error).hint(refused)),
        (explanation, _) => explanation?,
    };
    let draining = draining.then(|| "The gateway is draining, and starts no work.".to_owned());
    let unavailable =
        api.store.ailment().map(|cause| format!("No work starts, as the store takes no writes: {cause}."));
    explanation.sentences.splice(..0, [draining, unavailable, refused].into_iter().flatten());
    Ok(Json(explanation))
}

pub async fn audit(api: State) -> Answer<Page<Finding>> {
    Ok(Json(Page { items: diagnose::audit(&api.store).await?, next: None }))
}

/// Runs the doctor's checks. They run in a separate task, so that a client which disconnects cannot cancel a live check
/// in the middle of a send.
pub async fn doctor(api: State, Body(options): Body<Treatment>) -> Answer<Report> {
    let examine = async move {
        let config = api.config();
        let places = Places { config_required: config.has_file(), ..config.places.clone() };
        let doctor = Doctor {
            places: &config.places,
            config: Some(&config),
            config_error: Config::load_in_background(places).await.err(),
            store: Some(&api.store),
            store_error: None,
            is_running: true,
        };
        doctor.examine(options, api.ask_gateway(Request::Reload)).await
    };
    tokio::spawn(examine).await.map(Json).map_err(|error| Problem::failed(error.to_string()))
}

pub async fn logs(api: State, Query(tail): Query<Tail>) -> Answer<Page<Line>> {
    Ok(Json(Page { items: api.logbook.tail(tail.limit).await?.0, next: None }))
}
