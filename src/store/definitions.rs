//! Defining jobs: from the config, and by command.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde_json::json;

use super::{
    Occasion, Result, Store, agreement, chats, goals, job_changes,
    jobs::{self, ListedJob, insert, no_such_job, readable, require, update},
    notices, parking,
    settings::Setting,
    skips,
    tx::Tx,
    value::Json,
    watches,
};
use crate::{
    calendar::{At, Moment},
    config::{Config, zones},
    domain::{
        agent_jobs::MOST_JOBS,
        health::Health,
        intake,
        job::{Definition, Disabled, Job, Source},
        notice::{Audience, Notice},
        problem::{BadKey, Problem},
        spec::JobSpec,
        timing::Trigger,
    },
};

const CONFIG: &str = "the config";
pub(super) const OPERATOR: &str = "the operator";

impl Store {
    /// Makes the stored jobs agree with the config, all at once, unless other gateways hold on to another.
    pub async fn converge(&self, config: Arc<Config>, occasion: Occasion) -> Result<()> {
        self.write("converge", move |tx: &Tx| {
            if occasion == Occasion::Unasked && agreement::is_outdated(tx, &config)? {
                return Ok(());
            }
            if agreement::put_in_force(tx, &config, occasion)? {
                converge(tx, &config)?;
            }
            agreement::note_own(tx, &config)
        })
        .await
    }

    pub async fn add_job(&self, definition: Definition) -> Result<ListedJob> {
        self.write("add_job", move |tx: &Tx| {
            let job = Job::define(definition.clone(), None, tx.now, zones::find).map_err(Problem::invalid)?;
            add(tx, &job, OPERATOR)?;
            Ok(ListedJob { job, last_status: None, health: Health::default(), backlog: 0, watch_error: None })
        })
        .await
    }

    /// Replaces a job by what `change` makes of it.
    pub async fn change_job(
        &self,
        name: String,
        change: impl Fn(Job, Moment) -> std::result::Result<Job, Problem> + Send + Sync + 'static,
    ) -> Result<Job> {
        self.write("change_job", move |tx: &Tx| {
            let job = change(require(tx, &name)?, tx.now)?;
            replace(tx, &job, OPERATOR).map(|()| job)
        })
        .await
    }

    /// Its history stays.
    pub async fn remove_job(&self, name: String) -> Result<()> {
        self.write("remove_job", move |tx: &Tx| remove(tx, &name, OPERATOR)).await
    }
}

fn converge(tx: &Tx, config: &Config) -> Result<()> {
    Setting::Owner.set(tx, &config.catalogue.routes.owner)?;
    let kinds: BTreeMap<_, _> = config.channels.iter().map(|(name, channel)| (name, channel.kind.name)).collect();
    Setting::ChannelKinds.set(tx, &kinds)?;
    chats::forget_those_not_heard(tx, config)?;
    parking::release_from_budgets(tx)?;
    Setting::Goals.set(tx, &config.catalogue.goals)?;
    goals::follow_config(tx, &config.catalogue)?;
    let restored_at = Setting::RestoredAt.take(tx)?;
    for definition in &config.jobs {
        match restored_at {
            Some(restored_at) => declare_after_restore(tx, definition, restored_at)?,
            None => declare(tx, definition)?,
        }
    }
    let declared: HashSet<&str> = config.jobs.iter().map(|job| job.name.as_str()).collect();
    let stored = "SELECT name FROM jobs WHERE source IN ('config', 'heartbeat') AND removed_at IS NULL";
    for name in tx.column::<String>(stored, &[])?.iter().filter(|name| !declared.contains(name.as_str())) {
        undeclare(tx, name)?;
    }
    let pins: Vec<_> =
        config.catalogue.agents.iter().filter_map(|(name, agent)| Some((name, agent.gateway.as_ref()?))).collect();
    // What an event runs is stored with its job, and depends on much more of the config than a schedule does.
    let added =
        match Setting::JobBasis.set(tx, &json!([config.catalogue.zone.name(), config.catalogue.defaults, pins]))? {
            true => "SELECT * FROM jobs WHERE source IN ('cli', 'agent')",
            false => "SELECT * FROM jobs WHERE fed_by IS NOT NULL AND source || '' IN ('cli', 'agent')",
        };
    for Job { definition: old, .. } in tx.all(added, &[], |row| Ok(jobs::read(row).ok()))?.into_iter().flatten() {
        declare(tx, &config.catalogue.redefine(&old, old.spec.clone()))?;
    }
    Ok(())
}

pub(super) fn add(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let Definition { name, creator, .. } = &job.definition;
    if let Some(creator) = creator {
        let is_its_own = |job: &&Job| job.definition.creator.as_ref().is_some_and(|other| other.agent == creator.agent);
        if jobs::of_agents(tx)?.iter().filter(is_its_own).count() >= MOST_JOBS {
            return Err(Problem::conflict(format!("an agent has {MOST_JOBS} jobs at most; remove one first")).into());
        }
    }
    if tx.scalar::<Moment>("SELECT removed_at FROM jobs WHERE name = $1", &[name])?.is_some() {
        jobs::delete(tx, name)?;
    }
    if !insert(tx, job)? {
        let hint = format!("Choose another name, or change it with `tend jobs edit {name}`.");
        return Err(Problem::conflict(format!("job {name:?} exists already")).hint(hint).at("name").into());
    }
    check_chain(tx, &job.definition)?;
    job_changes::note(tx, None, Some(job), by)
}

