//! The rules of the gateway itself.

pub mod connection_limits;
pub mod panic;
pub mod store_fault;
