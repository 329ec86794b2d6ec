//! Identifies the database that holds the store, and opens connections to it.

use std::{path::PathBuf, time::Duration};

use super::{
    driver::Driver,
    incarnation::CurrentIncarnation,
    postgres::{Postgres, Server},
    sqlite::file,
};
use crate::{
    config::{Database, Paths},
    store::Result,
};

/// How long to wait for the answer to one statement. It is longer than PostgreSQL's lock timeout.
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a statement that may scan a whole table.
pub const LONG_STATEMENT_TIMEOUT: Duration = Duration::from_secs(3600);

/// Where the store's data is: in a SQLite file, or on a PostgreSQL server.
pub struct Location {
    /// The path of the SQLite file, in the state folder.
    pub file: PathBuf,
    /// The PostgreSQL server. If this is set, the SQLite file is not used.
    pub server: Option<Server>,
}

impl Location {
    pub fn new(paths: &Paths, database: Option<&Database>) -> Result<Self> {
        Ok(Self { file: paths.database(), server: database.map(Server::new).transpose()? })
    }

    pub fn state_folder(&self) -> &std::path::Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Returns a new connection. `timeout` limits each statement on PostgreSQL, and is ignored for SQLite.
    pub fn connect(&self, current_incarnation: &CurrentIncarnation, timeout: Duration) -> Result<Box<dyn Driver>> {
        Ok(match &self.server {
            Some(server) => Box::new(Postgres::new(server.clone(), current_incarnation.clone(), timeout)),
            None => Box::new(file::connect(&self.file)?),
        })
    }
}
