//! Commits the waiting transactions as one group. A transaction that fails does not make the others fail.

mod faults;

use std::sync::Arc;

pub use self::faults::Faults;
use super::{
    driver::{Access, Driver, TransactionStart},
    incarnation::Incarnation,
    tx::{PendingNotifications, Tx},
};
use crate::{
    bus::Bus,
    calendar::Timestamp,
    domain::gateway::panic,
    probe,
    store::{Result, StoreError},
};

/// A queued transaction, with its result type erased.
pub trait Transaction: Send {
    /// Returns the transaction's name, which crash tests use.
    fn event(&self) -> &'static str;
    /// Returns the incarnation in which the transaction was submitted.
    fn incarnation(&self) -> &Incarnation;
    /// Runs the body and keeps its outcome for `answer`. It may be called more than once.
    fn run(&mut self, tx: &Tx) -> Result<()>;
    /// Sends the caller the body's outcome, or the error if the commit failed.
    fn answer(self: Box<Self>, commit: Result<()>);
}

/// Runs transactions on one connection.
pub struct Committer {
    pub driver: Box<dyn Driver>,
    pub faults: Arc<Faults>,
    pub bus: Bus,
    pub clock_hooks: ClockHooks,
}

/// The work around each group of writes that detects a step of the wall clock. It changes jobs and runs, which this
/// layer does not know, so it is passed in when the store is opened.
#[derive(Clone, Copy)]
pub struct ClockHooks {
    /// Returns the time of the previous write, unless the clock has been stepped back since.
    pub before: fn(&Tx) -> Result<Option<Timestamp>>,
    /// Takes what `before` returned, and whether the group has changed any row.
    pub after: fn(&Tx, Option<Timestamp>, bool) -> Result<()>,
}

/// Whether each transaction in a group gets a savepoint. A savepoint copies every changed page in SQLite and costs two
/// round trips in PostgreSQL, so a group uses them only on a second try, after one of its transactions has failed.
#[derive(Clone, Copy, PartialEq)]
enum Savepoints {
    None,
    Each,
}

impl Committer {
    /// Runs the transactions one at a time. `access` must not be `Access::Write`.
    pub fn run(&self, access: Access, transactions: Vec<Box<dyn Transaction>>) {
        for mut transaction in transactions {
            let begun = panic::catch(|| {
                let TransactionStart { now, .. } = self.driver.begin(access)?;
                // The result can be dropped, because the transaction keeps its outcome for its caller.
                drop(transaction.run(&Tx::new(&*self.driver, now, transaction.incarnation().id.clone())));
                Ok(())
            });
            self.driver.roll_back();
            // Reads continue from a deleted file, so that `status` can report that it is deleted.
            self.faults.check_files().ok();
            self.faults.check_wal(&*self.driver);
            transaction.answer(begun.unwrap_or_else(|bug| Err(StoreError::Broken(bug.to_string()))));
        }
    }

    /// Commits a group of writes, and then answers each caller.
    pub fn write(&self, mut group: Vec<Box<dyn Transaction>>) {
        // Each transaction catches its own panics. This catches a panic in the surrounding code, which may have
        // happened after the commit, so the outcome is unknown.
        let committed =
            panic::catch(|| self.faults.check_files().and_then(|()| self.commit(&mut group, Savepoints::None)));
        let committed = committed.unwrap_or_else(|bug| Err(StoreError::CommitUnknown(bug.to_string())));
        match &committed {
            Err(StoreError::Unavailable(fault)) => self.faults.set_write_fault(fault.clone()),
            Ok(true) => self.faults.clear_write_fault(),
            _ => {}
        }
        self.driver.roll_back();
        self.faults.check_wal(&*self.driver);
        group.into_iter().for_each(|transaction| transaction.answer(committed.clone().map(drop)));
    }

    /// Runs and commits the group. Returns whether any of its transactions changed a row.
    fn commit(&self, group: &mut [Box<dyn Transaction>], savepoints: Savepoints) -> Result<bool> {
        let driver = &*self.driver;
        // The whole group uses one timestamp, so no clock step can go unnoticed between two of its writes.
        let TransactionStart { now, live } = driver.begin(Access::Write)?;
        let group_tx = Tx::internal(driver, now);
        let last_write = (self.clock_hooks.before)(&group_tx)?;

        let (mut notifications, mut events) = (PendingNotifications::default(), Vec::new());
        let savepoint = |sql| if savepoints == Savepoints::Each { driver.execute(sql, &[]) } else { Ok(false) };
        for transaction in &mut *group {
            let Incarnation { id, lease_deadline, ended } = transaction.incarnation();
            // This fences off a gateway that its peers have declared dead, whatever its own clock says.
            if lease_deadline.is_some() && live.as_ref().is_some_and(|live| !live.contains(id)) {
                ended.cancel();
            }
            if ended.is_cancelled() {
                continue;
            }
            savepoint("SAVEPOINT one")?;
            let (tx, changes_before) = (Tx::new(driver, now, id.clone()), driver.changes());
            match transaction.run(&tx) {
                Ok(()) => {
                    notifications.extend(tx.into_notifications());
                    events.extend((driver.changes() > changes_before).then_some(transaction.event()));
                }
                Err(error @ StoreError::Unavailable(_)) => return Err(error),
                Err(_) if savepoints == Savepoints::None => {
                    driver.roll_back();
                    return self.commit(group, Savepoints::Each);
                }
                Err(_) => drop(savepoint("ROLLBACK TO one")?),
            }
            savepoint("RELEASE one")?;
        }
        (self.clock_hooks.after)(&group_tx, last_write, !events.is_empty())?;

        let mut all_notifications = group_tx.into_notifications();
        all_notifications.extend(notifications);
        events.iter().for_each(|event| probe::crash_point("before", event));
        driver.commit(&all_notifications)?;
        events.iter().for_each(|event| probe::crash_point("after", event));
        all_notifications.publish(&self.bus);
        Ok(!events.is_empty())
    }
}
