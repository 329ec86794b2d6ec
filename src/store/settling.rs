//! What a person does about a message or a result that has not arrived.

use super::{Result, Store, delegation, messages, runs, tx::Tx};
use crate::{
    bus::Change,
    domain::{
        id::{MessageId, RunId},
        message::Message,
        problem::Problem,
    },
};

impl Store {
    /// Sends what has no receipt yet, now, with the same keys.
    pub async fn retry_message(&self, id: MessageId) -> Result<Message> {
        self.write("retry_message", move |tx: &Tx| retry(tx, &id)).await
    }

    pub async fn dismiss_message(&self, id: MessageId) -> Result<Message> {
        self.write("dismiss_message", move |tx: &Tx| dismiss(tx, &id)).await
    }

    /// Hands a run's result over again, and never runs it again.
    pub async fn retry_result(&self, run: RunId) -> Result<()> {
        self.write("retry_result", move |tx: &Tx| {
            undelivered(tx, &run, delegation::retry)?.iter().try_for_each(|id| retry(tx, id).map(drop))
        })
        .await
    }

    pub async fn dismiss_result(&self, run: RunId) -> Result<()> {
        self.write("dismiss_result", move |tx: &Tx| {
            undelivered(tx, &run, delegation::dismiss)?.iter().try_for_each(|id| dismiss(tx, id).map(drop))
        })
        .await
    }
}

fn retry(tx: &Tx, id: &MessageId) -> Result<Message> {
    let retry = "UPDATE messages SET status = 'pending', failures = 0, doubts = 0, stuck = FALSE, next_try_at = 0,
                                     queued_at = $2
                 WHERE id = $1 AND status IN ('pending', 'failed', 'unknown', 'dismissed')";
    settled_by_hand(tx, id, tx.execute(retry, &[id, &tx.now])?)
}

fn dismiss(tx: &Tx, id: &MessageId) -> Result<Message> {
    let dismiss =
        "UPDATE messages SET status = 'dismissed' WHERE id = $1 AND status IN ('pending', 'failed', 'unknown')";
    settled_by_hand(tx, id, tx.execute(dismiss, &[id])?)
}

/// The run's messages that are yet to be settled, after `settle_handover` has seen to what it owes an agent.
fn undelivered(tx: &Tx, run: &RunId, settle_handover: fn(&Tx, &RunId) -> Result<bool>) -> Result<Vec<MessageId>> {
    runs::status(tx, run)?;
    let undelivered = "SELECT id FROM messages WHERE run = $1 AND NOT notice AND status <> 'delivered' ORDER BY seq";
    let (messages, had_a_handover) = (tx.column(undelivered, &[run])?, settle_handover(tx, run)?);
    Some(messages).filter(|messages| had_a_handover || !messages.is_empty()).ok_or_else(|| {
        let cause = format!("{run} has no result that waits to be handed over");
        Problem::conflict(cause).hint(format!("See `tend why {run}`.")).into()
    })
}

fn settled_by_hand(tx: &Tx, id: &MessageId, changed: bool) -> Result<Message> {
    let message = messages::require(tx, id)?;
    if !changed {
        return Err(Problem::conflict(format!("{id} is {}, so there is nothing to settle", message.status)).into());
    }
    tx.announce(Change::Message { id: id.clone(), route: message.route.clone(), status: message.status });
    Ok(message)
}
