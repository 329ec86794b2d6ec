//! Whose config is in force among several gateways, and which work is for which of them.

use super::{Result, Store, delegation, gateways, settings::Setting, tx::Tx};
use crate::{
    bus::Change,
    config::Config,
    domain::{
        cluster::{Cluster, Reigns},
        id::RunId,
    },
};

/// Why a config is to be applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// By a reload, or by `doctor --fix`.
    Asked,
    Unasked,
}

/// Which work a gateway may take.
#[derive(Default)]
pub struct Remit {
    /// That by which work is pinned to it. With SQLite there is none, and pins do not count.
    pub name: Option<String>,
    /// Its config is not the one in force, which another gateway has. So it takes only what is pinned to it.
    pub stands_back: bool,
}

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.read(cluster_with_awaited).await
    }

    pub async fn stands_back(&self) -> Result<bool> {
        Ok(self.is_shared() && self.read(remit).await?.stands_back)
    }

    pub async fn pin_of(&self, run: RunId) -> Result<Option<String>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT pin FROM pinned_runs WHERE id = $1", &[&run])).await
    }
}

pub(super) fn cluster_with_awaited(tx: &Tx) -> Result<Cluster> {
    Ok(Cluster { awaited_gateways: awaited(tx)?, ..cluster(tx)? })
}

fn cluster(tx: &Tx) -> Result<Cluster> {
    Ok(Cluster {
        gateways: gateways::peers(tx)?,
        config_in_force: reigns(tx)?.in_force().cloned(),
        ..Cluster::default()
    })
}

fn reigns(tx: &Tx) -> Result<Reigns> {
    Ok(Setting::Config.get(tx)?.filter(|_| tx.driver.is_shared()).unwrap_or_default())
}

fn awaited(tx: &Tx) -> Result<Vec<String>> {
    let awaited = "SELECT pin FROM (
                       SELECT pin FROM pinned_runs WHERE status = 'queued'
                       UNION SELECT pin FROM jobs WHERE next_at <= $1 AND removed_at IS NULL
                       UNION SELECT pin FROM jobs WHERE fed_by IN ('stream', 'on_exit', 'gmail') AND disabled IS NULL
                                                    AND removed_at IS NULL) AS wanted
                   WHERE pin IS NOT NULL AND pin NOT IN (SELECT name FROM live_gateways) ORDER BY pin";
    if tx.driver.is_shared() { tx.column(awaited, &[&tx.now]) } else { Ok(Vec::new()) }
}

pub(super) fn own_name(tx: &Tx) -> Result<Option<String>> {
    if tx.driver.is_shared() { tx.scalar("SELECT name FROM gateways WHERE id = $1", &[&tx.gateway]) } else { Ok(None) }
}

pub(super) fn remit(tx: &Tx) -> Result<Remit> {
    let cluster = if tx.driver.is_shared() { cluster(tx)? } else { Cluster::default() };
    let own = cluster.gateways.iter().find(|peer| peer.id == tx.gateway);
    let remit = own
        .map(|own| Remit { name: Some(own.name.clone()), stands_back: cluster.is_held_against(own.config.as_ref()) });
    Ok(remit.unwrap_or_default())
}

/// Returns whether the config is now the one in force, and the stored jobs are to follow it. A new one takes effect
/// only once no gateway has the old, and an old one comes back only if a person wants that.
pub(super) fn put_in_force(tx: &Tx, config: &Config, occasion: Occasion) -> Result<bool> {
    let Some(digest) = config.digest.as_ref().filter(|_| tx.driver.is_shared()) else {
        return Ok(!tx.driver.is_shared());
    };
    let (mut others, mut reigns) = (cluster(tx)?, reigns(tx)?);
    others.gateways.retain(|peer| peer.id != tx.gateway);
    let is_refused = match occasion {
        Occasion::Asked => others.is_held_against(Some(digest)),
        // Even with the same config it leaves its peers' jobs alone, as its folder may be another.
        Occasion::Unasked => others.is_held() || reigns.is_stale(digest, config.saved_at),
    };
    if !is_refused && reigns.in_force() != Some(digest) {
        reigns.begin(digest, tx.now);
        Setting::Config.set(tx, &reigns)?;
        tx.announce(Change::Gateway);
        tx.execute("DELETE FROM pins", &[])?;
        for (name, agent) in config.catalogue.agents.iter().filter(|(_, agent)| agent.gateway.is_some()) {
            tx.execute("INSERT INTO pins (agent, gateway) VALUES ($1, $2)", &[name, &agent.gateway])?;
        }
        delegation::follow_pins(tx)?;
    }
    Ok(!is_refused)
}

/// Whether a reload has come between the reading of `config` and this transaction.
pub(super) fn is_outdated(tx: &Tx, config: &Config) -> Result<bool> {
    let other = "SELECT 1 FROM gateways WHERE id = $1 AND config <> $2";
    Ok(tx.scalar::<i64>(other, &[&tx.gateway, &config.digest])?.is_some())
}

/// Last in its transaction, as the lease cannot be renewed while the row is locked.
pub(super) fn note_own(tx: &Tx, config: &Config) -> Result<()> {
    let note = "UPDATE gateways SET config = $2 WHERE id = $1 AND coalesce(config, '') <> $2";
    if tx.driver.is_shared() && tx.execute(note, &[&tx.gateway, &config.digest.as_deref().unwrap_or("none")])? {
        tx.announce(Change::Gateway);
    }
    Ok(())
}
