//! Adds, edits and removes jobs on behalf of the operator or an agent.

use std::collections::BTreeMap;

use super::{
    Result, Store, job_changes,
    jobs::{self, ListedJob, insert, no_such_job, readable, require, update},
    tx::Tx,
};
use crate::{
    calendar::Moment,
    config::zones,
    domain::{
        agent_jobs::MOST_JOBS,
        intake,
        job::{Definition, Disabled, Job, Source},
        problem::{BadKey, Problem},
        secret::Secret,
        spec::JobSpec,
    },
};

/// The author that the log of job changes shows for a change made by command.
pub(super) const OPERATOR: &str = "the operator";

impl Store {
    /// Returns the variables and files that jobs added by command name as secrets, so that other work can be denied
    /// access to them.
    pub async fn secrets_of_stored_jobs(&self) -> Result<Vec<Secret>> {
        self.read(|tx: &Tx| {
            // The condition must match that of the partial index `jobs_with_secrets`.
            let specs = tx.all(
                "SELECT spec FROM jobs WHERE source = 'cli' AND removed_at IS NULL
                 AND (spec LIKE '%:{_env_:%' OR spec LIKE '%:{_file_:%')",
                &[],
                |row| Ok(row.json::<JobSpec>("spec").ok()),
            )?;
            Ok(specs.iter().flatten().flat_map(JobSpec::secret_sources).cloned().collect())
        })
        .await
    }

    pub async fn add_job(&self, definition: Definition) -> Result<ListedJob> {
        self.write("add_job", move |tx: &Tx| {
            let job = Job::define(definition.clone(), None, tx.now, zones::find).map_err(Problem::invalid)?;
            add(tx, &job, OPERATOR)?;
            jobs::listed(tx, job)
        })
        .await
    }

    /// Replaces a job with the result of applying `change` to it, and returns the new job.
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

    /// Removes a job, but keeps its history.
    pub async fn remove_job(&self, name: String) -> Result<()> {
        self.write("remove_job", move |tx: &Tx| remove(tx, &name, OPERATOR)).await
    }
}

pub(super) fn add(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let name = &job.definition.name;
    check_room(tx, job)?;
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

/// Fails if the agent that created the job has reached its limit of jobs. Finished one-shots do not count.
fn check_room(tx: &Tx, new: &Job) -> Result<()> {
    let Some(creator) = &new.definition.creator else { return Ok(()) };
    let counts = |job: &&Job| {
        !job.is_over() && job.definition.creator.as_ref().is_some_and(|other| other.agent == creator.agent)
    };
    if jobs::of_agents(tx)?.iter().filter(counts).count() >= MOST_JOBS {
        return Err(Problem::conflict(format!("an agent has {MOST_JOBS} jobs at most; remove one first")).into());
    }
    Ok(())
}

/// Applies an edited definition to the job as it is stored now, because the cursor may have moved since the edit was
/// computed. Fails if the job's revision or source has changed meanwhile.
pub(super) fn edit(tx: &Tx, Job { definition, revision, .. }: &Job, by: &str) -> Result<()> {
    let old = require(tx, &definition.name)?;
    if old.revision != *revision || old.definition.source != definition.source {
        return Err(Problem::conflict("the job was changed meanwhile; look at it again").into());
    }
    let job = Job::define(definition.clone(), Some(&old), tx.now, zones::find).map_err(Problem::invalid)?;
    if old.is_over() && !job.is_over() {
        check_room(tx, &job)?;
    }
    replace(tx, &job, by)
}

pub(super) fn replace(tx: &Tx, job: &Job, by: &str) -> Result<()> {
    let old = require(tx, &job.definition.name)?;
    update(tx, &old, job)?;
    if job.definition.spec.after != old.definition.spec.after {
        check_chain(tx, &job.definition)?;
    }
    job_changes::note(tx, Some(&old), Some(job), by)
}

/// Validates the job's chain of `after` triggers, which must not form a cycle. A job in the config can follow only
/// other jobs in the config, so a reload cannot create a cycle that this check misses.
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
