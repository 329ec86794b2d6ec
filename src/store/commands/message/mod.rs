//! Transactions that queue messages and notices, and record what became of each send.

pub mod channels;
pub mod manual;
pub mod notices;
pub mod outbox;
