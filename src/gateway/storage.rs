//! Opens the store that the config names.

use std::fs;

use crate::{
    bus::Bus,
    config::{Database, Places},
    domain::problem::Problem,
    store::{Opening, Store},
};

pub async fn open(places: &Places, database: Option<&Database>, opening: Opening, bus: &Bus) -> Result<Store, Problem> {
    places.check_storage(database)?;
    let store = Store::open(places, database, opening, bus).await?;
    if opening == Opening::Migrated {
        note_where(places, database);
    }
    Ok(store)
}

/// It only guards against a later mistake, and so is no reason to fail.
pub fn note_where(places: &Places, database: Option<&Database>) {
    let note = places.forwarding_note();
    database.map_or_else(|| fs::remove_file(&note), |database| fs::write(&note, format!("{database}\n"))).ok();
}
