//! Takes a message from the queue to its receipt: begins each send, and records how it went.

use std::sync::Arc;

use crate::{
    bus::Change,
    calendar::{Moment, Span},
    config::Config,
    domain::{
        base::{id::MessageId, problem::Problem},
        job::{catalog::Catalogue, undelivered},
        message::{
            notice::Cause,
            outbox::{Message, MessageStatus, NewMessage},
            route::Route,
            sending::{self, STUCK_AFTER, Send, Settlement},
        },
        trouble::reminder,
    },
    store::{
        Result, Store, StoreError, cascade,
        commands::gateway::troubles,
        db::tx::Tx,
        tables::{
            channels, faults,
            gateways::{self, Leavings},
            jobs, messages, outbox, pins,
        },
    },
};

/// The send attempts that `Store::begin_sends` has started, and when to call it again.
#[derive(Debug, Default)]
pub struct Sends {
    pub sends: Vec<Send>,
    /// The next time at which a pending message becomes due or counts as stuck.
    pub next_at: Option<Moment>,
}

/// The oldest pending message of a route.
struct Head {
    id: MessageId,
    route: Route,
    error: Option<String>,
    next_try_at: Moment,
    /// When the route counts as stuck. This is `None` if the message has no error, if the delay has already been
    /// reported, or if only notices are waiting, because a notice never causes another notice.
    stuck_at: Option<Moment>,
}

impl Store {
    pub async fn queue_message(&self, message: NewMessage) -> Result<Message> {
        self.write("queue_message", move |tx: &Tx| messages::require(tx, &outbox::queue(tx, &message)?)).await
    }

    /// Queues a message, or fails with a conflict if its job has already queued `hourly_limit` messages in the last
    /// hour.
    pub async fn queue_one_of(&self, hourly_limit: i64, message: NewMessage) -> Result<Message> {
        self.write("queue_message", move |tx: &Tx| {
            let recent = "SELECT count(*) FROM messages WHERE queued_at > $1 AND job = $2";
            if tx.scalar(recent, &[&(tx.now - Span::hours(1)), &message.job])? >= Some(hourly_limit) {
                return Err(Problem::conflict(format!(
                    "{hourly_limit} messages an hour is the limit; send this one later"
                ))
                .into());
            }
            messages::require(tx, &outbox::queue(tx, &message)?)
        })
        .await
    }

    /// Marks the oldest pending message of each idle route as being sent, if it is due, and reports routes that are
    /// stuck. Starts nothing if this gateway is draining while another is ready, or if it may only take pinned work.
    pub async fn begin_sends(&self) -> Result<Sends> {
        self.write("begin_sends", |tx: &Tx| {
            let mut due = Sends::default();
            if gateways::is_relieved(tx)? || pins::remit(tx)?.stands_back {
                return Ok(due);
            }
            for head in heads(tx)? {
                if let Some(error) = head.error.as_ref().filter(|_| head.stuck_at.is_some_and(|at| at <= tx.now)) {
                    tx.execute(
                        "UPDATE messages SET stuck = TRUE WHERE status = 'pending' AND route = $1 AND NOT notice",
                        &[&head.route],
                    )?;
                    cascade::apply_effects(tx, [&sending::stuck(&head.route, error)])?;
                }
                if head.next_try_at <= tx.now {
                    let begin = "UPDATE messages SET status = 'sending', tries = tries + 1, sender = $3,
                                     doubted_at = CASE WHEN doubts = 0 THEN $2 ELSE doubted_at END
                                 WHERE id = $1 AND status = 'pending'";
                    tx.fenced(begin, &[&head.id, &tx.now, &tx.gateway])?;
                    due.sends.push(send_of(tx, &head.id)?);
                    tx.announce(Change::Message { id: head.id, route: head.route, status: MessageStatus::Sending });
                } else {
                    let stuck_at = head.stuck_at.filter(|&at| at > tx.now);
                    due.next_at = [due.next_at, stuck_at, Some(head.next_try_at)].into_iter().flatten().min();
                }
            }
            Ok(due)
        })
        .await
    }

