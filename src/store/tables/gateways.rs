//! The rows of gateways: which are live, and whose work is due for recovery.

use crate::{
    domain::{base::id::GatewayId, gateway::peer::Peer},
    store::{
        Result,
        db::tx::{Row, Tx},
    },
};

/// Selects whose abandoned work a gateway recovers.
#[derive(Clone, Copy, PartialEq)]
pub enum RecoveryScope {
    /// The work of the dead gateways whose successor this gateway is.
    DeadPeers,
    /// Work whose owner is not a known gateway, and work that this gateway has let go of itself.
    Unowned,
    /// All work. This is only for a process that holds the lock on a state folder with a SQLite database.
    All,
}

/// Returns this gateway's name, or `None` with SQLite.
pub fn own_name(tx: &Tx) -> Result<Option<String>> {
    if tx.driver.is_shared() { tx.scalar("SELECT name FROM gateways WHERE id = $1", &[&tx.gateway]) } else { Ok(None) }
}

/// Returns the live gateways, ordered by name.
pub fn peers(tx: &Tx) -> Result<Vec<Peer>> {
    tx.all("SELECT * FROM live_gateways ORDER BY name", &[], read)
}

pub fn is_live(tx: &Tx, id: &GatewayId) -> Result<bool> {
    Ok(tx.scalar::<i64>("SELECT 1 FROM live_gateways WHERE id = $1", &[id])?.is_some())
}

/// Returns whether this gateway is draining and another one is ready to take new work.
pub fn is_draining_with_ready_peer(tx: &Tx) -> Result<bool> {
    let ready_peer = "SELECT 1 FROM live_gateways WHERE state = 'ready'
                    AND EXISTS (SELECT 1 FROM gateways WHERE id = $1 AND state = 'draining')";
    Ok(tx.driver.is_shared() && tx.scalar::<i64>(ready_peer, &[&tx.gateway])?.is_some())
}

/// Returns the gateways whose work is outside `scope`, and so must not be recovered.
pub fn excluded_owners(tx: &Tx, scope: RecoveryScope) -> Result<Vec<GatewayId>> {
    let successor = match scope {
        RecoveryScope::All => return Ok(Vec::new()),
        RecoveryScope::DeadPeers => Some(&tx.gateway),
        RecoveryScope::Unowned => None,
    };
    tx.column("SELECT id FROM gateways WHERE heir IS NULL OR heir <> coalesce($1, '')", &[&successor])
}

pub fn read(row: &Row) -> Result<Peer> {
    Ok(Peer {
        id: row.get("id")?,
        name: row.get("name")?,
        host: row.get("host")?,
        pid: row.get("pid")?,
        folder: row.get("folder")?,
        version: row.get("version")?,
        state: row.get("state")?,
        started_at: row.get("started_at")?,
        lease_until: row.get("lease_until")?,
        config: row.get("config")?,
    })
}
