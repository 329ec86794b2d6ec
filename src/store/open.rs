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
        incarnation::{CurrentIncarnation, Incarnation},
        location::{LONG_STATEMENT_TIMEOUT, Location, STATEMENT_TIMEOUT},
        postgres::{Postgres, format, relay},
        sqlite::{file, open_files::OpenFiles},
        threads::spawn_pool,
    },
};
use crate::{
    bus::Bus,
    calendar::TimeDelta,
    config::{Database, Paths},
    domain::base::{id::GatewayId, problem::Problem},
};

/// How many transactions are committed as one group. This limits how long the first waits for the last.
const MAX_GROUP_SIZE: usize = 256;
/// How many reader threads a PostgreSQL store has. It has several because they mostly wait for the network, whereas
/// SQLite has one.
const POSTGRES_READERS: usize = 3;

/// Whether opening the store may migrate its database.
#[derive(Clone, PartialEq)]
pub enum OpenMode {
    /// Creates the database or migrates it to the current format, if necessary.
    Migrate,
    /// Works like `Migrate` in a restart. The gateway that has handed over is no obstacle to a migration, and keeps its
    /// lease however long that takes.
    TakeOver { predecessor: GatewayId, lease: TimeDelta },
    /// Requires the database to be in the current format already. This needs no lock on the state folder.
    RequireCurrent,
}

impl Store {
    pub async fn open(
        paths: &Paths,
        database: Option<&Database>,
        mode: OpenMode,
        bus: &Bus,
    ) -> std::result::Result<Self, Problem> {
        let opened = async {
            let location = Location::new(paths, database)?;
            let current_incarnation = Arc::new(watch::Sender::new(Incarnation::new()));
            let writer = match &location.server {
                None if mode == OpenMode::RequireCurrent => {
                    Box::new(file::open_current(&location.file)?) as Box<dyn Driver>
                }
                None => Box::new(file::open(&location.file)?),
                Some(server) => {
                    Box::pin(relay::reject_transaction_pooler(server)).await?;
                    let postgres = Postgres::new(server.clone(), current_incarnation.clone(), LONG_STATEMENT_TIMEOUT);
                    let state = paths.state.clone();
                    blocking(move || match mode {
                        OpenMode::Migrate => format::migrate(&postgres, &state, None),
                        OpenMode::TakeOver { predecessor, lease } => {
                            format::migrate(&postgres, &state, Some((&predecessor, lease)))
                        }
                        OpenMode::RequireCurrent => format::require_current(&postgres),
                    })
                    .await?;
                    location.connect(&current_incarnation, STATEMENT_TIMEOUT)?
                }
            };
            let open_files = location.server.is_none().then(|| OpenFiles::new(paths));
            Self::start_threads(location, writer, current_incarnation, Faults { open_files, ..Faults::default() }, bus)
        };
        opened.await.map_err(|error| error.into_open_problem(paths, database))
    }

    /// Checks that this build could open the database in place of the running gateway `old`, and join it as `name`.
    /// Changes nothing.
    pub async fn check_takeover(
        paths: &Paths,
        database: Option<&Database>,
        old: GatewayId,
        name: String,
    ) -> std::result::Result<(), Problem> {
        let checked = async {
            let location = Location::new(paths, database)?;
            let Some(server) = location.server else { return file::check_readable(&location.file) };
            Box::pin(relay::reject_transaction_pooler(&server)).await?;
            let postgres = Postgres::new(server, Arc::new(watch::Sender::new(Incarnation::new())), STATEMENT_TIMEOUT);
            blocking(move || format::check_takeover(&postgres, &old, &name)).await
        };
        checked.await.map_err(|error| error.into_open_problem(paths, database))
    }

    /// Starts the store's threads. The writer thread uses `writer`, and each other thread gets a new connection.
    fn start_threads(
        location: Location,
        writer: Box<dyn Driver>,
        current_incarnation: CurrentIncarnation,
        faults: Faults,
        bus: &Bus,
    ) -> Result<Self> {
        let faults = Arc::new(faults);
        let is_shared = location.server.is_some();
        let committer =
            |driver| Committer { driver, faults: faults.clone(), bus: bus.clone(), clock_hooks: CLOCK_HOOKS };
        let pool = |name, size, run| {
            let connections =
                (0..size).map(|_| location.connect(&current_incarnation, STATEMENT_TIMEOUT).map(committer));
            spawn_pool(name, connections.collect::<Result<_>>()?, 1, run)
        };
        Ok(Self {
            writer: spawn_pool("store-writer", vec![committer(writer)], MAX_GROUP_SIZE, Committer::write)?,
            reader: pool("store-reader", if is_shared { POSTGRES_READERS } else { 1 }, |committer, batch| {
                committer.run(Access::Read, batch)
            })?,
            lease_queue: pool("store-lease", is_shared.into(), |committer, batch| {
                committer.run(Access::Autocommit, batch)
            })?,
            location: location.into(),
            current_incarnation,
            faults,
            retries_reads: false,
        })
    }

    /// Moves SQLite's write-ahead log into its main file, so that the next boot need not read the log. Does nothing on
    /// PostgreSQL.
    pub async fn checkpoint_wal(&self) -> Result<()> {
        self.checkpoint("PRAGMA wal_checkpoint(TRUNCATE)").await
    }

    /// Works like `checkpoint_wal`, but holds up no reader or writer. The next write then starts the log afresh.
    pub async fn checkpoint_wal_passively(&self) -> Result<()> {
        self.checkpoint("PRAGMA wal_checkpoint(PASSIVE)").await
    }

    async fn checkpoint(&self, pragma: &'static str) -> Result<()> {
        if self.is_shared() { Ok(()) } else { self.on_own_connection(move |driver| driver.batch(pragma)).await }
    }

    /// Forwards the notifications that other gateways commit to this gateway's bus. Never returns.
    pub async fn relay_notifications(&self, bus: &Bus) {
        match self.location.server.clone() {
            Some(server) => Box::pin(relay::relay(server, bus)).await,
            None => pending().await,
        }
    }
}
