//! Copies every row from one kind of database to the other.

use std::{ops::ControlFlow, path::Path};

use rusqlite::Connection;

use super::{
    driver::{Access, Driver},
    sqlite::file,
    tx::{PendingNotifications, Tx},
    value::Param,
};
use crate::store::Result;

/// Extends PostgreSQL's idle timeout for the current transaction, because syncing or uploading a file can take longer
/// than the usual limit.
pub const EXTEND_IDLE_TIMEOUT: &str = "SET LOCAL idle_in_transaction_session_timeout = '10min'";

pub struct Table {
    pub name: String,
    columns: Vec<String>,
}

/// Lists the tables in order of creation, so each comes after the tables that it references.
pub fn tables(sqlite: &Connection) -> Result<Vec<Table>> {
    let tx = Tx::without_clock(sqlite);
    tx.all(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid",
        &[],
        |row| {
            let name = row.get("name")?;
            Ok(Table { columns: tx.column("SELECT name FROM pragma_table_info($1)", &[&name])?, name })
        },
    )
}

/// Copies all rows of `tables` and returns their number. Both databases must have an open transaction and the same
/// format.
pub fn copy(tables: &[Table], from: &dyn Driver, to: &dyn Driver) -> Result<usize> {
    let mut rows = 0;
    for Table { name, columns } in tables {
        let placeholders: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
        let names = columns.join(", ");
        let insert = format!("INSERT INTO {name} ({names}) VALUES ({})", placeholders.join(", "));
        from.scan(&format!("SELECT {names} FROM {name}"), &[], &mut |row| {
            let values = (0..columns.len()).map(|index| row.0.value_at(index)).collect::<Result<Vec<_>>>()?;
            rows += 1;
            to.execute(&insert, &values.iter().map(|value| value as &dyn Param).collect::<Vec<_>>())?;
            Ok(ControlFlow::Continue(()))
        })?;
        // Other tables refer to a `seq` long after its row is pruned, so a `seq` must never be reused.
        if columns.iter().any(|column| column == "seq") {
            to.set_last_seq(name, from.last_seq(name)?)?;
        }
    }
    Ok(rows)
}

/// Writes a backup of `from` to a SQLite file at `path`. `from` must have an open transaction, and the format that
/// `migrations` produce.
pub fn back_up_to_file(from: &dyn Driver, path: &Path, migrations: &[String]) -> Result<()> {
    from.batch(EXTEND_IDLE_TIMEOUT)?;
    let sqlite = file::open_with(path, migrations)?;
    sqlite.begin(Access::Write)?;
    copy(&tables(&sqlite)?, from, &sqlite)?;
    Driver::commit(&sqlite, &PendingNotifications::default())?;
    file::close(sqlite)
}
