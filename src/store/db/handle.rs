//! Defines `Store`, the handle that submits transactions to the store's threads and waits for their outcome.

use std::{sync::Arc, time::Duration};

use tokio::sync::{oneshot, watch};

use super::{
    commit::{Faults, Transaction},
    driver::{Access, Driver},
    incarnation::{CurrentIncarnation, Incarnation},
    location::{LONG_STATEMENT_TIMEOUT, Location},
    tx::Tx,
};
use crate::{
    domain::{
        gateway::{
            panic,
            store_fault::{StoreFault, StoreFaultKind},
        },
        job::trigger::expect::state::Downtime,
    },
    probe,
    store::{Result, StoreError},
};

/// How long to wait before retrying a transaction while the store is unavailable.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The body of a transaction. It may run more than once, so it must have no effects outside `Tx`.
pub trait TransactionBody<T>: Fn(&Tx) -> Result<T> + Send + Sync + 'static {}

impl<T, F: Fn(&Tx) -> Result<T> + Send + Sync + 'static> TransactionBody<T> for F {}

/// Passes a transaction to one of the store's threads.
pub type Queue = Arc<dyn Fn(Box<dyn Transaction>) + Send + Sync>;

/// A handle to the database. Clones share the same threads.
#[derive(Clone)]
pub struct Store {
    pub(in crate::store) location: Arc<Location>,
    pub(in crate::store) writer: Queue,
    pub(in crate::store) reader: Queue,
    /// The queue for lease renewals, which must not wait behind any other work.
    pub(in crate::store) lease_queue: Queue,
    pub(in crate::store) current_incarnation: CurrentIncarnation,
    pub(in crate::store) faults: Arc<Faults>,
    pub(in crate::store) retries_reads: bool,
}

/// A queued transaction, with the channel on which its caller waits for the outcome.
struct Submitted<T> {
    event: &'static str,
    incarnation: Incarnation,
    body: Arc<dyn TransactionBody<T>>,
    outcome: Result<T>,
    caller: oneshot::Sender<Result<T>>,
}

impl<T: Send> Transaction for Submitted<T> {
    fn event(&self) -> &'static str {
        self.event
    }

    fn incarnation(&self) -> &Incarnation {
        &self.incarnation
    }

    fn run(&mut self, tx: &Tx) -> Result<()> {
        let outcome = panic::catch(|| (self.body)(tx).inspect(|_| probe::panic_point("in", self.event)));
        self.outcome = outcome.unwrap_or_else(|bug| Err(StoreError::Broken(bug.to_string())));
        self.outcome.as_ref().map(drop).map_err(Clone::clone)
    }

    fn answer(self: Box<Self>, commit: Result<()>) {
        self.caller.send(commit.and(self.outcome)).ok();
    }
}

impl Store {
    /// Returns this gateway's current incarnation.
    pub fn incarnation(&self) -> Incarnation {
        self.current_incarnation.borrow().clone()
    }

    /// Subscribes to the reason why the latest write could not be stored. The next write that is stored clears it.
    pub fn write_fault(&self) -> watch::Receiver<Option<StoreFault>> {
        self.faults.write.subscribe()
    }

    pub fn record_write_fault(&self, fault: StoreFault) {
        self.faults.set_write_fault(fault);
    }

    /// Returns the period in which the store has failed since the last call, if it has.
    pub fn take_outage(&self) -> Option<Downtime> {
        self.faults.take_outage()
    }

    /// Subscribes to faults in SQLite's files that do not stop work.
    pub fn file_fault(&self) -> watch::Receiver<Option<StoreFault>> {
        self.faults.file.subscribe()
    }

    /// Returns all known faults of the store. A fault that stops work comes first.
    pub fn faults(&self) -> Vec<StoreFault> {
        let lacks_lease = self.is_shared() && !self.incarnation().holds_lease();
        let lease_fault = || lacks_lease.then(|| StoreFaultKind::Server.with_cause(StoreError::LeaseExpired));
        let write_fault = self.faults.write.borrow().clone().or_else(lease_fault);
        let mut faults: Vec<_> = write_fault.into_iter().chain(self.faults.file.borrow().clone()).collect();
        faults.dedup_by_key(|fault| fault.kind);
        faults
    }

    /// Returns why this gateway cannot start work, or `None` if it can.
    pub fn unavailable_reason(&self) -> Option<String> {
        self.faults().into_iter().find(StoreFault::stops_work).map(|fault| fault.cause)
    }

