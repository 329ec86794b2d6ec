//! Queues messages, begins each send attempt, and records its outcome.

use std::sync::Arc;

use crate::{
    bus::Change,
    calendar::{TimeDelta, Timestamp},
    config::Config,
    domain::{
        base::{id::MessageId, problem::Problem},
        job::{catalog::Catalog, undelivered},
        message::{
            notice::FaultKey,
            outbox::{Message, MessageStatus, NewMessage},
            route::Route,
            sending::{self, STUCK_AFTER, SendAttempt, SendDecision},
        },
        trouble::reminder,
    },
    store::{
        Result, Store, cascade,
        commands::gateway::troubles,
        db::tx::Tx,
        tables::{channels, faults, gateways, jobs, messages, outbox, pins},
    },
};

/// The send attempts that `Store::begin_sends` has started, and when to call it again.
#[derive(Debug, Default)]
pub struct DueSends {
    pub sends: Vec<SendAttempt>,
    /// The next time at which a pending message becomes due or counts as stuck.
    pub next_at: Option<Timestamp>,
}

/// The oldest pending message of a route.
struct RouteHead {
    id: MessageId,
    route: Route,
    error: Option<String>,
    next_try_at: Timestamp,
    /// When the route counts as stuck. This is `None` if the message has no error, if the delay has already been
    /// reported, or if only notices are waiting, because a notice never causes another notice.
    stuck_at: Option<Timestamp>,
}

impl Store {
    pub async fn queue_message(&self, message: NewMessage) -> Result<Message> {
        self.write("queue_message", move |tx: &Tx| messages::require(tx, &outbox::queue(tx, &message)?)).await
    }

