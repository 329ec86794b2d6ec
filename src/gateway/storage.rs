//! Opens the store that the config names.

use std::fs;

use crate::{
    bus::Bus,
    config::{Database, Places},
    domain::problem::{Code, Problem},
    store::{Opening, Store},
};

pub async fn open(places: &Places, database: Option<&Database>, opening: Opening, bus: &Bus) -> Result<Store, Problem> {
    check(places, database).await?;
    let store = Store::open(places, database, opening, bus).await?;
    if opening == Opening::Migrated {
        note_where(places, database);
    }
    Ok(store)
}

/// Refuses a config that points away from the state, which includes an empty database in place of the last one.
pub async fn check(places: &Places, database: Option<&Database>) -> Result<(), Problem> {
    places.check_storage(database)?;
    let note = places.forwarding_note();
    let (Some(named), Ok(last)) = (database, fs::read_to_string(&note)) else { return Ok(()) };
    match Store::open(places, database, Opening::AsItIs, &Bus::default()).await {
        Err(problem) if problem.code == Code::NotFound => {
            Err(Problem::failed(format!("the {named} is empty, and this gateway's state was in the {}", last.trim()))
                .hint(format!(
                    "Check `database` under [gateway]. To bring a backup in, type `tend restore FILE` and `tend move`. \
                     To start afresh, delete {}.",
                    note.display()
                )))
        }
        // Any other error is for the opening itself to report.
        _ => Ok(()),
    }
}

/// It only guards against a later mistake, and so is no reason to fail.
pub fn note_where(places: &Places, database: Option<&Database>) {
    let note = places.forwarding_note();
    database.map_or_else(|| fs::remove_file(&note), |database| fs::write(&note, format!("{database}\n"))).ok();
}
