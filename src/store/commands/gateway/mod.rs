//! Transactions about the gateways themselves: joining, leases, the active config, pausing and restarts.

pub mod assignments;
pub mod config_sync;
pub mod membership;
pub mod orphans;
pub mod pause;
pub mod restart;
pub mod troubles;