    /// Queues a message, or fails with a conflict if its job has already queued `hourly_limit` messages in the last
    /// hour.
    pub async fn queue_rate_limited(&self, hourly_limit: i64, message: NewMessage) -> Result<Message> {
        self.write("queue_message", move |tx: &Tx| {
            let recent = "SELECT count(*) FROM messages WHERE queued_at > $1 AND job = $2";
            if tx.scalar(recent, &[&(tx.now - TimeDelta::hours(1)), &message.job])? >= Some(hourly_limit) {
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
    pub async fn begin_sends(&self) -> Result<DueSends> {
        self.write("begin_sends", |tx: &Tx| {
            let mut due = DueSends::default();
            if gateways::is_draining_with_ready_peer(tx)? || pins::claim_scope(tx)?.pinned_only {
                return Ok(due);
            }
            for head in route_heads(tx)? {
                if let Some(error) = head.error.as_ref().filter(|_| head.stuck_at.is_some_and(|at| at <= tx.now)) {
                    tx.execute(
                        "UPDATE messages SET stuck = TRUE WHERE status = 'pending' AND route = $1 AND NOT notice",
                        &[&head.route],
                    )?;
                    cascade::apply_effects(tx, [&sending::stuck_route_fault(&head.route, error)])?;
                }
                if head.next_try_at <= tx.now {
                    let begin = "UPDATE messages SET status = 'sending', tries = tries + 1, sender = $3,
                                     doubted_at = CASE WHEN doubts = 0 THEN $2 ELSE doubted_at END
                                 WHERE id = $1 AND status = 'pending'";
                    tx.fenced(begin, &[&head.id, &tx.now, &tx.gateway])?;
                    due.sends.push(messages::load_send_attempt(tx, &head.id)?);
                    tx.publish(Change::Message { id: head.id, route: head.route, status: MessageStatus::Sending });
                } else {
                    let stuck_at = head.stuck_at.filter(|&at| at > tx.now);
                    due.next_at = [due.next_at, stuck_at, Some(head.next_try_at)].into_iter().flatten().min();
                }
            }
            Ok(due)
        })
        .await
    }

    /// Records the outcome of a send attempt, together with the notices and other effects that follow from it.
    pub async fn record_send_outcome(
        &self,
        send: SendAttempt,
        decision: SendDecision,
        config: Arc<Config>,
    ) -> Result<()> {
        self.write_with_retry("settle_send", move |tx: &Tx| {
            let (status, error, failures, unknown_tries, next_try_at) = match &decision {
                SendDecision::Receipt { provider_id } => (record_receipt(tx, &send, provider_id)?, None, 0, 0, None),
                SendDecision::Retry { wait, error, unknown_tries } => {
                    (MessageStatus::Pending, Some(error), send.failures + 1, *unknown_tries, Some(tx.now + *wait))
                }
                SendDecision::Defer { error } => {
                    let defer = "UPDATE parts SET is_deferred = TRUE WHERE message = $1 AND number = $2";
                    tx.fenced(defer, &[&send.message, &send.part])?;
                    (MessageStatus::Pending, Some(error), 0, 0, None)
                }
                SendDecision::Hold { status, error } => (*status, Some(error), 0, 0, None),
            };
            tx.fenced(
                "UPDATE messages SET status = $3, error = $4, failures = $5, doubts = $6, next_try_at = coalesce($7, 0)
                 WHERE id = $1 AND tries = $2 AND status = 'sending'",
                &[&send.message, &send.try_number, &status, &error, &failures, &unknown_tries, &next_try_at],
            )?;
            tx.publish(Change::Message { id: send.message.clone(), route: send.route.clone(), status });
            channels::record_send(tx, send.route.channel(), error)?;
            send.run.iter().try_for_each(|run| jobs::delete_if_done(tx, run))?;
            if send.indicates_route_failure(&decision) {
                outbox::divert_to_fallback(tx, &send.route, &send.message)?;
            }
            match (status, send.notice) {
                (MessageStatus::Failed | MessageStatus::Unknown, true) => {
                    outbox::mark_failing(tx, &FaultKey::NoticeLost(send.route.clone()))?
                }
                (MessageStatus::Failed, false) => wake_requester(tx, &send.message, &config.catalog)?,
                (MessageStatus::Delivered, _) => remind_after_lost_notices(tx, &send)?,
                _ => {}
            }
            cascade::apply_effects(tx, &send.effect(&decision))
        })
        .await
    }

    /// Queues a notice that only tests the route, and marks it as being sent, ahead of the route's pending messages.
    pub async fn begin_test_send(&self, route: Route, text: String) -> Result<SendAttempt> {
        self.write("begin_trial", move |tx: &Tx| {
            let id = outbox::queue(tx, &NewMessage { notice: true, ..NewMessage::new(route.clone(), &text) })?;
            tx.fenced(
                "UPDATE messages SET status = 'sending', tries = 1, sender = $2 WHERE id = $1",
                &[&id, &tx.gateway],
            )?;
            outbox::never_divert(tx, &id)?;
            messages::load_send_attempt(tx, &id)
        })
        .await
    }
}

/// Sends the reminder early if notices were lost on the route of `delivered`, whose delivery shows that the route works
/// again. No reminder is needed if `delivered` was itself one.
fn remind_after_lost_notices(tx: &Tx, delivered: &SendAttempt) -> Result<()> {
    let key = FaultKey::NoticeLost(delivered.route.clone());
    if !faults::is_failing(tx, &key)? {
        return Ok(());
    }
    faults::delete(tx, &key)?;
    if delivered.notice && reminder::is_reminder(&delivered.text) { Ok(()) } else { troubles::remind_now(tx) }
}

/// Wakes the session that requested a task, if the undeliverable message `id` is that task's result. A recurring job
/// wakes its session only as often as the owner is notified, because each wake costs a turn.
fn wake_requester(tx: &Tx, id: &MessageId, catalog: &Catalog) -> Result<()> {
    let message = messages::require(tx, id)?;
    let is_repeat = faults::is_silenced(tx, &FaultKey::SendFailed(message.route.clone()))?;
    let requester = "SELECT origin, creator FROM runs WHERE id = $1 AND (job IS NULL OR once OR NOT $2)";
    let requester = tx.first(requester, &[&message.run, &is_repeat], |row| {
        Ok((row.get("origin")?, row.optional_json("creator").ok().flatten()))
    })?;
    let session = requester.and_then(|(origin, creator)| undelivered::requester(origin, creator));
    cascade::apply_effects(tx, &session.and_then(|session| undelivered::wake(&message, &session, catalog)))
}

/// Returns the oldest pending message of each route that has no send in progress. The query skips from each route to
/// the next, so that its cost does not grow with the number of pending messages.
fn route_heads(tx: &Tx) -> Result<Vec<RouteHead>> {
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
            Ok(RouteHead {
                id: row.get("id")?,
                route: row.get("route")?,
                error: row.get("error")?,
                next_try_at: row.get("next_try_at")?,
                stuck_at: row.get::<Option<Timestamp>>("waiting_since")?.map(|since| since + STUCK_AFTER),
            })
        },
    )
}

/// Stores the receipt for one part. Returns the message's new status, which stays pending while other parts are unsent.
fn record_receipt(tx: &Tx, send: &SendAttempt, provider_id: &str) -> Result<MessageStatus> {
    tx.fenced(
        "UPDATE parts SET provider_id = $3, delivered_at = $4 WHERE message = $1 AND number = $2 AND delivered_at IS NULL",
        &[&send.message, &send.part, &provider_id, &tx.now],
    )?;
    Ok(if messages::has_unsent_parts(tx, &send.message)? { MessageStatus::Pending } else { MessageStatus::Delivered })
}
