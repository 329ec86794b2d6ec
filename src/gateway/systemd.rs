//! Reports the gateway's state to systemd. Every function does nothing unless `NOTIFY_SOCKET` is set.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use sd_notify::NotifyState;

use crate::store::Store;

/// The time that a stop needs after its drain, to end the remaining work and close the store.
const STOP_MARGIN: Duration = Duration::from_secs(30);
/// A boot that takes longer than this is taken to hang, and is left to the watchdog.
const MAX_BOOT_TIME: Duration = Duration::from_secs(3600);

pub fn ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("ready")]);
}

pub fn reloading() {
    notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
}

pub fn restarting() {
    notify(&[NotifyState::Status("restarting")]);
}

/// Reports that the drain has begun. A restart keeps the same process, so systemd is told to expect an exit only if the
/// gateway `exits_within` some time.
pub fn draining(exits_within: Option<Duration>) {
    notify(&[NotifyState::Status("draining")]);
    if let Some(time) = exits_within {
        notify(&[NotifyState::Stopping]);
        extend_stop_timeout(time);
    }
}

/// Keeps systemd from killing a gateway that is stopping, for `time` and a margin, whatever the unit's timeout is.
pub fn extend_stop_timeout(time: Duration) {
    // The library's own variant has 32 bits, which hold only 71 minutes.
    let microseconds = time.saturating_add(STOP_MARGIN).as_micros().min(u64::MAX.into());
    notify(&[NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={microseconds}"))]);
}

/// Pings the watchdog from another thread until the returned guard is dropped. A boot after a restart needs this, because
/// systemd takes the gateway to be running all along, and a migration blocks the event loop.
pub fn ping_watchdog_during_boot() -> impl Sized {
    let (guard, dropped) = mpsc::channel::<()>();
    if let Some(limit) = sd_notify::watchdog_enabled() {
        let started = Instant::now();
        let ping = move || {
            notify(&[NotifyState::Watchdog]);
            while dropped.recv_timeout(limit / 3) == Err(RecvTimeoutError::Timeout) && started.elapsed() < MAX_BOOT_TIME
            {
                notify(&[NotifyState::Watchdog]);
            }
        };
        thread::Builder::new().name("watchdog".to_owned()).spawn(ping).ok();
    }
    guard
}

/// Pings systemd's watchdog, and never returns. Each ping first goes through the event loop and the store's writer, so
/// a hang in either one stops the pings.
pub async fn ping_watchdog(store: &Store) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        // A store that returns an error is not hung, and relaunching the gateway would not fix the error.
        let mut write_error = store.write_fault();
        tokio::select! {
        _ = store.ping() => {}
        _ = write_error.wait_for(Option::is_some), if store.is_shared() => {}
        }
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!(%error, "cannot reach systemd: {error}");
    }
}
