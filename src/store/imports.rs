//! Importing jobs. A job remembers its candidate, so that no second import adds it again.

use std::{collections::HashSet, sync::Arc};

use super::{Result, Store, definitions, heartbeats, jobs, tx::Tx, value::Json};
use crate::{
    config::{Config, zones},
    domain::{
        catalogue::Catalogue,
        import::{Candidate, Earlier, Enabled, Fate, Found, Imported, Write},
        job::{Disabled, Source},
        problem::Problem,
        spec::JobSpec,
    },
};

const IMPORT: &str = "an import";

impl Store {
    pub async fn import_jobs(
        &self,
        candidates: Vec<Candidate>,
        config: Arc<Config>,
        is_dry: bool,
    ) -> Result<Vec<Imported>> {
        let import = move |tx: &Tx| {
            let mut given = HashSet::new();
            candidates.iter().map(|candidate| import(tx, candidate, &config.catalogue, &mut given, is_dry)).collect()
        };
        if is_dry { self.read(import).await } else { self.write("import_jobs", import).await }
    }

    pub async fn enable_imported_jobs(&self) -> Result<Enabled> {
        self.write("enable_imported_jobs", |tx: &Tx| {
            let waiting = "SELECT name FROM jobs WHERE disabled = 'imported' AND removed_at IS NULL ORDER BY name";
            let mut enabled = Enabled::default();
            for name in tx.column::<String>(waiting, &[])? {
                let job = jobs::require(tx, &name)?;
                let job = if job.is_overdue(tx.now) {
                    enabled.overdue.push(name);
                    job.disable(Disabled::Operator)
                } else {
                    enabled.jobs.push(name);
                    job.enable(tx.now, zones::find).map_err(Problem::invalid)?
                };
                definitions::replace(tx, &job, definitions::OPERATOR)?;
            }
            Ok(enabled)
        })
        .await
    }
}

/// `given` has the names of this import so far, which a dry run does not find stored.
fn import(
    tx: &Tx,
    candidate: &Candidate,
    catalogue: &Catalogue,
    given: &mut HashSet<String>,
    is_dry: bool,
) -> Result<Imported> {
    let (report, write) = candidate.fit(find(tx, candidate, given)?, catalogue, tx.now);
    given.extend(report.job.as_ref().map(|job| job.name.clone()));
    match write.filter(|_| !is_dry) {
        None => {}
        Some(Write::Scratch { agent, text }) => drop(heartbeats::replace_scratch(tx, &agent, None, &text)?),
        Some(Write::Job(job)) => {
            tx.execute("UPDATE jobs SET imported_from = NULL WHERE imported_from = $1", &[&candidate.key])?;
            if report.fate == Fate::Added {
                definitions::add(tx, &job, IMPORT)
            } else {
                definitions::replace(tx, &job, IMPORT)
            }?;
            tx.fenced(
                "UPDATE jobs SET imported_from = $2, imported_spec = $3 WHERE name = $1",
                &[&job.definition.name, &candidate.key, &Json(&job.definition.spec)],
            )?;
        }
    }
    Ok(report)
}

fn find(tx: &Tx, candidate: &Candidate, given: &HashSet<String>) -> Result<Found> {
    let earlier = "SELECT * FROM jobs WHERE imported_from = $1 AND removed_at IS NULL";
    let earlier = tx.first(earlier, &[&candidate.key], |row| {
        let (job, left_as) = (jobs::read(row)?, row.json::<JobSpec>("imported_spec")?);
        let is_waiting = matches!(job.disabled, Some(Disabled::Imported | Disabled::Operator))
            && job.definition.source == Source::Cli;
        let is_untouched = is_waiting && job.definition.spec == left_as;
        Ok(Earlier { job, left_as, is_untouched })
    })?;
    let mut found = Found { earlier, scratch: heartbeats::scratch(tx, &candidate.agent())?.text, ..Found::default() };
    for name in candidate.names().filter(|name| !given.contains(name)) {
        if jobs::find(tx, &name)?.is_none() {
            found.name = name;
            break;
        }
        found.namesake.get_or_insert(name);
    }
    Ok(found)
}
