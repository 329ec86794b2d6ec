//! Opens, copies and migrates the SQLite file.

use std::{fs, path::Path, time::Duration};

use rusqlite::{Connection, config::DbConfig};

use crate::{
    probe,
    store::{Result, StoreError, db::schema},
};

/// This id in the file's header distinguishes Tend's databases and backups from other SQLite files.
pub const APPLICATION_ID: u32 = u32::from_be_bytes(*b"Tend");
/// The name of a copy that is still being written starts with this prefix.
pub const TEMP_COPY_PREFIX: &str = ".tend-draft-";
/// Only this many of the backups made before migrations are kept.
const BACKUPS_KEPT: usize = 3;
/// The statement cache is meant to hold every statement of the store, so that each is prepared only once.
const CACHED_STATEMENTS: usize = 512;
/// Limits the wait for the write lock, which only an outside program such as `sqlite3` can be holding.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens a connection and configures it, without checking or migrating the format.
pub fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Without the query planner stability guarantee, a statement with `LIMIT $1` is planned again on each execution,
    // and may not get the plan that was tested.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // A cache of 4 MiB holds the pages that one group of writes changes. The operating system caches the file anyway.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -4096;
         PRAGMA journal_size_limit = 8388608",
    )?;
    Ok(connection)
}

/// Opens the database and migrates it to the current format. An older format is backed up first.
pub fn open(path: &Path) -> Result<Connection> {
    open_with(path, &schema::migrations())
}

/// Opens and migrates a copy of a database without backing it up. That backup would replace the one made before the
/// upgrade.
pub fn open_without_backup(path: &Path) -> Result<Connection> {
    migrate(connect(path)?, &schema::migrations())
}

/// Opens the database without migrating it, and fails unless it has the current format.
pub fn open_current(path: &Path) -> Result<Connection> {
    let connection = connect(path)?;
    schema::require_current(version(&connection)?).map(|()| connection)
}

/// Fails unless the database can be read, and has a format that this build knows.
pub fn check_readable(path: &Path) -> Result<()> {
    let connection = connect(path)?;
    let version = version(&connection)?;
    schema::reject_newer_format(version, schema::migrations().len())?;
    if version > 0 {
        connection.query_row("SELECT count(*) FROM jobs", [], |_| Ok(()))?;
    }
    Ok(())
}

pub fn is_tend_database(connection: &Connection) -> bool {
    connection.pragma_query_value(None, "application_id", |row| row.get(0)) == Ok(APPLICATION_ID)
}

/// Copies the database to `to`, which must be missing or empty, and syncs the copy to disk.
pub fn copy(connection: &Connection, to: &Path) -> Result<()> {
    connection.execute("VACUUM INTO ?1", [to.to_string_lossy()])?;
    fs::File::open(to).and_then(|file| file.sync_all()).map_err(StoreError::disk_unavailable)
}

/// Moves the whole write-ahead log into the main file, and closes the connection.
pub fn close(connection: Connection) -> Result<()> {
    connection.pragma_update(None, "journal_mode", "DELETE")?;
    Ok(connection.close().map_err(|(_, error)| error)?)
}

/// Opens the database and applies the `migrations` that it lacks. An existing database is backed up first if it lacks
/// any.
pub fn open_with(path: &Path, migrations: &[impl AsRef<str>]) -> Result<Connection> {
    let connection = connect(path)?;
    let version = version(&connection)?;
    if (1..migrations.len()).contains(&version) {
        back_up(path.parent().unwrap_or(path), version, |to| copy(&connection, to))?;
    }
    migrate(connection, migrations)
}

/// Calls `copy` to write `backups/format-NNNN.db` in the state folder, and deletes the oldest such backups beyond the
/// limit.
pub fn back_up(state: &Path, version: usize, copy: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed =
        |error: std::io::Error| StoreError::disk_unavailable(format!("cannot back it up to migrate it: {error}"));
    let folder = state.join("backups");
    let unfinished = folder.join("unfinished");
    fs::create_dir_all(&folder).and_then(|()| fs::write(&unfinished, "")).map_err(failed)?;
    copy(&unfinished)?;
    probe::crash_point("after", "migration_backup");
    let name = |version| folder.join(format!("format-{version:04}.db"));
    fs::rename(&unfinished, name(version)).map_err(failed)?;
    (1..=version)
        .rev()
        .map(name)
        .filter(|old| old.exists())
        .skip(BACKUPS_KEPT)
        .try_for_each(fs::remove_file)
        .map_err(failed)
}

/// Deletes the sign-ins from a copy of the database, and overwrites their bytes.
pub fn delete_sign_ins(copy: &Path) -> Result<()> {
    Ok(Connection::open(copy)?.execute_batch("PRAGMA secure_delete = ON; DELETE FROM sign_ins")?)
}

fn version(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

fn migrate(mut connection: Connection, migrations: &[impl AsRef<str>]) -> Result<Connection> {
    let version = version(&connection)?;
    schema::reject_newer_format(version, migrations.len())?;
    let missing = &migrations[version..];
    connection.pragma_update(None, "journal_mode", "WAL")?;
    if !missing.is_empty() {
        let transaction = connection.transaction()?;
        for migration in missing {
            transaction.execute_batch(&schema::adapt_to_dialect(migration.as_ref(), schema::SQLITE_DIALECT))?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
        probe::crash_point("before", "migrate");
        transaction.commit()?;
        probe::crash_point("after", "migrate");
    }
    Ok(connection)
}
