//! The note that a gateway leaves for its next boot when it restarts.

use super::{gateways, settings::Setting};
use crate::{
    bus::Change,
    calendar::Moment,
    domain::{
        base::problem::Problem,
        gateway::restart::{LEAST_APART, Sentinel},
    },
    store::{
        Result,
        db::{stored_types::Sentinels, tx::Tx},
    },
};

/// Saves a restart record for an agent and asks this gateway to restart. Refuses if a restart is already pending, or if
/// the last one was too recent.
pub fn leave_for_an_agent(tx: &Tx, record: &Sentinel) -> Result<()> {
    if replace(tx, gateways::own_name(tx)?, Some(record))?.is_some() {
        return Err(Problem::conflict("a restart is under way already").into());
    }
    if Setting::RestartedAt.get::<Moment>(tx)?.is_some_and(|last| (tx.now - last).abs() < LEAST_APART) {
        return Err(Problem::conflict(format!("the last restart was less than {LEAST_APART} ago")).into());
    }
    tx.announce(Change::Restart);
    Ok(())
}

/// Sets the gateway's restart record, or removes it if `new` is `None`. Returns the previous record.
pub fn replace(tx: &Tx, gateway: Option<String>, new: Option<&Sentinel>) -> Result<Option<Sentinel>> {
    let mut all: Sentinels = Setting::Sentinels.get(tx)?.unwrap_or_default();
    let name = gateway.unwrap_or_default();
    let old = all.remove(&name);
    if old.is_some() || new.is_some() {
        all.extend(new.map(|new| (name, new.clone())));
        Setting::Sentinels.set(tx, &all)?;
    }
    Ok(old)
}
