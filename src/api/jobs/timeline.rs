//! The handlers for `/timeline`, `/next` and `/baseline`, which show when jobs ran and when they will run.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::{
        ApiResult, State,
        extract::{Body, Query},
        jobs,
        wire::{NamedJob, Page, Preview, Timeline, TimelineRow},
    },
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::{
        base::problem::Problem,
        forecast::baseline::Baseline,
        job::{Job, spec::JobSpec, summary::schedule_in_words, timeline::TimelineRange},
    },
    store::{JobFilter, ListedJob, Paging},
};

const DEFAULT_PAST: TimeDelta = TimeDelta::days(1);
const TIMES_PREVIEWED: usize = 5;

#[derive(Deserialize, JsonSchema)]
pub struct TimelineQuery {
    /// How far back the timeline reaches, one day by default. It reaches half as far ahead.
    past: Option<TimeDelta>,
    /// Show only this job.
    job: Option<String>,
    /// Leave out the past runs before this time, which the caller already has. Give the start of a cell.
    since: Option<Timestamp>,
}

pub async fn show(
    api: State,
    Query(TimelineQuery { past, job, since }): Query<TimelineQuery>,
    Query(filter): Query<JobFilter>,
    Query(paging): Query<Paging>,
) -> ApiResult<Timeline> {
    let stretch = TimelineRange::around(clock::now(), past.unwrap_or(DEFAULT_PAST))?;
    let config = api.config();
    let Page { items, next } = match job {
        Some(name) => Page { items: vec![api.store.job(name).await?], next: None },
        None => api.store.jobs(filter, paging).await?,
    };
    let names = items.iter().map(|listed| listed.job.definition.name.clone()).collect();
    let line = |(listed, past): (ListedJob, _)| {
        let schedule = listed.job.schedule(config.catalog.find_zone);
        let coming = schedule.map(|schedule| stretch.upcoming_slots(&schedule, listed.job.next_at)).unwrap_or_default();
        TimelineRow { job: jobs::view(listed, &config), past, coming }
    };
    let items = items.into_iter().zip(api.store.timeline_marks(names, stretch, since).await?).map(line).collect();
    Ok(Json(Timeline { stretch, page: Page { items, next } }))
}

/// Returns the next times at which a job with these keys would run. The keys need not include a payload. If the job
/// already exists, its schedule keeps its phase, as it would in an edit.
pub async fn preview(api: State, Body(NamedJob { name, keys }): Body<NamedJob>) -> ApiResult<Preview> {
    let (catalog, now) = (&api.config().catalog, clock::now());
    let spec = JobSpec { enabled: Some(true), ..JobSpec::from_keys(keys)? };
    catalog.check_values(&spec)?;
    let old = api.store.find_job(name.clone()).await?;
    let definition = catalog.define_resolving_at(&name, spec, old.as_ref().map(|old| &old.definition), now)?;
    let (zone, warnings) = (catalog.zone_of(&definition), definition.timing.warnings(now, catalog.find_zone));
    let schedule = schedule_in_words(&definition.spec);
    let job = Job::define(definition, old.as_ref(), now, catalog.find_zone).map_err(Problem::invalid)?;
    let upcoming = job.upcoming(TIMES_PREVIEWED, catalog.find_zone);
    Ok(Json(Preview { schedule, upcoming, zone: zone.map_err(Problem::invalid)?.name().to_owned(), warnings }))
}

pub async fn baseline(api: State) -> ApiResult<Baseline> {
    Ok(Json(api.store.baseline(api.config()).await?))
}
