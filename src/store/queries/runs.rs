//! Reads which run a name means, what blocks a queued run, which gateway a run is pinned to, and which runs are
//! cancelled, abandoned or awaited by a drain.

use crate::{
    domain::{
        base::{id::RunId, problem::Problem},
        run::output,
    },
    store::{
        Result, Store, StoreError,
        db::tx::Tx,
        tables::{
            attempts::{self, AbandonedRun},
            gateways::RecoveryScope,
            jobs, runs,
            triggers::watches,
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
        self.read(move |tx: &Tx| run_to_resolve(tx, &name)).await
    }

    /// Like `find_run`, but a job's name means its latest failed event that has not been replayed, or else its latest
    /// event that has ended.
    pub async fn find_run_to_replay(&self, name: String) -> Result<RunId> {
        let failed = "SELECT id FROM runs WHERE job = $1 AND status || '' IN ('failed', 'timed_out')
                        AND continued_by IS NULL AND EXISTS (SELECT 1 FROM inputs WHERE run = id)
                      ORDER BY seq DESC LIMIT 1";
        let ended = "SELECT id FROM runs WHERE job = $1 AND ended_at + 0 IS NOT NULL
                       AND EXISTS (SELECT 1 FROM inputs WHERE run = id) ORDER BY seq DESC LIMIT 1";
        self.read(move |tx: &Tx| find_run_preferring(tx, &name, &[failed, ended])).await
    }

    /// Like `find_run`, but a job's name means its latest run whose result could not be delivered, or else the latest
    /// whose result is still on its way, or else the latest whose result was dismissed.
    pub async fn find_undelivered_run(&self, name: String) -> Result<RunId> {
        let failed = "SELECT id FROM runs WHERE job = $1 AND (handover || '' = 'blocked' OR EXISTS
                          (SELECT 1 FROM messages WHERE run = runs.id AND NOT notice
                             AND messages.status || '' IN ('failed', 'unknown'))) ORDER BY seq DESC LIMIT 1";
        let pending = "SELECT id FROM runs WHERE job = $1 AND (handover || '' = 'queued' OR EXISTS
                           (SELECT 1 FROM messages WHERE run = runs.id AND NOT notice
                              AND messages.status || '' IN ('pending', 'sending'))) ORDER BY seq DESC LIMIT 1";
        let dismissed = "SELECT id FROM runs WHERE job = $1 AND (handover || '' = 'dismissed' OR EXISTS
                             (SELECT 1 FROM messages WHERE run = runs.id AND NOT notice
                                AND messages.status || '' = 'dismissed')) ORDER BY seq DESC LIMIT 1";
        self.read(move |tx: &Tx| find_run_preferring(tx, &name, &[failed, pending, dismissed])).await
    }

    /// Names the work of this gateway that its drain waits for, or its restart if `is_restart`. A restart carries
    /// commands over, so it waits only for an agent's run that is not in one.
    pub async fn awaited_work(&self, is_restart: bool) -> Result<Vec<String>> {
        let gateway = self.incarnation().id;
        self.read(move |tx: &Tx| {
            let running = "SELECT id, coalesce(job, origin) AS label, agent,
                    (SELECT action FROM steps WHERE steps.run = id AND steps.attempt = runs.attempt
                        AND steps.ended_at IS NULL ORDER BY steps.number DESC LIMIT 1) AS action
                FROM runs WHERE status = 'running' AND EXISTS
                    (SELECT 1 FROM attempts WHERE run = id AND number = runs.attempt AND owner || '' = $1)
                ORDER BY seq";
            let mut names = tx.all(running, &[&gateway], |row| {
                let is_in_command = row.json("action").is_ok_and(|action| output::source_of(&action).is_some());
                let is_awaited = !is_restart || row.get::<Option<String>>("agent")?.is_some() && !is_in_command;
                let (label, id): (String, RunId) = (row.get("label")?, row.get("id")?);
                Ok(is_awaited.then(|| format!("{label} ({id})")))
            })?;
            if !is_restart {
                names.extend(tx.all("SELECT * FROM watches WHERE owner = $1 ORDER BY job", &[&gateway], |row| {
                    let awaited = watches::read(row)?.filter(|watch| watch.runs_during_drain());
                    Ok(awaited.map(|watch| format!("{} (its on_exit command)", watch.job)))
                })?);
            }
            Ok(names.into_iter().flatten().collect())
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

pub fn run_to_resolve(tx: &Tx, name: &str) -> Result<RunId> {
    let lost = "SELECT id FROM runs WHERE job || '' = $1 AND status = 'lost' AND resolution IS NULL ORDER BY seq";
    match tx.column::<String>(lost, &[&name])?.as_slice() {
        [] if name.parse::<RunId>().is_ok() => find_run(tx, name),
        // The search for any run gives the error for a name that is not a job's.
        [] => find_run(tx, name).and(Err(Problem::conflict(format!("job {name:?} has no unresolved lost run")).into())),
        [only] => find_run(tx, only),
        several => {
            let cause = format!("job {name:?} has {} lost runs: {}", several.len(), several.join(", "));
            Err(Problem::conflict(cause).hint("Name one of them.").into())
        }
    }
}

/// Returns the first run that one of `queries` finds for the job `name`, or else the run that the name usually means.
fn find_run_preferring(tx: &Tx, name: &str, queries: &[&'static str]) -> Result<RunId> {
    let preferred = queries.iter().find_map(|query| tx.scalar(query, &[&name]).transpose());
    preferred.unwrap_or_else(|| find_run(tx, name))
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
        return Err(problem.hint(format!("`tend why {name}` says what it waits for.")).into());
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
