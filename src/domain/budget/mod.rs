//! What model calls cost, who pays for them, and the limits on spending.

pub mod counters;
pub mod limits;
pub mod lineage;
pub mod spend;
