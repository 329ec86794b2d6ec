//! Reports the gateway's state to systemd. Every function does nothing unless `NOTIFY_SOCKET` is set.

use sd_notify::NotifyState;

use crate::store::Store;

pub fn ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("ready")]);
}

pub fn reloading() {
    notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
}

/// Reports that the drain has begun. A restart keeps the same process, so systemd is told to expect an exit only if
/// `will_exit` is set.
pub fn draining(will_exit: bool) {
    notify(
        &[NotifyState::Status("draining")]
            .into_iter()
            .chain(will_exit.then_some(NotifyState::Stopping))
            .collect::<Vec<_>>(),
    );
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
