//! Sends the messages in the outbox. Each route sends one message at a time, independently of the other routes.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, field};

use super::deliver;
use crate::{
    bus::{Bus, Worker},
    calendar::Timestamp,
    clock,
    config::{self, Config},
    domain::{
        gateway::panic,
        message::sending::{SendAttempt, SendDecision, SendOutcome},
    },
    store::{self, Store},
};

/// The worker that sends due messages and records the outcome of each attempt.
pub struct Sender {
    store: Store,
    config: config::CurrentConfig,
    in_flight: JoinSet<()>,
}

impl Sender {
    pub fn new(store: Store, config: config::CurrentConfig) -> Self {
        Self { store, config, in_flight: JoinSet::new() }
    }

    /// Runs the worker. Once `finish` is cancelled, it returns as soon as no message is due or in flight.
    pub async fn work(mut self, bus: &Bus, finish: &CancellationToken) {
        loop {
            let finishing = finish.is_cancelled();
            let pass = self.pass(bus).await;
            if finishing && self.in_flight.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(sent) = self.in_flight.join_next() => sent.expect("a send catches its own panics"),
                () = bus.wait_for_next_pass(Worker::Delivery, pass) => {}
                () = finish.cancelled(), if !finishing => {}
            }
        }
    }

    /// Starts every send that is due, and returns when the next one will be due.
    async fn pass(&mut self, bus: &Bus) -> store::Result<Option<Timestamp>> {
        if !bus.phase().begins_sends() {
            return Ok(None);
        }
        let in_flight = bus.begin_send();
        let due = self.store.begin_sends().await?;
        for send in due.sends {
            let (store, config) = (self.store.clone(), self.config.borrow().clone());
            let span = send_span(&send);
            let in_flight = in_flight.clone();
            let sending = async move {
                let _in_flight = in_flight;
                let outcome = panic::catch_async(deliver(&config, &send)).await;
                let outcome = outcome.unwrap_or_else(|bug| SendOutcome::Unknown { error: bug.to_string() });
                let id = send.message.clone();
                if let Err(error) = record_outcome(&store, &config, send, outcome).await {
                    tracing::error!(%error, "cannot record the outcome of {id}: {error}");
                }
            };
            self.in_flight.spawn(sending.instrument(span));
        }
        Ok(due.next_at)
    }
}

/// Records an unknown outcome for each send that a dead gateway started and never finished.
pub async fn recover_unfinished_sends(store: &Store, config: &Arc<Config>) -> store::Result<()> {
    for send in store.list_interrupted_sends().await? {
        let outcome = SendOutcome::Unknown { error: "the gateway stopped while sending it".to_owned() };
        let span = send_span(&send);
        record_outcome(store, config, send, outcome).instrument(span).await?;
    }
    Ok(())
}

/// Returns the span of one try at a send. Its level is `error`, so that `TEND_LOG` never filters out its fields.
fn send_span(send: &SendAttempt) -> Span {
    tracing::error_span!(
        "send",
        message_id = %send.message,
        channel = send.route.channel(),
        route = %send.route,
        run = send.run.as_ref().map(field::display),
        job = send.job.as_deref(),
    )
}

/// Decides from the outcome whether the message is delivered, retried or held, and records that decision.
async fn record_outcome(
    store: &Store,
    config: &Arc<Config>,
    send: SendAttempt,
    outcome: SendOutcome,
) -> store::Result<()> {
    let unknown_policy =
        config.channels.get(send.route.channel()).map(|channel| channel.unknown_policy).unwrap_or_default();
    let decision = send.decide(outcome, unknown_policy, clock::now(), fastrand::f64());
    let SendAttempt { message, route, .. } = &send;
    match &decision {
        SendDecision::Receipt { .. } => tracing::info!("delivered to {route} ({message})"),
        SendDecision::Retry { wait, error, .. } => {
            tracing::warn!(%error, "{message} to {route}: {error}; trying again in {}", wait.rounded());
        }
        SendDecision::Defer { error } => {
            tracing::warn!(%error, "{message} to {route}: {error}; its other files go first")
        }
        SendDecision::Hold { status, error } => {
            tracing::warn!(%status, %error, "{message} to {route} is {status}: {error}")
        }
    }
    store.record_send_outcome(send, decision, config.clone()).await
}
