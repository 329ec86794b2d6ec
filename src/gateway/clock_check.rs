//! Detects suspends and clock steps. Timers count only the time that the machine is awake, so they notice neither.

use std::time::{Duration, Instant};

use crate::{bus::Bus, calendar::TimeDelta, clock, store::Store};

const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The store is pinged once in this many checks, which is every 10 min. The store measures a clock step from its last
/// write, so it needs a recent time even when the gateway is idle.
const CHECKS_PER_PING: u64 = 60;
const MAX_DRIFT: TimeDelta = TimeDelta::from_millis(500);

/// Compares the wall clock with the monotonic clock, and notifies the workers when the two diverge. Never returns.
pub async fn watch(bus: &Bus, store: &Store) {
    let (mut wall, mut awake) = (clock::now(), Instant::now());
    for check in 1.. {
        tokio::time::sleep(CLOCK_CHECK_INTERVAL).await;
        if check % CHECKS_PER_PING == 0 {
            store.ping().await.ok();
        }
        let drift = clock::now() - (wall + TimeDelta::from_millis(awake.elapsed().as_millis() as i64));
        if drift.rounded() > MAX_DRIFT {
            let direction = if drift > TimeDelta::ZERO { "ahead" } else { "back" };
            tracing::info!(
                drift_ms = drift.millis(),
                "the clock jumped {} {direction}, by a suspend or a step",
                drift.rounded()
            );
            (wall, awake) = (clock::now(), Instant::now());
            bus.notify_clock_jump();
        }
    }
}
