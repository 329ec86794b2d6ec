//! Defines what the store needs from a database. SQLite and PostgreSQL run the same statements; only DDL and locking
//! differ.

use std::ops::ControlFlow;

use super::{
    tx::{Params, PendingNotifications, Row},
    value::Value,
};
use crate::{calendar::Timestamp, domain::base::id::GatewayId, store::Result};

/// A callback that receives each row of a query, and can stop the query early.
pub type RowCallback<'a> = &'a mut dyn FnMut(&Row) -> Result<ControlFlow<()>>;

/// The kind of transaction to begin.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The transaction reads a consistent snapshot.
    Read,
    /// Nobody else writes until the transaction ends, so a check is still valid at the write that follows it.
    Write,
    /// Each statement commits by itself, without waiting for the write lock.
    Autocommit,
}

/// What a driver reports when it begins a transaction.
pub struct TransactionStart {
    pub now: Timestamp,
    /// The gateways that may write. It is `None` if the lock on the state folder ensures that there is only one.
    pub live: Option<Vec<GatewayId>>,
}

/// One connection to the database.
pub trait Driver: Send {
    fn begin(&self, access: Access) -> Result<TransactionStart>;

    /// Commits, and sends the notifications to the other gateways. An `Unavailable` error means that nothing was
    /// stored.
    fn commit(&self, notifications: &PendingNotifications) -> Result<()>;

    /// Rolls back the open transaction, if there is one.
    fn roll_back(&self);

    /// Executes any number of statements, without parameters.
    fn batch(&self, sql: &str) -> Result<()>;

    /// Executes one statement, and returns whether any row changed.
    fn execute(&self, sql: &str, params: Params) -> Result<bool>;

    /// Calls `each` for every row. The driver may hold all rows in memory at once.
    fn query(&self, sql: &str, params: Params, each: RowCallback) -> Result<()>;

    /// Calls `each` for every row, holding only a few rows in memory at a time.
    fn scan(&self, sql: &str, params: Params, each: RowCallback) -> Result<()>;

    /// Returns a counter that rises with every changed row.
    fn changes(&self) -> u64;

    /// Frees the page cache, which refills as pages are needed.
    fn drop_cache(&self) {}

    /// Returns whether other gateways may use the database too.
    fn is_shared(&self) -> bool;

    /// Returns the current time on the clock that leases are measured by, or `None` if the driver needs no leases.
    fn lease_clock(&self) -> Result<Option<Timestamp>>;

    /// Returns a description of any damage to the database's files.
    fn check_integrity(&self) -> Result<Vec<String>>;

    /// Returns the highest `seq` that the table has ever had.
    fn last_seq(&self, table: &str) -> Result<i64>;

    fn set_last_seq(&self, table: &str, seq: i64) -> Result<()>;
}

/// The values of one row.
pub trait Cells {
    fn index_of(&self, column: &str) -> Option<usize>;
    fn name_at(&self, index: usize) -> &str;
    fn value_at(&self, index: usize) -> Result<Value<'_>>;
}
