//! The handlers for `/timeline` and `/next`, which show when jobs ran and when they will run.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Answer, State,
    extract::{Body, Query},
    jobs,
    wire::{JobLine, NamedJob, Page, Preview, Timeline},
};
use crate::{
    calendar::Span,
    clock,
    domain::{
        base::problem::Problem,
        job::{Job, spec::JobSpec, timeline::Stretch},
    },
    store::{JobFilter, ListedJob, Paging},
};

const USUAL_PAST: Span = Span::days(1);
const TIMES_PREVIEWED: usize = 5;

#[derive(Deserialize, JsonSchema)]
pub struct Reach {
    /// How far back the timeline reaches, one day by default. It reaches half as far ahead.
    past: Option<Span>,
    /// Show only this job.
    job: Option<String>,
}

pub async fn show(
    api: State,
    Query(Reach { past, job }): Query<Reach>,
    Query(filter): Query<JobFilter>,
    Query(paging): Query<Paging>,
) -> Answer<Timeline> {
    let stretch = Stretch::around(clock::now(), past.unwrap_or(USUAL_PAST))?;
    let config = api.config();
    let Page { items, next } = match job {
        Some(name) => Page { items: vec![api.store.job(name).await?], next: None },
        None => api.store.jobs(filter, paging).await?,
    };
    let names = items.iter().map(|listed| listed.job.definition.name.clone()).collect();
    let line = |(listed, past): (ListedJob, _)| {
        let schedule = listed.job.schedule(config.catalogue.find_zone);
        let coming = schedule.map(|schedule| stretch.coming(&schedule, listed.job.next_at)).unwrap_or_default();
        JobLine { job: jobs::view(listed, &config), past, coming }
    };
    let items = items.into_iter().zip(api.store.marks(names, stretch).await?).map(line).collect();
    Ok(Json(Timeline { stretch, page: Page { items, next } }))
}

/// Returns the next times at which a job with these keys would run. The keys need not include a payload. If the job
/// already exists, its schedule keeps its phase, as it would in an edit.
pub async fn preview(api: State, Body(NamedJob { name, keys }): Body<NamedJob>) -> Answer<Preview> {
    let (catalogue, now) = (&api.config().catalogue, clock::now());
    let spec = JobSpec { enabled: Some(true), ..JobSpec::from_keys(keys)? };
    catalogue.check_values(&spec)?;
    let old = api.store.find_job(name.clone()).await?;
    let definition = catalogue.define_at(&name, spec, old.as_ref().map(|old| &old.definition), now)?;
    let (zone, warnings) = (catalogue.zone_of(&definition), definition.timing.warnings(now, catalogue.find_zone));
    let job = Job::define(definition, old.as_ref(), now, catalogue.find_zone).map_err(Problem::invalid)?;
    let upcoming = job.upcoming(TIMES_PREVIEWED, catalogue.find_zone);
    Ok(Json(Preview { upcoming, zone: zone.map_err(Problem::invalid)?.name().to_owned(), warnings }))
}
