//! Assigns to one gateway at a time the work that only one may do: listening to a channel, or watching a job's source.
//!
//! A gateway keeps an assignment until it releases it, or until its successor deletes its row.

use std::collections::BTreeSet;

use crate::{
    bus::Worker,
    store::{Result, Store, db::tx::Tx},
};

/// One worker's assignments, identified by the name of their channel or job.
pub struct Assignments {
    store: Store,
    worker: Worker,
    /// The assignments that this worker holds. It is `None` after a failed update, which may or may not have been
    /// stored.
    held: Option<BTreeSet<String>>,
}

impl Assignments {
    pub fn new(store: Store, worker: Worker) -> Self {
        Self { store, worker, held: Some(BTreeSet::new()) }
    }

    /// Acquires the assignments in `wanted` that are free and releases all that are not in it. Returns those now held.
    pub async fn hold(&mut self, wanted: BTreeSet<String>) -> Result<&BTreeSet<String>> {
        let worker = self.worker;
        let held = match self.held.take() {
            held if !self.store.is_shared() || held.as_ref() == Some(&wanted) => wanted,
            _ => self.store.write("hold_duties", move |tx: &Tx| hold(tx, worker, &wanted)).await?,
        };
        Ok(self.held.insert(held))
    }

    /// Releases all assignments. If the write fails, they become free when a successor deletes this gateway's row.
    pub async fn release_all(mut self) {
        self.hold(BTreeSet::new()).await.ok();
    }
}

fn hold(tx: &Tx, worker: Worker, wanted: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let (kind, gateway) = (worker.as_str(), &tx.gateway);
    let held = || tx.column::<String>("SELECT name FROM duties WHERE kind = $1 AND holder = $2", &[&kind, gateway]);
    for name in held()?.iter().filter(|name| !wanted.contains(*name)) {
        tx.wake(worker);
        tx.execute("DELETE FROM duties WHERE kind = $1 AND name = $2", &[&kind, name])?;
    }
    let taken: BTreeSet<String> = tx.column("SELECT name FROM duties WHERE kind = $1", &[&kind])?.into_iter().collect();
    for name in wanted.difference(&taken) {
        tx.execute("INSERT INTO duties (kind, name, holder) VALUES ($1, $2, $3)", &[&kind, name, gateway])?;
    }
    held().map(BTreeSet::from_iter)
}
