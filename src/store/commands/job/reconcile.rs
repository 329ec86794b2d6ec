//! Reconciles the stored jobs with the jobs that the config declares.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    sync::Arc,
};

use serde_json::json;

use super::watches;
use crate::{
    calendar::{At, Timestamp},
    config::{Config, DeclaredJob, zones},
    domain::{
        base::{problem::Problem, text::list_first},
        job::{DisabledReason, Job, JobDefinition, JobSource, spec::JobSpec, timing::Trigger},
        message::notice::{Audience, FaultKey, Notice},
    },
    store::{
        ApplyMode, Result, Store, cascade,
        commands::{
            gateway::config_sync,
            goal::goals,
            maintenance::{restore, retention},
            run::parking,
        },
        db::{stored_types::JobBasis, tx::Tx, value::Json},
        tables::{
            chats, faults,
            jobs::{self, find_readable, insert, require},
            outbox,
            settings::Setting,
        },
    },
};

/// The author that the log of job changes shows for a change made by the config.
const CONFIG_AUTHOR: &str = "the config";
/// How many of the jobs that a config has dropped are named in the notice about them.
const MAX_DROPPED_JOBS_NAMED: usize = 10;

struct Differences<'a> {
    /// The new and changed jobs, in the order of the config. A job with an event trigger always counts as changed,
    /// because `compare` does not check the source and the plan that are stored with it.
    changed: Vec<&'a DeclaredJob>,
    /// The names of the stored jobs that the config no longer declares.
    undeclared: Vec<String>,
}

impl Store {
    /// Reconciles the stored jobs with the config in one transaction. The jobs are left alone if the config cannot be
    /// activated, for example because other gateways still use a different one.
    pub async fn reconcile_jobs(&self, config: Arc<Config>, mode: ApplyMode) -> Result<()> {
        self.write("converge", move |tx: &Tx| {
            if mode == ApplyMode::Automatic && config_sync::is_config_outdated(tx, &config)? {
                return Ok(());
            }
            if config_sync::activate_config(tx, &config, mode)? {
                reconcile(tx, &config)?;
            }
            config_sync::record_own_config(tx, &config)
        })
        .await
    }
}

fn reconcile(tx: &Tx, config: &Config) -> Result<()> {
    Setting::Owner.set(tx, &config.catalog.routes.owner)?;
    let kinds: BTreeMap<_, _> =
        config.channels.iter().map(|(name, channel)| (name.clone(), channel.kind.name.to_owned())).collect();
    Setting::ChannelKinds.set(tx, &kinds)?;
    chats::delete_disallowed(tx, config)?;
    faults::delete_all_except(tx, FaultKey::Model, config.models.keys())?;
    faults::delete_all_except(tx, FaultKey::Server, config.mcp.keys())?;
    faults::delete_all_except(tx, FaultKey::SignIn, config.mcp.keys())?;
    faults::delete_all_except(tx, FaultKey::Wakes, config.catalog.agents.keys())?;
    Setting::Goals.set(tx, &config.catalog.goals)?;
    goals::sync_with_config(tx, &config.catalog)?;
    retention::sync_with_config(tx, config.retention)?;
    let restored_at = Setting::RestoredAt.take(tx)?;
    let Differences { changed, undeclared } = compare(tx, &config.jobs)?;
    match restored_at {
        Some(at) => config.definitions().try_for_each(|definition| declare_after_restore(tx, &definition?, at))?,
        None => changed.into_iter().try_for_each(|job| declare(tx, &job.define(&config.catalog)?))?,
    }
    undeclared.iter().try_for_each(|name| undeclare(tx, name))?;
    report_dropped_jobs(tx, config, &undeclared)?;
    let pins = config.catalog.agents.iter().filter_map(|(name, agent)| Some((name.clone(), agent.gateway.clone()?)));
    let basis: JobBasis = (config.catalog.zone.name().to_owned(), config.catalog.defaults.clone(), pins.collect());
    // Jobs with an event trigger are always redefined, because their plan is stored with them and depends on much more
    // of the config than a schedule does.
    let added = match Setting::JobBasis.set(tx, &basis)? {
        true => "SELECT * FROM jobs WHERE source IN ('cli', 'agent')",
        false => "SELECT * FROM jobs WHERE fed_by IS NOT NULL AND source || '' IN ('cli', 'agent')",
    };
    for Job { definition: old, .. } in tx.all(added, &[], |row| Ok(jobs::read(row).ok()))?.into_iter().flatten() {
        declare(tx, &config.catalog.redefine(&old, old.spec.clone()))?;
    }
    parking::sync_with_config(tx, &config.catalog)
}

