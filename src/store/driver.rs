//! What the store needs of a database. Statements are the same for both; only DDL and locking differ.

use std::ops::ControlFlow;

use super::{
    Result,
    tx::{News, Params, Row},
    value::Value,
};
use crate::{calendar::Moment, domain::id::GatewayId};

pub type EachRow<'a> = &'a mut dyn FnMut(&Row) -> Result<ControlFlow<()>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Of one instant.
    Read,
    /// Nobody else writes until it ends, so a check and the write that follows it hold together.
    Write,
    /// Each statement commits by itself, and waits for no writer.
    Aside,
}

pub struct Begun {
    pub now: Moment,
    /// The gateways that may write. `None` where the lock on the state folder leaves only one.
    pub live: Option<Vec<GatewayId>>,
}

/// One connection.
pub trait Driver: Send {
    fn begin(&self, access: Access) -> Result<Begun>;

    /// `news` is for the other gateways. An error that is `Unavailable` means that nothing was stored.
    fn commit(&self, news: &News) -> Result<()>;

    /// Whatever is still open.
    fn roll_back(&self);

    /// Any number of statements, with no parameters.
    fn batch(&self, sql: &str) -> Result<()>;

    /// Returns whether any row changed.
    fn execute(&self, sql: &str, params: Params) -> Result<bool>;

    /// May hold all rows in memory at once.
    fn query(&self, sql: &str, params: Params, each: EachRow) -> Result<()>;

    /// Holds only a few.
    fn scan(&self, sql: &str, params: Params, each: EachRow) -> Result<()>;

    /// Rises with every row that is changed.
    fn changes(&self) -> u64;

    /// Of pages, which is filled again as they are needed.
    fn drop_cache(&self) {}

    /// Whether other gateways may use the database too.
    fn is_shared(&self) -> bool;

    /// The time by which leases run out. `None` where none is needed.
    fn lease_clock(&self) -> Result<Option<Moment>>;

    /// What is wrong with the database's own files.
    fn damage(&self) -> Result<Vec<String>>;

    /// The highest `seq` that the table has ever had.
    fn last_seq(&self, table: &str) -> Result<i64>;

    fn set_last_seq(&self, table: &str, seq: i64) -> Result<()>;
}

/// The values of one row.
pub trait Cells {
    fn index_of(&self, column: &str) -> Option<usize>;
    fn name_at(&self, index: usize) -> &str;
    fn value_at(&self, index: usize) -> Result<Value<'_>>;
}
