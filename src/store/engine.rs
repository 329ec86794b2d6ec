//! Hands transactions to the store's threads, and waits for their outcome.

use std::{sync::Arc, time::Duration};

use tokio::sync::{oneshot, watch};

use super::{
    Result, StoreError,
    commit::{Faults, Transaction},
    driver::{Access, Driver},
    location::{LONG_PATIENCE, Location},
    settings::Setting,
    term::{Term, Terms},
    tx::Tx,
};
use crate::{
    domain::gateway::{
        panic,
        store_fault::{StoreFault, StoreFaultKind},
    },
    probe,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A transaction's body. It may run more than once, so it has no effect outside `Tx`.
pub(super) trait Body<T>: Fn(&Tx) -> Result<T> + Send + Sync + 'static {}
impl<T, F: Fn(&Tx) -> Result<T> + Send + Sync + 'static> Body<T> for F {}

pub(super) type Queue = Arc<dyn Fn(Box<dyn Transaction>) + Send + Sync>;

#[derive(Clone)]
pub struct Store {
    pub(super) location: Arc<Location>,
    pub(super) writer: Queue,
    pub(super) reader: Queue,
    /// For the lease, which must not wait behind any other work.
    pub(super) aside: Queue,
    pub(super) terms: Terms,
    pub(super) faults: Arc<Faults>,
    pub(super) insists_on_reads: bool,
}

impl Store {
    pub fn term(&self) -> Term {
        self.terms.borrow().clone()
    }

    /// Why the latest write could not be stored, until one is.
    pub fn trouble(&self) -> watch::Receiver<Option<StoreFault>> {
        self.faults.write.subscribe()
    }

    pub fn note_trouble(&self, fault: StoreFault) {
        self.faults.note_write(Some(fault));
    }

    /// What is wrong with SQLite's files while work goes on.
    pub fn file_fault(&self) -> watch::Receiver<Option<StoreFault>> {
        self.faults.file.subscribe()
    }

    /// All that is known to be wrong with the store. What stops the work comes first.
    pub fn faults(&self) -> Vec<StoreFault> {
        let lacks_a_lease = self.is_shared() && !self.term().holds_a_lease();
        let lapsed = || lacks_a_lease.then(|| StoreFaultKind::Server.because(StoreError::Lapsed));
        let of_writes = self.faults.write.borrow().clone().or_else(lapsed);
        let mut faults: Vec<_> = of_writes.into_iter().chain(self.faults.file.borrow().clone()).collect();
        faults.dedup_by_key(|fault| fault.kind);
        faults
    }

    /// Why this gateway starts no work.
    pub fn ailment(&self) -> Option<String> {
        self.faults().into_iter().find(StoreFault::stops_work).map(|fault| fault.cause)
    }

    /// For work that is under way, and should outlast a restart of the database: its reads wait, as its writes do.
    pub fn patient(&self) -> Self {
        Self { insists_on_reads: self.is_shared(), ..self.clone() }
    }

    pub(super) async fn read<T: Send + 'static>(&self, body: impl Body<T>) -> Result<T> {
        match self.insists_on_reads {
            true => self.keep_submitting(&self.reader, "read", Arc::new(body)).await,
            false => self.submit(&self.reader, "read", Arc::new(body)).await,
        }
    }

    /// For a read of everything, which on a reader's thread would make jobs late.
    pub(super) async fn read_apart<T: Send + 'static>(&self, body: impl Body<T>) -> Result<T> {
        self.apart(move |driver| body(&Tx::at(driver, driver.begin(Access::Read)?.now))).await
    }

    /// On a thread and a connection of its own.
    pub(super) async fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (location, terms, faults) = (self.location.clone(), self.terms.clone(), self.faults.clone());
        let outcome = blocking(move || {
            // A new connection would make an empty database in place of a deleted one.
            faults.check_files()?;
            work(&*location.connect(&terms, LONG_PATIENCE)?)
        });
        let outcome = outcome.await;
        self.faults.note_damage_in(&outcome);
        outcome
    }

    pub(super) async fn write<T: Send + 'static>(&self, event: &'static str, body: impl Body<T>) -> Result<T> {
        self.submit(&self.writer, event, Arc::new(body)).await
    }

    /// For a worker in the middle of a run or a send: it keeps its result and retries the write, never the effect.
    pub(super) async fn insist<T: Send + 'static>(&self, event: &'static str, body: impl Body<T>) -> Result<T> {
        self.keep_submitting(&self.writer, event, Arc::new(body)).await
    }

    async fn keep_submitting<T: Send + 'static>(
        &self,
        queue: &Queue,
        event: &'static str,
        body: Arc<dyn Body<T>>,
    ) -> Result<T> {
        loop {
            match self.submit(queue, event, body.clone()).await {
                Err(StoreError::Unavailable(_)) => tokio::time::sleep(RETRY_AFTER).await,
                outcome => return outcome,
            }
        }
    }

    /// A write that changes nothing of weight, to learn whether the database takes one.
    pub async fn try_writing(&self) -> Result<()> {
        self.write("try_writing", |tx: &Tx| Setting::Clock.set(tx, &tx.now).map(drop)).await
    }

    /// Returns once the writer has got through all that was before it.
    pub async fn ping(&self) -> Result<()> {
        self.write("ping", |_: &Tx| Ok(())).await
    }

    /// An answer that comes after the term has ended is withheld, since an effect might follow from it.
    pub(super) async fn submit<T: Send + 'static>(
        &self,
        queue: &Queue,
        event: &'static str,
        body: Arc<dyn Body<T>>,
    ) -> Result<T> {
        let (term, (caller, answer)) = (self.term(), oneshot::channel());
        term.check()?;
        let ended = term.ended.clone();
        queue(Box::new(Submitted { event, term, body, outcome: Err(StoreError::Lapsed), caller }));
        let answer = ended.run_until_cancelled(answer).await;
        match answer.filter(|_| self.terms.borrow().check().is_ok() && !ended.is_cancelled()) {
            Some(answer) => {
                let outcome = answer.map_err(|_| StoreError::Broken("its thread has stopped".to_owned()))?;
                self.faults.note_damage_in(&outcome);
                outcome
            }
            None => Err(StoreError::Lapsed),
        }
    }
}

struct Submitted<T> {
    event: &'static str,
    term: Term,
    body: Arc<dyn Body<T>>,
    outcome: Result<T>,
    caller: oneshot::Sender<Result<T>>,
}

impl<T: Send> Transaction for Submitted<T> {
    fn event(&self) -> &'static str {
        self.event
    }

    fn term(&self) -> &Term {
        &self.term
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

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| StoreError::Broken(panic::Panicked.to_string()))?
}
