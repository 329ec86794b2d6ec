//! The format of the stored data, and how each database spells it.

use super::Result;
use crate::{domain::problem::Problem, probe};

/// The format's version is the number of these that have been applied. A released one is never edited.
const MIGRATIONS: &[&str] =
    &[include_str!("migrations/0001_initial.sql"), include_str!("migrations/0002_preambles.sql")];

pub const SQLITE: &[(&str, &str)] = &[(" BOOLEAN", " INTEGER")];
/// Text sorts by its bytes in both.
pub const POSTGRES: &[(&str, &str)] = &[
    (" INTEGER PRIMARY KEY AUTOINCREMENT", " BIGSERIAL PRIMARY KEY"),
    (" INTEGER", " BIGINT"),
    (" TEXT", " TEXT COLLATE \"C\""),
    (") STRICT", ")"),
];

pub fn migrations() -> Vec<String> {
    MIGRATIONS.iter().map(|&migration| migration.to_owned()).chain(probe::extra_migration()).collect()
}

pub fn spell(migration: &str, dialect: &[(&str, &str)]) -> String {
    dialect.iter().fold(migration.to_owned(), |sql, (written, meant)| sql.replace(written, meant))
}

pub fn refuse_a_newer(version: usize, known: usize) -> Result<()> {
    if version > known {
        let cause = format!("its format is {version}, and this Tend knows formats up to {known}");
        return Err(Problem::failed(cause).hint("It was left untouched. Run the newer Tend that wrote it.").into());
    }
    Ok(())
}

pub fn require_current(version: usize) -> Result<()> {
    let known = migrations().len();
    refuse_a_newer(version, known)?;
    if version < known {
        return Err(Problem::conflict(format!("its format is {version}")).hint("The next boot migrates it.").into());
    }
    Ok(())
}
