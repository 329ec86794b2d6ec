//! Opens the store that the config names.

use std::fs;

use crate::{
    bus::Bus,
    config::{Database, Paths},
    domain::base::problem::{Problem, ProblemCode},
    store::{OpenMode, Store},
};

pub async fn open(paths: &Paths, database: Option<&Database>, mode: OpenMode, bus: &Bus) -> Result<Store, Problem> {
    check(paths, database).await?;
    let may_migrate = mode != OpenMode::RequireCurrent;
    let store = Store::open(paths, database, mode, bus).await?;
    if may_migrate {
        record_location(paths, database);
    }
    Ok(store)
}

/// Rejects a config that does not point at the existing state. One such case is a config that names an empty database
/// when the state was last in PostgreSQL.
pub async fn check(paths: &Paths, database: Option<&Database>) -> Result<(), Problem> {
    paths.check_storage(database)?;
    let marker = paths.postgres_marker();
    let (Some(named), Ok(last)) = (database, fs::read_to_string(&marker)) else { return Ok(()) };
    match Store::open(paths, database, OpenMode::RequireCurrent, &Bus::default()).await {
        Err(problem) if problem.code == ProblemCode::NotFound => {
            Err(Problem::failed(format!("the {named} is empty, and this gateway's state was in the {}", last.trim()))
                .hint(format!(
                    "Check `database` under [gateway]. To bring a backup in, type `tend restore FILE` and `tend move`. \
                     To start afresh, delete {}.",
                    marker.display()
                )))
        }
        // Any other error is reported when the store is opened for use.
        _ => Ok(()),
    }
}

/// Records in the state folder which PostgreSQL database holds the state, or deletes the record for SQLite. Errors are
/// ignored, because the record only guards against a later mistake in the config.
pub fn record_location(paths: &Paths, database: Option<&Database>) {
    let marker = paths.postgres_marker();
    database.map_or_else(|| fs::remove_file(&marker), |database| fs::write(&marker, format!("{database}\n"))).ok();
}
