//! The handlers for `/jobs` and `/job-changes`.

pub mod forecast;
pub mod keys;
pub mod timeline;

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    ApiResult, State,
    extract::{Body, Path, Query},
    wire::{
        Backfill, BackfillRange, JobChanges, JobView, NamedJob, Page, Removed, Replayed, RunDetail, RunJob,
        RunListQuery, RunQuery,
    },
};
use crate::{
    calendar::{TimeBound, TimeDelta},
    clock,
    config::Config,
    diagnose,
    domain::{
        base::{
            OPERATOR,
            id::RunId,
            problem::{BadKey, Problem, ProblemCode},
            text::check_name,
        },
        effect::Effect,
        gateway::pause::idle_warnings,
        job::{
            DisabledReason, Job, JobChange, JobDefinition, JobSource, by_hand,
            links::{self, LinkGroup},
            spec::JobSpec,
            summary::schedule_in_words,
        },
        run::{NewRun, Origin, Rank, input::BY_HAND, ledger::Run},
    },
    store::{JobFilter, ListedJob, Paging, RunFilter},
};

const UPCOMING_SHOWN: usize = 3;
/// The limit on the slots of one backfill. It is half the number of runs that a job keeps, so that a backfill cannot
/// push its own first runs out of the history.
const MAX_BACKFILL_SLOTS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct JobQuery {
    job: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct EditQuery {
    /// The job's `version` when it was read. The edit is refused if the job has another by now.
    version: Option<String>,
}

pub async fn list(
    api: State,
    Query(filter): Query<JobFilter>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<JobView>> {
    let page = api.store.jobs(filter, paging).await?;
    let config = api.config();
    Ok(Json(Page { items: page.items.into_iter().map(|job| view(job, &config)).collect(), next: page.next }))
}

pub async fn changes(
    api: State,
    Query(JobQuery { job }): Query<JobQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<JobChange>> {
    Ok(Json(api.store.job_changes(job, paging).await?))
}

/// Lists the groups of jobs that `after` or a lock ties together.
pub async fn links(api: State, Query(JobQuery { job }): Query<JobQuery>) -> ApiResult<Page<LinkGroup>> {
    let catalog = &api.config().catalog;
    let jobs = api.store.linked_jobs(catalog.defaults.lock.is_some()).await?.into_iter();
    let jobs = jobs.map(|ListedJob { job, shown_as, .. }| links::LinkedJob {
        lock: catalog.plan(&job.definition).lock,
        after: job.definition.spec.upstreams().to_vec(),
        name: job.definition.name,
        depth: 0,
        shown_as,
    });
    let mut items = links::groups(jobs.collect());
    items.retain(|group| job.as_ref().is_none_or(|name| group.jobs.iter().any(|linked| linked.name == *name)));
    Ok(Json(Page { items, next: None }))
}

pub async fn show(api: State, Path(name): Path<String>) -> ApiResult<JobView> {
    Ok(Json(view(api.store.job(name).await?, &api.config())))
}

pub async fn add(api: State, Body(NamedJob { name, keys }): Body<NamedJob>) -> ApiResult<JobView> {
    check_name("job", &name).map_err(BadKey::at("name"))?;
    let config = api.config();
    let spec = JobSpec::from_keys(keys).map_err(|bad| bad.into_job_problem(&name))?;
    let definition = config.catalog.validate_and_define(&name, spec, None, clock::now())?;
    check_secrets(&config, &definition.spec).await.map_err(|bad| bad.into_job_problem(&name))?;
    Ok(Json(view(api.store.add_job(definition).await?, &config)))
}

pub async fn edit(
    api: State,
    Path(name): Path<String>,
    Query(EditQuery { version }): Query<EditQuery>,
    Body(JobChanges(changes)): Body<JobChanges>,
) -> ApiResult<JobView> {
    let config = api.config();
    // Checking secrets reads files, so it cannot happen inside the transaction. Keys that do not parse are skipped
    // here, and the transaction reports them.
    if let Ok(changed) = JobSpec::from_keys(changes.clone()) {
        check_secrets(&config, &changed).await.map_err(|bad| bad.into_job_problem(&name))?;
    }
    let change = move |old: Job, now| {
        let (JobDefinition { name, source, spec, .. }, catalog) = (&old.definition, &config.catalog);
        source.check_editable(name, Some(config.file_of(name)))?;
        if version.as_ref().is_some_and(|version| *version != spec.version()) {
            let cause = format!("job {name:?} has been edited since it was read");
            return Err(Problem::conflict(cause).hint("Read it again, and redo the change."));
        }
        for (key, old) in spec.keys() {
            changes.get(&key).map_or(Ok(()), |new| config.secrets.redactor.check_edit(&key, &old, new))?;
        }
        let spec = spec.edited(changes.clone()).map_err(|bad| bad.into_job_problem(name))?;
        let definition = catalog.validate_and_define(name, spec, Some(&old.definition), now)?;
        let job = Job::define(definition, Some(&old), now, catalog.find_zone).map_err(Problem::invalid)?;
        match changes.get("enabled").and_then(Value::as_bool) {
            Some(true) => job.switch(true, now, catalog.find_zone),
            Some(false) => Ok(job.disable(DisabledReason::Definition)),
            None => Ok(job),
        }
    };
    api.store.change_job(name.clone(), change).await?;
    show(api, Path(name)).await
}

pub async fn enable(api: State, Path(name): Path<String>) -> ApiResult<JobView> {
    switch(api, name, true).await
}

pub async fn disable(api: State, Path(name): Path<String>) -> ApiResult<JobView> {
    switch(api, name, false).await
}

async fn switch(api: State, name: String, is_enabled: bool) -> ApiResult<JobView> {
    // The store refuses a heartbeat too, but cannot name the file that declares it.
    if api.store.job(name.clone()).await?.job.definition.source == JobSource::Heartbeat {
        JobSource::Heartbeat.check_editable(&name, Some(api.config().file_of(&name)))?;
    }
    api.store.apply_effect(Effect::SwitchJob { job: name.clone(), is_enabled, by: OPERATOR.to_owned() }).await?;
    show(api, Path(name)).await
}

pub async fn remove(api: State, Path(name): Path<String>) -> ApiResult<Removed> {
    // The store refuses a declared job too, but does not know its file.
    if let Ok(listed) = api.store.job(name.clone()).await {
        listed.job.definition.source.check_editable(&name, Some(api.config().file_of(&name)))?;
    }
    api.store.remove_job(name.clone()).await?;
    Ok(Json(Removed { name }))
}

/// Runs a job now, without changing its schedule.
pub async fn run(
    api: State,
    Path(name): Path<String>,
    Body(RunJob { asked_by, replay, env, input, dry_run }): Body<RunJob>,
) -> ApiResult<RunDetail> {
    let (definition, config) = (api.store.job(name.clone()).await?.job.definition, api.config());
    definition.check_runnable()?;
    let replayed = match replay {
        Some(_) if input.is_some() => return Err(Problem::invalid("it has both `replay` and `input`; keep one")),
        Some(old) => Some(find_run_to_replay(&api, &definition, old, dry_run).await?),
        None => None,
    };
    let mut plan = config.catalog.plan(&definition);
    by_hand::set_env(&definition, &mut plan, env)?;
    let input = input.map(|text| by_hand::input(&definition, &plan, text)).transpose()?;
    let mut run = match dry_run {
        true => definition.run_now(plan, asked_by, clock::now()),
        false => definition.run_or_wake_now(plan, asked_by, clock::now()),
    };
    run.input = input;
    if dry_run {
        run = diagnose::into_dry_run(&api.store, &config, &definition, run).await?;
    }
    let id = match replayed {
        Some(old) => api.store.replay_event(old, run).await?,
        None => api.store.admit_run(run).await?,
    };
    Ok(Json(api.store.run(id).await?.into()))
}

/// Returns the run that `name` means, if a run of `job` may take its input. A job that takes no events can take only an
/// input that was given by hand.
async fn find_run_to_replay(api: &State, job: &JobDefinition, name: String, is_dry: bool) -> Result<RunId, Problem> {
    let old = async { api.store.run(api.store.find_run_to_replay(name).await?).await }.await;
    let is_by_hand = old.as_ref().is_ok_and(|old| old.input.as_ref().is_some_and(|input| input.source == BY_HAND));
    if job.event_binding.is_none() && (!is_by_hand || job.source == JobSource::Heartbeat) {
        return Err(Problem::conflict(format!("job {:?} takes no events, so there is none to replay", job.name)));
    }
    let Run { id, dry_run, .. } = old?.run;
    if dry_run && !is_dry {
        return Err(Problem::conflict(format!("{id} is a dry run, so only a dry run can replay it"))
            .hint("Add --dry-run, or give the input with --input."));
    }
    Ok(id)
}

pub async fn replay(api: State, Path(name): Path<String>) -> ApiResult<Replayed> {
    let (runs, left, pruned) = api.store.replay_failed_events(name).await?;
    Ok(Json(Replayed { runs, left, pruned }))
}

/// Queues a run for each of a job's slots in a past range.
pub async fn backfill(api: State, Path(name): Path<String>, Body(range): Body<BackfillRange>) -> ApiResult<Backfill> {
    let job = api.store.job(name.clone()).await?.job;
    let (catalog, now) = (&api.config().catalog, clock::now());
    if job.definition.source == JobSource::Heartbeat {
        return Err(Problem::conflict("a heartbeat has nothing to make up").hint("Use `tend heartbeat wake`."));
    }
    let schedule = job.schedule(catalog.find_zone).map_err(|cause| BadKey::at("")(cause).into_job_problem(&name))?;
    let zone = catalog.zone_of(&job.definition).map_err(Problem::invalid)?;
    let parse = |key, text: &str| text.parse::<TimeBound>().map_err(|why| Problem::invalid(format!("{key}: {why}")));
    let from = parse("from", &range.from)?.first_instant(now, &zone);
    let until = range.until.map(|until| parse("until", &until)).transpose()?;
    let until = until.map_or(now, |until| until.last_instant(Some(from), now, &zone).min(now));
    if from > until {
        return Err(Problem::invalid(format!("`from` ({from}) must lie before the end of the range ({until})")));
    }
    let slots =
        schedule.firings(schedule.next_after(from - TimeDelta::from_millis(1))).take_while(|&slot| slot <= until);
    let slots: Vec<_> = slots.take(MAX_BACKFILL_SLOTS + 1).collect();
    if let Some(beyond) = slots.get(MAX_BACKFILL_SLOTS) {
        let cause = format!("a backfill takes {MAX_BACKFILL_SLOTS} slots at most");
        return Err(Problem::new(ProblemCode::TooLarge, cause).hint(format!("End this one before {beyond}.")));
    }
    let run = NewRun::new(Origin::Backfill, catalog.plan(&job.definition));
    let run = NewRun { job: Some(name), rank: Rank::Backlog, waits_for_earlier_runs: true, ..run };
    Ok(Json(api.store.admit_backfill(run, slots, range.force).await?.into()))
}

/// Lists a job's runs. The times in the query are read in the job's zone.
pub async fn runs(
    api: State,
    Path(name): Path<String>,
    Query(query): Query<RunQuery>,
    Query(listing): Query<RunListQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Run>> {
    let catalog = &api.config().catalog;
    let zone = api.store.find_job(name.clone()).await?.and_then(|job| catalog.zone_of(&job.definition).ok());
    let criteria = query.resolve(clock::now(), zone.as_ref().unwrap_or(&catalog.zone))?;
    Ok(Json(api.store.runs_matching(RunFilter::Job(name), listing.apply_to(criteria), paging).await?))
}

/// Checks that a hook's secret can be read, and that no secret file of the job is inside an agent's workspace.
async fn check_secrets(config: &Config, spec: &JobSpec) -> Result<(), BadKey> {
    if let Some(keys) = &spec.hook {
        config.read_hook_secret(keys).await.map_err(BadKey::at("hook"))?;
    }
    let env_secrets = spec.env.iter().flatten().map(|(_, secret)| ("env", secret));
    for (key, secret) in env_secrets.chain(spec.hook.iter().map(|keys| ("hook", &keys.secret))) {
        let Some(file) = secret.file().map(|file| config.catalog.folders.resolve(file)) else { continue };
        if let Some((name, _)) = config.agents.iter().find(|(_, agent)| file.starts_with(&agent.workspace)) {
            let cause = format!("{} is in the workspace of agent {name:?}, which could read it", file.display());
            return BadKey::refuse(key, format!("{cause}; keep the secret elsewhere"));
        }
    }
    Ok(())
}

/// Converts a stored job to its API representation.
pub(super) fn view(
    ListedJob { job, last_status, shown_as, health, backlog, watch_error, calls, open_run, pause }: ListedJob,
    config: &Config,
) -> JobView {
    let catalog = &config.catalog;
    let (definition, upcoming) = (&job.definition, job.upcoming(UPCOMING_SHOWN, catalog.find_zone));
    let mut keys = definition.spec.keys();
    keys.shift_remove("enabled");
    let mut warnings = catalog.warnings(definition, clock::now());
    if job.disabled.is_none() {
        warnings.extend(idle_warnings(definition, pause.as_ref(), config.scheduler.enabled));
    }
    JobView {
        name: definition.name.clone(),
        source: definition.source,
        file: (!definition.source.is_stored()).then(|| config.file_of(&definition.name).display().to_string()),
        created_by: definition.creator.as_ref().map(|creator| creator.agent.clone()),
        enabled: job.disabled.is_none(),
        disabled_reason: job.disabled,
        next_at: upcoming.first().copied(),
        upcoming,
        zone: catalog.zone_of(definition).as_ref().unwrap_or(&catalog.zone).name().to_owned(),
        route: catalog.plan(definition).route,
        last_status,
        shown_as,
        schedule: schedule_in_words(&definition.spec),
        version: definition.spec.version(),
        failures: health.failures,
        backoff_until: health.backs_off_until(clock::now()),
        backlog,
        watch_error,
        calls,
        if_missed: match definition.event_source() {
            Some(_) if definition.expectation().is_some() => {
                "a call that finds no gateway is lost, so the wait for one begins anew".to_owned()
            }
            Some(source) => source.describe_missed().to_owned(),
            None if definition.spec.is_manual() => "nothing is ever due, as it runs only by hand".to_owned(),
            None if definition.runs_at_boot() => "it runs when the gateway first starts after the boot".to_owned(),
            None => catalog.policy(definition).describe_missed(definition.timing.is_once()),
        },
        warnings,
        open_run,
        keys,
    }
}