    /// Returns the send attempts that have no recorded outcome and were started by the dead gateways that this one is
    /// recovering.
    pub async fn unsettled_sends(&self) -> Result<Vec<Send>> {
        self.read(|tx: &Tx| {
            let excluded_owners = gateways::spared(tx, Leavings::Inherited)?;
            let sending = "SELECT id, coalesce(sender, '') AS sender FROM messages WHERE status = 'sending'";
            let sending = tx.all(sending, &[], |row| Ok((row.get("id")?, row.get("sender")?)))?;
            sending
                .iter()
                .filter(|(_, sender)| !excluded_owners.contains(sender))
                .map(|(id, _)| send_of(tx, id))
                .collect()
        })
        .await
    }

    /// Records the outcome of a send attempt, together with the notices and other effects that follow from it.
    pub async fn settle_send(&self, send: Send, decision: Settlement, config: Arc<Config>) -> Result<()> {
        self.insist("settle_send", move |tx: &Tx| {
            let (status, error, failures, doubts, next_try_at) = match &decision {
                Settlement::Receipt { provider_id } => (record_receipt(tx, &send, provider_id)?, None, 0, 0, None),
                Settlement::Retry { wait, error, doubts } => {
                    (MessageStatus::Pending, Some(error), send.failures + 1, *doubts, Some(tx.now + *wait))
                }
                Settlement::Hold { status, error } => (*status, Some(error), 0, 0, None),
            };
            tx.fenced(
                "UPDATE messages SET status = $3, error = $4, failures = $5, doubts = $6, next_try_at = coalesce($7, 0)
                 WHERE id = $1 AND tries = $2 AND status = 'sending'",
                &[&send.message, &send.try_number, &status, &error, &failures, &doubts, &next_try_at],
            )?;
            tx.announce(Change::Message { id: send.message.clone(), route: send.route.clone(), status });
            channels::note_send(tx, send.route.channel(), error)?;
            send.run.iter().try_for_each(|run| jobs::delete_if_done(tx, run))?;
            if send.shows_a_failing_route(&decision) {
                outbox::divert(tx, &send.route, &send.message)?;
            }
            match (status, send.notice) {
                (MessageStatus::Failed | MessageStatus::Unknown, true) => {
                    outbox::mark_failing(tx, &Cause::NoticeLost(send.route.clone()))?
                }
                (MessageStatus::Failed, false) => tell_the_requester(tx, &send.message, &config.catalogue)?,
                (MessageStatus::Delivered, _) => make_up_for_lost_notices(tx, &send)?,
                _ => {}
            }
            cascade::apply_effects(tx, &send.consequences(&decision))
        })
        .await
    }

    /// Queues a notice that only tests the route, and marks it as being sent, ahead of the route's pending messages.
    pub async fn begin_trial(&self, route: Route, text: String) -> Result<Send> {
        self.write("begin_trial", move |tx: &Tx| {
            let id = outbox::queue(tx, &NewMessage { notice: true, ..NewMessage::new(route.clone(), &text) })?;
            tx.fenced(
                "UPDATE messages SET status = 'sending', tries = 1, sender = $2 WHERE id = $1",
                &[&id, &tx.gateway],
            )?;
            outbox::never_divert(tx, &id)?;
            send_of(tx, &id)
        })
        .await
    }
}

/// Sends the reminder early if notices were lost on the route of `delivered`, whose delivery shows that the route works
/// again. No reminder is needed if `delivered` was itself one.
fn make_up_for_lost_notices(tx: &Tx, delivered: &Send) -> Result<()> {
    let key = Cause::NoticeLost(delivered.route.clone());
    if !faults::is_failing(tx, &key)? {
        return Ok(());
    }
    faults::forget(tx, &key)?;
    if delivered.notice && reminder::is_one(&delivered.text) { Ok(()) } else { troubles::remind_now(tx) }
}

