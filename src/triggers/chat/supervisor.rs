//! Keeps a listener running for each channel that should have one, and for no other.

use std::collections::BTreeMap;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::listener::Listener;
use crate::{
    bus::{Bus, Worker},
    config,
    domain::chat::ListenerMode,
    store::{self, Assignments, Store},
};

/// A channel's name, the fingerprint of its settings, and its start count. If any changes, the listener is replaced.
type Identity = (String, [u8; 32], i64);

/// The worker that starts and stops the channels' listeners.
pub struct Listeners {
    store: Store,
    config: config::CurrentConfig,
    assignments: Assignments,
    running: BTreeMap<Identity, DropGuard>,
}

impl Listeners {
    pub fn new(store: Store, config: config::CurrentConfig) -> Self {
        Self {
            assignments: Assignments::new(store.clone(), Worker::Listeners),
            store,
            config,
            running: BTreeMap::new(),
        }
    }

    pub async fn work(mut self, bus: &Bus, stop: &CancellationToken) {
        let supervising = async {
            loop {
                bus.wait_for_next_pass(Worker::Listeners, self.pass(bus).await.map(|()| None)).await;
            }
        };
        stop.run_until_cancelled(supervising).await;
        self.running.clear();
        self.assignments.release_all().await;
    }

    async fn pass(&mut self, bus: &Bus) -> store::Result<()> {
        let (config, mut wanted) = (self.config.borrow().clone(), Vec::new());
        let may_listen = !self.store.is_pinned_only().await?;
        for (name, channel) in
            config.channels.iter().filter(|(_, channel)| may_listen && channel.listen_policy.is_some())
        {
            let state = self.store.channel_state(name.clone()).await?;
            wanted.extend(
                (state.listening == ListenerMode::On).then(|| (name.clone(), channel.fingerprint, state.starts)),
            );
        }
        self.running.retain(|identity, _| wanted.contains(identity));
        let held = self.assignments.hold(wanted.iter().map(|(name, ..)| name.clone()).collect()).await?;
        for identity in wanted.into_iter().filter(|(name, ..)| held.contains(name)) {
            let listener = Listener::new(identity.0.clone(), config.clone(), self.config.clone(), self.store.clone());
            self.running.entry(identity).or_insert_with(|| {
                let (stop, bus) = (CancellationToken::new(), bus.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move { listener.listen(&bus).await }));
                stop.drop_guard()
            });
        }
        Ok(())
    }
}
