//! Transactions that queue messages and notices, store their files, record the outcome of each send, and switch
//! channel listeners.

pub mod channels;
pub mod files;
mod inbox;
pub mod manual;
pub mod notices;
pub mod outbox;
