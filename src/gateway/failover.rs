//! Monitors the other gateways on a shared database. The worker recovers the work of dead peers, activates a config
//! once every gateway has it, and notifies the owner of a disagreement that persists.

use std::collections::BTreeMap;

use crate::{
    bus::{Bus, Worker},
    calendar::{TimeDelta, Timestamp},
    clock, config, delivery,
    domain::{
        gateway::{
            cluster::{self, Cluster, ClusterIssue},
            peer,
        },
        message::notice::FaultKey,
    },
    recovery,
    store::{self, ApplyMode, Store},
};

/// Recovers the runs and sends of the dead gateways whose successor is this one, then deletes the recovered peers.
pub async fn recover_dead_peers(store: &Store, config: &config::CurrentConfig) -> store::Result<()> {
    let config = config.borrow().clone();
    recovery::recover_failed_over_work(store).await?;
    delivery::recover_unfinished_sends(store, &config).await?;
    store.delete_recovered_peers().await
}

pub struct FailoverWorker<'a> {
    store: &'a Store,
    config: &'a config::CurrentConfig,
    poll_interval: TimeDelta,
    /// The disagreements that the last pass found, by fault key. Each value is the time at which the disagreement was
    /// first seen, or `None` once it has been reported. The field is `None` before the first pass.
    disputes: Option<BTreeMap<String, Option<Timestamp>>>,
}

impl<'a> FailoverWorker<'a> {
    pub fn new(store: &'a Store, config: &'a config::CurrentConfig, lease: TimeDelta) -> Self {
        Self { store, config, poll_interval: peer::renewal_interval(lease), disputes: None }
    }

    /// Checks the peers periodically if the store is shared. Never returns.
    pub async fn work(mut self, bus: &Bus) {
        while self.store.is_shared() {
            bus.wait_for_next_pass(Worker::Failover, self.pass().await).await;
        }
        std::future::pending().await
    }

    async fn pass(&mut self) -> store::Result<Option<Timestamp>> {
        if self.store.claim_dead_peers().await? {
            recover_dead_peers(self.store, self.config).await?;
        }
        let (cluster, config) = (self.store.cluster().await?, self.config.borrow().clone());
        if cluster.should_activate(config.digest.as_ref()) {
            self.store.reconcile_jobs(config, ApplyMode::Automatic).await?;
        }
        self.report_disputes(&cluster).await?;
        Ok(Some(clock::now() + self.poll_interval))
    }

    /// Logs each new disagreement, and notifies the owner of those that have lasted long enough. Clears the fault about
    /// differing configs once the configs agree.
    async fn report_disputes(&mut self, cluster: &Cluster) -> store::Result<()> {
        let (before, mut current) = (self.disputes.take(), BTreeMap::new());
        for ClusterIssue { cause, notice, reported_after } in cluster.issues() {
            let known = before.as_ref().and_then(|before| before.get(&cause.to_string()).copied());
            let mut since = known.unwrap_or_else(|| {
                tracing::warn!("{}", notice.text.lines().next().unwrap_or_default());
                Some(clock::now())
            });
            if since.take_if(|since| (clock::now() - *since).abs() >= reported_after).is_some() {
                self.store.report_fault_once(cause.clone(), notice).await?;
            }
            current.insert(cause.to_string(), since);
        }
        let configs = FaultKey::Configs.to_string();
        if !current.contains_key(&configs) && before.is_none_or(|before| before.contains_key(&configs)) {
            self.store.apply_effect(cluster::configs_agree_again()).await?;
        }
        self.disputes = Some(current);
        Ok(())
    }
}
