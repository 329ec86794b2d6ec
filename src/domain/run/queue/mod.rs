//! Decides which queued runs start. `pools` shares out a pool, `eligibility` says which runs may take a free place,
//! `wake_rate` delays a session that wakes too often, and `monitor` notices work that waits too long.

#[cfg(test)]
pub mod eligibility;
pub mod monitor;
pub mod order;
pub mod pools;
pub mod wake_rate;
