//! The kinds of problem that an audit of the ledger looks for.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::string_enum,
};

/// The audit reports a run that has been queued for longer than this.
pub const STALE_QUEUED_AFTER: TimeDelta = TimeDelta::minutes(10);
/// The audit reports a running run that has made no progress for longer than this.
pub const STALE_RUNNING_AFTER: TimeDelta = TimeDelta::minutes(30);

string_enum! {
    pub enum FindingKind {
        StaleQueued = "stale_queued",
        StaleRunning = "stale_running",
        Lost = "lost",
        DeliveryFailed = "delivery_failed",
        DeliveryUnknown = "delivery_unknown",
        Blocked = "blocked",
        InconsistentTimes = "inconsistent_times",
    }
}

impl FindingKind {
    pub const ALL: [Self; 7] = [
        Self::Lost,
        Self::DeliveryUnknown,
        Self::DeliveryFailed,
        Self::Blocked,
        Self::StaleRunning,
        Self::StaleQueued,
        Self::InconsistentTimes,
    ];
}

/// A run or a message that the audit has flagged.
#[derive(Debug)]
pub struct FlaggedItem {
    pub kind: FindingKind,
    /// The id of the run or message.
    pub id: String,
    pub job: Option<String>,
    pub since: Timestamp,
}
