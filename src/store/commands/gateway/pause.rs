//! Pauses and resumes unattended work.

use crate::{
    bus::{Change, Worker},
    calendar::{TimeDelta, Timestamp},
    domain::{
        gateway::pause::Pause,
        run::{Rank, end::Reason},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{boots, pause, settings::Setting},
    },
};

impl Store {
    /// Starts a pause, which replaces any earlier one. The queued runs of recurring slots that it covers are skipped.
    pub async fn pause(&self, models_only: bool, duration: Option<TimeDelta>) -> Result<()> {
        self.write("pause", move |tx: &Tx| begin(tx, models_only, duration)).await
    }

    /// Ends both a pause and safe mode.
    pub async fn resume(&self) -> Result<()> {
        self.write("resume", end).await
    }

    /// Lifts the pause if it has expired. Returns when the active pause ends, if there is one and it has an end.
    pub async fn lift_expired_pause(&self) -> Result<Option<Timestamp>> {
        self.write("watch_pause", |tx: &Tx| Ok(pause::active_after_lifting_expired(tx)?.and_then(|pause| pause.until)))
            .await
    }
}

pub fn begin(tx: &Tx, models_only: bool, duration: Option<TimeDelta>) -> Result<()> {
    pause::lift(tx, tx.now)?;
    Setting::Pause.set(tx, &Pause::new(models_only, duration, tx.now))?;
    let queued = tx.column(
        "SELECT id FROM runs WHERE status = 'queued' AND attempt = 0 AND origin IN ('schedule', 'heartbeat')
                   AND NOT once AND rank < $1 AND (NOT $2 OR agent IS NOT NULL)",
        &[&Rank::Backlog, &models_only],
    )?;
    tx.wake(Worker::Sweeper);
    tx.publish(Change::Gateway);
    queued.iter().try_for_each(|id| cascade::displace_run(tx, id, Reason::Paused))
}

pub fn end(tx: &Tx) -> Result<()> {
    boots::end_safe_mode(tx)?;
    tx.publish(Change::Gateway);
    pause::lift(tx, tx.now)
}
