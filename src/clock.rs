//! The only module that reads the wall clock. With PostgreSQL, it follows the database's clock.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use chrono::{DateTime, Utc};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_create,
    timerfd_settime,
};
use serde::{Deserialize, Serialize};
use tokio::{
    net::unix::pipe::Receiver,
    time::{Instant, sleep},
};

use crate::{
    calendar::{TimeDelta, Timestamp},
    probe,
};

/// The time by the database's clock at which this host booted, in microseconds. It is 0 while no database clock is
/// being followed.
static BOOTED_AT: AtomicI64 = AtomicI64::new(0);

/// Measures elapsed time. It is serialised as its reading, so it stands still while a restart replaces the binary.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Duration", into = "Duration")]
pub struct Stopwatch {
    reading_at_start: Duration,
    started: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Duration::ZERO.into()
    }

    pub fn elapsed(self) -> Duration {
        self.reading_at_start + self.started.elapsed()
    }
}

impl From<Duration> for Stopwatch {
    fn from(reading: Duration) -> Self {
        Self { reading_at_start: reading, started: Instant::now() }
    }
}

impl From<Stopwatch> for Duration {
    fn from(stopwatch: Stopwatch) -> Self {
        stopwatch.elapsed()
    }
}

pub fn now() -> Timestamp {
    apply_test_clock(real_now())
}

/// Returns the current time, ignoring a clock that a test has set. Leases use this time.
pub fn real_now() -> Timestamp {
    Timestamp::from_millis(real_time().timestamp_millis())
}

/// Converts a real time to what `now` would show. The two differ only if a test has set the clock.
pub fn apply_test_clock(real: Timestamp) -> Timestamp {
    Timestamp::from_millis(probe::test_clock(real.millis()).0)
}

/// Returns how long to sleep until the wall clock reaches `at`, assuming that the clock does not step.
pub fn until(at: Timestamp) -> Duration {
    let real = real_time();
    let (now, speed) = probe::test_clock(real.timestamp_millis());
    let into_this_millisecond = Duration::from_nanos((real.timestamp_subsec_nanos() % 1_000_000).into());
    ((at - Timestamp::from_millis(now)).to_std() / speed).saturating_sub(into_this_millisecond)
}

/// Returns how long the wall clock takes to advance by `span`, which differs from `span` only if a test has sped it up.
pub fn real_length(span: TimeDelta) -> Duration {
    span.to_std() / probe::test_clock(real_now().millis()).1
}

/// Sleeps on a kernel timer. Tokio's timer counts whole milliseconds, and fires up to two of them late.
pub async fn sleep_exactly(wait: Duration) {
    #[cfg(test)]
    if probe::world().is_some() {
        return sleep(wait).await;
    }
    let kernel_timer = async {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).ok()?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value: wait.try_into().ok()? };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once).ok()?;
        // The timer's descriptor becomes readable when it fires, so it can be awaited like a pipe.
        Receiver::from_owned_fd_unchecked(timer).ok()?.readable().await.ok().map(drop)
    };
    // Tokio's timer is the fallback, because a slot must still run when no file descriptor is available.
    tokio::select! {
        biased;
        Some(()) = kernel_timer => {}
        () = sleep(wait) => {}
    }
}

/// Returns the time since the host booted. It never steps and, unlike a timer, includes time spent suspended.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Synchronises with the database's clock, which showed `time` at some point between the uptime `asked` and now. The
/// clock is adjusted by the least amount that agrees with that, so a slow response does not set it back.
pub fn sync_to_database(time: Timestamp, asked: Duration) {
    let [earliest, latest] = [uptime(), asked].map(|uptime| time.millis() * 1000 - uptime.as_micros() as i64);
    BOOTED_AT.store(BOOTED_AT.load(Ordering::Relaxed).clamp(earliest, latest + 1000), Ordering::Relaxed);
}

fn real_time() -> DateTime<Utc> {
    #[cfg(test)]
    if let Some(world) = probe::world() {
        return world.now().utc();
    }
    match BOOTED_AT.load(Ordering::Relaxed) {
        0 => Utc::now(),
        booted_at => DateTime::from_timestamp_micros(booted_at).unwrap_or_default() + uptime(),
    }
}
