//! Reads which run a name means, what blocks a queued run, which gateway a run is pinned to, and which runs are
//! cancelled or abandoned.

use crate::{
    domain::base::{id::RunId, problem::Problem},
    store::{
        Result, Store, StoreError,
        db::tx::Tx,
        tables::{
            attempts::{self, AbandonedRun},
            gateways::RecoveryScope,
            jobs, runs,
        },
    },
};

impl Store {
    /// Returns the run that `name` means, which is a run's id or a job's name.
    pub async fn find_run(&self, name: String) -> Result<RunId> {
        self.read(move |tx: &Tx| find_run(tx, &name)).await
    }

    /// Like `find_run`, but a job's name means its unresolved lost run. If it has several, the caller must choose one,
    /// because each has its own answer to whether it took effect.
    pub async fn find_run_to_resolve(&self, name: String) -> Result<RunId> {
        self.read(move |tx: &Tx| {
            let lost =
                "SELECT id FROM runs WHERE job || '' = $1 AND status = 'lost' AND resolution IS NULL ORDER BY seq";
            match tx.column::<String>(lost, &[&name])?.as_slice() {
                [] => find_run(tx, &name),
                [only] => find_run(tx, only),
                several => {
                    let cause = format!("job {name:?} has {} lost runs: {}", several.len(), several.join(", "));
                    Err(Problem::conflict(cause).hint("Name one of them.").into())
                }
            }
        })
        .await
    }

    /// Returns the name of the gateway that the run is pinned to, if any.
    pub async fn pinned_gateway_of(&self, run: RunId) -> Result<Option<String>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT pin FROM pinned_runs WHERE id = $1", &[&run])).await
    }

    pub async fn abandoned_runs(&self, scope: RecoveryScope) -> Result<Vec<AbandonedRun>> {
        self.read(move |tx: &Tx| attempts::abandoned(tx, scope)).await
    }

    /// Returns the run that a queued run is waiting for, either on its session's lane or among its job's earlier runs.
    pub async fn blocker_of(&self, id: RunId) -> Result<Option<RunId>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT blocker FROM blockers WHERE id = $1", &[&id])).await
    }

    /// Returns the running runs whose cancellation was requested, each with its attempt.
    pub async fn cancel_requests(&self) -> Result<Vec<(RunId, i64)>> {
        self.read(cancel_requests).await
    }
}

/// A job's name means its running run, or else the open run that is next in line, or else its latest run that was not
/// skipped, or else its latest skip.
fn find_run(tx: &Tx, name: &str) -> Result<RunId> {
    for query in [
        "SELECT id FROM runs WHERE id = $1",
        "SELECT id FROM runs WHERE job || '' = $1 AND status = 'running' ORDER BY seq DESC LIMIT 1",
        "SELECT id FROM runs WHERE job = $1 AND ended_at IS NULL ORDER BY seq + 0 LIMIT 1",
        "SELECT id FROM runs WHERE job = $1 AND status <> 'skipped' ORDER BY seq DESC LIMIT 1",
        "SELECT id FROM runs WHERE job = $1 ORDER BY seq DESC LIMIT 1",
    ] {
        if let Some(id) = tx.scalar(query, &[&name])? {
            return Ok(id);
        }
    }
    if tx.scalar::<i64>("SELECT 1 FROM jobs WHERE name = $1 AND removed_at IS NULL", &[&name])?.is_some() {
        let problem = Problem::not_found(format!("job {name:?} has no run yet"));
        return Err(problem.hint(format!("Start one with `tend jobs run {name}`.")).into());
    }
    Err(match name.parse().map_err(|_| jobs::no_such_job(tx, name)) {
        Ok(id) => runs::no_such_run(&id).into(),
        Err(StoreError::Refused(problem)) => {
            problem.hint("Give a job's name, or an id that starts with \"run_\". See `tend tasks list --all`.").into()
        }
        Err(error) => error,
    })
}

pub fn cancel_requests(tx: &Tx) -> Result<Vec<(RunId, i64)>> {
    let requested = "SELECT id, attempt FROM runs WHERE status = 'running' AND cancel_requested";
    tx.all(requested, &[], |row| Ok((row.get("id")?, row.get("attempt")?)))
}