    /// Returns a handle whose reads are retried while a shared database is unavailable. This is for work in progress,
    /// which should survive a restart of the database.
    pub fn with_read_retry(&self) -> Self {
        Self { retries_reads: self.is_shared(), ..self.clone() }
    }

    pub(in crate::store) async fn read<T: Send + 'static>(&self, body: impl TransactionBody<T>) -> Result<T> {
        match self.retries_reads {
            true => self.submit_with_retry(&self.reader, "read", Arc::new(body)).await,
            false => self.submit(&self.reader, "read", Arc::new(body)).await,
        }
    }

    /// Runs a read on its own connection. This is for reading whole tables, which would delay jobs if it ran on a
    /// shared reader thread.
    pub(in crate::store) async fn read_on_own_connection<T: Send + 'static>(
        &self,
        body: impl TransactionBody<T>,
    ) -> Result<T> {
        self.on_own_connection(move |driver| body(&Tx::internal(driver, driver.begin(Access::Read)?.now))).await
    }

    /// Runs `work` on its own thread, with its own connection.
    pub(in crate::store) async fn on_own_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (location, current_incarnation, faults) =
            (self.location.clone(), self.current_incarnation.clone(), self.faults.clone());
        let outcome = blocking(move || {
            // The files are checked first, because connecting would create an empty database in place of a deleted one.
            faults.check_files()?;
            work(&*location.connect(&current_incarnation, LONG_STATEMENT_TIMEOUT)?)
        });
        let outcome = outcome.await;
        self.faults.record_damage_in(&outcome);
        outcome
    }

    /// Runs `body` as a write transaction, and returns after the commit. `event` names the transaction for crash tests.
    pub(in crate::store) async fn write<T: Send + 'static>(
        &self,
        event: &'static str,
        body: impl TransactionBody<T>,
    ) -> Result<T> {
        self.submit(&self.writer, event, Arc::new(body)).await
    }

    /// Runs a write, and retries it for as long as the store is unavailable. A worker in the middle of a run or a send
    /// uses this to keep its result: the write is repeated, but never the effect.
    pub(in crate::store) async fn write_with_retry<T: Send + 'static>(
        &self,
        event: &'static str,
        body: impl TransactionBody<T>,
    ) -> Result<T> {
        self.submit_with_retry(&self.writer, event, Arc::new(body)).await
    }

    async fn submit_with_retry<T: Send + 'static>(
        &self,
        queue: &Queue,
        event: &'static str,
        body: Arc<dyn TransactionBody<T>>,
    ) -> Result<T> {
        loop {
            match self.submit(queue, event, body.clone()).await {
                Err(StoreError::Unavailable(_)) => tokio::time::sleep(RETRY_AFTER).await,
                outcome => return outcome,
            }
        }
    }

    /// Returns once the writer has processed every transaction that was queued before this call.
    pub async fn ping(&self) -> Result<()> {
        self.write("ping", |_: &Tx| Ok(())).await
    }

    /// Queues a transaction and waits for its outcome. An outcome that arrives after the incarnation has ended is
    /// replaced by `LeaseExpired`, because the caller might otherwise act on it.
    pub(in crate::store) async fn submit<T: Send + 'static>(
        &self,
        queue: &Queue,
        event: &'static str,
        body: Arc<dyn TransactionBody<T>>,
    ) -> Result<T> {
        let incarnation = self.incarnation();
        let (caller, answer) = oneshot::channel();
        incarnation.check()?;
        let ended = incarnation.ended.clone();
        queue(Box::new(Submitted { event, incarnation, body, outcome: Err(StoreError::LeaseExpired), caller }));
        let answer = ended.run_until_cancelled(answer).await;
        match answer.filter(|_| self.current_incarnation.borrow().check().is_ok() && !ended.is_cancelled()) {
            Some(answer) => {
                let outcome = answer.map_err(|_| StoreError::Broken("its thread has stopped".to_owned()))?;
                self.faults.record_damage_in(&outcome);
                outcome
            }
            None => Err(StoreError::LeaseExpired),
        }
    }

    /// Returns whether other gateways may use the same database, which is the case with PostgreSQL.
    pub fn is_shared(&self) -> bool {
        self.location.server.is_some()
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| StoreError::Broken(panic::Panicked.to_string()))?
}
