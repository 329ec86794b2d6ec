//! Reads what blocks a queued run, which gateway a run is pinned to, and which runs are cancelled or abandoned.

use crate::{
    domain::base::id::RunId,
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{
            attempts::{self, AbandonedRun},
            gateways::RecoveryScope,
        },
    },
};

impl Store {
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

pub fn cancel_requests(tx: &Tx) -> Result<Vec<(RunId, i64)>> {
    let requested = "SELECT id, attempt FROM runs WHERE status = 'running' AND cancel_requested";
    tx.all(requested, &[], |row| Ok((row.get("id")?, row.get("attempt")?)))
}
