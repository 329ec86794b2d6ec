//! The rules of the gateway itself.

pub mod panic;
