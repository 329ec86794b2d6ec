//! Backups, restores, the move to PostgreSQL, pruning, and steps of the clock.

pub mod backup;
pub mod clock_steps;
pub mod downtime;
pub mod idle_sessions;
pub mod move_to_postgres;
pub mod output_retention;
pub mod restore;
pub mod retention;
pub mod run_retention;
