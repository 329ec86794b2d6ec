//! Listens on one channel: admits incoming messages, reconnects when the connection ends, and reports failures.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::intake::Intake;
use crate::{
    bus::Bus,
    channels::{Failure, FailureKind, InboundSink},
    config::{self, Channel, Config},
    domain::{
        base::backoff,
        chat::{InboundMessage, ListenPolicy, menu::MENU},
        effect::Effect,
        gateway::panic,
        job::alerts,
        message::route::Route,
    },
    probe,
    store::Store,
};

/// A connection counts as working once it has lasted this long after its first response. The delay excludes a
/// connection that a competing client displaces at once.
const HEALTHY_AFTER: Duration = Duration::from_secs(3);
/// The reconnection backoff resets after a connection that lasted this long.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(60);
/// The owner is notified after this many refusals in a row.
const REFUSALS_BEFORE_ALERT: usize = 3;
/// The owner is notified after this long without a working connection.
const LISTENER_OUTAGE_ALERT_AFTER: Duration = Duration::from_secs(600);
/// A poll with no messages and an unchanged position is recorded only this often.
const EMPTY_POLL_RECORD_INTERVAL: Duration = Duration::from_secs(30);
/// The pause after an empty poll that is not recorded, which avoids a busy loop if the service answers at once.
const MIN_EMPTY_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Listener {
    name: String,
    /// The config from which this listener's channel was taken. `current` follows reloads.
    config: Arc<Config>,
    current: config::CurrentConfig,
    store: Store,
    has_response: watch::Sender<bool>,
    last_stored: Mutex<Option<(String, Instant)>>,
}

impl Listener {
    pub fn new(name: String, config: Arc<Config>, current: config::CurrentConfig, store: Store) -> Self {
        Self { name, config, current, store, has_response: watch::Sender::new(false), last_stored: Mutex::default() }
    }

    /// Listens on the channel, and reconnects with backoff. Never returns.
    pub async fn listen(&self, bus: &Bus) {
        let (mut short_connections, mut refusals, mut failing_since) = (0, 0, None);
        let mut has_menu = false;
        loop {
            let connected_at = Instant::now();
            self.has_response.send_replace(false);
            let watching = async {
                self.has_response.subscribe().wait_for(|&answered| answered).await.map(drop).ok();
                let menu = async { has_menu = has_menu || self.register_menu().await };
                tokio::join!(menu, sleep(HEALTHY_AFTER));
                failing_since = None;
                self.record_status(None, Some(alerts::listener_recovered(&self.name))).await;
                pending().await
            };
            let ended = tokio::select! {
                ended = panic::catch_async(self.connect()) => ended.unwrap_or_else(|bug| Err(panic_as_refusal(bug))),
                never = watching => never,
                // After a suspend the connection is dead, but would take a minute to time out.
                () = bus.wait_for_clock_jump() => Ok(()),
            };
            if connected_at.elapsed() > BACKOFF_RESET_AFTER {
                (short_connections, refusals) = (0, 0);
            }
            let mut wait = backoff::nth(&backoff::RECONNECT_BACKOFF, short_connections);
            short_connections += 1;
            if let Err(Failure { kind, error, retry_after, .. }) = ended {
                wait = wait.max(retry_after.unwrap_or_default());
                refusals = if kind == FailureKind::Rejected { refusals + 1 } else { 0 };
                let has_lasted = failing_since.get_or_insert_with(Instant::now).elapsed() + wait.to_std()
                    > LISTENER_OUTAGE_ALERT_AFTER;
                tracing::warn!(
                    channel = %self.name,
                    %error,
                    "channel {} cannot listen: {error}; trying again in {wait}",
                    self.name
                );
                let alert = (refusals >= REFUSALS_BEFORE_ALERT || has_lasted)
                    .then(|| alerts::listener_failed(&self.name, self.own_route(), &error));
                self.record_status(Some(error), alert).await;
            }
            tokio::select! {
                () = sleep(wait.to_std()) => {}
                () = bus.wait_for_clock_jump() => short_connections = 0,
            }
        }
    }

    async fn connect(&self) -> Result<(), Failure> {
        let state =
            self.store.channel_state(self.name.clone()).await.map_err(|error| Failure::not_sent(error.to_string()))?;
        self.channel().service.listen(state.position.as_deref(), self).await
    }

    /// Registers the chat commands with the service, and returns whether that worked. The commands can be typed without
    /// a menu, so a failure is only logged.
    async fn register_menu(&self) -> bool {
        let (channel, name) = (self.channel(), &self.name);
        let owner = channel.listen_policy.as_ref().and_then(|policy| policy.operator(name, &self.config.catalog));
        let registered = channel.service.register_menu(&MENU, owner).await;
        let warn = |Failure { error, .. }| tracing::warn!(channel = %name, %error, "channel {name} has no menu of commands: {error}");
        registered.map_err(warn).is_ok()
    }

    /// Admits the messages, and stores the new read position.
    async fn admit(&self, messages: Vec<InboundMessage>, position: String) -> Result<(), Failure> {
        self.has_response.send_replace(true);
        let last = self.last_stored.lock().ok().and_then(|last| last.clone());
        if messages.is_empty()
            && last.is_some_and(|(stored, at)| stored == position && at.elapsed() < EMPTY_POLL_RECORD_INTERVAL)
        {
            sleep(MIN_EMPTY_POLL_INTERVAL).await;
            return Ok(());
        }
        if !messages.is_empty() {
            probe::crash_point("after", "receive");
        }
        let intake = Intake {
            channel: &self.name,
            service: &*self.channel().service,
            config: self.current.borrow().clone(),
            store: &self.store,
        };
        intake.admit(messages, position.clone()).await?;
        self.last_stored.lock().map(|mut last| *last = Some((position, Instant::now()))).ok();
        Ok(())
    }

    async fn record_status(&self, error: Option<String>, notice: Option<Effect>) {
        // The error is ignored, because a failing store raises its own alarm.
        self.store.record_listener_status(self.name.clone(), error, notice).await.ok();
    }

    fn own_route(&self) -> Route {
        self.config.catalog.routes.resolve(Some(&self.name)).unwrap_or_default()
    }

    /// Returns the channel's listen policy from the current config. A listener keeps running briefly after a reload,
    /// and must apply the new `allow` list even then.
    fn listen_policy<'a>(&self, current: &'a Config) -> Option<&'a ListenPolicy> {
        current.channels.get(&self.name)?.listen_policy.as_ref()
    }

    fn channel(&self) -> &Channel {
        &self.config.channels[&self.name]
    }
}

/// Converts a panic into a refusal, so that the owner is notified after a few tries.
fn panic_as_refusal(bug: panic::Panicked) -> Failure {
    let mut failure = Failure::not_sent(bug.to_string());
    failure.kind = FailureKind::Rejected;
    failure
}

impl InboundSink for Listener {
    fn allows(&self, sender: &str) -> bool {
        self.listen_policy(&self.current.borrow()).is_some_and(|policy| policy.allows(sender))
    }

    fn commit(&self, messages: Vec<InboundMessage>, position: String) -> BoxFuture<'_, Result<(), Failure>> {
        self.admit(messages, position).boxed()
    }
}
