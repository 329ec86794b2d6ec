//! Leaving the note of a restart, and taking it at the next boot.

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

/// By the gateway's name, which with SQLite is empty.
pub(super) type Sentinels = BTreeMap<String, Sentinel>;

impl Store {
    /// For the boot of `gateway`, which is the name that the config now gives this one.
    pub async fn leave_sentinel(&self, gateway: String, sentinel: Sentinel) -> Result<()> {
        let gateway = self.is_shared().then_some(gateway);
        self.write("leave_sentinel", move |tx: &Tx| replace(tx, gateway.clone(), Some(&sentinel)).map(drop)).await
    }

    /// Removing the sentinel, reporting and admitting its continuation are one commit, and so happen exactly once.
    pub async fn take_sentinel(
        &self,
        report: impl Fn(&Sentinel, Moment) -> String + Send + Sync + 'static,
    ) -> Result<()> {
        self.write("take_sentinel", move |tx: &Tx| {
            let gateway = agreement::own_name(tx)?;
            let Some(sentinel) = replace(tx, gateway.clone(), None)? else { return Ok(()) };
            Setting::RestartedAt.set(tx, &tx.now)?;
            let message = Effect::Send(NewMessage::new(sentinel.route.clone(), report(&sentinel, tx.now)));
            let continuation =
                sentinel.continuation.map(|plan| Effect::Admit(NewRun::new(Origin::Restart, Plan { gateway, ..plan })));
            effects::apply(tx, [&message].into_iter().chain(&continuation))
        })
        .await
    }
}

pub(super) fn leave_for_an_agent(tx: &Tx, sentinel: &Sentinel) -> Result<()> {
    if replace(tx, agreement::own_name(tx)?, Some(sentinel))?.is_some() {
        return Err(Problem::conflict("a restart is under way already").into());
    }
    if Setting::RestartedAt.get::<Moment>(tx)?.is_some_and(|last| (tx.now - last).abs() < LEAST_APART) {
        return Err(Problem::conflict(format!("the last restart was less than {LEAST_APART} ago")).into());
    }
    tx.announce(Change::Restart);
    Ok(())
}

/// Returns the one that the gateway had.
fn replace(tx: &Tx, gateway: Option<String>, new: Option<&Sentinel>) -> Result<Option<Sentinel>> {
    let (mut all, name): (Sentinels, _) =
        (Setting::Sentinels.get(tx)?.unwrap_or_default(), gateway.unwrap_or_default());
    let old = all.remove(&name);
    if old.is_some() || new.is_some() {
        all.extend(new.map(|new| (name, new.clone())));
        Setting::Sentinels.set(tx, &all)?;
    }
    Ok(old)
}
