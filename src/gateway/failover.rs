//! Monitors the other gateways on a shared database. The worker recovers the work of dead peers, activates a config
//! once every gateway has it, and notifies the owner of a disagreement that persists.

use std::collections::BTreeMap;

use crate::{
    bus::{Bus, Worker},
    calendar::{Moment, Span},
    clock, config, delivery,
    domain::{
        gateway::{
            cluster::{self, Cluster, Dispute},
            peer,
        },
        message::notice::Cause,
    },
    recovery,
    store::{self, Occasion, Store},
};

/// Recovers the runs and sends of the dead gateways whose successor is this one, then deletes the recovered peers.
pub async fn settle_estates(store: &Store, config: &config::Current) -> store::Result<()> {
    let config = config.borrow().clone();
    recovery::take_over(store).await?;
    delivery::take_over(store, &config).await?;
    store.bury().await
}

pub struct Heir<'a> {
    store: &'a Store,
    config: &'a config::Current,
    looks_every: Span,
    /// The disagreements that the last pass found, by fault key. Each value is the time at which the disagreement was
    /// first seen, or `None` once it has been reported. The field is `None` before the first pass.
    disputes: Option<BTreeMap<String, Option<Moment>>>,
}

impl<'a> Heir<'a> {
    pub fn new(store: &'a Store, config: &'a config::Current, lease: Span) -> Self {
        Self { store, config, looks_every: peer::renewed_every(lease), disputes: None }
    }

    /// Checks the peers periodically if the store is shared. Never returns.
    pub async fn work(mut self, bus: &Bus) {
        while self.store.is_shared() {
            bus.rest(Worker::Heir, self.pass().await).await;
        }
        std::future::pending().await
    }

    async fn pass(&mut self) -> store::Result<Option<Moment>> {
        if self.store.inherit().await? {
            settle_estates(self.store, self.config).await?;
        }
        let (cluster, config) = (self.store.cluster().await?, self.config.borrow().clone());
        if cluster.waits_for(config.digest.as_ref()) {
            self.store.converge(config, Occasion::Unasked).await?;
        }
        self.report(&cluster).await?;
        Ok(Some(clock::now() + self.looks_every))
    }

    /// Logs each new disagreement, and notifies the owner of those that have lasted long enough. Clears the fault about
    /// differing configs once the configs agree.
    async fn report(&mut self, cluster: &Cluster) -> store::Result<()> {
        let (before, mut current) = (self.disputes.take(), BTreeMap::new());
        for Dispute { cause, notice, reported_after } in cluster.disputes() {
            let known = before.as_ref().and_then(|before| before.get(&cause.to_string()).copied());
            let mut since = known.unwrap_or_else(|| {
                tracing::warn!("{}", notice.text.lines().next().unwrap_or_default());
                Some(clock::now())
            });
            if since.take_if(|since| (clock::now() - *since).abs() >= reported_after).is_some() {
                self.store.report_once(cause.clone(), notice).await?;
            }
            current.insert(cause.to_string(), since);
        }
        let configs = Cause::Configs.to_string();
        if !current.contains_key(&configs) && before.is_none_or(|before| before.contains_key(&configs)) {
            self.store.apply(cluster::agree_again()).await?;
        }
        self.disputes = Some(current);
        Ok(())
    }
}
