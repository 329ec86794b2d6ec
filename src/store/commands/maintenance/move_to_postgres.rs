//! Moves the contents of a SQLite database into PostgreSQL.

use std::path::PathBuf;

use crate::{
    domain::base::problem::Problem,
    store::{
        Result, Store,
        db::{
            driver::{Access, Driver},
            postgres::format,
            sqlite::file,
            stored_types::Fingerprint,
            transfer::{self, Table},
            tx::{PendingNotifications, Tx},
        },
        tables::settings::Setting,
    },
};

/// The tables whose rows a move may overwrite. A gateway that has had no jobs and no work leaves rows only in these.
const REPLACEABLE_TABLES: [&str; 4] = ["duties", "gateways", "pins", "settings"];

impl Store {
    /// Copies the SQLite database at `path` into this PostgreSQL store in one transaction. No gateway may be running on
    /// the file. Returns the number of rows copied, which is 0 if an interrupted move had already stored them.
    pub async fn copy_from_sqlite(&self, path: PathBuf) -> Result<usize> {
        self.on_own_connection(move |postgres| {
            let sqlite = file::open(&path)?;
            if let Some(damage) = sqlite.check_integrity()?.first() {
                return Err(Problem::failed(format!("{} is damaged: {damage}", path.display())).into());
            }
            let tables = transfer::tables(&sqlite)?;
            let source = Tx::without_clock(&sqlite);
            let fingerprint: Fingerprint = (
                source.column("SELECT id FROM gateways ORDER BY id", &[])?,
                Setting::Clock.get(&source)?,
                Setting::RestoredAt.get(&source)?,
            );
            let tx = Tx::internal(postgres, postgres.begin(Access::Write)?.now);
            postgres.batch(transfer::EXTEND_IDLE_TIMEOUT)?;
            if Setting::MovedFrom.get(&tx)?.as_ref() == Some(&fingerprint) {
                return file::close(sqlite).map(|()| 0);
            }
            prepare_target(&tx, &tables)?;
            let rows = transfer::copy(&tables, &sqlite, postgres)?;
            Setting::MovedFrom.set(&tx, &fingerprint)?;
            // The lock on the state folder proves that the copied gateways are dead. Nothing in PostgreSQL would show
            // that, so they are marked as stopped.
            postgres.batch("UPDATE gateways SET state = 'stopped'; ANALYZE runs, jobs, messages")?;
            file::close(sqlite)?;
            postgres.commit(&PendingNotifications::default()).map(|()| rows)
        })
        .await
    }
}

/// Empties the `REPLACEABLE_TABLES` of the target database. Fails if a gateway is running on it, or if any other table
/// has rows.
fn prepare_target(tx: &Tx, tables: &[Table]) -> Result<()> {
    if let Some(name) = format::running_gateways(tx, None)?.first() {
        return Err(Problem::failed(format!("gateway {name:?} is running on it")).hint("Stop it first.").into());
    }
    for Table { name, .. } in tables {
        if REPLACEABLE_TABLES.contains(&name.as_str()) {
            tx.execute(&format!("DELETE FROM {name}"), &[])?;
        } else if tx.scalar::<i64>(&format!("SELECT 1 FROM {name} LIMIT 1"), &[])?.is_some() {
            let problem = Problem::failed(format!("it holds another state, with {name} of its own"));
            return Err(problem
                .hint("Nothing was moved. Name an empty database, and move before any gateway boots on it.")
                .into());
        }
    }
    Ok(())
}
