//! Manual actions on a message or a result that was not delivered: retry, dismiss and confirm.

use crate::{
    bus::Change,
    domain::{
        base::{
            id::{MessageId, RunId},
            problem::Problem,
        },
        message::{
            outbox::{Message, MessageStatus, NewMessage},
            route::Route,
        },
        run::delegation,
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{channels, jobs, messages, open_run, outbox, runs},
    },
};

/// Limits the messages that one transaction updates, so that other writes can run between the batches.
const MESSAGES_A_BATCH: usize = 500;

/// What a person chooses to do with an undelivered message.
#[derive(Clone, Copy)]
pub enum Settle {
    Retry,
    Dismiss,
}

impl Store {
    /// Queues the undelivered parts of a message to be sent immediately, with the same idempotency keys.
    pub async fn retry_message(&self, id: MessageId) -> Result<Message> {
        self.write("retry_message", move |tx: &Tx| retry(tx, &id)).await
    }

    pub async fn dismiss_message(&self, id: MessageId) -> Result<Message> {
        self.write("dismiss_message", move |tx: &Tx| dismiss(tx, &id)).await
    }

    /// Marks the part with an unknown outcome as delivered, because the owner confirms that it arrived. Any later parts
    /// are then sent.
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

    /// Retries or dismisses every message that has one of `statuses`, and returns their number. A `route` that is only
    /// a channel's name matches all of that channel's addresses.
    pub async fn settle_messages(
        &self,
        action: Settle,
        statuses: &[MessageStatus],
        route: Option<Route>,
    ) -> Result<i64> {
        let mut count = 0;
        for &status in statuses {
            // A message that fails again during this loop is behind the cursor, so it is not retried for ever.
            let mut after = 0;
            loop {
                let route = route.clone();
                let batch = move |tx: &Tx| settle_batch(tx, action, status, route.as_ref(), after);
                let updated = self.write("settle_messages", batch).await?;
                let Some(&last) = updated.last() else { break };
                (count, after) = (count + updated.len() as i64, last);
            }
        }
        Ok(count)
    }

    /// Delivers a run's result again, without running the run again.
    pub async fn retry_result(&self, run: RunId) -> Result<()> {
        self.write("retry_result", move |tx: &Tx| {
            undelivered(tx, &run, retry_handover)?.iter().try_for_each(|id| retry(tx, id).map(drop))
        })
        .await
    }

    /// Gives up on delivering a run's result.
    pub async fn dismiss_result(&self, run: RunId) -> Result<()> {
        self.write("dismiss_result", move |tx: &Tx| {
            undelivered(tx, &run, dismiss_handover)?.iter().try_for_each(|id| dismiss(tx, id).map(drop))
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

/// Retries or dismisses one message. Returns `false` if the message's status does not allow the action.
fn settle(tx: &Tx, action: Settle, id: &MessageId) -> Result<bool> {
    let retry = "UPDATE messages SET status = 'pending', failures = 0, doubts = 0, stuck = FALSE, next_try_at = 0,
                                     queued_at = $2
                 WHERE id = $1 AND status IN ('pending', 'failed', 'unknown', 'dismissed')";
    let dismiss =
        "UPDATE messages SET status = 'dismissed' WHERE id = $1 AND status IN ('pending', 'failed', 'unknown')";
    match action {
        Settle::Retry => tx.execute(retry, &[id, &tx.now]),
        Settle::Dismiss => tx.execute(dismiss, &[id]),
    }
}

/// Retries or dismisses the next batch of matching messages whose `seq` is above `after`. Returns the `seq` of each, in
/// order.
fn settle_batch(tx: &Tx, action: Settle, status: MessageStatus, route: Option<&Route>, after: i64) -> Result<Vec<i64>> {
    let batch: Vec<(i64, MessageId)> = tx.all(
        "SELECT seq, id FROM messages WHERE status = $1 AND seq > $2
           AND ($3 = '' OR substr(route || ':', 1, length($3) + 1) = $3 || ':') ORDER BY seq LIMIT $4",
        &[&status, &after, &route.map(Route::to_string).unwrap_or_default(), &MESSAGES_A_BATCH],
        |row| Ok((row.get("seq")?, row.get("id")?)),
    )?;
    batch.iter().try_for_each(|(_, id)| settle(tx, action, id).map(drop))?;
    // Publishing one change wakes the delivery worker and the dashboard. A change for each message would flood the
    // other subscribers.
    batch.last().map(|(_, id)| settled_by_hand(tx, id, true)).transpose()?;
    Ok(batch.into_iter().map(|(seq, _)| seq).collect())
}

/// Applies `update_handover` to the result that the run has to hand to an agent, and returns the run's undelivered
/// messages. Fails if the run has neither such a result nor such a message.
fn undelivered(tx: &Tx, run: &RunId, update_handover: fn(&Tx, &RunId) -> Result<bool>) -> Result<Vec<MessageId>> {
    runs::status(tx, run)?;
    let undelivered = "SELECT id FROM messages WHERE run = $1 AND NOT notice AND status <> 'delivered' ORDER BY seq";
    let messages = tx.column(undelivered, &[run])?;
    let had_handover = update_handover(tx, run)?;
    Some(messages).filter(|messages| had_handover || !messages.is_empty()).ok_or_else(|| {
        let cause = format!("{run} has no result that waits to be handed over");
        Problem::conflict(cause).hint(format!("See `tend why {run}`.")).into()
    })
}

/// Publishes a manual change to a message and returns the message. Fails with a conflict if `changed` is false.
fn settled_by_hand(tx: &Tx, id: &MessageId, changed: bool) -> Result<Message> {
    let message = messages::require(tx, id)?;
    if !changed {
        return Err(Problem::conflict(format!("{id} is {}, so there is nothing to settle", message.status)).into());
    }
    tx.announce(Change::Message { id: id.clone(), route: message.route.clone(), status: message.status });
    Ok(message)
}

/// Delivers a blocked or dismissed result again: to the session that asked for it, or if there is none, directly to the
/// run's route. Returns `false` if the result was in neither state.
pub fn retry_handover(tx: &Tx, task: &RunId) -> Result<bool> {
    if !tx.execute("UPDATE runs SET handover = NULL WHERE id = $1 AND handover IN ('blocked', 'dismissed')", &[task])? {
        return Ok(false);
    }
    let (run, ending) = (open_run::load(tx, task)?, runs::ending(tx, task)?);
    if run.plan.reports_to.is_some() {
        return cascade::apply_effects(tx, [&delegation::push(&run, &ending)]).map(|()| true);
    }
    let message = NewMessage::new(run.plan.route.clone().unwrap_or_default(), delegation::report(&run, &ending));
    outbox::queue(tx, &NewMessage { run: Some(run.id), ..message }).map(|_| true)
}

/// Dismisses a task's queued or blocked result, and returns whether there was one. A result that a turn is already
/// reading cannot be dismissed.
pub fn dismiss_handover(tx: &Tx, task: &RunId) -> Result<bool> {
    tx.execute("DELETE FROM events WHERE run IS NULL AND task = $1", &[task])?;
    tx.execute(
        "UPDATE runs SET handover = 'dismissed' WHERE id = $1 AND handover IN ('queued', 'blocked')
           AND NOT EXISTS (SELECT 1 FROM events WHERE task = $1)",
        &[task],
    )
}
