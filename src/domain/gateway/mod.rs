//! The rules for the gateway process itself: its connection limits, its panics and the faults of its store.

pub mod cluster;
pub mod connection_limits;
pub mod crash_loop;
pub mod downtime;
pub mod panic;
pub mod pause;
pub mod peer;
pub mod restart;
pub mod store_fault;
