//! The order in which queued runs take a lock, and in which the runs of one job start.

use crate::{calendar::Timestamp, domain::run::Origin};

/// A queued run's place in the line for its lock. Runs with the same place go in the order of their admission.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockPlace {
    is_new: bool,
    is_backfill: bool,
    due_at: Timestamp,
}

impl LockPlace {
    /// A run that has already begun goes first and a backfill last, and the others go in the order in which they were
    /// due, whatever their rank.
    pub fn of(has_begun: bool, origin: Origin, due_at: Timestamp) -> Self {
        Self { is_new: !has_begun, is_backfill: origin == Origin::Backfill, due_at }
    }
}

/// Returns whether a run may start before an earlier run of its job that has not begun. A backfill lets other runs
/// pass, and a run that continues a lost one passes all.
pub fn may_pass(origin: Origin, earlier: Origin) -> bool {
    origin == Origin::Resolve || earlier == Origin::Backfill && origin != Origin::Backfill
}
