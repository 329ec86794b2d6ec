//! Records the child processes that a dead gateway may have left on its host.
//!
//! Its successor may run on another host, so the dead gateway's next boot is what ends them.

use crate::{
    domain::base::id::GatewayId,
    store::{Result, Store, db::tx::Tx},
};

impl Store {
    pub async fn delete_orphans(&self, instance_key: String) -> Result<()> {
        self.write("forget_leftovers", move |tx: &Tx| {
            tx.execute("DELETE FROM leftovers WHERE seat = $1", &[&instance_key]).map(drop)
        })
        .await
    }
}

/// Records the child processes of the dead gateway's watches and open attempts as possible orphans.
pub fn record_orphans(tx: &Tx, dead: &GatewayId) -> Result<()> {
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
