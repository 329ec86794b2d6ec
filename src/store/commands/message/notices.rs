//! Sends notices, and releases those that were held back during a fault's silence.

use crate::{
    calendar::Timestamp,
    domain::{
        base::id::RunId,
        message::notice::{FaultKey, Notice},
        run::turn::progress::{MIN_PROGRESS_GAP, Narration},
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{attempts, faults, outbox},
    },
};

impl Store {
    pub async fn send_notice(&self, notice: Notice) -> Result<()> {
        self.write("send_notice", move |tx: &Tx| outbox::notify(tx, &notice)).await
    }

    /// Queues the text of one of a chat turn's replies, unless that has been done or the turn has just sent something.
    pub async fn send_progress(&self, run: RunId, attempt: i64, narration: Narration) -> Result<()> {
        self.write("send_progress", move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            let is_due = tx.execute(
                "UPDATE runs SET narrated_step = $2 WHERE id = $1 AND narrated_step < $2
                   AND NOT EXISTS (SELECT 1 FROM messages WHERE run = $1 AND created_at > $3)",
                &[&run, &narration.step, &(tx.now - MIN_PROGRESS_GAP)],
            )?;
            if is_due { outbox::never_divert(tx, &outbox::queue(tx, &narration.message)?) } else { Ok(()) }
        })
        .await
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
