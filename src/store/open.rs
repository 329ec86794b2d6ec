//! Opens the store, and starts the threads that write to it and read from it.

use std::{future::pending, sync::Arc};

use tokio::sync::watch;

use super::{
    Result, Store,
    commands::maintenance::clock_steps::CLOCK_HOOKS,
    db::{
        commit::{Committer, Faults},
        driver::{Access, Driver},
        handle::blocking,
        incarnation::{Term, Terms},
        location::{LONG_PATIENCE, Location, PATIENCE},
        postgres::{Postgres, format, relay},
        sqlite::{file, open_files::OpenFiles},
        threads::serve,
    },
};
use crate::{
    bus::Bus,
    config::{Database, Places},
    domain::base::problem::Problem,
};

/// How many transactions are committed as one group. This limits how long the first waits for the last.
const LARGEST_GROUP: usize = 256;
/// How many reader threads a PostgreSQL store has. It has several because they mostly wait for the network, whereas
/// SQLite has one.
const POSTGRES_READERS: usize = 3;

/// Whether opening the store may migrate its database.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// Creates the database or migrates it to the current format, if necessary.
    Migrated,
    /// Requires the database to be in the current format already. This needs no lock on the state folder.
    AsItIs,
}

impl Store {
    pub async fn open(
        paths: &Places,
        database: Option<&Database>,
        mode: Opening,
        bus: &Bus,
    ) -> std::result::Result<Self, Problem> {
        let opened = async {
            let location = Location::new(paths, database)?;
            let terms = Arc::new(watch::Sender::new(Term::new()));
            let writer = match &location.server {
                None if mode == Opening::AsItIs => Box::new(file::open_current(&location.file)?) as Box<dyn Driver>,
                None => Box::new(file::open(&location.file)?),
                Some(server) => {
                    Box::pin(relay::refuse_a_pooler(server)).await?;
                    let postgres = Postgres::new(server.clone(), terms.clone(), LONG_PATIENCE);
                    let state = paths.state.clone();
                    blocking(move || match mode {
                        Opening::Migrated => format::migrate(&postgres, &state),
                        Opening::AsItIs => format::require_current(&postgres),
                    })
                    .await?;
                    location.connect(&terms, PATIENCE)?
                }
            };
            let open_files = location.server.is_none().then(|| OpenFiles::of(paths));
            Self::over(location, writer, terms, Faults { open_files, ..Faults::default() }, bus)
        };
        opened.await.map_err(|error| error.of(paths, database))
    }

    /// Starts the store's threads. The writer thread uses `writer`, and each other thread gets a new connection.
    fn over(location: Location, writer: Box<dyn Driver>, terms: Terms, faults: Faults, bus: &Bus) -> Result<Self> {
        let faults = Arc::new(faults);
        let is_shared = location.server.is_some();
        let committer =
            |driver| Committer { driver, faults: faults.clone(), bus: bus.clone(), clock_hooks: CLOCK_HOOKS };
        let pool = |name, size, run| {
            let connections = (0..size).map(|_| location.connect(&terms, PATIENCE).map(committer));
            serve(name, connections.collect::<Result<_>>()?, 1, run)
        };
        Ok(Self {
            writer: serve("store-writer", vec![committer(writer)], LARGEST_GROUP, Committer::write)?,
            reader: pool("store-reader", if is_shared { POSTGRES_READERS } else { 1 }, |committer, batch| {
                committer.run(Access::Read, batch)
            })?,
            aside: pool("store-lease", is_shared.into(), |committer, batch| committer.run(Access::Aside, batch))?,
            location: location.into(),
            terms,
            faults,
            insists_on_reads: false,
        })
    }

    /// Moves SQLite's write-ahead log into its main file, so that the next boot need not read the log. Does nothing on
    /// PostgreSQL.
    pub async fn empty_the_log(&self) -> Result<()> {
        if self.is_shared() {
            Ok(())
        } else {
            self.apart(|driver| driver.batch("PRAGMA wal_checkpoint(TRUNCATE)")).await
        }
    }

    /// Forwards the notifications that other gateways commit to this gateway's bus. Never returns.
    pub async fn relay(&self, bus: &Bus) {
        match self.location.server.clone() {
            Some(server) => Box::pin(relay::relay(server, bus)).await,
            None => pending().await,
        }
    }
}
