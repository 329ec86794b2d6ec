//! Counts the boots that follow a crash. Each gateway has its own count, and its own safe mode.

use std::collections::BTreeMap;

use super::{gateways, outbox, settings::Setting};
use crate::{
    calendar::Timestamp,
    domain::gateway::crash_loop::{BootHistory, CrashLoop},
    store::{Result, db::tx::Tx},
};

/// Records a boot that follows a crash. If that puts the gateway in safe mode, the owner is notified.
pub fn record_unclean_boot(tx: &Tx, gateway: Option<&String>, crash_loop: CrashLoop) -> Result<()> {
    let mut histories = boot_histories(tx)?;
    let alert = histories
        .entry(gateway.cloned().unwrap_or_default())
        .or_default()
        .record_unclean_boot(gateway, crash_loop, tx.now);
    Setting::Boots.set(tx, &histories)?;
    let Some(alert) = alert else { return Ok(()) };
    // Earlier `channels start` commands are cleared, because only one given in safe mode may override it.
    tx.execute("UPDATE channels SET switch = NULL WHERE switch = 'start'", &[])?;
    outbox::notify(tx, &alert)
}

pub fn safe_mode_since(tx: &Tx) -> Result<Option<Timestamp>> {
    Ok(boot_histories(tx)?.get(&gateways::own_name(tx)?.unwrap_or_default()).and_then(|boots| boots.safe_mode_since))
}

pub fn is_safe_mode(tx: &Tx) -> Result<bool> {
    Ok(safe_mode_since(tx)?.is_some())
}

/// Ends safe mode on every gateway.
pub fn end_safe_mode(tx: &Tx) -> Result<()> {
    let mut histories = boot_histories(tx)?;
    histories.retain(|_, boots| boots.safe_mode_since.is_none());
    Setting::Boots.set(tx, &histories).map(drop)
}

/// Returns the boot history of each gateway by its name. With SQLite the name is empty.
fn boot_histories(tx: &Tx) -> Result<BTreeMap<String, BootHistory>> {
    Setting::Boots.get(tx).map(Option::unwrap_or_default)
}
