//! Runs all the workers for one incarnation: recovers what the previous gateway left, then works until the drain ends.

use std::{future::pending, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    failover::{self, FailoverWorker},
    lease,
};
use crate::{
    bus::Bus,
    calendar::{TimeDelta, Timestamp},
    clock, config,
    delivery::Sender,
    domain::gateway::{
        peer::{JoinRequest, PeerState},
        restart::RestartRecord,
        store_fault::StoreFaultKind,
    },
    recovery::{self, Sweeper},
    runner::Runner,
    store::{self, ApplyMode, Store, StoreError},
    tools::{self, McpServers},
    triggers::{Listeners, Scheduler, Watchers},
};

const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The stages of a shutdown. Each token is cancelled when its stage is reached, and is never reset.
#[derive(Default)]
pub struct ShutdownStages {
    /// This token is cancelled when the drain begins. No new work starts after that.
    pub drain: CancellationToken,
    /// This token is cancelled when the drain times out or a second signal arrives. Running work is then interrupted.
    pub interrupt: CancellationToken,
}

/// The workers of one incarnation, ready to run.
pub struct Workers {
    store: Store,
    config: config::CurrentConfig,
    scheduler: Scheduler,
    lease: TimeDelta,
}

impl Workers {
    /// Begins an incarnation: joins the database, applies the config and recovers the work of dead gateways. Every step
    /// is idempotent, so the call can be retried after a store error.
    pub async fn start(store: Store, config: config::CurrentConfig, join_request: &JoinRequest) -> store::Result<Self> {
        let current = config.borrow().clone();
        store.begin_incarnation();
        // Orphaned processes are killed first: killing them needs no write, and they may be what is filling the disk.
        recovery::terminate_local_orphans(&store, &join_request.instance_key).await?;
        let admitting_since = lease::join(&store, join_request, current.gateway.crash_loop).await?;
        store.reconcile_jobs(current.clone(), ApplyMode::Automatic).await?;
        failover::recover_dead_peers(&store, &config).await?;
        store.consume_restart_record(restart_report).await?;
        let scheduler = Scheduler::start(store.clone(), config.clone(), admitting_since).await?;
        Ok(Self { store, config, scheduler, lease: join_request.lease })
    }

    /// Runs one incarnation after another until the gateway stops. `first` is `None` if the store could not be written
    /// at boot.
    pub async fn run_incarnations(
        first: Option<Self>,
        store: &Store,
        config: &config::CurrentConfig,
        join_request: &JoinRequest,
        bus: &Bus,
        stages: &ShutdownStages,
    ) {
        let (mut workers, mut join_request) = (first, join_request.clone());
        loop {
            if let Some(workers) = workers {
                workers.work(bus, stages).await;
                join_request.admits_from = clock::now();
            }
            workers = stages.drain.run_until_cancelled(Self::start_with_retry(store, config, &join_request)).await;
            if workers.is_none() {
                return;
            }
        }
    }

    /// Retries starting an incarnation until it succeeds.
    async fn start_with_retry(store: &Store, config: &config::CurrentConfig, join_request: &JoinRequest) -> Self {
        loop {
            tokio::time::sleep(STORE_RETRY_DELAY).await;
            match Self::start(store.clone(), config.clone(), join_request).await {
                Ok(workers) => {
                    tracing::info!("at work again");
                    return workers;
                }
                // An unavailable store already raises its own alarm.
                Err(StoreError::Unavailable(_)) => {}
                Err(error) => store.record_write_fault(StoreFaultKind::Other.with_cause(error)),
            }
        }
    }

    /// Runs the workers until the drain has finished or the lease is lost.
    pub async fn work(self, bus: &Bus, stages: &ShutdownStages) {
        let Self { store, config, scheduler, lease } = self;
        let (drain, hurry) = (&stages.drain.child_token(), &stages.interrupt.child_token());
        let no_more_results = CancellationToken::new();
        let listeners = Listeners::new(store.clone(), config.clone());
        let watchers = Watchers::new(store.clone(), config.clone());
        let runner = Runner::new(store.clone(), config.clone());
        let sender = Sender::new(store.clone(), config.clone());
        // A workspace may be on a slow file system, so this cleanup runs alongside the workers. A turn that needs the
        // workspace sooner does the cleanup itself.
        let undoing = async {
            let config = config.borrow().clone();
            if let Err(error) = tools::undo_interrupted_work(&store, &config, |_| true).await {
                tracing::warn!(error = %error.cause, "{}", error.cause);
            }
        };
        let working = async {
            tokio::join!(
                drain.run_until_cancelled(undoing),
                scheduler.work(bus, drain),
                listeners.work(bus, drain),
                Sweeper::new(store.clone(), config.clone()).work(bus, drain),
                async {
                    tokio::join!(runner.work(bus, drain, hurry), watchers.work(bus, drain, hurry));
                    no_more_results.cancel();
                },
                hurry.run_until_cancelled(sender.work(bus, &no_more_results)),
            );
        };
        let fencing = async {
            store.incarnation().ended.cancelled().await;
            tracing::error!("the lease could not be renewed: interrupting all work, for whoever takes it over");
            [drain, hurry].into_iter().for_each(CancellationToken::cancel);
            pending().await
        };
        let handing_over = async {
            drain.cancelled().await;
            while store.is_shared()
                && matches!(store.record_gateway_state(PeerState::Draining).await, Err(StoreError::Unavailable(_)))
            {
                tokio::time::sleep(STORE_RETRY_DELAY).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = fencing => {}
            () = handing_over => {}
            () = working => {}
            () = FailoverWorker::new(&store, &config, lease).work(bus) => {}
        }
        let config = config.borrow().clone();
        McpServers::terminate_all(&config).await;
        // If this write fails, the only consequence is that the stop is counted as a crash.
        store.record_gateway_state(PeerState::Stopped).await.ok();
    }
}

fn restart_report(record: &RestartRecord, now: Timestamp) -> String {
    let took = (now - record.asked_at).rounded();
    format!(
        "Tend restarted, as {} asked {took} ago, and version {} is ready.",
        record.asked_by,
        env!("CARGO_PKG_VERSION")
    )
}
