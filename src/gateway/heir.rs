//! Watches the other gateways: takes over from those that are dead, puts in force a config that they all have,
//! and tells the owner of a lasting dispute.

use std::collections::BTreeMap;

use crate::{
    bus::{Bus, Worker},
    calendar::{Moment, Span},
    clock, config, delivery,
    domain::{
        cluster::{self, Cluster, Dispute},
        notice::Cause,
        peer,
    },
    recovery,
    store::{self, Occasion, Store},
};

/// Recovers what was left by the gateways whose heir this one is.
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
    /// By cause, when each was first seen, until it is reported.
    disputes: Option<BTreeMap<String, Option<Moment>>>,
}

impl<'a> Heir<'a> {
    pub fn new(store: &'a Store, config: &'a config::Current, lease: Span) -> Self {
        Self { store, config, looks_every: peer::renewed_every(lease), disputes: None }
    }

    /// Never returns.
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

    async fn report(&mut self, cluster: &Cluster) -> store::Result<()> {
        let (before, mut now) = (self.disputes.take(), BTreeMap::new());
        for Dispute { cause, notice, reported_after } in cluster.disputes() {
            let known = before.as_ref().and_then(|before| before.get(&cause.to_string()).copied());
            let mut since = known.unwrap_or_else(|| {
                tracing::warn!("{}", notice.text.lines().next().unwrap_or_default());
                Some(clock::now())
            });
            if since.take_if(|since| (clock::now() - *since).abs() >= reported_after).is_some() {
                self.store.report_once(cause.clone(), notice).await?;
            }
            now.insert(cause.to_string(), since);
        }
        let configs = Cause::Configs.to_string();
        if !now.contains_key(&configs) && before.is_none_or(|before| before.contains_key(&configs)) {
            self.store.apply(cluster::agree_again()).await?;
        }
        self.disputes = Some(now);
        Ok(())
    }
}
