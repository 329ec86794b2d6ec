//! Saves a restart record before a restart, and reports on it at the next boot.

use crate::{
    calendar::Timestamp,
    domain::{
        effect::Effect,
        gateway::restart::RestartRecord,
        message::outbox::NewMessage,
        run::{NewRun, Origin, plan::Plan},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{gateways, restart, settings::Setting},
    },
};

impl Store {
    /// Saves a restart record for the next boot of `gateway`. That is the name which the current config gives this
    /// gateway.
    pub async fn save_restart_record(&self, gateway: String, record: RestartRecord) -> Result<()> {
        let gateway = self.is_shared().then_some(gateway);
        self.write("leave_sentinel", move |tx: &Tx| {
            restart::replace_record(tx, gateway.clone(), Some(&record)).map(drop)
        })
        .await
    }

    /// Consumes this gateway's restart record, if it has one: deletes the record, queues the text that `report` returns
    /// and admits the continuation. All three share one commit, so they happen exactly once.
    pub async fn consume_restart_record(
        &self,
        report: impl Fn(&RestartRecord, Timestamp) -> String + Send + Sync + 'static,
    ) -> Result<()> {
        self.write("take_sentinel", move |tx: &Tx| {
            let gateway = gateways::own_name(tx)?;
            let Some(record) = restart::replace_record(tx, gateway.clone(), None)? else { return Ok(()) };
            Setting::RestartedAt.set(tx, &tx.now)?;
            let message = Effect::Send(NewMessage::new(record.route.clone(), report(&record, tx.now)));
            let continuation =
                record.continuation.map(|plan| Effect::Admit(NewRun::new(Origin::Restart, Plan { gateway, ..plan })));
            cascade::apply_effects(tx, [&message].into_iter().chain(&continuation))
        })
        .await
    }
}
