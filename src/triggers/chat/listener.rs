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

use crate::{
    bus::Bus,
    channels::{Doubt, Failure, Inlet},
    clock,
    config::{self, Channel, Config},
    domain::{
        base::backoff,
        chat::{Hearing, Inbound},
        effect::Effect,
        gateway::panic,
        job::alerts,
        message::{
            notice::{Audience, Notice},
            route::Route,
        },
    },
    probe,
    store::Store,
};

/// A connection counts as working once it has lasted this long after its first response. The delay excludes a
/// connection that a competing client displaces at once.
const WORKS_AFTER: Duration = Duration::from_secs(3);
/// The reconnection backoff resets after a connection that lasted this long.
const STEADY_AFTER: Duration = Duration::from_secs(60);
/// The owner is notified after this many refusals in a row.
const REFUSALS_REPORTED: usize = 3;
/// The owner is notified after this long without a working connection.
const OUTAGE_REPORTED: Duration = Duration::from_secs(600);
/// A poll with no messages and an unchanged position is recorded only this often.
const QUIET_POLL_NOTED_EVERY: Duration = Duration::from_secs(30);
/// The pause after an empty poll that is not recorded, which avoids a busy loop if the service answers at once.
const LEAST_BETWEEN_QUIET_POLLS: Duration = Duration::from_millis(100);

pub struct Listener {
    name: String,
    /// The config from which this listener's channel was taken. `current` follows reloads.
    config: Arc<Config>,
    current: config::Current,
    store: Store,
    is_answered: watch::Sender<bool>,
    last_stored: Mutex<Option<(String, Instant)>>,
}

impl Listener {
    pub fn new(name: String, config: Arc<Config>, current: config::Current, store: Store) -> Self {
        Self { name, config, current, store, is_answered: watch::Sender::new(false), last_stored: Mutex::default() }
    }

    /// Listens on the channel, and reconnects with backoff. Never returns.
    pub async fn listen(&self, bus: &Bus) {
        let (mut short_connections, mut refusals, mut failing_since) = (0, 0, None);
        loop {
            let connected_at = Instant::now();
            self.is_answered.send_replace(false);
            let watching = async {
                self.is_answered.subscribe().wait_for(|&answered| answered).await.map(drop).ok();
                sleep(WORKS_AFTER).await;
                failing_since = None;
                self.note(None, Some(alerts::listener_mended(&self.name))).await;
                pending().await
            };
            let ended = tokio::select! {
                ended = panic::catch_async(self.connect()) => ended.unwrap_or_else(|bug| Err(as_a_refusal(bug))),
                never = watching => never,
                // After a suspend the connection is dead, but would take a minute to time out.
                () = bus.clock_jump() => Ok(()),
            };
            if connected_at.elapsed() > STEADY_AFTER {
                (short_connections, refusals) = (0, 0);
            }
            let mut wait = backoff::nth(&backoff::RECONNECTS, short_connections);
            short_connections += 1;
            if let Err(Failure { doubt: kind, error, retry_after, .. }) = ended {
                wait = wait.max(retry_after.unwrap_or_default());
                refusals = if kind == Doubt::Rejected { refusals + 1 } else { 0 };
                let has_lasted =
                    failing_since.get_or_insert_with(Instant::now).elapsed() + wait.to_std() > OUTAGE_REPORTED;
                tracing::warn!("channel {} cannot listen: {error}; trying again in {wait}", self.name);
                let alert = (refusals >= REFUSALS_REPORTED || has_lasted)
                    .then(|| alerts::listener_failed(&self.name, self.own_route(), &error));
                self.note(Some(error), alert).await;
            }
            tokio::select! {
                () = sleep(wait.to_std()) => {}
                () = bus.clock_jump() => short_connections = 0,
            }
        }
    }

    async fn connect(&self) -> Result<(), Failure> {
        let state =
            self.store.channel_state(self.name.clone()).await.map_err(|error| Failure::not_sent(error.to_string()))?;
        self.channel().service.listen(state.position.as_deref(), self).await
    }

    /// Stores the accepted messages and the new read position in one transaction.
    async fn admit(&self, messages: Vec<Inbound>, position: String) -> Result<(), Failure> {
        self.is_answered.send_replace(true);
        let last = self.last_stored.lock().ok().and_then(|last| last.clone());
        if messages.is_empty()
            && last.is_some_and(|(stored, at)| stored == position && at.elapsed() < QUIET_POLL_NOTED_EVERY)
        {
            sleep(LEAST_BETWEEN_QUIET_POLLS).await;
            return Ok(());
        }
        if !messages.is_empty() {
            probe::crash_point("after", "receive");
        }
        let (config, now) = (self.current.borrow().clone(), clock::now());
        let receive = |message| self.hearing(&config)?.receive(&self.name, message, &config.catalogue, now);
        let mut accepted = Vec::new();
        for message in messages {
            let received = panic::catch(|| {
                probe::panic_point("in", "receive");
                receive(message)
            });
            match received {
                Ok(message) => accepted.extend(message),
                // The message is skipped, because reading it again would panic again and block all later messages.
                Err(bug) => {
                    let text = format!("A message on channel \"{}\" was passed over, as {bug}.", self.name);
                    self.store.send_notice(Notice::new(Audience::Owner, text)).await.ok();
                }
            }
        }
        let admitted = self.store.admit_chat(self.name.clone(), accepted, position.clone(), config.clone());
        admitted.await.map_err(|error| Failure::not_sent(error.to_string()))?;
        self.last_stored.lock().map(|mut last| *last = Some((position, Instant::now()))).ok();
        Ok(())
    }

    async fn note(&self, error: Option<String>, notice: Option<Effect>) {
        // The error is ignored, because a failing store raises its own alarm.
        self.store.note_listener(self.name.clone(), error, notice).await.ok();
    }

    fn own_route(&self) -> Route {
        self.config.catalogue.routes.resolve(Some(&self.name)).unwrap_or_default()
    }

    /// Returns the channel's listen policy from the current config. A listener keeps running briefly after a reload,
    /// and must apply the new `allow` list even then.
    fn hearing<'a>(&self, current: &'a Config) -> Option<&'a Hearing> {
        current.channels.get(&self.name)?.hearing.as_ref()
    }

    fn channel(&self) -> &Channel {
        &self.config.channels[&self.name]
    }
}

/// Converts a panic into a refusal, so that the owner is notified after a few tries.
fn as_a_refusal(bug: panic::Panicked) -> Failure {
    let mut failure = Failure::not_sent(bug.to_string());
    failure.doubt = Doubt::Rejected;
    failure
}

impl Inlet for Listener {
    fn allows(&self, sender: &str) -> bool {
        self.hearing(&self.current.borrow()).is_some_and(|policy| policy.allows(sender))
    }

    fn take(&self, messages: Vec<Inbound>, position: String) -> BoxFuture<'_, Result<(), Failure>> {
        self.admit(messages, position).boxed()
    }
}
