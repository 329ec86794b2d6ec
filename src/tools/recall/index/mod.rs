//! The full-text index: a SQLite file in the state folder, whichever database the store uses. It holds only copies, so
//! it is deleted and built again whenever it cannot be used as it is.

mod reads;
mod writes;

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use rusqlite::{
    Connection, ErrorCode, OptionalExtension, ToSql, Transaction, TransactionBehavior,
    types::{FromSql, Type},
};
use serde::de::DeserializeOwned;

pub use self::{reads::Found, writes::IndexedNote};
use crate::{calendar::Zone, domain::recall::ReadPosition};

/// Raise this when the schema changes, or a rule that makes documents, passages or words.
const VERSION: u32 = 1;
/// Limits the wait for `tend recall` in another process, which writes in short transactions.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const READ_POSITION: &str = "read position";

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    /// The index has to be built again.
    #[error("{0}")]
    Unusable(String),
    /// The disk or a lock is the cause, so building it again would not help.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T> = std::result::Result<T, IndexError>;

impl From<rusqlite::Error> for IndexError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, OutOfMemory};
        match error.sqlite_error_code() {
            Some(CannotOpen | DatabaseBusy | DatabaseLocked | DiskFull | OutOfMemory) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Unusable(error.to_string()),
        }
    }
}

impl From<io::Error> for IndexError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::PermissionDenied => Self::Unusable(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// An open index. Every method blocks.
pub struct Index {
    connection: Connection,
    zone: Zone,
}

impl Index {
    /// Opens the index, and creates it if there is none. Its days are those of `zone`.
    pub fn open(path: &Path, zone: Zone) -> Result<Self> {
        // Closing another handle on an existing file would release this process's SQLite locks on it.
        if !path.exists() {
            File::options().append(true).create(true).mode(0o600).open(path)?;
        }
        let index = Self { connection: Connection::open(path)?, zone };
        index.connection.busy_timeout(BUSY_TIMEOUT)?;
        index.connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
        let made_by = format!("version {VERSION} in {}", index.zone.name());
        if index.is_empty()? {
            let transaction = index.begin()?;
            if index.is_empty()? {
                transaction.execute_batch(include_str!("schema.sql"))?;
                index.set("made by", &made_by)?;
            }
            transaction.commit()?;
        }
        match index.get::<String>("made by")?.unwrap_or_default() {
            found if found == made_by => Ok(index),
            found => Err(IndexError::Unusable(format!("it is of {found}, and not of {made_by}"))),
        }
    }

    /// Deletes the index. SQLite discards a leftover journal once it finds the new file empty.
    pub fn delete(path: &Path) -> io::Result<()> {
        fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    pub fn read_position(&self) -> Result<ReadPosition> {
        Ok(self.get::<String>(READ_POSITION)?.map(|json| from_json(&json)).transpose()?.unwrap_or_default())
    }

    /// Returns the stamp of all the folder's notes together, as they were when they were last indexed.
    pub fn folder_stamp(&self, folder: &str) -> Result<Option<String>> {
        self.get(&format!("folder {folder}"))
    }

    pub fn set_folder_stamp(&self, folder: &str, stamp: &str) -> Result<()> {
        self.set(&format!("folder {folder}"), &stamp)
    }

    fn is_empty(&self) -> Result<bool> {
        Ok(self.connection.query_one("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?)
    }

    fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?)
    }

    fn get<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let value = self.connection.query_one("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0));
        Ok(value.optional()?)
    }

    fn set(&self, name: &str, value: &dyn ToSql) -> Result<()> {
        self.connection.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))?;
        Ok(())
    }
}

fn from_json<T: DeserializeOwned>(json: &str) -> rusqlite::Result<T> {
    serde_json::from_str(json).map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
