//! Runs all the workers for one incarnation: recovers what the previous gateway left, then works until the drain ends.

use std::{future::pending, time::Duration};

use futures_util::TryFutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    adoption::{self, AdoptedWork},
    failover::{self, FailoverWorker},
    lease,
    restart::carryover::CarriedWork,
};
use crate::{
    bus::{Bus, ShutdownStages},
    calendar::TimeDelta,
    clock, config,
    delivery::Sender,
    domain::gateway::{
        peer::{JoinRequest, PeerState},
        restart::RestartOutcome,
        store_fault::StoreFaultKind,
    },
    process::orphans,
    recovery::{self, DowntimeMonitor, Sweeper},
    runner::Runner,
    store::{self, ApplyMode, Store, StoreError},
    tools::{self, McpServers},
    triggers::{self, Listeners, Scheduler, Watchers},
};

pub const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long the workers have to suspend their commands. A path that begins to hang just then may take almost this long.
/// Work that is not suspended by then is recovered as after a crash.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(40);

/// What the binary before a restart has left for this one. It is empty at any other boot.
#[derive(Default)]
pub struct Inheritance {
    pub work: CarriedWork,
    /// Why the restart came back to the old binary, if it did.
    pub restart_error: Option<String>,
}

/// The workers of one incarnation, ready to run.
pub struct Workers {
    store: Store,
    config: config::CurrentConfig,
    scheduler: Scheduler,
    downtime: DowntimeMonitor,
    lease: TimeDelta,
    adopted: AdoptedWork,
    pub restart_outcome: RestartOutcome,
}

impl Workers {
    /// Begins an incarnation: joins the database, adopts the `inheritance`, applies the config and recovers the work of
    /// dead gateways. Every step is idempotent, so the call can be retried after a store error.
    pub async fn start(
        store: Store,
        config: config::CurrentConfig,
        join_request: &JoinRequest,
        inheritance: &mut Inheritance,
    ) -> store::Result<Self> {
        let current = config.borrow().clone();
        // Joining records the downtime up to then, and the monitor covers the time after it.
        let downtime = DowntimeMonitor::start();
        store.begin_incarnation();
        orphans::limit_grace(false);
        // Orphaned processes are killed first: killing them needs no write, and they may be what is filling the disk.
        // After a restart, that would end the commands that are to be adopted.
        if join_request.predecessor.is_none() {
            recovery::terminate_local_orphans(&store, &join_request.instance_key).await?;
        }
        let admitting_since = lease::join(&store, join_request, current.gateway.crash_loop).await?;
        // These two are submitted together, so that they can share a commit.
        let (claimed, ()) = tokio::try_join!(
            biased;
            adoption::claim(&store, &inheritance.work),
            store.reconcile_jobs(current.clone(), ApplyMode::Automatic).map_ok(drop),
        )?;
        failover::recover_dead_peers(&store, &config).await?;
        let restart_outcome =
            RestartOutcome { carried_over: adoption::names(&claimed), error: inheritance.restart_error.clone() };
        // A request for a restart that a later incarnation finds has not been carried out.
        if join_request.is_first_incarnation() {
            store.conclude_restart(join_request.name.clone(), restart_outcome.clone()).await?;
        }
        triggers::admit_boot_runs(&store, current.clone(), join_request).await?;
        let scheduler = Scheduler::start(store.clone(), config.clone(), admitting_since).await?;
        let adopted = adoption::take(&mut inheritance.work, claimed, &current).await;
        Ok(Self { store, config, scheduler, downtime, lease: join_request.lease, adopted, restart_outcome })
    }

