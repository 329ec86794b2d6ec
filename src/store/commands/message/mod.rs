//! Transactions that queue messages and notices, record the outcome of each send, and switch channel listeners.

pub mod channels;
pub mod manual;
pub mod notices;
pub mod outbox;
