//! Tests that work and data survive crashes, a failing machine, restores and upgrades.

mod backups;
mod crash_points;
mod crashes;
mod damaged_state;
mod formats;
mod hung_paths;
mod shortages;
