//! The handler for `/forecast`, which predicts the coming week for the running config.

use axum::Json;

use crate::{
    api::{
        ApiResult, State,
        wire::{JobWeek, WeekForecast},
    },
    blocking,
    calendar::TimeDelta,
    config::Config,
    domain::{
        base::problem::Problem,
        forecast::{Forecast, JobForecast, Span, baseline::Baseline, timeline::Grid},
    },
    heap,
};

/// With this many cells, one covers two hours.
const MAX_CELLS: usize = 100;
/// Limits the jobs and the findings in an answer. `tend plan --all` has them all.
const MAX_LISTED: usize = 50;

pub async fn week(api: State) -> ApiResult<WeekForecast> {
    let config = api.config();
    let (baseline, file) = (api.store.baseline(config.clone()).await?, config.paths.config.clone());
    // The rehearsal of many jobs takes long enough to make slots late if it ran on the event loop.
    let predict = move || {
        let week = predict(&config, &baseline);
        drop(baseline);
        heap::release_free_memory();
        week
    };
    let week = blocking::run(&file, predict).await;
    week.map_err(|error| Problem::failed(error.to_string()))?.map(Json)
}

fn predict(config: &Config, baseline: &Baseline) -> Result<WeekForecast, Problem> {
    let (zone, span) = (&config.catalog.zone, Span::new(baseline.now, None, TimeDelta::days(7))?);
    let grid = Grid::fitting(span, zone, MAX_CELLS);
    let forecast = Forecast::new(config.as_draft()?, Some(baseline), span, grid)?;
    let mut jobs = forecast.jobs_by_urgency();
    jobs.retain(|job| job.has_work());
    let view = |job: &&JobForecast| JobWeek {
        name: job.name.clone(),
        slots: job.slots,
        duration: job.duration.map(TimeDelta::rounded),
        marks: job.tally.marks.clone(),
    };
    Ok(WeekForecast {
        zone: forecast.zone.clone(),
        from: grid.start,
        until: grid.start + grid.cell * grid.cells as i64,
        findings: forecast.findings(zone).into_iter().take(MAX_LISTED).collect(),
        spend: forecast.spend_in_words(zone),
        notes: forecast.notes.clone(),
        jobs: jobs.iter().take(MAX_LISTED).map(view).collect(),
        more_jobs: jobs.len().saturating_sub(MAX_LISTED),
    })
}