/// The cursor may have moved since `job` was worked out, so its definition is applied to the job as it is now.
pub(super) fn edit(tx: &Tx, Job { definition, revision, .. }: &Job, by: &str) -> Result<()> {
    let old = require(tx, &definition.name)?;
    if old.revision != *revision || old.definition.source != definition.source {
        return Err(Problem::conflict("the job was changed meanwhile; look at it again").into());
    }
    replace(tx, &Job::define(definition.clone(), Some(&old), tx.now, zones::find).map_err(Problem::invalid)?, by)
}

pub(super) fn replace(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let old = require(tx, &job.definition.name)?;
    update(tx, &old, job)?;
    if job.definition.spec.after != old.definition.spec.after {
        check_chain(tx, &job.definition)?;
    }
    job_changes::note(tx, Some(&old), Some(job), by)
}

/// A job of the config follows only others of the config, so no reload can close a circle.
fn check_chain(tx: &Tx, Definition { name, spec, .. }: &Definition) -> Result<()> {
    if spec.after.is_none() {
        return Ok(());
    }
    let all = "SELECT name, follows FROM jobs WHERE removed_at IS NULL AND source <> 'heartbeat'";
    let all = BTreeMap::<String, _>::from_iter(tx.all(all, &[], |row| Ok((row.get("name")?, row.get("follows")?)))?);
    intake::check_chain(name, |job| all.get(job).cloned(), || all.keys().cloned().collect())
        .map_err(|cause| BadKey::at("after")(cause).of_job(name).into())
}

pub(super) fn remove(tx: &Tx, name: &str, by: &str) -> Result<()> {
    let source = tx.scalar("SELECT source FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&name])?;
    Source::check_editable(source.map_or_else(|| Err(no_such_job(tx, name)), Ok)?, name)?;
    if let Some(old) = readable(tx, name)? {
        update(tx, &old, &old.clone().disable(Disabled::Operator))?;
        job_changes::note(tx, Some(&old), None, by)?;
    }
    jobs::delete(tx, name)
}

/// A job that the backup does not know in this form was declared after it, and may have run since.
fn declare_after_restore(tx: &Tx, definition: &Definition, restored_at: Moment) -> Result<()> {
    let old = readable(tx, &definition.name)?;
    let old = old.filter(|old| {
        (old.next_at.is_some() || old.is_on() && definition.intake.is_some()) && old.removed_at.is_none()
    });
    declare(tx, definition)?;
    if old.is_some_and(|old| old.definition.timing == definition.timing) {
        return Ok(());
    }
    let job = require(tx, &definition.name)?;
    watches::doubt(tx, &job)?;
    // Such a time counted from when it was first declared, which is forgotten too.
    let is_relative = matches!(definition.timing.trigger, Trigger::At(At::Delay(_) | At::TimeOfDay(_)));
    skips::pass_over_forgotten(tx, &job, if is_relative { job.anchor } else { restored_at })
}

/// Writes the definition over one that cannot be read, and keeps the job's place in its schedule.
fn mend(tx: &Tx, definition @ Definition { name, source, spec, timing, .. }: &Definition) -> Result<Option<Job>> {
    let mend = "UPDATE jobs SET source = $2, spec = $3, timing = $4, pin = $5 WHERE name = $1";
    if !tx.execute(mend, &[name, source, &Json(spec.keys()), &Json(timing), &definition.pin])? {
        return Ok(None);
    }
    jobs::set_intake(tx, definition)?;
    let text = format!(
        "The stored job \"{name}\" could not be read, and is restored from the config.\nSee `tend why {name}`."
    );
    notices::send(tx, &Notice::about_job(Audience::Owner, name, text))?;
    readable(tx, name)
}

fn declare(tx: &Tx, definition: &Definition) -> Result<()> {
    let name = &definition.name;
    let old = match jobs::find(tx, name)? {
        Some(Err(_)) => mend(tx, definition)?,
        stored => stored.transpose()?,
    };
    let is_current = |old: &Job| old.removed_at.is_none() && old.disabled != Some(Disabled::Unreadable);
    if old.as_ref().is_some_and(|old| old.definition == *definition && is_current(old)) {
        return Ok(());
    }
    let job = Job::define(definition.clone(), old.as_ref(), tx.now, zones::find)
        .map_err(|cause| Problem::invalid(format!("job {name:?}: {cause}")))?;
    job_changes::note(tx, old.as_ref(), Some(&job), CONFIG)?;
    let Some(old) = old else {
        tx.execute("DELETE FROM jobs WHERE name = $1", &[name])?;
        return insert(tx, &job).map(drop);
    };
    let [was, is] = [&old.definition, definition].map(|job| JobSpec { enabled: None, ..job.spec.clone() });
    if old.definition.source != definition.source && was != is {
        // Its variables may hold secrets.
        let was = json!(JobSpec { env: None, ..was }.keys());
        let text = format!("The config now declares job \"{name}\", in place of the one added by command: {was}");
        notices::send(tx, &Notice::new(Audience::Owner, text))?;
    }
    update(tx, &old, &job)
}

fn undeclare(tx: &Tx, name: &str) -> Result<()> {
    match readable(tx, name)? {
        Some(old) if old.definition.source == Source::Heartbeat => {
            declare(tx, &Definition { enabled: false, ..old.definition })
        }
        Some(old) => {
            job_changes::note(tx, Some(&old), None, CONFIG)?;
            update(tx, &old, &Job { removed_at: Some(tx.now), ..old.clone() })
        }
        None => jobs::delete(tx, name),
    }
}
