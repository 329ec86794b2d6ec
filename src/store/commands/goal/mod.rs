//! Transactions that set and change goals.

pub mod chat;
pub mod goals;