/// Finds the differences between the declared jobs and the stored ones. It compares the stored text, because parsing
/// every row as a job would take most of the boot time.
fn compare<'a>(tx: &Tx, declared: &'a [DeclaredJob]) -> Result<Differences<'a>> {
    let indexes: HashMap<_, _> = declared.iter().enumerate().map(|(index, job)| (job.name.as_str(), index)).collect();
    let (mut changed, mut undeclared) = (declared.iter().map(Some).collect::<Vec<_>>(), Vec::new());
    let stored = "SELECT name, disabled, source, spec, timing, defined_enabled, pin
                  FROM jobs WHERE source IN ('config', 'heartbeat') AND removed_at IS NULL";
    tx.scan(stored, &[], |row| {
        let name: String = row.get("name")?;
        let is_readable = row.get("disabled").is_ok_and(|why: Option<_>| why != Some(DisabledReason::Unreadable));
        match indexes.get(name.as_str()) {
            Some(&index) => {
                let DeclaredJob { source, spec, timing, enabled, pin, is_timed, .. } = &declared[index];
                if is_readable && *is_timed && row.columns_equal(2, &[source, &&**spec, &&**timing, enabled, pin]) {
                    changed[index] = None;
                }
            }
            None => undeclared.push(name),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(Differences { changed: changed.into_iter().flatten().collect(), undeclared })
}

/// Declares a job after a restore. If the backup does not have the job in this form, it was declared after the backup
/// and may have run since, so its slots up to the restore are skipped.
fn declare_after_restore(tx: &Tx, definition: &JobDefinition, restored_at: Timestamp) -> Result<()> {
    let old = find_readable(tx, &definition.name)?;
    let old = old.filter(|old| {
        (old.next_at.is_some() || old.is_active() && definition.event_binding.is_some()) && old.removed_at.is_none()
    });
    declare(tx, definition)?;
    if old.is_some_and(|old| old.definition.timing == definition.timing) {
        return Ok(());
    }
    let job = require(tx, &definition.name)?;
    watches::mark_watch_uncertain(tx, &job)?;
    // A relative time was counted from when the job was first declared, and the restore has lost that moment too.
    let is_relative = matches!(definition.timing.trigger, Trigger::At(At::Delay(_) | At::TimeOfDay(_)));
    restore::skip_slots_after_restore(tx, &job, if is_relative { job.anchor } else { restored_at })
}

/// Overwrites an unreadable stored definition, keeping the job's place in its schedule. Returns the job if it can then
/// be read.
fn repair_unreadable(
    tx: &Tx,
    definition @ JobDefinition { name, source, spec, timing, .. }: &JobDefinition,
) -> Result<Option<Job>> {
    let repair = "UPDATE jobs SET source = $2, spec = $3, timing = $4, pin = $5 WHERE name = $1";
    if !tx.execute(repair, &[name, source, &Json(spec), &Json(timing), &definition.pinned_gateway])? {
        return Ok(None);
    }
    jobs::set_event_binding(tx, definition)?;
    let text = format!(
        "The stored job \"{name}\" could not be read, and is restored from the config.\nSee `tend why {name}`."
    );
    outbox::notify(tx, &Notice::about_job(Audience::Owner, name, text))?;
    find_readable(tx, name)
}

/// Inserts the job, or updates the stored job if its definition differs.
fn declare(tx: &Tx, definition: &JobDefinition) -> Result<()> {
    let name = &definition.name;
    let old = match jobs::find(tx, name)? {
        Some(Err(_)) => repair_unreadable(tx, definition)?,
        stored => stored.transpose()?,
    };
    let is_current = |old: &Job| old.removed_at.is_none() && old.disabled != Some(DisabledReason::Unreadable);
    if old.as_ref().is_some_and(|old| old.definition == *definition && is_current(old)) {
        return Ok(());
    }
    let job = Job::define(definition.clone(), old.as_ref(), tx.now, zones::find)
        .map_err(|cause| Problem::invalid(format!("job {name:?}: {cause}")))?;
    jobs::log_change(tx, old.as_ref(), Some(&job), CONFIG_AUTHOR)?;
    let Some(old) = old else {
        tx.execute("DELETE FROM jobs WHERE name = $1", &[name])?;
        return insert(tx, &job).map(drop);
    };
    let [was, is] = [&old.definition, definition].map(|job| JobSpec { enabled: None, ..job.spec.clone() });
    if old.definition.source != definition.source && was != is {
        // The job's environment variables are left out of the notice, because they may hold secrets.
        let was = json!(JobSpec { env: None, ..was });
        let text = format!("The config now declares job \"{name}\", in place of the one added by command: {was}");
        outbox::notify(tx, &Notice::new(Audience::Owner, text))?;
    }
    cascade::update_job(tx, &old, &job)
}

/// Tells the owner about jobs that have left the config while a pattern of `include` matches no file. The pattern's
/// folder may be on a disk that is not mounted.
fn report_dropped_jobs(tx: &Tx, config: &Config, undeclared: &[String]) -> Result<()> {
    let patterns: Vec<_> = config.includes.unmatched.iter().map(|it| format!("`{}`", it.pattern)).collect();
    if patterns.is_empty() {
        return Ok(());
    }
    // A heartbeat that has left the config stays stored, so it is among the undeclared jobs at every boot.
    let was_just_removed = "SELECT name FROM jobs WHERE name = $1 AND removed_at IS NOT NULL";
    let dropped = undeclared.iter().filter_map(|name| tx.scalar::<String>(was_just_removed, &[name]).transpose());
    let dropped = dropped.collect::<Result<Vec<_>>>()?;
    if dropped.is_empty() {
        return Ok(());
    }
    let text = format!(
        "No file matches {}, and these jobs have left the config, so they no longer run: {}.\n\
         If that is not meant, put their files back and type `tend reload`.",
        patterns.join(" or "),
        list_first(&dropped, MAX_DROPPED_JOBS_NAMED),
    );
    outbox::notify(tx, &Notice::new(Audience::Owner, text))
}

/// Handles a job that has left the config. A heartbeat is disabled, an unreadable job is deleted, and any other job is
/// marked as removed.
fn undeclare(tx: &Tx, name: &str) -> Result<()> {
    match find_readable(tx, name)? {
        Some(old) if old.definition.source == JobSource::Heartbeat => {
            declare(tx, &JobDefinition { enabled: false, ..old.definition })
        }
        Some(old) => {
            jobs::log_change(tx, Some(&old), None, CONFIG_AUTHOR)?;
            cascade::update_job(tx, &old, &Job { removed_at: Some(tx.now), ..old.clone() })
        }
        None => cascade::delete_job(tx, name),
    }
}
