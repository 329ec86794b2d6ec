//! Scans all jobs, a batch at a time, for those that need pruning or cannot be read.

use crate::{
    domain::job::DisabledReason,
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{jobs, settings},
    },
};

/// How many jobs one call of `Store::scan_jobs` examines, which keeps the read short.
const JOBS_PER_SCAN: usize = 50;

/// The findings from one batch of jobs, which are scanned in order of name.
#[derive(Default)]
pub struct JobScan {
    /// The jobs that may have more runs than are kept.
    pub over_run_limit: Vec<String>,
    /// The name and error of each job that cannot be read and has not been set aside yet.
    pub unreadable: Vec<(String, String)>,
    /// The cursor for the next scan, or `None` after the last batch.
    pub next: Option<String>,
}

impl Store {
    /// Examines a batch of the jobs whose names sort after `after`, to find those that have too many runs or cannot be
    /// read.
    pub async fn scan_jobs(&self, after: String) -> Result<JobScan> {
        self.read(move |tx: &Tx| {
            let jobs_scanned = tx.all(
                "SELECT *, (SELECT 1 FROM runs WHERE job = jobs.name LIMIT 1 OFFSET $2) AS is_crowded
                 FROM jobs WHERE name > $1 ORDER BY name LIMIT $3",
                &[&after, &settings::retention(tx)?.max_runs, &JOBS_PER_SCAN],
                |row| {
                    let is_set_aside =
                        row.get("disabled").is_ok_and(|why: DisabledReason| why == DisabledReason::Unreadable);
                    let damage = jobs::read(row).err().filter(|_| !is_set_aside);
                    Ok((row.get::<String>("name")?, row.get::<Option<bool>>("is_crowded")?.is_some(), damage))
                },
            )?;
            let mut scan =
                JobScan { next: jobs_scanned.get(JOBS_PER_SCAN - 1).map(|job| job.0.clone()), ..JobScan::default() };
            for (name, is_crowded, damage) in jobs_scanned {
                scan.over_run_limit.extend(is_crowded.then(|| name.clone()));
                scan.unreadable.extend(damage.map(|error| (name, error.to_string())));
            }
            Ok(scan)
        })
        .await
    }
}