    /// Runs one incarnation after another until the gateway stops or hands over, and returns the work that is carried
    /// over. `first` is `None` if the store could not be written at boot.
    pub async fn run_incarnations(
        (first, mut inheritance): (Option<Self>, Inheritance),
        store: &Store,
        config: &config::CurrentConfig,
        join_request: &JoinRequest,
        bus: &Bus,
        stages: &ShutdownStages,
    ) -> CarriedWork {
        let (mut workers, mut join_request) = (first, join_request.clone());
        loop {
            if let Some(workers) = workers {
                inheritance = Inheritance { work: workers.work(bus, stages).await, restart_error: None };
                (join_request.admits_from, join_request.predecessor) = (clock::now(), None);
            }
            // Commands that are waiting to be adopted get the whole drain, like any others.
            let give_up = if inheritance.work.is_empty() { &stages.drain } else { &stages.interrupt };
            workers = tokio::select! {
                biased;
                () = give_up.cancelled() => None,
                () = stages.hand_over.cancelled() => None,
                workers = Self::start_with_retry(store, config, &join_request, &mut inheritance) => Some(workers),
            };
            if workers.is_none() {
                return inheritance.work;
            }
        }
    }

    /// Retries starting an incarnation until it succeeds.
    async fn start_with_retry(
        store: &Store,
        config: &config::CurrentConfig,
        join_request: &JoinRequest,
        inheritance: &mut Inheritance,
    ) -> Self {
        loop {
            tokio::time::sleep(STORE_RETRY_DELAY).await;
            match Self::start(store.clone(), config.clone(), join_request, inheritance).await {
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

    /// Runs the workers until the drain has finished, the lease is lost or the gateway hands over. In the last case,
    /// returns the commands that are running.
    pub async fn work(self, bus: &Bus, stages: &ShutdownStages) -> CarriedWork {
        let Self { store, config, scheduler, downtime, lease, adopted, .. } = self;
        let stages = &stages.child();
        let ShutdownStages { drain, interrupt, hand_over } = stages;
        let (no_new_work, no_more_results) = (&drain.child_token(), CancellationToken::new());
        let listeners = Listeners::new(store.clone(), config.clone());
        let watchers = Watchers::new(store.clone(), config.clone());
        let runner = Runner::new(store.clone(), config.clone());
        let sender = Sender::new(store.clone(), config.clone());
        let mut carried = CarriedWork::default();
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
                no_new_work.run_until_cancelled(undoing),
                scheduler.work(bus, no_new_work),
                listeners.work(bus, no_new_work),
                Sweeper::new(store.clone(), config.clone(), downtime).work(bus, no_new_work),
                async {
                    tokio::join!(
                        runner.work(bus, stages, adopted.runs, &mut carried.runs),
                        watchers.work(bus, stages, adopted.watches, &mut carried.watches),
                    );
                    no_more_results.cancel();
                },
                hand_over.run_until_cancelled(interrupt.run_until_cancelled(sender.work(bus, &no_more_results))),
            );
        };
        let fencing = async {
            store.incarnation().ended.cancelled().await;
            tracing::error!("the lease could not be renewed: interrupting all work, for whoever takes it over");
            orphans::limit_grace(true);
            [drain, interrupt].into_iter().for_each(CancellationToken::cancel);
            pending().await
        };
        let announcing_drain = async {
            drain.cancelled().await;
            while store.is_shared()
                && matches!(store.record_gateway_state(PeerState::Draining).await, Err(StoreError::Unavailable(_)))
            {
                tokio::time::sleep(STORE_RETRY_DELAY).await;
            }
            pending().await
        };
        let suspending = async {
            hand_over.cancelled().await;
            no_new_work.cancel();
            tokio::time::sleep(SUSPEND_TIMEOUT).await;
            tracing::error!("some work could not be carried over; the next binary recovers it");
        };
        tokio::select! {
            biased;
            () = fencing => {}
            () = announcing_drain => {}
            () = suspending => {}
            () = working => {}
            () = FailoverWorker::new(&store, &config, lease).work(bus) => {}
        }
        // A gateway that hands over stays live, or another one would recover the runs that it carries over.
        if !hand_over.is_cancelled() {
            let config = config.borrow().clone();
            McpServers::terminate_all(&config).await;
            // If this write fails, the only consequence is that the stop is counted as a crash.
            store.record_gateway_state(PeerState::Stopped).await.ok();
        }
        carried
    }
}
