//! Stores imported jobs. Each job records the candidate that it came from, so that a second import does not add it
//! again.

use std::{collections::HashSet, sync::Arc};

use crate::{
    config::{Config, zones},
    domain::{
        base::{OPERATOR, problem::Problem},
        job::{
            DisabledReason, JobSource,
            catalog::Catalog,
            import::{
                Candidate, CandidateReport, EarlierImport, EnabledImports, ImportContext, ImportStatus, ImportWrite,
            },
            spec::JobSpec,
        },
    },
    store::{
        Result, Store, cascade,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
        tables::{heartbeats, jobs},
    },
};

/// The author that the job change log shows for an imported job.
const IMPORT_AUTHOR: &str = "an import";

impl Store {
    /// Imports the candidates in one transaction, and returns a report for each. A dry run returns the same reports but
    /// stores nothing.
    pub async fn import_jobs(
        &self,
        candidates: Vec<Candidate>,
        config: Arc<Config>,
        is_dry_run: bool,
    ) -> Result<Vec<CandidateReport>> {
        let import = move |tx: &Tx| {
            let mut assigned_names = HashSet::new();
            candidates
                .iter()
                .map(|candidate| import_candidate(tx, candidate, &config.catalog, &mut assigned_names, is_dry_run))
                .collect()
        };
        if is_dry_run { self.read(import).await } else { self.write("import_jobs", import).await }
    }

    /// Enables the jobs that an import left disabled. A one-shot whose time has passed stays disabled, and is reported
    /// as overdue.
    pub async fn enable_imported_jobs(&self) -> Result<EnabledImports> {
        self.write("enable_imported_jobs", |tx: &Tx| {
            let waiting = "SELECT name FROM jobs WHERE disabled = 'imported' AND removed_at IS NULL ORDER BY name";
            let mut enabled = EnabledImports::default();
            for name in tx.column::<String>(waiting, &[])? {
                let job = jobs::require(tx, &name)?;
                let job = if job.is_overdue(tx.now) {
                    enabled.overdue.push(name);
                    job.disable(DisabledReason::Operator)
                } else {
                    enabled.jobs.push(name);
                    job.enable(tx.now, zones::find).map_err(Problem::invalid)?
                };
                cascade::replace_job(tx, &job, OPERATOR)?;
            }
            Ok(enabled)
        })
        .await
    }
}

/// Imports one candidate. `assigned_names` holds the job names that this import has used so far, which a dry run would
/// not find in the database.
fn import_candidate(
    tx: &Tx,
    candidate: &Candidate,
    catalog: &Catalog,
    assigned_names: &mut HashSet<String>,
    is_dry_run: bool,
) -> Result<CandidateReport> {
    let context = load_import_context(tx, candidate, assigned_names)?;
    let in_use = if context.earlier.is_none() { job_in_use_of_group(tx, candidate)? } else { None };
    let refused = in_use.map(|job| candidate.refused_beside(&job));
    let (report, write) = refused.as_ref().unwrap_or(candidate).adapt(context, catalog, tx.now);
    assigned_names.extend(report.job.as_ref().map(|job| job.name.clone()));
    match write.filter(|_| !is_dry_run) {
        None => {}
        Some(ImportWrite::Scratch { agent, text }) => drop(heartbeats::replace_scratch(tx, &agent, None, &text)?),
        Some(ImportWrite::Job(job)) => {
            tx.execute("UPDATE jobs SET imported_from = NULL WHERE imported_from = $1", &[&candidate.key])?;
            if report.fate == ImportStatus::Added {
                cascade::add_job(tx, &job, IMPORT_AUTHOR)
            } else {
                cascade::replace_job(tx, &job, IMPORT_AUTHOR)
            }?;
            tx.fenced(
                "UPDATE jobs SET imported_from = $2, imported_spec = $3 WHERE name = $1",
                &[&job.definition.name, &candidate.key, &Json(&job.definition.spec)],
            )?;
        }
    }
    Ok(report)
}

/// Loads what importing the candidate depends on: the job from an earlier import, a free name, and the agent's
/// heartbeat scratch.
fn load_import_context(tx: &Tx, candidate: &Candidate, assigned_names: &HashSet<String>) -> Result<ImportContext> {
    let earlier = "SELECT * FROM jobs WHERE imported_from = $1 AND removed_at IS NULL";
    let earlier = tx.first(earlier, &[&candidate.key], read_earlier_import)?;
    let mut found = ImportContext {
        earlier,
        scratch: heartbeats::scratch(tx, &candidate.agent())?.text,
        ..ImportContext::default()
    };
    for name in candidate.names().filter(|name| !assigned_names.contains(name)) {
        if jobs::find(tx, &name)?.is_none() {
            found.free_name = name;
            break;
        }
        found.conflicting_name.get_or_insert(name);
    }
    Ok(found)
}

/// Returns the name of a job from the candidate's group that has been enabled or edited since its import.
fn job_in_use_of_group(tx: &Tx, candidate: &Candidate) -> Result<Option<String>> {
    let Some(group) = &candidate.group else { return Ok(None) };
    let members = "SELECT * FROM jobs WHERE imported_from > $1 AND imported_from < $2 AND removed_at IS NULL";
    let members = tx.all(members, &[group, &format!("{group}~")], read_earlier_import)?;
    Ok(members.into_iter().find(|member| !member.is_untouched).map(|member| member.job.definition.name))
}

fn read_earlier_import(row: &Row) -> Result<EarlierImport> {
    let (job, imported_spec) = (jobs::read(row)?, row.json::<JobSpec>("imported_spec")?);
    let is_waiting = matches!(job.disabled, Some(DisabledReason::Imported | DisabledReason::Operator))
        && job.definition.source == JobSource::Cli;
    let is_untouched = is_waiting && job.definition.spec == imported_spec;
    Ok(EarlierImport { job, imported_spec, is_untouched })
}
