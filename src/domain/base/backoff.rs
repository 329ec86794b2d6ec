//! Backoff schedules. The wait grows with each failure, and then stays at its last value.

use crate::calendar::Span;

/// The waits before a send or a command is retried.
pub const RETRIES: [Span; 5] =
    [Span::seconds(1), Span::seconds(5), Span::seconds(25), Span::minutes(2), Span::minutes(10)];

/// The waits before a listener reconnects to its service.
pub const RECONNECTS: [Span; 6] =
    [Span::seconds(1), Span::seconds(2), Span::seconds(5), Span::seconds(15), Span::seconds(30), Span::minutes(2)];

/// Returns the wait to use after `earlier` previous waits. The last one repeats.
pub fn nth(waits: &[Span], earlier: usize) -> Span {
    waits[earlier.min(waits.len() - 1)]
}
