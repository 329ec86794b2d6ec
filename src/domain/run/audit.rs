//! The kinds of problem that an audit of the ledger looks for.

use crate::{
    calendar::{Moment, Span},
    domain::base::string_enum,
};

/// The audit reports a run that has been queued for longer than this.
pub const LONGEST_IN_QUEUE: Span = Span::minutes(10);
/// The audit reports a running run that has made no progress for longer than this.
pub const LONGEST_WITHOUT_PROGRESS: Span = Span::minutes(30);

string_enum! {
    pub enum Suspicion {
        StaleQueued = "stale_queued",
        StaleRunning = "stale_running",
        Lost = "lost",
        DeliveryFailed = "delivery_failed",
        DeliveryUnknown = "delivery_unknown",
        Blocked = "blocked",
        InconsistentTimes = "inconsistent_times",
    }
}

impl Suspicion {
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
pub struct Suspect {
    pub kind: Suspicion,
    /// The id of the run or message.
    pub id: String,
    pub job: Option<String>,
    pub since: Moment,
}
