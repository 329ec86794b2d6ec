//! Sends the outbox: one message at a time on each route, and every route on its own.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::deliver;
use crate::{
    bus::{Bus, Worker},
    calendar::Moment,
    clock,
    config::{self, Config},
    domain::{
        gateway::panic,
        sending::{Send, SendOutcome, Settlement},
    },
    store::{self, Store},
};

pub struct Sender {
    store: Store,
    config: config::Current,
    in_flight: JoinSet<()>,
}

impl Sender {
    pub fn new(store: Store, config: config::Current) -> Self {
        Self { store, config, in_flight: JoinSet::new() }
    }

    /// After `finish` it returns as soon as nothing is due or in flight.
    pub async fn work(mut self, bus: &Bus, finish: &CancellationToken) {
        loop {
            let finishing = finish.is_cancelled();
            let pass = self.pass().await;
            if finishing && self.in_flight.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(sent) = self.in_flight.join_next() => sent.expect("a send catches its own panics"),
                () = bus.rest(Worker::Delivery, pass) => {}
                () = finish.cancelled(), if !finishing => {}
            }
        }
    }

    async fn pass(&mut self) -> store::Result<Option<Moment>> {
        let due = self.store.begin_sends().await?;
        for send in due.sends {
            let (store, config) = (self.store.clone(), self.config.borrow().clone());
            self.in_flight.spawn(async move {
                let outcome = panic::catch_async(deliver(&config, &send)).await;
                let outcome = outcome.unwrap_or_else(|bug| SendOutcome::Unknown { error: bug.to_string() });
                let id = send.message.clone();
                if let Err(error) = settle(&store, &config, send, outcome).await {
                    tracing::error!("cannot record the outcome of {id}: {error}");
                }
            });
        }
        Ok(due.next_at)
    }
}

/// A send that a dead gateway began and never settled has an unknown outcome.
pub async fn take_over(store: &Store, config: &Arc<Config>) -> store::Result<()> {
    for send in store.unsettled_sends().await? {
        let outcome = SendOutcome::Unknown { error: "the gateway stopped while sending it".to_owned() };
        settle(store, config, send, outcome).await?;
    }
    Ok(())
}

async fn settle(store: &Store, config: &Arc<Config>, send: Send, outcome: SendOutcome) -> store::Result<()> {
    let on_doubt = config.channels.get(send.route.channel()).map(|channel| channel.on_doubt).unwrap_or_default();
    let settlement = send.settle(outcome, on_doubt, clock::now(), fastrand::f64());
    let Send { message, route, .. } = &send;
    match &settlement {
        Settlement::Receipt { .. } => tracing::info!("delivered to {route} ({message})"),
        Settlement::Retry { wait, error, .. } => {
            tracing::warn!("{message} to {route}: {error}; trying again in {}", wait.rough());
        }
        Settlement::Hold { status, error } => tracing::warn!("{message} to {route} is {status}: {error}"),
    }
    store.settle_send(send, settlement, config.clone()).await
}
