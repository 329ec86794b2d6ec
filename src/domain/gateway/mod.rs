//! The rules for the gateway process itself: its peers, its limits, its faults, and the upkeep of its store.

pub mod clock_step;
pub mod cluster;
pub mod connection_limits;
pub mod crash_loop;
pub mod downtime;
pub mod panic;
pub mod pause;
pub mod peer;
pub mod phase;
pub mod prunable_outputs;
#[cfg(test)]
pub mod prunable_runs;
pub mod restart;
pub mod restore;
pub mod retention;
pub mod store_fault;
