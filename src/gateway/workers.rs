//! The workers together, for one term: taking over from the last gateway, and working until the drain is done.

use std::{future::pending, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    heir::{self, Heir},
    lease,
};
use crate::{
    bus::Bus,
    calendar::{Moment, Span},
    clock, config,
    delivery::Sender,
    domain::{
        gateway::store_fault::StoreFaultKind,
        peer::{Joiner, PeerState},
        restart::Sentinel,
    },
    recovery::{self, Sweeper},
    runner::Runner,
    store::{self, Occasion, Store, StoreError},
    tools,
    tools::Servers,
    triggers::{Listeners, Scheduler, Watchers},
};

const TAKE_OVER_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The stages of a shutdown, each of which stays reached.
#[derive(Default)]
pub struct Stages {
    /// No new work starts.
    pub drain: CancellationToken,
    /// The drain's time is up, or a second signal came.
    pub hurry: CancellationToken,
}

pub struct Workers {
    store: Store,
    config: config::Current,
    scheduler: Scheduler,
    lease: Span,
}

impl Workers {
    /// Each step can be done again, so a take-over that the store cut short can be too.
    pub async fn take_over(store: Store, config: config::Current, joiner: &Joiner) -> store::Result<Self> {
        let current = config.borrow().clone();
        store.begin_term();
        // This needs no write, and what it ends may be what is filling the disk.
        recovery::clear_the_host(&store, &joiner.seat).await?;
        let admitting_since = lease::join(&store, joiner, current.gateway.crash_loop).await?;
        store.converge(current.clone(), Occasion::Unasked).await?;
        heir::settle_estates(&store, &config).await?;
        store.take_sentinel(restart_report).await?;
        let scheduler = Scheduler::start(store.clone(), config.clone(), admitting_since).await?;
        Ok(Self { store, config, scheduler, lease: joiner.lease })
    }

    /// Term after term, until the gateway stops. `first` is `None` where it came up on a store that takes no writes.
    pub async fn work_on(
        first: Option<Self>,
        store: &Store,
        config: &config::Current,
        joiner: &Joiner,
        bus: &Bus,
        stages: &Stages,
    ) {
        let (mut workers, mut joiner) = (first, joiner.clone());
        loop {
            if let Some(workers) = workers {
                workers.work(bus, stages).await;
                joiner.admits_from = clock::now();
            }
            workers = stages.drain.run_until_cancelled(Self::take_over_when_possible(store, config, &joiner)).await;
            if workers.is_none() {
                return;
            }
        }
    }

    async fn take_over_when_possible(store: &Store, config: &config::Current, joiner: &Joiner) -> Self {
        loop {
            tokio::time::sleep(TAKE_OVER_AGAIN_AFTER).await;
            match Self::take_over(store.clone(), config.clone(), joiner).await {
                Ok(workers) => {
                    tracing::info!("at work again");
                    return workers;
                }
                // That has an alarm of its own.
                Err(StoreError::Unavailable(_)) => {}
                Err(error) => store.note_trouble(StoreFaultKind::Other.because(error)),
            }
        }
    }

    /// Until the drain is done, or the lease is lost.
    pub async fn work(self, bus: &Bus, stages: &Stages) {
        let Self { store, config, scheduler, lease } = self;
        let (drain, hurry) = (&stages.drain.child_token(), &stages.hurry.child_token());
        let no_more_results = CancellationToken::new();
        let (listeners, watchers) =
            (Listeners::new(store.clone(), config.clone()), Watchers::new(store.clone(), config.clone()));
        let (runner, sender) = (Runner::new(store.clone(), config.clone()), Sender::new(store.clone(), config.clone()));
        // A workspace may be slow to answer, so only the turns in it wait for this, by doing it themselves.
        let undoing = async {
            let config = config.borrow().clone();
            if let Err(error) = tools::undo_interrupted_work(&store, &config, |_| true).await {
                tracing::warn!("{}", error.cause);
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
            store.term().ended.cancelled().await;
            tracing::error!("the lease could not be renewed: interrupting all work, for whoever takes it over");
            [drain, hurry].into_iter().for_each(CancellationToken::cancel);
            pending().await
        };
        let handing_over = async {
            drain.cancelled().await;
            while store.is_shared()
                && matches!(store.note_state(PeerState::Draining).await, Err(StoreError::Unavailable(_)))
            {
                tokio::time::sleep(TAKE_OVER_AGAIN_AFTER).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = fencing => {}
            () = handing_over => {}
            () = working => {}
            () = Heir::new(&store, &config, lease).work(bus) => {}
        }
        let config = config.borrow().clone();
        Servers::end_all(&config).await;
        // If this is not stored, the stop only counts as a crash.
        store.note_state(PeerState::Stopped).await.ok();
    }
}

fn restart_report(sentinel: &Sentinel, now: Moment) -> String {
    let took = (now - sentinel.asked_at).rough();
    format!(
        "Tend restarted, as {} asked {took} ago, and version {} is ready.",
        sentinel.asked_by,
        env!("CARGO_PKG_VERSION")
    )
}
