//! Manual actions on a message or a result that was not delivered: retry, dismiss and confirm.

use std::fmt::Display;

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
        run::{delegation, handover::HandoverEvent},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{channels, jobs, messages, open_run, outbox, outputs, runs, subtasks},
    },
};

/// Limits the messages that one transaction updates, so that other writes can run between the batches.
const MESSAGES_PER_BATCH: usize = 500;

/// What a person chooses to do with an undelivered message.
#[derive(Clone, Copy)]
pub enum ManualAction {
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
        self.write("confirm_message", move |tx: &Tx| confirm(tx, &id)).await
    }

    /// Retries or dismisses every message that has one of `statuses`, and returns their number. A `route` that is only
    /// a channel's name matches all of that channel's addresses. A retry leaves out a result that was pruned.
    pub async fn retry_or_dismiss_messages(
        &self,
        action: ManualAction,
        statuses: &[MessageStatus],
        route: Option<Route>,
    ) -> Result<i64> {
        let mut count = 0;
        for &status in statuses {
            // A message that fails again during this loop is behind the cursor, so it is not retried for ever.
            let mut after = 0;
            loop {
                let route = route.clone();
                let batch = move |tx: &Tx| apply_to_batch(tx, action, status, route.as_ref(), after);
                let (updated, Some(last)) = self.write("settle_messages", batch).await? else { break };
                (count, after) = (count + updated, last);
            }
        }
        Ok(count)
    }

    /// Delivers a run's result again, without running the run again.
    pub async fn retry_result(&self, run: RunId) -> Result<()> {
        self.write("retry_result", move |tx: &Tx| {
            undelivered_messages(tx, &run, retry_handover)?.iter().try_for_each(|id| retry(tx, id).map(drop))
        })
        .await
    }

    /// Gives up on delivering a run's result.
    pub async fn dismiss_result(&self, run: RunId) -> Result<()> {
        self.write("dismiss_result", move |tx: &Tx| {
            undelivered_messages(tx, &run, dismiss_handover)?.iter().try_for_each(|id| dismiss(tx, id).map(drop))
        })
        .await
    }
}

pub fn confirm(tx: &Tx, id: &MessageId) -> Result<Message> {
    let message = messages::require(tx, id)?;
    if message.status != MessageStatus::Unknown {
        let cause = format!("{id} is {}, and only a message whose arrival is unknown is confirmed", message.status);
        return Err(Problem::conflict(cause).into());
    }
    tx.fenced(
        "UPDATE parts SET delivered_at = $2 WHERE message = $1
                   AND number = (SELECT number FROM parts WHERE message = $1 AND delivered_at IS NULL
                                 ORDER BY is_deferred, number LIMIT 1)",
        &[id, &tx.now],
    )?;
    channels::clear_send_error(tx, message.route.channel(), message.error.as_ref())?;
    if messages::has_unsent_parts(tx, id)? {
        return retry(tx, id);
    }
    tx.fenced("UPDATE messages SET status = $2, error = NULL WHERE id = $1", &[id, &MessageStatus::Delivered])?;
    message.run.iter().try_for_each(|run| jobs::delete_if_done(tx, run))?;
    publish_manual_change(tx, id, true)
}

pub fn retry(tx: &Tx, id: &MessageId) -> Result<Message> {
    if messages::has_pruned_unsent_part(tx, id)? {
        return Err(result_is_pruned(id, &format!("tend outbox dismiss {id}")).into());
    }
    publish_manual_change(tx, id, apply_action(tx, ManualAction::Retry, id)?)
}

fn result_is_pruned(holder: &impl Display, dismiss_command: &str) -> Problem {
    Problem::conflict(format!("the result in {holder} was pruned to make room for newer output, so it cannot be sent"))
        .hint(format!("Run its job again, and give this one up with `{dismiss_command}`."))
}

pub fn dismiss(tx: &Tx, id: &MessageId) -> Result<Message> {
    publish_manual_change(tx, id, apply_action(tx, ManualAction::Dismiss, id)?)
}

