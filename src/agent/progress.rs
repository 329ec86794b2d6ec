//! Sends the text that came with a tool call to the chat, once the turn has become long.

use std::future::pending;

use futures_util::future::OptionFuture;
use tokio::time::sleep;

use crate::{
    clock,
    domain::{
        base::id::RunId,
        run::turn::progress::{self, Narration},
    },
    store::{Journal, Store},
};

/// The progress that is to be sent during the turn's next call, if there is any.
pub struct PendingProgress {
    store: Store,
    run: RunId,
    attempt: i64,
    narration: Option<Narration>,
}

impl PendingProgress {
    pub fn of(journal: &Journal) -> Self {
        let Journal { store, run, .. } = journal;
        Self { store: store.clone(), run: run.id.clone(), attempt: run.attempt, narration: progress::narration(run) }
    }

    /// Awaits `call`, and sends the progress if it becomes due before the call ends.
    pub async fn during<T>(mut self, call: impl Future<Output = T>) -> T {
        // A quick call would otherwise end before what is due already has been sent.
        let due = self.narration.take_if(|narration| narration.due_at <= clock::now());
        OptionFuture::from(due.map(|narration| self.send(narration))).await;
        let later = async {
            if let Some(narration) = self.narration.take() {
                sleep(clock::until(narration.due_at)).await;
                self.send(narration).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            done = call => done,
            never = later => never,
        }
    }

    /// Progress is only a courtesy, so a failure to queue it does not fail the turn.
    async fn send(&self, narration: Narration) {
        if let Err(error) = self.store.send_progress(self.run.clone(), self.attempt, narration).await {
            tracing::warn!(%error, "cannot send the progress of {}: {error}", self.run);
        }
    }
}
