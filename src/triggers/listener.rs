//! One channel's listener: admits what it hears, connects again when that ends, and says when it cannot.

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
        alerts,
        chat::{Hearing, Inbound},
        effect::Effect,
        gateway::panic,
        notice::{Audience, Notice},
        route::Route,
        waits,
    },
    probe,
    store::Store,
};

/// A connection that has been answered works once it has stood this long. One that a rival ends at once does not.
const WORKS_AFTER: Duration = Duration::from_secs(3);
/// After a connection that lasted this long, the waits start anew.
const STEADY_AFTER: Duration = Duration::from_secs(60);
/// The owner is told after this many refusals in a row, or after this long without a connection.
const REFUSALS_REPORTED: usize = 3;
const OUTAGE_REPORTED: Duration = Duration::from_secs(600);
/// A poll with no news is stored this often, and waited after if it came back at once.
const QUIET_POLL_NOTED_EVERY: Duration = Duration::from_secs(30);
const LEAST_BETWEEN_QUIET_POLLS: Duration = Duration::from_millis(100);

pub struct Listener {
    name: String,
    /// That which its channel is from.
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

    /// Never returns.
    pub async fn listen(&self, bus: &Bus) {
        let (mut short_lives, mut refusals, mut failing_since) = (0, 0, None);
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
                // After a suspend the connection is dead, and would take a minute to show it.
                () = bus.clock_jump() => Ok(()),
            };
            if connected_at.elapsed() > STEADY_AFTER {
                (short_lives, refusals) = (0, 0);
            }
            let mut wait = waits::nth(&waits::RECONNECTS, short_lives);
            short_lives += 1;
            if let Err(Failure { doubt, error, retry_after, .. }) = ended {
                wait = wait.max(retry_after.unwrap_or_default());
                refusals = if doubt == Doubt::Rejected { refusals + 1 } else { 0 };
                let has_lasted =
                    failing_since.get_or_insert_with(Instant::now).elapsed() + wait.to_std() > OUTAGE_REPORTED;
                tracing::warn!("channel {} cannot listen: {error}; trying again in {wait}", self.name);
                let alert = (refusals >= REFUSALS_REPORTED || has_lasted)
                    .then(|| alerts::listener_failed(&self.name, self.own_route(), &error));
                self.note(Some(error), alert).await;
            }
            tokio::select! {
                () = sleep(wait.to_std()) => {}
                () = bus.clock_jump() => short_lives = 0,
            }
        }
    }

    async fn connect(&self) -> Result<(), Failure> {
        let state =
            self.store.channel_state(self.name.clone()).await.map_err(|error| Failure::not_sent(error.to_string()))?;
        self.channel().service.listen(state.position.as_deref(), self).await
    }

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
        let mut heard = Vec::new();
        for message in messages {
            let received = panic::catch(|| {
                probe::panic_point("in", "receive");
                receive(message)
            });
            match received {
                Ok(message) => heard.extend(message),
                // Reading it again would only keep all later messages from being heard.
                Err(bug) => {
                    let text = format!("A message on channel \"{}\" was passed over, as {bug}.", self.name);
                    self.store.send_notice(Notice::new(Audience::Owner, text)).await.ok();
                }
            }
        }
        let admitted = self.store.admit_chat(self.name.clone(), heard, position.clone(), config.clone());
        admitted.await.map_err(|error| Failure::not_sent(error.to_string()))?;
        self.last_stored.lock().map(|mut last| *last = Some((position, Instant::now()))).ok();
        Ok(())
    }

    async fn note(&self, error: Option<String>, news: Option<Effect>) {
        // A store that fails has its own alarm.
        self.store.note_listener(self.name.clone(), error, news).await.ok();
    }

    fn own_route(&self) -> Route {
        self.config.catalogue.routes.resolve(Some(&self.name)).unwrap_or_default()
    }

    /// It lives on for a moment after a reload, and must go by the new `allow` even then.
    fn hearing<'a>(&self, current: &'a Config) -> Option<&'a Hearing> {
        current.channels.get(&self.name)?.hearing.as_ref()
    }

    fn channel(&self) -> &Channel {
        &self.config.channels[&self.name]
    }
}

/// A panic counts as a refusal, so that the owner hears of it after a few tries.
fn as_a_refusal(bug: panic::Panicked) -> Failure {
    let mut failure = Failure::not_sent(bug.to_string());
    failure.doubt = Doubt::Rejected;
    failure
}

impl Inlet for Listener {
    fn allows(&self, sender: &str) -> bool {
        self.hearing(&self.current.borrow()).is_some_and(|hearing| hearing.allows(sender))
    }

    fn take(&self, messages: Vec<Inbound>, position: String) -> BoxFuture<'_, Result<(), Failure>> {
        self.admit(messages, position).boxed()
    }
}
