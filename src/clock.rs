//! The only place that reads the wall clock. With PostgreSQL, that is the database's.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use chrono::{DateTime, Utc};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_create,
    timerfd_settime,
};
use tokio::{net::unix::pipe::Receiver, time::sleep};

use crate::{calendar::Moment, probe};

/// What the database's clock showed when this host booted, in microseconds. It is 0 while there is none to follow.
static BOOTED_AT: AtomicI64 = AtomicI64::new(0);

pub fn now() -> Moment {
    shown_for(real_now())
}

/// Leases go by this, which no test can set.
pub fn real_now() -> Moment {
    Moment::from_millis(real_time().timestamp_millis())
}

/// The same time, but for a test that has set the clock.
pub fn shown_for(real: Moment) -> Moment {
    Moment::from_millis(probe::warp(real.millis()).0)
}

/// How long to sleep for the wall clock to reach `at`, if it does not step.
pub fn until(at: Moment) -> Duration {
    let real = real_time();
    let (now, speed) = probe::warp(real.timestamp_millis());
    let into_this_millisecond = Duration::from_nanos((real.timestamp_subsec_nanos() % 1_000_000).into());
    ((at - Moment::from_millis(now)).to_std() / speed).saturating_sub(into_this_millisecond)
}

/// Tokio's timer counts whole milliseconds, and ends up to two of them late. The kernel's does not.
pub async fn sleep_exactly(wait: Duration) {
    #[cfg(test)]
    if probe::world().is_some() {
        return sleep(wait).await;
    }
    let by_the_kernel = async {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).ok()?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value: wait.try_into().ok()? };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once).ok()?;
        // Like a pipe, it becomes readable.
        Receiver::from_owned_fd_unchecked(timer).ok()?.readable().await.ok().map(drop)
    };
    // With no descriptor to be had, a slot must still run.
    tokio::select! {
        biased;
        Some(()) = by_the_kernel => {}
        () = sleep(wait) => {}
    }
}

/// It never steps, and unlike a timer it counts the time spent suspended.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The database showed `time` between the uptime `asked` and now. The clock moves as little as agrees with that, so a
/// slow answer does not set it back.
pub fn follow(time: Moment, asked: Duration) {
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
