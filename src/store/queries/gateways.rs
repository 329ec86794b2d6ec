//! Reads the state of the gateways: peers, the active config, safe mode, the pause and orphaned children.

use crate::{
    domain::{
        gateway::{cluster::Cluster, pause::Pause},
        run::journal::ChildIdentity,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{boots, pause, pins},
    },
};

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.read(cluster_with_awaited).await
    }

    /// Returns whether this gateway may take only pinned work. See `ClaimScope::pinned_only`.
    pub async fn is_pinned_only(&self) -> Result<bool> {
        Ok(self.is_shared() && self.read(pins::claim_scope).await?.pinned_only)
    }

    pub async fn is_safe_mode(&self) -> Result<bool> {
        self.read(boots::is_safe_mode).await
    }

    /// Returns the orphans recorded for this gateway instance: the run or watch ids that mark their environments, and
    /// the identities of those processes that were recorded.
    pub async fn list_orphans(&self, instance_key: String) -> Result<(Vec<String>, Vec<ChildIdentity>)> {
        self.read(move |tx: &Tx| {
            let orphans = "SELECT mark, child FROM leftovers WHERE seat = $1";
            let orphans = tx.all(orphans, &[&instance_key], |row| {
                Ok((row.get::<String>("mark")?, row.json::<ChildIdentity>("child").ok()))
            })?;
            let (marks, children): (_, Vec<_>) = orphans.into_iter().unzip();
            Ok((marks, children.into_iter().flatten().collect()))
        })
        .await
    }

    pub async fn active_pause(&self) -> Result<Option<Pause>> {
        self.read(pause::active).await
    }
}

/// Returns the state of the cluster, including the missing gateways that pinned work is waiting for.
pub fn cluster_with_awaited(tx: &Tx) -> Result<Cluster> {
    Ok(Cluster { awaited_gateways: awaited_gateways(tx)?, ..pins::cluster(tx)? })
}

/// Returns the names of the gateways that are not live although a queued run, a due job or a watch is pinned to them.
fn awaited_gateways(tx: &Tx) -> Result<Vec<String>> {
    let awaited = "SELECT pin FROM (
                       SELECT pin FROM pinned_runs WHERE status = 'queued'
                       UNION SELECT pin FROM jobs WHERE next_at <= $1 AND removed_at IS NULL
                       UNION SELECT pin FROM jobs WHERE fed_by IN ('stream', 'on_exit', 'gmail') AND disabled IS NULL
                                                    AND removed_at IS NULL) AS wanted
                   WHERE pin IS NOT NULL AND pin NOT IN (SELECT name FROM live_gateways) ORDER BY pin";
    if tx.driver.is_shared() { tx.column(awaited, &[&tx.now]) } else { Ok(Vec::new()) }
}
