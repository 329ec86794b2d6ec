//! Stores the restart record that a gateway leaves for its next boot.

use super::{gateways, settings::Setting};
use crate::{
    bus::Change,
    calendar::Timestamp,
    domain::{
        base::problem::Problem,
        gateway::restart::{MIN_RESTART_INTERVAL, RestartRecord},
    },
    store::{
        Result,
        db::{stored_types::RestartRecords, tx::Tx},
    },
};

/// Saves a restart record for an agent and asks this gateway to restart. Refuses if a restart is already pending, or if
/// the last one was too recent.
pub fn request_for_agent(tx: &Tx, record: &RestartRecord) -> Result<()> {
    if replace_record(tx, gateways::own_name(tx)?, Some(record))?.is_some() {
        return Err(Problem::conflict("a restart is under way already").into());
    }
    if Setting::RestartedAt.get::<Timestamp>(tx)?.is_some_and(|last| (tx.now - last).abs() < MIN_RESTART_INTERVAL) {
        return Err(Problem::conflict(format!("the last restart was less than {MIN_RESTART_INTERVAL} ago")).into());
    }
    tx.publish(Change::Restart);
    Ok(())
}

/// Sets the gateway's restart record, or removes it if `new` is `None`. Returns the previous record.
pub fn replace_record(tx: &Tx, gateway: Option<String>, new: Option<&RestartRecord>) -> Result<Option<RestartRecord>> {
    let mut all: RestartRecords = Setting::Sentinels.get(tx)?.unwrap_or_default();
    let name = gateway.unwrap_or_default();
    let old = all.remove(&name);
    if old.is_some() || new.is_some() {
        all.extend(new.map(|new| (name, new.clone())));
        Setting::Sentinels.set(tx, &all)?;
    }
    Ok(old)
}
