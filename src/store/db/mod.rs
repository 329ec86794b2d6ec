//! The connection to SQLite or PostgreSQL: drivers, transactions, group commit, threads and the stored format.

pub mod commit;
pub mod driver;
pub mod handle;
pub mod incarnation;
pub mod location;
pub mod postgres;
pub mod schema;
pub mod sqlite;
pub mod stored_types;
pub mod threads;
pub mod transfer;
pub mod tx;
pub mod value;
