//! Tracks the faults that the store's threads have detected.

use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

use crate::{
    clock,
    domain::{
        gateway::store_fault::{StoreFault, StoreFaultKind},
        job::trigger::expect::state::Downtime,
    },
    store::{
        Result, StoreError,
        db::{driver::Driver, sqlite::open_files::OpenFiles},
    },
};

#[derive(Default)]
pub struct Faults {
    /// The reason why the latest write could not be stored. The next write that is stored clears it.
    pub write: watch::Sender<Option<StoreFault>>,
    /// A fault in SQLite's files that may still let writes succeed: damage, or a WAL that a reader keeps from being
    /// emptied. Damage takes precedence.
    pub file: watch::Sender<Option<StoreFault>>,
    /// SQLite's open files, or `None` with PostgreSQL.
    pub open_files: Option<OpenFiles>,
    /// The period from the first to the latest failure of the store, since `take_outage` was last called.
    pub outage: Mutex<Option<Downtime>>,
}

impl Faults {
    pub fn set_write_fault(&self, latest: StoreFault) {
        self.extend_outage();
        self.write.send_if_modified(|fault| replace(fault, Some(latest)));
    }

    /// Clears the write fault after a commit, unless SQLite's files were deleted while that commit was under way.
    pub fn clear_write_fault(&self) {
        let deleted = || self.open_files.as_ref().and_then(|files| files.check_in_place().err());
        self.write.send_if_modified(|fault| fault.is_some() && replace(fault, deleted()));
    }

    /// Records that the store is failing now.
    pub fn extend_outage(&self) {
        let (mut outage, now) = (self.outage.lock().unwrap_or_else(PoisonError::into_inner), clock::now());
        *outage = Some(Downtime { from: outage.map_or(now, |outage| outage.from), until: now });
    }

    pub fn take_outage(&self) -> Option<Downtime> {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn record_damage_in<T>(&self, outcome: &Result<T>) {
        if let Err(StoreError::Unavailable(fault)) = outcome
            && fault.kind == StoreFaultKind::Damaged
        {
            self.set_file_fault(Some(fault.clone()));
        }
    }

    /// Fails, and records a write fault, if SQLite's files have been deleted or replaced.
    pub fn check_files(&self) -> Result<()> {
        let checked = self.open_files.as_ref().map_or(Ok(()), OpenFiles::check_in_place);
        checked.inspect_err(|fault| self.set_write_fault(fault.clone())).map_err(StoreError::Unavailable)
    }

    /// Records whether a reader keeps the WAL from being emptied.
    pub fn check_wal(&self, driver: &dyn Driver) {
        if let Some(checked) = self.open_files.as_ref().and_then(|files| files.check_wal(driver)) {
            self.set_file_fault(checked.err());
        }
    }

    /// Sets or clears the file fault. Damage is never cleared, because a transaction that succeeds may simply not have
    /// touched the damaged page.
    fn set_file_fault(&self, latest: Option<StoreFault>) {
        let is_damaged = |fault: &StoreFault| fault.kind == StoreFaultKind::Damaged;
        self.file.send_if_modified(|fault| !fault.as_ref().is_some_and(is_damaged) && replace(fault, latest));
    }
}

/// Replaces `fault` with `latest`, and returns whether the kind of fault has changed.
fn replace(fault: &mut Option<StoreFault>, latest: Option<StoreFault>) -> bool {
    let has_changed = fault.as_ref().map(|fault| fault.kind) != latest.as_ref().map(|fault| fault.kind);
    *fault = latest;
    has_changed
}
