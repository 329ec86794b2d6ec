//! Reads which config is active among several gateways, and which work this gateway may therefore claim.

use super::{gateways, settings::Setting};
use crate::{
    domain::gateway::cluster::{Cluster, ConfigHistory},
    store::{Result, db::tx::Tx},
};

/// Describes which work a gateway may claim.
#[derive(Default)]
pub struct ClaimScope {
    /// The name by which work is pinned to this gateway. With SQLite there is no name, and pins are ignored.
    pub gateway_name: Option<String>,
    /// Whether this gateway takes only the work that is pinned to it. That is the case when its config differs from the
    /// active one and another gateway still uses the active one.
    pub pinned_only: bool,
}

pub fn cluster(tx: &Tx) -> Result<Cluster> {
    Ok(Cluster {
        gateways: gateways::peers(tx)?,
        config_in_force: config_history(tx)?.active().cloned(),
        ..Cluster::default()
    })
}

pub fn config_history(tx: &Tx) -> Result<ConfigHistory> {
    Ok(Setting::Config.get(tx)?.filter(|_| tx.driver.is_shared()).unwrap_or_default())
}

pub fn claim_scope(tx: &Tx) -> Result<ClaimScope> {
    let cluster = if tx.driver.is_shared() { cluster(tx)? } else { Cluster::default() };
    let own = cluster.gateways.iter().find(|peer| peer.id == tx.gateway);
    let scope = own.map(|own| ClaimScope {
        gateway_name: Some(own.name.clone()),
        pinned_only: cluster.uses_other_config_than(own.config.as_ref()),
    });
    Ok(scope.unwrap_or_default())
}
