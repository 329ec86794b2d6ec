//! Runs the production store without threads or a file, so that the simulation decides when each transaction runs.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use tokio::sync::{
    mpsc::{UnboundedReceiver, unbounded_channel},
    watch,
};

use super::{
    Result, Store, StoreError,
    commands::maintenance::clock_steps::CLOCK_HOOKS,
    db::{
        commit::{Committer, Transaction},
        driver::Access,
        incarnation::Incarnation,
        location::Location,
        sqlite::file,
        tx::Tx,
    },
    queries::audit,
};
use crate::bus::Bus;

/// An in-memory database that outlives the simulated gateways that use it.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Committer>>);

/// A transaction that has been submitted but has not run yet.
pub struct PendingTransaction {
    transaction: Box<dyn Transaction>,
    pub is_write: bool,
    /// Whether the outcome is withheld from the caller.
    pub is_unanswered: bool,
    outcome: Arc<Mutex<Result<()>>>,
}

impl SimulatedDisk {
    pub fn new() -> Self {
        let driver = Box::new(file::open(Path::new(":memory:")).unwrap());
        Self(Arc::new(Mutex::new(Committer {
            driver,
            faults: Arc::default(),
            bus: Bus::default(),
            clock_hooks: CLOCK_HOOKS,
        })))
    }

    /// Returns a store whose transactions run as soon as they are submitted.
    pub fn direct_store(&self) -> Store {
        let disk = self.clone();
        self.store(move |pending| drop(disk.run(vec![pending])))
    }

    /// Returns a store for the gateway that owns `bus`, and the queue in which its transactions wait until they are
    /// passed to `run`.
    pub fn queued_store(&self, bus: &Bus) -> (Store, UnboundedReceiver<PendingTransaction>) {
        self.0.lock().unwrap().bus = bus.clone();
        let (queue, waiting) = unbounded_channel();
        (self.store(move |pending| drop(queue.send(pending))), waiting)
    }

    /// Runs the reads, and then commits the writes as one group. Returns the outcome of each write's body.
    pub fn run(&self, group: Vec<PendingTransaction>) -> Vec<Result<()>> {
        let (writes, reads): (Vec<_>, Vec<_>) = group.into_iter().partition(|pending| pending.is_write);
        let outcomes: Vec<_> = writes.iter().map(|pending| pending.outcome.clone()).collect();
        let committer = self.0.lock().unwrap();
        reads.into_iter().for_each(|read| committer.run(Access::Read, vec![Box::new(read)]));
        if !writes.is_empty() {
            committer.write(writes.into_iter().map(|write| Box::new(write) as _).collect());
        }
        outcomes.iter().map(|outcome| outcome.lock().unwrap().clone()).collect()
    }

    /// Simulates a full disk by making the database read-only, or ends that simulation.
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().unwrap().driver.batch(&format!("PRAGMA query_only = {is_full}")).unwrap();
    }

    pub fn broken_invariants(&self) -> Vec<String> {
        audit::broken_invariants(&Tx::without_clock(&*self.0.lock().unwrap().driver)).unwrap()
    }

    fn store(&self, take: impl Fn(PendingTransaction) + Clone + Send + Sync + 'static) -> Store {
        let queue = |is_write| {
            let take = take.clone();
            Arc::new(move |transaction| {
                let outcome = Arc::new(Mutex::new(Err(StoreError::disk_unavailable("it never ran"))));
                take(PendingTransaction { transaction, is_write, is_unanswered: false, outcome });
            })
        };
        Store {
            location: Location { file: ":memory:".into(), server: None }.into(),
            writer: queue(true),
            reader: queue(false),
            lease_queue: queue(false),
            retries_reads: false,
            current_incarnation: Arc::new(watch::Sender::new(Incarnation::new())),
            faults: self.0.lock().unwrap().faults.clone(),
        }
    }
}

impl PendingTransaction {
    pub fn name(&self) -> &'static str {
        self.event()
    }
}

impl Transaction for PendingTransaction {
    fn event(&self) -> &'static str {
        self.transaction.event()
    }

    fn incarnation(&self) -> &Incarnation {
        self.transaction.incarnation()
    }

    fn run(&mut self, tx: &Tx) -> Result<()> {
        let outcome = self.transaction.run(tx);
        self.outcome.lock().unwrap().clone_from(&outcome);
        outcome
    }

    fn answer(self: Box<Self>, commit: Result<()>) {
        if !self.is_unanswered {
            self.transaction.answer(commit);
        }
    }
}

impl Store {
    pub async fn count_events_waiting_for_budget(&self) -> Result<i64> {
        let held = "SELECT count(*) FROM events WHERE (SELECT waits_for FROM runs WHERE id = run) = 'budget'";
        self.read(move |tx: &Tx| Ok(tx.scalar(held, &[])?.unwrap_or(0))).await
    }
}
