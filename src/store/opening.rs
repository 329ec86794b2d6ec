//! Opens the store, and starts its threads: one that writes, and those that read.

use std::{future::pending, sync::Arc};

use tokio::sync::watch;

use super::{
    Result, Store,
    commit::{Committer, Faults},
    driver::{Access, Driver},
    engine::blocking,
    location::{LONG_PATIENCE, Location, PATIENCE},
    postgres::{Postgres, format, relay},
    sqlite::{file, open_files::OpenFiles},
    term::{Term, Terms},
    threads::serve,
};
use crate::{
    bus::Bus,
    config::{Database, Places},
    domain::problem::Problem,
};

/// Bounds how long the first of a group waits for the last.
const LARGEST_GROUP: usize = 256;
/// These mostly wait for the network. SQLite has one.
const POSTGRES_READERS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Migrated,
    /// This needs no lock on the state folder.
    AsItIs,
}

impl Store {
    pub async fn open(
        places: &Places,
        database: Option<&Database>,
        opening: Opening,
        bus: &Bus,
    ) -> std::result::Result<Self, Problem> {
        let opened = async {
            let (location, terms) = (Location::new(places, database)?, Arc::new(watch::Sender::new(Term::new())));
            let writer = match &location.server {
                None if opening == Opening::AsItIs => Box::new(file::open_current(&location.file)?) as Box<dyn Driver>,
                None => Box::new(file::open(&location.file)?),
                Some(server) => {
                    Box::pin(relay::refuse_a_pooler(server)).await?;
                    let (postgres, state) =
                        (Postgres::new(server.clone(), terms.clone(), LONG_PATIENCE), places.state.clone());
                    blocking(move || match opening {
                        Opening::Migrated => format::migrate(&postgres, &state),
                        Opening::AsItIs => format::require_current(&postgres),
                    })
                    .await?;
                    location.connect(&terms, PATIENCE)?
                }
            };
            let open_files = location.server.is_none().then(|| OpenFiles::of(places));
            Self::over(location, writer, terms, Faults { open_files, ..Faults::default() }, bus)
        };
        opened.await.map_err(|error| error.of(places, database))
    }

    fn over(location: Location, writer: Box<dyn Driver>, terms: Terms, faults: Faults, bus: &Bus) -> Result<Self> {
        let (faults, is_shared) = (Arc::new(faults), location.server.is_some());
        let committer = |driver| Committer { driver, faults: faults.clone(), bus: bus.clone() };
        let pool = |name, size, run| {
            let connections = (0..size).map(|_| location.connect(&terms, PATIENCE).map(committer));
            serve(name, connections.collect::<Result<_>>()?, 1, run)
        };
        Ok(Self {
            writer: serve("store-writer", vec![committer(writer)], LARGEST_GROUP, Committer::write)?,
            reader: pool("store-reader", if is_shared { POSTGRES_READERS } else { 1 }, |committer, one| {
                committer.run(Access::Read, one)
            })?,
            aside: pool("store-lease", is_shared.into(), |committer, one| committer.run(Access::Aside, one))?,
            location: location.into(),
            terms,
            faults,
            insists_on_reads: false,
        })
    }

    /// Whether other gateways may use it too.
    pub fn is_shared(&self) -> bool {
        self.location.server.is_some()
    }

    /// Moves SQLite's log into its main file, so that the next boot need not read it.
    pub async fn empty_the_log(&self) -> Result<()> {
        if self.is_shared() {
            Ok(())
        } else {
            self.apart(|driver| driver.batch("PRAGMA wal_checkpoint(TRUNCATE)")).await
        }
    }

    /// Brings what the other gateways commit to this one's bus. Never returns.
    pub async fn relay(&self, bus: &Bus) {
        match self.location.server.clone() {
            Some(server) => Box::pin(relay::relay(server, bus)).await,
            None => pending().await,
        }
    }
}
