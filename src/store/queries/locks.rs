//! Finds the run for which another run's lock is taken or reserved.

use crate::{
    domain::base::id::RunId,
    store::{
        Result, Store,
        db::tx::{Row, Tx},
        tables::{gateways, pause},
    },
};

/// The run that keeps a queued run from taking its lock.
pub struct LockWait {
    pub lock: String,
    pub run: RunId,
    pub job: String,
    /// Whether that run holds the lock. If not, the lock is free and that run is first in line for it.
    pub is_held: bool,
}

impl Store {
    /// Returns `None` if the run needs no lock, or if it is the next to get it. The order is that of the claims.
    pub async fn lock_wait_of(&self, id: RunId) -> Result<Option<LockWait>> {
        self.read(move |tx: &Tx| {
            let Some(lock) = tx.scalar::<String>("SELECT lock_name FROM runs WHERE id = $1", &[&id])? else {
                return Ok(None);
            };
            let read = |row: &Row, is_held| {
                Ok(LockWait { lock: lock.clone(), run: row.get("id")?, job: row.get("job")?, is_held })
            };
            let holder = "SELECT id, job FROM lock_holders WHERE lock_name = $1";
            if let Some(holder) = tx.first(holder, &[&lock], |row| read(row, true))? {
                return Ok(Some(holder));
            }
            let pause = pause::active(tx)?;
            let [holds_all, holds_turns] =
                [false, true].map(|is_turn| pause.as_ref().is_some_and(|pause| pause.applies_to(is_turn)));
            let first = tx.first(
                "SELECT id, job FROM lock_queue WHERE lock_name = $1 AND queued_from <= $2
                   AND (attended OR NOT ($3 OR $4 AND agent IS NOT NULL))
                   AND (coalesce(pin = $5, TRUE) OR pin IN (SELECT name FROM live_gateways WHERE state = 'ready'))
                 ORDER BY is_new, is_backfill, due_at, seq LIMIT 1",
                &[&lock, &tx.now, &holds_all, &holds_turns, &gateways::own_name(tx)?],
                |row| read(row, false),
            )?;
            Ok(first.filter(|first| first.run != id))
        })
        .await
    }
}
