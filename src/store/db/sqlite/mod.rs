//! The SQLite driver, which keeps the data of a single gateway in a file in the state folder.

pub mod file;
pub mod open_files;

use std::cell::OnceCell;

use rusqlite::{CachedStatement, Connection, ErrorCode, types::ValueRef};

use super::{
    driver::{Access, Cells, Driver, RowCallback, TransactionStart},
    tx::{Params, PendingNotifications, Row, Tx},
    value::Value,
};
use crate::{
    calendar::Timestamp,
    clock,
    domain::gateway::store_fault::StoreFaultKind,
    store::{Result, StoreError},
};

/// This clause is stripped from statements. SQLite does not support it, and with a single writer no row is ever locked.
const LOCKING_CLAUSE: &str = "FOR UPDATE SKIP LOCKED";

impl Driver for Connection {
    fn begin(&self, access: Access) -> Result<TransactionStart> {
        match access {
            Access::Read => Driver::execute(self, "BEGIN", &[])?,
            Access::Write => Driver::execute(self, "BEGIN IMMEDIATE", &[])?,
            Access::Autocommit => false,
        };
        Ok(TransactionStart { now: clock::now(), live: None })
    }

    fn commit(&self, _: &PendingNotifications) -> Result<()> {
        Driver::execute(self, "COMMIT", &[]).map(drop)
    }

    fn roll_back(&self) {
        if !self.is_autocommit() {
            Driver::execute(self, "ROLLBACK", &[]).ok();
        }
    }

    fn batch(&self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn execute(&self, sql: &str, params: Params) -> Result<bool> {
        Ok(bind(self, sql, params)?.raw_execute()? > 0)
    }

    fn query(&self, sql: &str, params: Params, each: RowCallback) -> Result<()> {
        self.scan(sql, params, each)
    }

    fn scan(&self, sql: &str, params: Params, each: RowCallback) -> Result<()> {
        let mut statement = bind(self, sql, params)?;
        let mut rows = statement.raw_query();
        let names = OnceCell::new();
        while let Some(row) = rows.next()?
            && each(&Row(&NamedRow { row, names: &names }))?.is_continue()
        {}
        Ok(())
    }

    fn changes(&self) -> u64 {
        self.total_changes()
    }

    fn drop_cache(&self) {
        self.batch("PRAGMA shrink_memory").ok();
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn lease_clock(&self) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    fn check_integrity(&self) -> Result<Vec<String>> {
        let tx = Tx::without_clock(self);
        let mut damage: Vec<String> = tx.column("PRAGMA integrity_check(5)", &[])?;
        damage.retain(|line| line != "ok");
        let orphaned = tx.scalar::<String>("PRAGMA foreign_key_check", &[])?;
        damage.extend(orphaned.map(|table| format!("the table {table} has rows that belong to nothing")));
        Ok(damage)
    }

    fn last_seq(&self, table: &str) -> Result<i64> {
        let last = Tx::without_clock(self).scalar("SELECT seq FROM sqlite_sequence WHERE name = $1", &[&table]);
        last.map(Option::unwrap_or_default)
    }

    fn set_last_seq(&self, table: &str, seq: i64) -> Result<()> {
        Driver::execute(self, "DELETE FROM sqlite_sequence WHERE name = $1", &[&table])?;
        Driver::execute(self, "INSERT INTO sqlite_sequence (name, seq) VALUES ($1, $2)", &[&table, &seq]).map(drop)
    }
}

/// A row with the column names of its statement. The names are fetched once per statement instead of once per value.
struct NamedRow<'a> {
    row: &'a rusqlite::Row<'a>,
    names: &'a OnceCell<Vec<Box<str>>>,
}

impl NamedRow<'_> {
    fn names(&self) -> &[Box<str>] {
        self.names.get_or_init(|| self.row.as_ref().column_names().map(Box::from).collect())
    }
}

impl Cells for NamedRow<'_> {
    fn index_of(&self, column: &str) -> Option<usize> {
        self.names().iter().position(|name| **name == *column)
    }

    fn name_at(&self, index: usize) -> &str {
        &self.names()[index]
    }

    fn value_at(&self, index: usize) -> Result<Value<'_>> {
        Ok(match self.row.get_ref(index)? {
            ValueRef::Integer(number) => Value::Integer(number),
            ValueRef::Text(bytes) => Value::Text(String::from_utf8_lossy(bytes)),
            ValueRef::Blob(bytes) => Value::Bytes(bytes),
            _ => Value::Null,
        })
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                return Self::Unavailable(
                    StoreFaultKind::Damaged.with_cause(format!("the database is damaged: {error}")),
                );
            }
            Some(ErrorCode::CannotOpen | ErrorCode::OutOfMemory) => StoreFaultKind::Shortage,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreFaultKind::Locked,
            Some(ErrorCode::DiskFull) => StoreFaultKind::DiskFull,
            Some(ErrorCode::ReadOnly) => StoreFaultKind::ReadOnly,
            Some(ErrorCode::SystemIoFailure) => StoreFaultKind::DiskError,
            _ => return Self::Broken(error.to_string()),
        };
        Self::Unavailable(kind.with_cause(error))
    }
}

/// Prepares a statement and binds its parameters by name, because SQLite numbers `$1`, `$2` and so on by their first
/// appearance.
fn bind<'a>(connection: &'a Connection, sql: &str, params: Params) -> Result<CachedStatement<'a>> {
    let mut statement = connection.prepare_cached(sql.strip_suffix(LOCKING_CLAUSE).unwrap_or(sql))?;
    for index in 1..=statement.parameter_count() {
        let number = statement.parameter_name(index).and_then(|name| name.strip_prefix('$')?.parse::<usize>().ok());
        let param = number.and_then(|number| params.get(number - 1));
        match param.ok_or_else(|| StoreError::Broken(format!("a parameter is missing for: {sql}")))?.value() {
            Value::Null => statement.raw_bind_parameter(index, rusqlite::types::Null)?,
            Value::Integer(number) => statement.raw_bind_parameter(index, number)?,
            Value::Text(text) => statement.raw_bind_parameter(index, &*text)?,
            Value::Bytes(bytes) => statement.raw_bind_parameter(index, bytes)?,
        }
    }
    Ok(statement)
}
