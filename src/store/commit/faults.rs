//! What the store's threads have found to be wrong with the store.

use tokio::sync::watch;

use crate::{
    domain::gateway::store_fault::{StoreFault, StoreFaultKind},
    store::{Result, StoreError, driver::Driver, sqlite::open_files::OpenFiles},
};

#[derive(Default)]
pub struct Faults {
    /// Why the latest write could not be stored, until one is.
    pub write: watch::Sender<Option<StoreFault>>,
    /// What is wrong with SQLite's files while writes may still succeed: damage, or else a log that is held.
    pub file: watch::Sender<Option<StoreFault>>,
    /// There are none with PostgreSQL.
    pub open_files: Option<OpenFiles>,
}

impl Faults {
    pub fn note_write(&self, latest: Option<StoreFault>) {
        self.write.send_if_modified(|fault| replace(fault, latest));
    }

    pub fn note_damage_in<T>(&self, outcome: &Result<T>) {
        if let Err(StoreError::Unavailable(fault)) = outcome
            && fault.kind == StoreFaultKind::Damaged
        {
            self.note_file(Some(fault.clone()));
        }
    }

    pub fn check_files(&self) -> Result<()> {
        let checked = self.open_files.as_ref().map_or(Ok(()), OpenFiles::check_in_place);
        checked.inspect_err(|fault| self.note_write(Some(fault.clone()))).map_err(StoreError::Unavailable)
    }

    pub fn check_wal(&self, driver: &dyn Driver) {
        self.note_file(self.open_files.as_ref().and_then(|files| files.held_wal(driver)));
    }

    /// Damage is never cleared, since a transaction that succeeds has only missed the damaged page.
    fn note_file(&self, latest: Option<StoreFault>) {
        let is_damaged = |fault: &StoreFault| fault.kind == StoreFaultKind::Damaged;
        self.file.send_if_modified(|fault| !fault.as_ref().is_some_and(is_damaged) && replace(fault, latest));
    }
}

/// Returns whether the kind has changed.
fn replace(fault: &mut Option<StoreFault>, latest: Option<StoreFault>) -> bool {
    let is_news = fault.as_ref().map(|fault| fault.kind) != latest.as_ref().map(|fault| fault.kind);
    *fault = latest;
    is_news
}
