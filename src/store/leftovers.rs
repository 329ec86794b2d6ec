//! Records the child processes that a dead gateway may have left running. Its successor may be on another host, so the
//! dead gateway kills these orphans itself when it next boots.

use super::{Result, Store, tx::Tx};
use crate::domain::{id::GatewayId, journal::Child};

impl Store {
    /// Returns the orphans recorded for this gateway instance: the run or watch ids that mark their environments, and
    /// the identities of those processes that were recorded.
    pub async fn leftovers(&self, instance_key: String) -> Result<(Vec<String>, Vec<Child>)> {
        self.read(move |tx: &Tx| {
            let orphans = "SELECT mark, child FROM leftovers WHERE seat = $1";
            let orphans = tx.all(orphans, &[&instance_key], |row| {
                Ok((row.get::<String>("mark")?, row.json::<Child>("child").ok()))
            })?;
            let (marks, children): (_, Vec<_>) = orphans.into_iter().unzip();
            Ok((marks, children.into_iter().flatten().collect()))
        })
        .await
    }

    pub async fn forget_leftovers(&self, instance_key: String) -> Result<()> {
        self.write("forget_leftovers", move |tx: &Tx| {
            tx.execute("DELETE FROM leftovers WHERE seat = $1", &[&instance_key]).map(drop)
        })
        .await
    }
}

/// Records the child processes of the dead gateway's watches and open attempts as possible orphans.
pub(super) fn note(tx: &Tx, dead: &GatewayId) -> Result<()> {
    tx.execute(
        "INSERT INTO leftovers (seat, mark, child, at)
         SELECT seat, mark, child, $2 FROM gateways CROSS JOIN (
             SELECT id AS mark, child FROM watches WHERE owner = $1
             UNION ALL SELECT attempts.run, child FROM attempts
                       LEFT JOIN steps ON steps.run = attempts.run AND steps.ended_at IS NULL
                       WHERE owner = $1 AND attempts.ended_at IS NULL) AS running
         WHERE id = $1",
        &[dead, &tx.now],
    )
    .map(drop)
}
