//! Keeps the log of who changed which job.

use super::{Page, Paging, Result, Store, page::Item, tx::Tx, value::Json};
use crate::domain::{
    job::{Job, JobChange, Verb},
    spec::JobSpec,
};

impl Store {
    /// Returns a page of the changes to one job or to all jobs, newest first.
    pub async fn job_changes(&self, job: Option<String>, paging: Paging) -> Result<Page<JobChange>> {
        self.read(move |tx: &Tx| {
            let sql = match job {
                Some(_) => "SELECT * FROM job_changes WHERE job = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                None => "SELECT * FROM job_changes WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
            };
            paging.fill(tx, sql, &[&paging.before_seq()?, &paging.rows(), &job], |row| {
                let item = JobChange {
                    job: row.get("job")?,
                    at: row.get("at")?,
                    by: row.get("made_by")?,
                    change: row.get("verb")?,
                    keys: row.json::<JobSpec>("spec")?.keys().into(),
                };
                Item::by_seq(row, row.get::<String>("spec")?.len(), item)
            })
        })
        .await
    }
}

/// Logs the change from `old` to `new`, where `None` means that the job does not exist. Nothing is logged unless the
/// job was added, removed, edited, enabled or disabled.
pub(super) fn note(tx: &Tx, old: Option<&Job>, new: Option<&Job>, by: &str) -> Result<()> {
    let (kind, job) = match (old.filter(|old| old.removed_at.is_none()), new) {
        (None, Some(new)) => (Verb::Added, new),
        (Some(old), None) => (Verb::Removed, old),
        (Some(old), Some(new)) if old.definition.spec != new.definition.spec => (Verb::Edited, new),
        (Some(old), Some(new)) if old.disabled.is_some() != new.disabled.is_some() => {
            (if new.disabled.is_some() { Verb::Disabled } else { Verb::Enabled }, new)
        }
        _ => return Ok(()),
    };
    tx.fenced(
        "INSERT INTO job_changes (job, at, made_by, verb, spec) VALUES ($1, $2, $3, $4, $5)",
        &[&job.definition.name, &tx.now, &by, &kind, &Json(&job.definition.spec)],
    )
}
