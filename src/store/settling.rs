//! What a person does about a message or a result that has not arrived.

use super::{Result, Store, channels, delegation, jobs, messages, runs, tx::Tx};
use crate::{
    bus::Change,
    domain::{
        id::{MessageId, RunId},
        message::{Message, MessageStatus},
        problem::Problem,
        route::Route,
    },
};

/// Other writes go between the batches.
const MESSAGES_A_BATCH: usize = 500;

#[derive(Clone, Copy)]
pub enum Settle {
    Retry,
    Dismiss,
}

impl Store {
    /// Sends what has no receipt yet, now, with the same keys.
    pub async fn retry_message(&self, id: MessageId) -> Result<Message> {
        self.write("retry_message", move |tx: &Tx| retry(tx, &id)).await
    }

    pub async fn dismiss_message(&self, id: MessageId) -> Result<Message> {
        self.write("dismiss_message", move |tx: &Tx| dismiss(tx, &id)).await
    }

    /// Takes the owner's word that the part in doubt has arrived. Any parts after it are then sent.
    pub async fn confirm_message(&self, id: MessageId) -> Result<Message> {
        self.write("confirm_message", move |tx: &Tx| {
            let message = messages::require(tx, &id)?;
            if message.status != MessageStatus::Unknown {
                let cause =
                    format!("{id} is {}, and only a message whose arrival is unknown is confirmed", message.status);
                return Err(Problem::conflict(cause).into());
            }
            tx.fenced(
                "UPDATE parts SET delivered_at = $2 WHERE message = $1
                   AND number = (SELECT min(number) FROM parts WHERE message = $1 AND delivered_at IS NULL)",
                &[&id, &tx.now],
            )?;
            channels::forget_send_error(tx, message.route.channel(), message.error.as_ref())?;
            let unsent = "SELECT number FROM parts WHERE message = $1 AND delivered_at IS NULL";
            if tx.scalar::<i64>(unsent, &[&id])?.is_some() {
                return retry(tx, &id);
            }
            tx.fenced(
                "UPDATE messages SET status = $2, error = NULL WHERE id = $1",
                &[&id, &MessageStatus::Delivered],
            )?;
            message.run.iter().try_for_each(|run| jobs::delete_if_done(tx, run))?;
            settled_by_hand(tx, &id, true)
        })
        .await
    }

    /// Retries or dismisses every message with one of `statuses`, and returns how many there were. A `route` that is
    /// only a channel's name takes in all of its addresses.
    pub async fn settle_messages(&self, how: Settle, statuses: &[MessageStatus], route: Option<Route>) -> Result<i64> {
        let mut count = 0;
        for &status in statuses {
            // A message that fails again meanwhile lies behind the cursor, so it is not retried for ever.
            let mut after = 0;
            loop {
                let route = route.clone();
                let batch = move |tx: &Tx| settle_batch(tx, how, status, route.as_ref(), after);
                let settled = self.write("settle_messages", batch).await?;
                let Some(&last) = settled.last() else { break };
                (count, after) = (count + settled.len() as i64, last);
            }
        }
        Ok(count)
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
    settled_by_hand(tx, id, settle(tx, Settle::Retry, id)?)
}

fn dismiss(tx: &Tx, id: &MessageId) -> Result<Message> {
    settled_by_hand(tx, id, settle(tx, Settle::Dismiss, id)?)
}

/// Returns whether the message's status allowed it.
fn settle(tx: &Tx, how: Settle, id: &MessageId) -> Result<bool> {
    let retry = "UPDATE messages SET status = 'pending', failures = 0, doubts = 0, stuck = FALSE, next_try_at = 0,
                                     queued_at = $2
                 WHERE id = $1 AND status IN ('pending', 'failed', 'unknown', 'dismissed')";
    let dismiss =
        "UPDATE messages SET status = 'dismissed' WHERE id = $1 AND status IN ('pending', 'failed', 'unknown')";
    match how {
        Settle::Retry => tx.execute(retry, &[id, &tx.now]),
        Settle::Dismiss => tx.execute(dismiss, &[id]),
    }
}

/// Returns the `seq` of each message that it has settled, in order.
fn settle_batch(tx: &Tx, how: Settle, status: MessageStatus, route: Option<&Route>, after: i64) -> Result<Vec<i64>> {
    let batch: Vec<(i64, MessageId)> = tx.all(
        "SELECT seq, id FROM messages WHERE status = $1 AND seq > $2
           AND ($3 = '' OR substr(route || ':', 1, length($3) + 1) = $3 || ':') ORDER BY seq LIMIT $4",
        &[&status, &after, &route.map(Route::to_string).unwrap_or_default(), &MESSAGES_A_BATCH],
        |row| Ok((row.get("seq")?, row.get("id")?)),
    )?;
    batch.iter().try_for_each(|(_, id)| settle(tx, how, id).map(drop))?;
    // One change wakes the sender and the dashboard. One for each message would flood the other listeners.
    batch.last().map(|(_, id)| settled_by_hand(tx, id, true)).transpose()?;
    Ok(batch.into_iter().map(|(seq, _)| seq).collect())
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
