//! Decides which config is active when several gateways share a database.

use crate::{
    bus::Change,
    config::Config,
    store::{
        Result,
        db::tx::Tx,
        tables::{pins, settings::Setting, subtasks},
    },
};

/// Says what caused a config to be applied.
#[derive(Clone, Copy, PartialEq)]
pub enum ApplyMode {
    /// A person asked for it, with a reload or with `doctor --fix`.
    Requested,
    /// The gateway applies it on its own, for example at boot.
    Automatic,
}

/// Tries to make `config` the active config. Returns whether it is active, in which case the caller must reconcile the
/// stored jobs with it. A new config is activated only once no other ready gateway uses the old one, and an earlier
/// config is activated again only if a person asks for that.
pub fn activate_config(tx: &Tx, config: &Config, mode: ApplyMode) -> Result<bool> {
    let Some(digest) = config.digest.as_ref().filter(|_| tx.driver.is_shared()) else {
        return Ok(!tx.driver.is_shared());
    };
    let mut others = pins::cluster(tx)?;
    let mut history = pins::config_history(tx)?;
    others.gateways.retain(|peer| peer.id != tx.gateway);
    let is_refused = match mode {
        ApplyMode::Requested => others.uses_other_config_than(Some(digest)),
        // While a peer uses the active config, this gateway leaves the jobs alone even if its own config is the same,
        // because its config folder may differ.
        ApplyMode::Automatic => others.is_active_config_in_use() || history.is_stale(digest, config.saved_at),
    };
    if !is_refused && history.active() != Some(digest) {
        history.activate(digest, tx.now);
        Setting::Config.set(tx, &history)?;
        tx.publish(Change::Gateway);
        tx.execute("DELETE FROM pins", &[])?;
        for (name, agent) in config.catalog.agents.iter().filter(|(_, agent)| agent.gateway.is_some()) {
            tx.execute("INSERT INTO pins (agent, gateway) VALUES ($1, $2)", &[name, &agent.gateway])?;
        }
        subtasks::refresh_subagent_pins(tx)?;
    }
    Ok(!is_refused)
}

/// Returns whether a reload happened between the reading of `config` and this transaction.
pub fn is_config_outdated(tx: &Tx, config: &Config) -> Result<bool> {
    let other = "SELECT 1 FROM gateways WHERE id = $1 AND config <> $2";
    Ok(tx.scalar::<i64>(other, &[&tx.gateway, &config.digest])?.is_some())
}

/// Records which config this gateway uses. Call this last in a transaction, because it locks the gateway's row, and the
/// lease cannot be renewed while that row is locked.
pub fn record_own_config(tx: &Tx, config: &Config) -> Result<()> {
    let update = "UPDATE gateways SET config = $2 WHERE id = $1 AND coalesce(config, '') <> $2";
    if tx.driver.is_shared() && tx.execute(update, &[&tx.gateway, &config.digest.as_deref().unwrap_or("none")])? {
        tx.publish(Change::Gateway);
    }
    Ok(())
}
