//! The transaction handle through which the store runs its statements. Their SQL must be valid in both SQLite and
//! PostgreSQL.
//!
//! In a statement, `+ 0` or `|| ''` after a column stops the query planner from choosing that column's index where it
//! would be the wrong one.

use std::{
    cell::RefCell,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
};

use serde::de::DeserializeOwned;

use super::{
    driver::{Cells, Driver},
    stored_types::StoredAsJson,
    value::{Column, Json, Param},
};
use crate::{
    bus::{Bus, BusMessage, Change, Worker},
    calendar::Timestamp,
    domain::base::id::{GatewayId, RunId},
    store::{Result, StoreError},
};

pub type Params<'a> = &'a [&'a dyn Param];

/// An open transaction, with its time and the notifications that it has collected.
pub struct Tx<'a> {
    pub driver: &'a dyn Driver,
    pub now: Timestamp,
    /// The gateway that submitted the transaction.
    pub gateway: GatewayId,
    notifications: RefCell<PendingNotifications>,
}

/// The changes and wake-ups that are published on the bus if the transaction commits.
#[derive(Default)]
pub struct PendingNotifications {
    changes: Vec<Change>,
    wakes: Vec<Worker>,
    outputs: Vec<RunId>,
}

pub struct Row<'a>(pub &'a dyn Cells);

impl<'a> Tx<'a> {
    pub fn new(driver: &'a dyn Driver, now: Timestamp, gateway: GatewayId) -> Self {
        Self { driver, now, gateway, notifications: RefCell::default() }
    }

    /// Creates a handle for the store's internal work, which belongs to no gateway.
    pub fn internal(driver: &'a dyn Driver, now: Timestamp) -> Self {
        Self::new(driver, now, GatewayId::default())
    }

    /// Creates a handle for internal statements that do not use `now`.
    pub fn without_clock(driver: &'a dyn Driver) -> Self {
        Self::internal(driver, Timestamp::default())
    }

    /// Runs a statement and returns whether any row changed.
    pub fn execute(&self, sql: &str, params: Params) -> Result<bool> {
        self.driver.execute(sql, params)
    }

    /// Runs a statement that must change a row, typically because its `WHERE` clause checks ownership. Fails with
    /// `StoreError::Fenced` if no row changed.
    pub fn fenced(&self, sql: &str, params: Params) -> Result<()> {
        if self.execute(sql, params)? { Ok(()) } else { Err(StoreError::Fenced) }
    }

    /// Passes the rows to `each` until it breaks. Use this for results that are too large to hold in memory.
    pub fn scan(&self, sql: &str, params: Params, mut each: impl FnMut(&Row) -> Result<ControlFlow<()>>) -> Result<()> {
        self.driver.scan(sql, params, &mut each)
    }

    pub fn all<T>(&self, sql: &str, params: Params, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.driver.query(sql, params, &mut |row| read(row).map(|item| found.push(item)).map(ControlFlow::Continue))?;
        Ok(found)
    }

    pub fn first<T>(&self, sql: &str, params: Params, read: impl Fn(&Row) -> Result<T>) -> Result<Option<T>> {
        let mut found = None;
        self.driver.query(sql, params, &mut |row| read(row).map(|item| found = Some(item)).map(ControlFlow::Break))?;
        Ok(found)
    }

    /// Returns the first column of each row.
    pub fn column<T: Column>(&self, sql: &str, params: Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.at(0))
    }

    /// Returns the first column of the first row, or `None` if there is no row or the value is null.
    pub fn scalar<T: Column>(&self, sql: &str, params: Params) -> Result<Option<T>> {
        Ok(self.first(sql, params, |row| row.at::<Option<T>>(0))?.flatten())
    }

    /// Runs `work` in a savepoint, so that an error or a panic rolls back only its own writes. Returns that error, if
    /// any. If the store itself is unavailable, the whole transaction fails as usual.
    pub fn isolate(&self, work: impl FnOnce(&Tx) -> Result<()>) -> Result<Option<StoreError>> {
        self.execute("SAVEPOINT isolated", &[])?;
        let inner = Tx::new(self.driver, self.now, self.gateway.clone());
        let failure = match catch_unwind(AssertUnwindSafe(|| work(&inner))) {
            Ok(Ok(())) => None,
            Ok(Err(error @ (StoreError::Fenced | StoreError::Refused(_) | StoreError::Broken(_)))) => Some(error),
            Ok(Err(error)) => return Err(error),
            Err(_) => Some(StoreError::Broken("Tend has a bug, which its log shows".to_owned())),
        };
        match failure {
            Some(_) => drop(self.execute("ROLLBACK TO isolated", &[])?),
            None => self.notifications.borrow_mut().extend(inner.into_notifications()),
        }
        self.execute("RELEASE isolated", &[])?;
        Ok(failure)
    }

    /// Publishes `change` on the bus once the transaction has committed.
    pub fn publish(&self, change: Change) {
        self.notifications.borrow_mut().changes.push(change);
    }

    /// Wakes the readers of the run's output once the transaction has committed.
    pub fn publish_output(&self, run: RunId) {
        self.notifications.borrow_mut().outputs.push(run);
    }

    /// Wakes `worker` once the transaction has committed.
    pub fn wake(&self, worker: Worker) {
        self.notifications.borrow_mut().wakes.push(worker);
    }

    pub fn into_notifications(self) -> PendingNotifications {
        self.notifications.into_inner()
    }
}

impl PendingNotifications {
    pub fn extend(&mut self, later: Self) {
        self.changes.extend(later.changes);
        self.outputs.extend(later.outputs);
        for worker in later.wakes {
            if !self.wakes.contains(&worker) {
                self.wakes.push(worker);
            }
        }
    }

    /// Returns the messages for the other gateways. A restart request is left out, because it applies only to the
    /// gateway that received it.
    pub fn for_peers(&self) -> impl Iterator<Item = BusMessage> {
        let changes = self.changes.iter().filter(|change| !matches!(change, Change::Restart));
        let hints = self.wakes.iter().copied().map(BusMessage::Hint);
        changes
            .cloned()
            .map(BusMessage::Change)
            .chain(hints)
            .chain(self.outputs.iter().cloned().map(BusMessage::Output))
    }

    pub fn publish(self, bus: &Bus) {
        self.changes.into_iter().for_each(|change| bus.publish(change));
        self.wakes.into_iter().for_each(|worker| bus.wake(worker));
        self.outputs.into_iter().for_each(|run| bus.publish_output(run));
    }
}

impl Row<'_> {
    pub fn get<T: Column>(&self, column: &str) -> Result<T> {
        self.at(self.0.index_of(column).ok_or_else(|| StoreError::Broken(format!("there is no column `{column}`")))?)
    }

    pub fn json<T: StoredAsJson + DeserializeOwned>(&self, column: &str) -> Result<T> {
        self.get(column).map(|Json(value)| value)
    }

    pub fn optional_json<T: StoredAsJson + DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        Ok(self.get::<Option<Json<T>>>(column)?.map(|Json(value)| value))
    }

    /// Returns whether the columns starting at index `first` equal the stored form of `values`.
    pub fn columns_equal(&self, first: usize, values: Params) -> bool {
        values.iter().zip(first..).all(|(value, index)| self.0.value_at(index).is_ok_and(|cell| cell == value.value()))
    }

    fn at<T: Column>(&self, index: usize) -> Result<T> {
        T::read(self.0.value_at(index)?).map_err(|cause| {
            StoreError::Broken(format!("a stored `{}` cannot be read: {cause}", self.0.name_at(index)))
        })
    }
}
