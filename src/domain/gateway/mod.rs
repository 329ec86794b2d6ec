//! The rules for the gateway process itself: its connection limits, its panics and the faults of its store.

pub mod connection_limits;
pub mod panic;
pub mod store_fault;
