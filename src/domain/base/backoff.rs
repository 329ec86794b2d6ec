//! Backoff schedules. The wait grows with each failure, and then stays at its last value.

use crate::calendar::TimeDelta;

/// The waits before a send or a command is retried.
pub const RETRY_BACKOFF: [TimeDelta; 5] = [
    TimeDelta::seconds(1),
    TimeDelta::seconds(5),
    TimeDelta::seconds(25),
    TimeDelta::minutes(2),
    TimeDelta::minutes(10),
];

/// The waits before a listener reconnects to its service.
pub const RECONNECT_BACKOFF: [TimeDelta; 6] = [
    TimeDelta::seconds(1),
    TimeDelta::seconds(2),
    TimeDelta::seconds(5),
    TimeDelta::seconds(15),
    TimeDelta::seconds(30),
    TimeDelta::minutes(2),
];

/// Returns the wait to use after `earlier` previous waits. The last one repeats.
pub fn nth(waits: &[TimeDelta], earlier: usize) -> TimeDelta {
    waits[earlier.min(waits.len() - 1)]
}
