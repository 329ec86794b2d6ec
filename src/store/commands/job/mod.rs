//! Transactions that define jobs, and that admit their slots and events as runs.

pub mod admission;
pub mod backfills;
pub mod boots;
pub mod calls;
pub mod definitions;
pub mod events;
pub mod faults;
pub mod imports;
pub mod reconcile;
pub mod replays;
pub mod watches;
