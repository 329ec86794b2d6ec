//! Sends the daily reminder of the troubles that need a person's attention, and reports a rejected config file.

use std::sync::Arc;

use crate::{
    bus::Worker,
    calendar::Timestamp,
    config::Config,
    domain::{job::alerts, message::notice::FaultKey, trouble::reminder},
    store::{
        Result, Store,
        db::tx::Tx,
        queries::{overview, troubles},
        tables::{faults, gateways, outbox, settings::Setting},
    },
};

impl Store {
    /// Sends the daily reminder if it is due, and returns when the next one is due.
    pub async fn send_reminder_if_due(&self, config: Arc<Config>) -> Result<Timestamp> {
        let faults = self.faults();
        self.write("remind", move |tx: &Tx| {
            match Setting::RemindAt.get::<Timestamp>(tx)? {
                // A due time more than one interval ahead means that the clock was stepped back, so it counts as due.
                Some(at) if tx.now < at && at - tx.now <= reminder::REMINDER_INTERVAL => return Ok(at),
                Some(_) => {
                    let facts = troubles::gather_facts(tx, &overview::read_overview(tx)?, Some(&config), &faults)?;
                    reminder::notices(&facts, tx.now).iter().try_for_each(|notice| outbox::notify(tx, notice))?;
                }
                None => {}
            }
            let next_at = tx.now + reminder::REMINDER_INTERVAL;
            Setting::RemindAt.set(tx, &next_at).map(|_| next_at)
        })
        .await
    }

    /// Notifies the owner that this gateway's config file was rejected or, if `error` is `None`, that it is valid
    /// again.
    pub async fn report_config_error(&self, error: Option<String>) -> Result<()> {
        self.write("note_config_error", move |tx: &Tx| report_config_error(tx, error.as_deref())).await
    }
}

pub fn report_config_error(tx: &Tx, error: Option<&str>) -> Result<()> {
    let key = FaultKey::Config(gateways::own_name(tx)?.unwrap_or_default());
    match error {
        Some(error) => outbox::report_lasting_fault(tx, &key, error, &alerts::config_refused(error)),
        // The fault is forgotten, so that the next error is reported however soon it follows. Only a person saves the
        // file, so the notices cannot become a flood.
        None => outbox::report_recovery(tx, &key, &alerts::config_recovered()).and_then(|()| faults::delete(tx, &key)),
    }
}

/// Makes the daily reminder due immediately.
pub fn remind_now(tx: &Tx) -> Result<()> {
    tx.wake(Worker::Sweeper);
    Setting::RemindAt.set(tx, &tx.now).map(drop)
}
