//! Reconciles the store with what has really happened, both at boot and periodically.

mod abandoned;
mod sweeper;

pub use abandoned::{clear_the_host, end_orphans, take_over};
pub use sweeper::Sweeper;
