//! Reconciles the store with what has really happened, both at boot and periodically.

mod abandoned;
mod downtime;
mod sweeper;

pub use abandoned::{recover_failed_over_work, terminate_local_orphans, terminate_orphans};
pub use downtime::DowntimeMonitor;
pub use sweeper::Sweeper;
