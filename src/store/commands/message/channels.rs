//! Switches a channel's listener on or off, and records its errors.

use crate::{
    bus::Worker,
    domain::{chat::ListenerSwitch, effect::Effect},
    store::{Result, Store, cascade, db::tx::Tx, tables::channels},
};

impl Store {
    pub async fn switch_channel(&self, name: String, switch: ListenerSwitch) -> Result<()> {
        self.write("switch_channel", move |tx: &Tx| {
            channels::ensure_row(tx, &name)?;
            tx.wake(Worker::Listeners);
            tx.fenced(
                "UPDATE channels SET switch = $2, starts = starts + 1, listen_error = NULL WHERE name = $1",
                &[&name, &switch],
            )
        })
        .await
    }

    /// Sets or clears the error of the channel's listener, and applies `effect`, which reports that to the owner.
    pub async fn record_listener_status(
        &self,
        name: String,
        error: Option<String>,
        effect: Option<Effect>,
    ) -> Result<()> {
        self.write("note_listener", move |tx: &Tx| {
            channels::ensure_row(tx, &name)?;
            let update = "UPDATE channels SET listen_error = $2 WHERE name = $1 AND coalesce(listen_error, '') <> coalesce($2, '')";
            tx.execute(update, &[&name, &error])?;
            cascade::apply_effects(tx, &effect)
        })
        .await
    }
}