/// Wakes the session that requested a task, if the undeliverable message `id` is that task's result. A recurring job
/// wakes its session only as often as the owner is notified, because each wake costs a turn.
fn tell_the_requester(tx: &Tx, id: &MessageId, catalog: &Catalogue) -> Result<()> {
    let message = messages::require(tx, id)?;
    let is_a_repeat = faults::is_silenced(tx, &Cause::SendFailed(message.route.clone()))?;
    let requester = "SELECT origin, creator FROM runs WHERE id = $1 AND (job IS NULL OR once OR NOT $2)";
    let requester = tx.first(requester, &[&message.run, &is_a_repeat], |row| {
        Ok((row.get("origin")?, row.optional_json("creator").ok().flatten()))
    })?;
    let session = requester.and_then(|(origin, creator)| undelivered::requester(origin, creator));
    cascade::apply_effects(tx, &session.and_then(|session| undelivered::wake(&message, &session, catalog)))
}

/// Returns the oldest pending message of each route that has no send in progress. The query skips from each route to
/// the next, so that its cost does not grow with the number of pending messages.
fn heads(tx: &Tx) -> Result<Vec<Head>> {
    tx.all(
        "SELECT id, route, error, next_try_at,
                (SELECT queued_at FROM messages WHERE head.error IS NOT NULL AND status = 'pending'
                    AND route = head.route AND NOT notice AND NOT stuck ORDER BY seq LIMIT 1) AS waiting_since
         FROM messages AS head
         WHERE seq IN (WITH RECURSIVE routes (name) AS (
                           SELECT min(route) FROM messages WHERE status = 'pending'
                           UNION ALL SELECT (SELECT min(route) FROM messages WHERE status = 'pending' AND route > name)
                                     FROM routes WHERE name IS NOT NULL)
                       SELECT (SELECT min(seq) FROM messages WHERE status = 'pending' AND route = name) FROM routes)
           AND route NOT IN (SELECT route FROM messages WHERE status = 'sending')
         FOR UPDATE SKIP LOCKED",
        &[],
        |row| {
            Ok(Head {
                id: row.get("id")?,
                route: row.get("route")?,
                error: row.get("error")?,
                next_try_at: row.get("next_try_at")?,
                stuck_at: row.get::<Option<Moment>>("waiting_since")?.map(|since| since + STUCK_AFTER),
            })
        },
    )
}

/// Builds the send attempt for the first part of the message that has no receipt.
fn send_of(tx: &Tx, id: &MessageId) -> Result<Send> {
    let last_receipt = "SELECT provider_id FROM messages JOIN parts ON message = id
                        WHERE route = $1 AND delivered_at <= $2 AND provider_id IS NOT NULL
                        ORDER BY seq DESC, number DESC LIMIT 1";
    let send = tx.first(
        "SELECT * FROM messages JOIN parts ON message = id WHERE id = $1 AND delivered_at IS NULL ORDER BY number",
        &[id],
        |row| {
            let (route, doubts, first_try_at) = (row.get("route")?, row.get("doubts")?, row.get("doubted_at")?);
            let send = Send {
                message: id.clone(),
                try_number: row.get("tries")?,
                part: row.get("number")?,
                text: row.get::<Option<String>>("to_send")?.map_or_else(|| row.get("text"), Ok)?,
                job: row.get("job")?,
                run: row.get("run")?,
                notice: row.get("notice")?,
                failures: row.get("failures")?,
                doubts,
                first_try_at,
                last_receipt: if doubts > 0 { tx.scalar(last_receipt, &[&route, &first_try_at])? } else { None },
                is_markdown: row.get("is_markdown")?,
                route,
                queued_at: row.get("queued_at")?,
            };
            Ok(send.dated(row.get("created_at")?))
        },
    )?;
    send.ok_or_else(|| StoreError::Broken(format!("{id} has nothing left to send")))
}

/// Stores the receipt for one part. Returns the message's new status, which stays pending while other parts are unsent.
fn record_receipt(tx: &Tx, send: &Send, provider_id: &str) -> Result<MessageStatus> {
    tx.fenced(
        "UPDATE parts SET provider_id = $3, delivered_at = $4 WHERE message = $1 AND number = $2 AND delivered_at IS NULL",
        &[&send.message, &send.part, &provider_id, &tx.now],
    )?;
    let unsent =
        tx.scalar::<i64>("SELECT number FROM parts WHERE message = $1 AND delivered_at IS NULL", &[&send.message])?;
    Ok(if unsent.is_some() { MessageStatus::Pending } else { MessageStatus::Delivered })
}
