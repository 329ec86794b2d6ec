//! Connects the buses of the gateways through `LISTEN` and `NOTIFY`. Messages can be lost, so the workers read the
//! store again after any gap.

use std::{cell::Cell, pin::pin, sync::LazyLock, time::Duration};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, broadcast::Receiver},
    time::{sleep, timeout},
};
use tokio_postgres::{AsyncMessage, Client};

use super::Server;
use crate::{
    bus::{Bus, BusMessage, Progress},
    domain::base::{id::GatewayId, problem::Problem},
    store::{Result, StoreError},
};

pub const NOTIFY: &str = "SELECT pg_notify('tend', $1)";
/// Limits the messages in one payload. PostgreSQL requires a payload below 8,000 bytes, and the envelope needs some of
/// those.
const MAX_NOTIFY_BYTES: usize = 7900;
const RELAY_RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// Limits the wait for the test notification that detects a pooler.
const POOLER_CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// Progress updates are collected for this long between sends, so that they share notifications.
const PROGRESS_BATCH_WINDOW: Duration = Duration::from_millis(50);

/// Identifies this process as a sender, so that it can ignore its own messages, which its bus has already delivered.
static SENDER_ID: LazyLock<GatewayId> = LazyLock::new(GatewayId::random);

#[derive(Serialize, Deserialize)]
struct Envelope<Messages> {
    from: GatewayId,
    /// This number makes each payload unique, because PostgreSQL drops a payload that the same transaction has already
    /// sent.
    number: usize,
    /// The bus messages. Other gateways read this key, so its name must not change.
    words: Messages,
}

/// Packs messages into `NOTIFY` payloads. A message that is too large for a payload of its own is dropped. Only a
/// turn's progress can be that large.
pub fn payloads(messages: impl IntoIterator<Item = BusMessage>) -> Vec<String> {
    let mut batches: Vec<(usize, Vec<BusMessage>)> = Vec::new();
    for message in messages {
        let size = serde_json::to_string(&message).map_or(usize::MAX, |json| json.len() + 1);
        match batches.last_mut() {
            _ if size > MAX_NOTIFY_BYTES => {}
            Some((used, batch)) if *used + size <= MAX_NOTIFY_BYTES => {
                *used += size;
                batch.push(message);
            }
            _ => batches.push((size, vec![message])),
        }
    }
    let encode =
        |(number, (_, words))| serde_json::to_string(&Envelope { from: SENDER_ID.clone(), number, words }).ok();
    batches.into_iter().enumerate().filter_map(encode).collect()
}

/// Passes the other gateways' messages to `bus`, and sends them this gateway's progress updates. Never returns. While
/// the connection is down, the workers are woken after every attempt to reconnect, about once a second.
pub async fn relay(server: Server, bus: &Bus) {
    let mut progress = bus.watch_own_progress();
    let is_reported = Cell::new(false);
    loop {
        let receive = |payload: &str| {
            if let Ok(Envelope::<Vec<BusMessage>> { from, words, .. }) = serde_json::from_str(payload)
                && from != *SENDER_ID
            {
                words.into_iter().for_each(|message| bus.receive_from_peer(message));
            }
        };
        let send = async |client: &Client| {
            is_reported.set(false);
            bus.notify_missed_messages();
            forward_progress(client, &mut progress).await
        };
        if let Some(Err(error)) = server.primary_token().run_until_cancelled(listen(&server, receive, send)).await
            && !is_reported.replace(true)
        {
            tracing::warn!(%error, "cannot hear the other gateways: {error}");
        }
        sleep(RELAY_RECONNECT_DELAY).await;
        bus.notify_missed_messages();
    }
}

/// Fails if a test notification does not get from one session to another. This detects a pooler in transaction mode,
/// which accepts `LISTEN` and `SET` but silently loses both.
pub async fn reject_transaction_pooler(server: &Server) -> Result<()> {
    let (token, received) = (GatewayId::random().to_string(), Notify::new());
    let receive = |payload: &str| {
        if payload == token {
            received.notify_one();
        }
    };
    let send = async |_: &Client| {
        let (other, connection) = server.connect().await?;
        tokio::spawn(connection);
        other.batch_execute(&format!("NOTIFY tend, '{token}'")).await?;
        timeout(POOLER_CHECK_TIMEOUT, received.notified()).await.map_err(|_| {
            let problem = Problem::failed("what one session sends by NOTIFY does not reach another");
            problem.hint("Name the server itself, or a pooler in session mode.").into()
        })
    };
    listen(server, receive, send).await
}

/// Opens a connection that listens, then runs `send` and passes each notification to `receive`. Returns when `send`
/// finishes or the connection fails.
async fn listen(server: &Server, receive: impl Fn(&str), send: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
    let (client, mut connection) = server.connect().await?;
    let receiving = async {
        let mut messages = pin!(stream::poll_fn(|context| connection.poll_message(context)));
        while let Some(message) = messages.next().await.transpose()? {
            if let AsyncMessage::Notification(notification) = message {
                receive(notification.payload());
            }
        }
        Err(StoreError::server_unavailable("PostgreSQL has closed the connection"))
    };
    let sending = async {
        client.batch_execute("LISTEN tend").await?;
        send(&client).await
    };
    tokio::select! {
        ended = receiving => ended,
        ended = sending => ended,
    }
}

/// Sends this gateway's progress updates to the other gateways until a send fails.
async fn forward_progress(client: &Client, progress: &mut Receiver<Progress>) -> Result<()> {
    let notify = client.prepare(NOTIFY).await?;
    loop {
        let first = progress.recv().await.ok();
        let messages =
            first.into_iter().chain(std::iter::from_fn(|| progress.try_recv().ok())).map(BusMessage::Progress);
        for payload in payloads(messages) {
            client.execute(&notify, &[&payload]).await?;
        }
        sleep(PROGRESS_BATCH_WINDOW).await;
    }
}
