//! The migrations that define the stored format, and their translation into the SQL dialect of each database.

use crate::{domain::base::problem::Problem, probe, store::Result};

/// The format's version is the number of these migrations that have been applied. Never edit a released migration.
const MIGRATIONS: &[&str] =
    &[include_str!("migrations/0001_initial.sql"), include_str!("migrations/0002_preambles.sql")];

/// The text replacements that adapt a migration to SQLite.
pub const SQLITE_DIALECT: &[(&str, &str)] = &[(" BOOLEAN", " INTEGER")];
/// The text replacements that adapt a migration to PostgreSQL. The `"C"` collation sorts text by its bytes, as SQLite
/// does.
pub const POSTGRES_DIALECT: &[(&str, &str)] = &[
    (" INTEGER PRIMARY KEY AUTOINCREMENT", " BIGSERIAL PRIMARY KEY"),
    (" INTEGER", " BIGINT"),
    (" TEXT", " TEXT COLLATE \"C\""),
    (" BLOB", " BYTEA"),
    (") STRICT", ")"),
];

pub fn migrations() -> Vec<String> {
    MIGRATIONS.iter().map(|&migration| migration.to_owned()).chain(probe::extra_migration()).collect()
}

/// Adapts a migration to one database by applying the replacements of `dialect` in order.
pub fn adapt_to_dialect(migration: &str, dialect: &[(&str, &str)]) -> String {
    dialect.iter().fold(migration.to_owned(), |sql, (from, to)| sql.replace(from, to))
}

/// Fails if the database has a newer format than `known`, the latest that this build supports.
pub fn reject_newer_format(version: usize, known: usize) -> Result<()> {
    if version > known {
        let cause = format!("its format is {version}, and this Tend knows formats up to {known}");
        return Err(Problem::failed(cause).hint("It was left untouched. Run the newer Tend that wrote it.").into());
    }
    Ok(())
}

/// Fails unless the database has exactly the format of this build.
pub fn require_current(version: usize) -> Result<()> {
    let known = migrations().len();
    reject_newer_format(version, known)?;
    if version < known {
        return Err(Problem::conflict(format!("its format is {version}")).hint("The next boot migrates it.").into());
    }
    Ok(())
}
