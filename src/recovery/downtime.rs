//! Notices the periods in which a running gateway could take no calls: a suspend, a step of the clock, a frozen process
//! and a store that took no writes. The time between two gateways is recorded when the second one joins.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::job::trigger::expect::state::Downtime,
    store::Store,
};

/// The wall clock has jumped if it has gained this much on the timers.
const MIN_JUMP: Duration = Duration::from_secs(1);
/// The process was frozen if a timer fires this late. Callers commonly give up after 5 or 10 seconds.
const MIN_FREEZE: Duration = Duration::from_secs(5);

/// Collects downtime between the passes of a worker. It has no timer, so it costs an idle gateway nothing.
pub struct DowntimeMonitor {
    /// What the wall clock and the timers showed at the last look.
    last_look: (Timestamp, Instant),
    /// When the worker means to look again at the latest.
    next_look: Option<Instant>,
    unrecorded: Option<Downtime>,
}

impl DowntimeMonitor {
    pub fn start() -> Self {
        Self { last_look: (clock::now(), Instant::now()), next_look: None, unrecorded: None }
    }

    /// Returns the downtime that has not been recorded yet, and the time up to which that is known.
    pub fn look(&mut self, store: &Store) -> (Option<Downtime>, Timestamp) {
        let (now, instant) = (clock::now(), Instant::now());
        let (then, instant_then) = std::mem::replace(&mut self.last_look, (now, instant));
        let jump = clock::real_length(now - then).saturating_sub(instant - instant_then);
        let freeze = self.next_look.take().map(|planned| instant.saturating_duration_since(planned));
        let lost = [Some(jump).filter(|&jump| jump >= MIN_JUMP), freeze.filter(|&freeze| freeze >= MIN_FREEZE)];
        let until_now =
            |length: Duration| Downtime { from: now - TimeDelta::from_millis(length.as_millis() as i64), until: now };
        let found = lost.into_iter().flatten().map(until_now).chain(store.take_outage());
        self.unrecorded = found.chain(self.unrecorded).reduce(Downtime::union);
        (self.unrecorded, now)
    }

    /// Forgets the downtime that `look` returned, because it has been stored.
    pub fn mark_recorded(&mut self) {
        self.unrecorded = None;
    }

    pub fn expect_look_by(&mut self, at: Option<Timestamp>) {
        self.next_look = at.map(|at| Instant::now() + clock::until(at));
    }
}
