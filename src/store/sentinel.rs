//! Saves the record of a requested restart, and consumes it at the next boot.

use std::collections::BTreeMap;

use super::{Result, Store, agreement, effects, settings::Setting, tx::Tx};
use crate::{
    bus::Change,
    calendar::Moment,
    domain::{
        effect::Effect,
        message::NewMessage,
        plan::Plan,
        problem::Problem,
        restart::{LEAST_APART, Sentinel},
        run::{NewRun, Origin},
    },
};

/// The pending restart records, keyed by gateway name. With SQLite the name is empty.
pub(super) type Sentinels = BTreeMap<String, Sentinel>;

impl Store {
    /// Saves a restart record for the next boot of `gateway`. That is the name which the current config gives this
    /// gateway.
    pub async fn leave_sentinel(&self, gateway: String, record: Sentinel) -> Result<()> {
        let gateway = self.is_shared().then_some(gateway);
        self.write("leave_sentinel", move |tx: &Tx| replace(tx, gateway.clone(), Some(&record)).map(drop)).await
    }

    /// Consumes this gateway's restart record, if it has one: deletes the record, queues the text that `report` returns
    /// and admits the continuation. All three share one commit, so they happen exactly once.
    pub async fn take_sentinel(
        &self,
        report: impl Fn(&Sentinel, Moment) -> String + Send + Sync + 'static,
    ) -> Result<()> {
        self.write("take_sentinel", move |tx: &Tx| {
            let gateway = agreement::own_name(tx)?;
            let Some(record) = replace(tx, gateway.clone(), None)? else { return Ok(()) };
            Setting::RestartedAt.set(tx, &tx.now)?;
            let message = Effect::Send(NewMessage::new(record.route.clone(), report(&record, tx.now)));
            let continuation =
                record.continuation.map(|plan| Effect::Admit(NewRun::new(Origin::Restart, Plan { gateway, ..plan })));
            effects::apply(tx, [&message].into_iter().chain(&continuation))
        })
        .await
    }
}

/// Saves a restart record for an agent and asks this gateway to restart. Refuses if a restart is already pending, or if
/// the last one was too recent.
pub(super) fn leave_for_an_agent(tx: &Tx, record: &Sentinel) -> Result<()> {
    if replace(tx, agreement::own_name(tx)?, Some(record))?.is_some() {
        return Err(Problem::conflict("a restart is under way already").into());
    }
    if Setting::RestartedAt.get::<Moment>(tx)?.is_some_and(|last| (tx.now - last).abs() < LEAST_APART) {
        return Err(Problem::conflict(format!("the last restart was less than {LEAST_APART} ago")).into());
    }
    tx.announce(Change::Restart);
    Ok(())
}

/// Sets the gateway's restart record, or removes it if `new` is `None`. Returns the previous record.
fn replace(tx: &Tx, gateway: Option<String>, new: Option<&Sentinel>) -> Result<Option<Sentinel>> {
    let mut all: Sentinels = Setting::Sentinels.get(tx)?.unwrap_or_default();
    let name = gateway.unwrap_or_default();
    let old = all.remove(&name);
    if old.is_some() || new.is_some() {
        all.extend(new.map(|new| (name, new.clone())));
        Setting::Sentinels.set(tx, &all)?;
    }
    Ok(old)
}
