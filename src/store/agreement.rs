//! Decides which config is active when several gateways share a database, and which work each gateway may take.

use super::{Result, Store, delegation, gateways, settings::Setting, tx::Tx};
use crate::{
    bus::Change,
    config::Config,
    domain::{
        cluster::{Cluster, Reigns},
        id::RunId,
    },
};

/// Says what caused a config to be applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A person asked for it, with a reload or with `doctor --fix`.
    Asked,
    /// The gateway applies it on its own, for example at boot.
    Unasked,
}

/// Describes which work a gateway may claim.
#[derive(Default)]
pub struct Remit {
    /// The name by which work is pinned to this gateway. With SQLite there is no name, and pins are ignored.
    pub name: Option<String>,
    /// Whether this gateway takes only the work that is pinned to it. That is the case when its config differs from the
    /// active one and another gateway still uses the active one.
    pub stands_back: bool,
}

impl Store {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.read(cluster_with_awaited).await
    }

    /// Returns whether this gateway may take only pinned work. See `ClaimScope::pinned_only`.
    pub async fn stands_back(&self) -> Result<bool> {
        Ok(self.is_shared() && self.read(remit).await?.stands_back)
    }

    /// Returns the name of the gateway that the run is pinned to, if any.
    pub async fn pin_of(&self, run: RunId) -> Result<Option<String>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT pin FROM pinned_runs WHERE id = $1", &[&run])).await
    }
}

/// Returns the state of the cluster, including the missing gateways that pinned work is waiting for.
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

/// Returns the names of the gateways that are not live although a queued run, a due job or a watch is pinned to them.
fn awaited(tx: &Tx) -> Result<Vec<String>> {
    let awaited = "SELECT pin FROM (
                       SELECT pin FROM pinned_runs WHERE status = 'queued'
                       UNION SELECT pin FROM jobs WHERE next_at <= $1 AND removed_at IS NULL
                       UNION SELECT pin FROM jobs WHERE fed_by IN ('stream', 'on_exit', 'gmail') AND disabled IS NULL
                                                    AND removed_at IS NULL) AS wanted
                   WHERE pin IS NOT NULL AND pin NOT IN (SELECT name FROM live_gateways) ORDER BY pin";
    if tx.driver.is_shared() { tx.column(awaited, &[&tx.now]) } else { Ok(Vec::new()) }
}

/// Returns this gateway's name, or `None` with SQLite.
pub(super) fn own_name(tx: &Tx) -> Result<Option<String>> {
    if tx.driver.is_shared() { tx.scalar("SELECT name FROM gateways WHERE id = $1", &[&tx.gateway]) } else { Ok(None) }
}

pub(super) fn remit(tx: &Tx) -> Result<Remit> {
    let cluster = if tx.driver.is_shared() { cluster(tx)? } else { Cluster::default() };
    let own = cluster.gateways.iter().find(|peer| peer.id == tx.gateway);
    let scope = own
        .map(|own| Remit { name: Some(own.name.clone()), stands_back: cluster.is_held_against(own.config.as_ref()) });
    Ok(scope.unwrap_or_default())
}

/// Tries to make `config` the active config. Returns whether it is active, in which case the caller must reconcile the
/// stored jobs with it. A new config is activated only once no other ready gateway uses the old one, and an earlier
/// config is activated again only if a person asks for that.
pub(super) fn put_in_force(tx: &Tx, config: &Config, mode: Occasion) -> Result<bool> {
    let Some(digest) = config.digest.as_ref().filter(|_| tx.driver.is_shared()) else {
        return Ok(!tx.driver.is_shared());
    };
    let mut others = cluster(tx)?;
    let mut history = reigns(tx)?;
    others.gateways.retain(|peer| peer.id != tx.gateway);
    let is_refused = match mode {
        Occasion::Asked => others.is_held_against(Some(digest)),
        // While a peer uses the active config, this gateway leaves the jobs alone even if its own config is the same,
        // because its config folder may differ.
        Occasion::Unasked => others.is_held() || history.is_stale(digest, config.saved_at),
    };
    if !is_refused && history.in_force() != Some(digest) {
        history.begin(digest, tx.now);
        Setting::Config.set(tx, &history)?;
        tx.announce(Change::Gateway);
        tx.execute("DELETE FROM pins", &[])?;
        for (name, agent) in config.catalogue.agents.iter().filter(|(_, agent)| agent.gateway.is_some()) {
            tx.execute("INSERT INTO pins (agent, gateway) VALUES ($1, $2)", &[name, &agent.gateway])?;
        }
        delegation::follow_pins(tx)?;
    }
    Ok(!is_refused)
}

/// Returns whether a reload happened between the reading of `config` and this transaction.
pub(super) fn is_outdated(tx: &Tx, config: &Config) -> Result<bool> {
    let other = "SELECT 1 FROM gateways WHERE id = $1 AND config <> $2";
    Ok(tx.scalar::<i64>(other, &[&tx.gateway, &config.digest])?.is_some())
}

/// Records which config this gateway uses. Call this last in a transaction, because it locks the gateway's row, and the
/// lease cannot be renewed while that row is locked.
pub(super) fn note_own(tx: &Tx, config: &Config) -> Result<()> {
    let note = "UPDATE gateways SET config = $2 WHERE id = $1 AND coalesce(config, '') <> $2";
    if tx.driver.is_shared() && tx.execute(note, &[&tx.gateway, &config.digest.as_deref().unwrap_or("none")])? {
        tx.announce(Change::Gateway);
    }
    Ok(())
}
