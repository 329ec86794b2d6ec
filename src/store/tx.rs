//! The one type that statements go through. Their SQL is what both SQLite and PostgreSQL accept.
//!
//! A `+ 0` or `|| ''` on a column keeps the planner from an index that would be the wrong one.

use std::{
    cell::RefCell,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
};

use serde::de::DeserializeOwned;

use super::{
    Result, StoreError,
    driver::{Cells, Driver},
    pinned::Pinned,
    value::{Column, Json, Param},
};
use crate::{
    bus::{Bus, Change, Word, Worker},
    calendar::Moment,
    domain::id::GatewayId,
};

pub type Params<'a> = &'a [&'a dyn Param];

pub struct Tx<'a> {
    pub driver: &'a dyn Driver,
    pub now: Moment,
    /// The one that asked for it.
    pub gateway: GatewayId,
    news: RefCell<News>,
}

/// What goes on the bus if the transaction commits.
#[derive(Default)]
pub struct News {
    changes: Vec<Change>,
    hints: Vec<Worker>,
}

pub struct Row<'a>(pub &'a dyn Cells);

impl<'a> Tx<'a> {
    pub fn new(driver: &'a dyn Driver, now: Moment, gateway: GatewayId) -> Self {
        Self { driver, now, gateway, news: RefCell::default() }
    }

    /// For work of the store's own, which no gateway has asked for.
    pub fn at(driver: &'a dyn Driver, now: Moment) -> Self {
        Self::new(driver, now, GatewayId::default())
    }

    pub fn timeless(driver: &'a dyn Driver) -> Self {
        Self::at(driver, Moment::default())
    }

    /// Returns whether any row changed.
    pub fn execute(&self, sql: &str, params: Params) -> Result<bool> {
        self.driver.execute(sql, params)
    }

    /// For a statement whose `WHERE` is a fence.
    pub fn fenced(&self, sql: &str, params: Params) -> Result<()> {
        if self.execute(sql, params)? { Ok(()) } else { Err(StoreError::Fenced) }
    }

    /// For rows that would be too much to hold at once.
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

    /// The first column of each row.
    pub fn column<T: Column>(&self, sql: &str, params: Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.at(0))
    }

    /// The first column of the first row, unless there is none or it is null.
    pub fn scalar<T: Column>(&self, sql: &str, params: Params) -> Result<Option<T>> {
        Ok(self.first(sql, params, |row| row.at::<Option<T>>(0))?.flatten())
    }

    /// Does `work` so that a failure or a panic of it undoes only its own writes, and returns why it failed. If the store
    /// itself is unavailable, the whole transaction fails as usual.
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
            None => self.news.borrow_mut().extend(inner.into_news()),
        }
        self.execute("RELEASE isolated", &[])?;
        Ok(failure)
    }

    pub fn announce(&self, change: Change) {
        self.news.borrow_mut().changes.push(change);
    }

    pub fn hint(&self, worker: Worker) {
        self.news.borrow_mut().hints.push(worker);
    }

    pub fn into_news(self) -> News {
        self.news.into_inner()
    }
}

impl News {
    pub fn extend(&mut self, later: Self) {
        self.changes.extend(later.changes);
        for hint in later.hints {
            if !self.hints.contains(&hint) {
                self.hints.push(hint);
            }
        }
    }

    /// A restart is only for the gateway that was asked.
    pub fn for_peers(&self) -> impl Iterator<Item = Word> {
        let changes = self.changes.iter().filter(|change| !matches!(change, Change::Restart));
        changes.cloned().map(Word::Change).chain(self.hints.iter().copied().map(Word::Hint))
    }

    pub fn publish(self, bus: &Bus) {
        self.changes.into_iter().for_each(|change| bus.publish(change));
        self.hints.into_iter().for_each(|worker| bus.hint(worker));
    }
}

impl Row<'_> {
    pub fn get<T: Column>(&self, column: &str) -> Result<T> {
        self.at(self.0.index_of(column).ok_or_else(|| StoreError::Broken(format!("there is no column `{column}`")))?)
    }

    pub fn json<T: Pinned + DeserializeOwned>(&self, column: &str) -> Result<T> {
        self.get(column).map(|Json(value)| value)
    }

    pub fn optional_json<T: Pinned + DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        Ok(self.get::<Option<Json<T>>>(column)?.map(|Json(value)| value))
    }

    /// Whether the columns from `first` on hold just what `values` would be stored as.
    pub fn has_from(&self, first: usize, values: Params) -> bool {
        values.iter().zip(first..).all(|(value, index)| self.0.value_at(index).is_ok_and(|cell| cell == value.value()))
    }

    fn at<T: Column>(&self, index: usize) -> Result<T> {
        T::read(self.0.value_at(index)?).map_err(|cause| {
            StoreError::Broken(format!("a stored `{}` cannot be read: {cause}", self.0.name_at(index)))
        })
    }
}
