//! Sends notices, and releases those that were held back during a fault's silence.

use crate::{
    calendar::Timestamp,
    domain::message::notice::{FaultKey, Notice},
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{faults, outbox},
    },
};

impl Store {
    pub async fn send_notice(&self, notice: Notice) -> Result<()> {
        self.write("send_notice", move |tx: &Tx| outbox::notify(tx, &notice)).await
    }

    /// Reports a fault unless it is already marked as failing. This suits a lasting fault that every gateway observes.
    pub async fn report_fault_once(&self, key: FaultKey, notice: Notice) -> Result<()> {
        self.write("report_once", move |tx: &Tx| {
            if faults::is_failing(tx, &key)? { Ok(()) } else { outbox::report_fault(tx, &key, &notice) }
        })
        .await
    }

    /// Sends the held notices whose silence period is over. Returns when the next held notice is due.
    pub async fn release_held_notices(&self) -> Result<Option<Timestamp>> {
        self.write("release_notices", |tx: &Tx| {
            for key in tx.column::<String>("SELECT cause FROM faults WHERE release_at <= $1", &[&tx.now])? {
                outbox::change_fault(tx, &key, |fault| fault.release_held(tx.now))?;
            }
            tx.scalar("SELECT min(release_at) FROM faults WHERE release_at IS NOT NULL", &[])
        })
        .await
    }
}
