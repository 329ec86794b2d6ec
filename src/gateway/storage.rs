//! Opens the store that the config names.

use std::fs;

use crate::{
    bus::Bus,
    config::{Database, Places},
    domain::base::problem::{Code, Problem},
    store::{Opening, Store},
};

pub async fn open(places: &Places, database: Option<&Database>, mode: Opening, bus: &Bus) -> Result<Store, Problem> {
    check(places, database).await?;
    let store = Store::open(places, database, mode, bus).await?;
    if mode == Opening::Migrated {
        note_where(places, database);
    }
    Ok(store)
}

/// Rejects a config that does not point at the existing state. One such case is a config that names an empty database
/// when the state was last in PostgreSQL.
pub async fn check(places: &Places, database: Option<&Database>) -> Result<(), Problem> {
    places.check_storage(database)?;
    let marker = places.forwarding_note();
    let (Some(named), Ok(last)) = (database, fs::read_to_string(&marker)) else { return Ok(()) };
    match Store::open(places, database, Opening::AsItIs, &Bus::default()).await {
        Err(problem) if problem.code == Code::NotFound => {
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
pub fn note_where(places: &Places, database: Option<&Database>) {
    let marker = places.forwarding_note();
    database.map_or_else(|| fs::remove_file(&marker), |database| fs::write(&marker, format!("{database}\n"))).ok();
}
