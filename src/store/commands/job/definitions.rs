//! Adds, changes and removes jobs at the operator's command.

use crate::{
    calendar::Timestamp,
    config::zones,
    domain::{
        base::{OPERATOR, problem::Problem},
        job::{Job, JobDefinition},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        queries::{self, jobs::ListedJob},
        tables::jobs::require,
    },
};

impl Store {
    pub async fn add_job(&self, definition: JobDefinition) -> Result<ListedJob> {
        self.write("add_job", move |tx: &Tx| {
            let job = Job::define(definition.clone(), None, tx.now, zones::find).map_err(Problem::invalid)?;
            cascade::add_job(tx, &job, OPERATOR)?;
            queries::jobs::load_listed_job(tx, job)
        })
        .await
    }

    /// Replaces a job with the result of applying `change` to it, and returns the new job.
    pub async fn change_job(
        &self,
        name: String,
        change: impl Fn(Job, Timestamp) -> std::result::Result<Job, Problem> + Send + Sync + 'static,
    ) -> Result<Job> {
        self.write("change_job", move |tx: &Tx| {
            let job = change(require(tx, &name)?, tx.now)?;
            cascade::replace_job(tx, &job, OPERATOR).map(|()| job)
        })
        .await
    }

    /// Removes a job, but keeps its history.
    pub async fn remove_job(&self, name: String) -> Result<()> {
        self.write("remove_job", move |tx: &Tx| cascade::remove_job(tx, &name, OPERATOR)).await
    }
}
