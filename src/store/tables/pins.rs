//! Which config is active among several gateways, and which work this gateway may therefore claim.

use super::{gateways, settings::Setting};
use crate::{
    domain::gateway::cluster::{Cluster, Reigns},
    store::{Result, db::tx::Tx},
};

/// Describes which work a gateway may claim.
#[derive(Default)]
pub struct Remit {
    /// The name by which work is pinned to this gateway. With SQLite there is no name, and pins are ignored.
    pub name: Option<String>,
    /// Whether this gateway takes only the work that is pinned to it. That is the case when its config differs from the
    /// active one and another gateway still uses the active one.
    pub stands_back: bool,
}

pub fn cluster(tx: &Tx) -> Result<Cluster> {
    Ok(Cluster {
        gateways: gateways::peers(tx)?,
        config_in_force: reigns(tx)?.in_force().cloned(),
        ..Cluster::default()
    })
}

pub fn reigns(tx: &Tx) -> Result<Reigns> {
    Ok(Setting::Config.get(tx)?.filter(|_| tx.driver.is_shared()).unwrap_or_default())
}

pub fn remit(tx: &Tx) -> Result<Remit> {
    let cluster = if tx.driver.is_shared() { cluster(tx)? } else { Cluster::default() };
    let own = cluster.gateways.iter().find(|peer| peer.id == tx.gateway);
    let scope = own
        .map(|own| Remit { name: Some(own.name.clone()), stands_back: cluster.is_held_against(own.config.as_ref()) });
    Ok(scope.unwrap_or_default())
}
