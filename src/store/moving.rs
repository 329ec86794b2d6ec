//! Moving a SQLite state into PostgreSQL.

use std::path::PathBuf;

use super::{
    Result, Store,
    driver::{Access, Driver},
    gateways,
    settings::Setting,
    sqlite::file,
    transfer::{self, Table},
    tx::{News, Tx},
};
use crate::{calendar::Moment, domain::problem::Problem};

/// A gateway that has had no job and no work leaves rows only in these.
const REPLACED: [&str; 4] = ["duties", "gateways", "pins", "settings"];

/// Tells one state from any other, and from itself after more work: its last gateways, its last write, and its restore.
pub(super) type Fingerprint = (Vec<String>, Option<Moment>, Option<Moment>);

impl Store {
    /// All of it in one transaction. No gateway may be running on the file. Returns how many rows there were, which is
    /// none if a move that was cut short had stored them.
    pub async fn take_in(&self, path: PathBuf) -> Result<usize> {
        self.apart(move |postgres| {
            let sqlite = file::open(&path)?;
            if let Some(damage) = sqlite.damage()?.first() {
                return Err(Problem::failed(format!("{} is damaged: {damage}", path.display())).into());
            }
            let (tables, source) = (transfer::tables(&sqlite)?, Tx::timeless(&sqlite));
            let fingerprint: Fingerprint = (
                source.column("SELECT id FROM gateways ORDER BY id", &[])?,
                Setting::Clock.get(&source)?,
                Setting::RestoredAt.get(&source)?,
            );
            let tx = Tx::at(postgres, postgres.begin(Access::Write)?.now);
            postgres.batch(transfer::WAIT_FOR_THE_DISK)?;
            if Setting::MovedFrom.get(&tx)?.as_ref() == Some(&fingerprint) {
                return file::close(sqlite).map(|()| 0);
            }
            make_room(&tx, &tables)?;
            let rows = transfer::copy(&tables, &sqlite, postgres)?;
            Setting::MovedFrom.set(&tx, &fingerprint)?;
            // The lock on the state folder proves them dead, and here nothing else would.
            postgres.batch("UPDATE gateways SET state = 'stopped'; ANALYZE runs, jobs, messages")?;
            file::close(sqlite)?;
            postgres.commit(&News::default()).map(|()| rows)
        })
        .await
    }
}

fn make_room(tx: &Tx, tables: &[Table]) -> Result<()> {
    if let Some(name) = gateways::any_running(tx)? {
        return Err(Problem::failed(format!("gateway {name:?} is running on it")).hint("Stop it first.").into());
    }
    for Table { name, .. } in tables {
        if REPLACED.contains(&name.as_str()) {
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
