//! Joins the gateways' buses, by `LISTEN` and `NOTIFY`. What is lost on the way is made up by looking again.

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
    bus::{Bus, Progress, Word},
    domain::{id::GatewayId, problem::Problem},
    store::{Result, StoreError},
};

pub const NOTIFY: &str = "SELECT pg_notify('tend', $1)";
/// PostgreSQL takes less than 8,000, and the envelope needs some.
const MOST_BYTES: usize = 7900;
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const HEARD_WITHIN: Duration = Duration::from_secs(10);
const PROGRESS_GATHERED_FOR: Duration = Duration::from_millis(50);

/// A gateway has heard its own words already.
static SPEAKER: LazyLock<GatewayId> = LazyLock::new(GatewayId::random);

#[derive(Serialize, Deserialize)]
struct Envelope<Words> {
    from: GatewayId,
    /// PostgreSQL drops a payload that its transaction has sent before.
    number: usize,
    words: Words,
}

/// A word that is too long even alone can only be a turn's progress, and is left out.
pub fn payloads(words: impl IntoIterator<Item = Word>) -> Vec<String> {
    let mut batches: Vec<(usize, Vec<Word>)> = Vec::new();
    for word in words {
        let size = serde_json::to_string(&word).map_or(usize::MAX, |json| json.len() + 1);
        match batches.last_mut() {
            _ if size > MOST_BYTES => {}
            Some((used, batch)) if *used + size <= MOST_BYTES => {
                *used += size;
                batch.push(word);
            }
            _ => batches.push((size, vec![word])),
        }
    }
    let seal = |(number, (_, words))| serde_json::to_string(&Envelope { from: SPEAKER.clone(), number, words }).ok();
    batches.into_iter().enumerate().filter_map(seal).collect()
}

/// Never returns. While it hears nothing, the workers look again every second.
pub async fn relay(server: Server, bus: &Bus) {
    let (mut progress, is_reported) = (bus.watch_own_progress(), Cell::new(false));
    loop {
        let hear = |payload: &str| {
            if let Ok(Envelope::<Vec<Word>> { from, words, .. }) = serde_json::from_str(payload)
                && from != *SPEAKER
            {
                words.into_iter().for_each(|word| bus.hear(word));
            }
        };
        let speak = async |client: &Client| {
            is_reported.set(false);
            bus.tell_of_a_gap();
            pass_on(client, &mut progress).await
        };
        if let Some(Err(error)) = server.primacy().run_until_cancelled(listen(&server, hear, speak)).await
            && !is_reported.replace(true)
        {
            tracing::warn!("cannot hear the other gateways: {error}");
        }
        sleep(RECONNECT_AFTER).await;
        bus.tell_of_a_gap();
    }
}

/// A pooler that hands out a session for each transaction takes `LISTEN` and `SET`, and silently loses both.
pub async fn refuse_a_pooler(server: &Server) -> Result<()> {
    let (word, heard) = (GatewayId::random().to_string(), Notify::new());
    let hear = |payload: &str| {
        if payload == word {
            heard.notify_one();
        }
    };
    let speak = async |_: &Client| {
        let (other, connection) = server.connect().await?;
        tokio::spawn(connection);
        other.batch_execute(&format!("NOTIFY tend, '{word}'")).await?;
        timeout(HEARD_WITHIN, heard.notified()).await.map_err(|_| {
            let problem = Problem::failed("what one session sends by NOTIFY does not reach another");
            problem.hint("Name the server itself, or a pooler in session mode.").into()
        })
    };
    listen(server, hear, speak).await
}

/// Until `speak`, which begins once the connection listens, is done.
async fn listen(server: &Server, hear: impl Fn(&str), speak: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
    let (client, mut connection) = server.connect().await?;
    let hearing = async {
        let mut messages = pin!(stream::poll_fn(|context| connection.poll_message(context)));
        while let Some(message) = messages.next().await.transpose()? {
            if let AsyncMessage::Notification(notification) = message {
                hear(notification.payload());
            }
        }
        Err(StoreError::of_the_server("PostgreSQL has closed the connection"))
    };
    let speaking = async {
        client.batch_execute("LISTEN tend").await?;
        speak(&client).await
    };
    tokio::select! {
        ended = hearing => ended,
        ended = speaking => ended,
    }
}

async fn pass_on(client: &Client, progress: &mut Receiver<Progress>) -> Result<()> {
    let notify = client.prepare(NOTIFY).await?;
    loop {
        let first = progress.recv().await.ok();
        let words = first.into_iter().chain(std::iter::from_fn(|| progress.try_recv().ok())).map(Word::Progress);
        for payload in payloads(words) {
            client.execute(&notify, &[&payload]).await?;
        }
        sleep(PROGRESS_GATHERED_FOR).await;
    }
}
