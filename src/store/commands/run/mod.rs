//! Transactions in the life of a run: its claim, its steps, its waits, its end and its recovery.

pub mod claims;
pub mod delegation;
pub mod journal;
pub mod lifecycle;
pub mod output;
pub mod parking;
pub mod recovery;
pub mod resolutions;
pub mod stop;