/// Retries or dismisses one message. Returns `false` if the message's status does not allow the action.
fn apply_action(tx: &Tx, action: ManualAction, id: &MessageId) -> Result<bool> {
    let retry = "UPDATE messages SET status = 'pending', failures = 0, doubts = 0, stuck = FALSE, next_try_at = 0,
                                     queued_at = $2
                 WHERE id = $1 AND status IN ('pending', 'failed', 'unknown', 'dismissed')";
    let dismiss =
        "UPDATE messages SET status = 'dismissed' WHERE id = $1 AND status IN ('pending', 'failed', 'unknown')";
    match action {
        ManualAction::Retry => {
            let is_retried = tx.execute(retry, &[id, &tx.now])?;
            let restore_order = "UPDATE parts SET is_deferred = FALSE WHERE message = $1 AND is_deferred AND $2";
            tx.execute(restore_order, &[id, &is_retried]).map(|_| is_retried)
        }
        ManualAction::Dismiss => tx.execute(dismiss, &[id]),
    }
}

/// Retries or dismisses the next batch of matching messages whose `seq` is above `after`. Returns how many were
/// changed, and the last `seq` of the batch.
fn apply_to_batch(
    tx: &Tx,
    action: ManualAction,
    status: MessageStatus,
    route: Option<&Route>,
    after: i64,
) -> Result<(i64, Option<i64>)> {
    let batch: Vec<(i64, MessageId)> = tx.all(
        "SELECT seq, id FROM messages WHERE status = $1 AND seq > $2
           AND ($3 = '' OR substr(route || ':', 1, length($3) + 1) = $3 || ':') ORDER BY seq LIMIT $4",
        &[&status, &after, &route.map(Route::to_string).unwrap_or_default(), &MESSAGES_PER_BATCH],
        |row| Ok((row.get("seq")?, row.get("id")?)),
    )?;
    let mut updated = 0;
    for (_, id) in &batch {
        if matches!(action, ManualAction::Dismiss) || !messages::has_pruned_unsent_part(tx, id)? {
            updated += i64::from(apply_action(tx, action, id)?);
        }
    }
    // Publishing one change wakes the delivery worker and the dashboard. A change for each message would flood the
    // other subscribers.
    batch.last().map(|(_, id)| publish_manual_change(tx, id, true)).transpose()?;
    Ok((updated, batch.last().map(|&(seq, _)| seq)))
}

/// Applies `update_handover` to the result that the run has to hand to an agent, and returns the run's undelivered
/// messages. Fails if the run has neither such a result nor such a message.
fn undelivered_messages(
    tx: &Tx,
    run: &RunId,
    update_handover: fn(&Tx, &RunId) -> Result<bool>,
) -> Result<Vec<MessageId>> {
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
fn publish_manual_change(tx: &Tx, id: &MessageId, changed: bool) -> Result<Message> {
    let message = messages::require(tx, id)?;
    if !changed {
        return Err(Problem::conflict(format!("{id} is {}, so there is nothing to settle", message.status)).into());
    }
    tx.publish(Change::Message { id: id.clone(), route: message.route.clone(), status: message.status });
    Ok(message)
}

/// Delivers a blocked or dismissed result again: to the session that asked for it, or if there is none, directly to the
/// run's route. Returns `false` if the result was in neither state.
fn retry_handover(tx: &Tx, task: &RunId) -> Result<bool> {
    if !runs::advance_handover(tx, task, HandoverEvent::Retried)? {
        return Ok(false);
    }
    if outputs::of_run(tx, task)?.is_some_and(|output| output.is_pruned()) {
        return Err(result_is_pruned(task, &format!("tend tasks dismiss {task}")).into());
    }
    let run = open_run::load(tx, task)?;
    if run.plan.reports_to.is_some() {
        let effect = delegation::deliver_result(&run, &runs::load_end(tx, task)?);
        return cascade::apply_effects(tx, [&effect]).map(|()| true);
    }
    let message = NewMessage::new(run.plan.route.unwrap_or_default(), subtasks::result_text(tx, task)?);
    outbox::queue(tx, &NewMessage { run: Some(run.id), ..message }).map(|_| true)
}

/// Dismisses a task's queued or blocked result, and returns whether there was one. A result that a turn is already
/// reading cannot be dismissed.
fn dismiss_handover(tx: &Tx, task: &RunId) -> Result<bool> {
    tx.execute("DELETE FROM events WHERE run IS NULL AND task = $1", &[task])?;
    let is_being_read = tx.scalar::<i64>("SELECT 1 FROM events WHERE task = $1", &[task])?.is_some();
    Ok(!is_being_read && runs::advance_handover(tx, task, HandoverEvent::Dismissed)?)
}
