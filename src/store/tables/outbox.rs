//! Queues messages and notices, and combines the repeated notices of one fault.
//!
//! These share a file because they call each other: a notice is a message, and a full route raises a notice.

use super::{channels, faults, files, messages, settings::Setting};
use crate::{
    bus::{Change, Worker},
    calendar::TimeDelta,
    domain::{
        base::{
            id::{MessageId, RunId},
            session_key::SessionKey,
        },
        message::{
            notice::{FaultKey, FaultState, Notice},
            outbox::{MAX_PENDING_PER_ROUTE, Message, MessageStatus, NewMessage, NewPart, PartLimits},
            route::{Owner, Route},
            sending,
        },
        run::plan::Plan,
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
    },
};

/// Queues a notice on each route of its audience. If the owner's route refuses it because its queue is full, the notice
/// is diverted to the fallback route.
pub fn notify(tx: &Tx, notice: &Notice) -> Result<()> {
    let owner: Owner = Setting::Owner.get(tx)?.unwrap_or_default();
    let routes = notice.audience.routes(&owner);
    let includes_fallback = owner.fallback.is_some_and(|fallback| routes.contains(&fallback));
    // The conversation in which the job was asked for shows the notice once, however many routes it takes.
    let mut session = notice.run.as_ref().map(|run| asked_in(tx, run)).transpose()?.flatten();
    for route in routes {
        let id = queue(tx, &NewMessage { session: session.take(), ..NewMessage::from_notice(route.clone(), notice) })?;
        if includes_fallback {
            never_divert(tx, &id)?;
        } else if tx.scalar("SELECT status FROM messages WHERE id = $1", &[&id])? == Some(MessageStatus::Failed) {
            divert_to_fallback(tx, &route, &id)?;
        }
    }
    Ok(())
}

/// Returns the conversation in which an agent created the run's job. A run whose plan cannot be read has none.
fn asked_in(tx: &Tx, run: &RunId) -> Result<Option<SessionKey>> {
    let plan = "SELECT plan FROM runs WHERE id = $1 AND creator IS NOT NULL";
    Ok(tx.first(plan, &[run], |row| Ok(row.json::<Plan>("plan").ok().and_then(|plan| plan.asked_in)))?.flatten())
}

/// Marks a notice so that it is never copied to the owner's fallback route.
pub fn never_divert(tx: &Tx, notice: &MessageId) -> Result<()> {
    tx.fenced("UPDATE messages SET stays = TRUE WHERE id = $1", &[notice])
}

/// Handles a failure of `message` on the route `failing`. If that is the owner's route, the message and those pending
/// on the route are copied to the fallback route, once each. Only notices are copied, never results.
pub fn divert_to_fallback(tx: &Tx, failing: &Route, message: &MessageId) -> Result<()> {
    let Owner { route, fallback } = Setting::Owner.get(tx)?.unwrap_or_default();
    let Some(fallback) = fallback.filter(|other| route == *failing && *other != route && !other.is_inbox()) else {
        return Ok(());
    };
    let delayed = "SELECT id FROM messages WHERE notice AND NOT stays AND seq IN
                       (SELECT seq FROM messages WHERE status = 'pending' AND route = $1
                        UNION SELECT seq FROM messages WHERE id = $2) ORDER BY seq";
    for id in tx.column::<MessageId>(delayed, &[&route, message])? {
        never_divert(tx, &id)?;
        let Message { job, run, text, .. } = messages::require(tx, &id)?;
        let buttons = messages::buttons(tx, &id)?;
        let (asking_goal, reported_goal) = messages::goals(tx, &id)?;
        let copy = NewMessage::new(fallback.clone(), &text);
        queue(tx, &NewMessage { job, run, notice: true, buttons, asking_goal, reported_goal, ..copy })?;
    }
    Ok(())
}

/// Records one failure under `key`. The notice is sent at once, or held until the fault's silence period ends.
pub fn report_fault(tx: &Tx, key: &FaultKey, notice: &Notice) -> Result<()> {
    change_fault(tx, &key.to_string(), |fault| fault.record_failure(notice.clone(), tx.now))
}

/// Records a fault that is an ongoing state rather than an event. `detail` is always updated, but the notice is only
/// reported when the fault begins.
pub fn report_lasting_fault(tx: &Tx, key: &FaultKey, detail: &str, notice: &Notice) -> Result<()> {
    change_fault(tx, &key.to_string(), |fault| {
        fault.detail = Some(detail.to_owned());
        if fault.failing { None } else { fault.record_failure(notice.clone(), tx.now) }
    })
}

/// Marks a fault as failing without sending a notice.
pub fn mark_failing(tx: &Tx, key: &FaultKey) -> Result<()> {
    change_fault(tx, &key.to_string(), |fault| {
        fault.mark_failing();
        None
    })
}

/// Clears a fault if it is failing. The recovery notice is only sent if the owner was told of the failure.
pub fn report_recovery(tx: &Tx, key: &FaultKey, notice: &Notice) -> Result<()> {
    if faults::is_failing(tx, key)? {
        change_fault(tx, &key.to_string(), |fault| fault.record_recovery(notice.clone(), tx.now))
    } else {
        Ok(())
    }
}

/// Moves the end of every fault's silence period earlier by `back`, after the clock has stepped back.
pub fn shift_silences(tx: &Tx, back: TimeDelta) -> Result<()> {
    tx.column::<String>("SELECT cause FROM faults", &[])?.iter().try_for_each(|key| {
        change_fault(tx, key, |fault| {
            fault.silent_until = fault.silent_until - back;
            None
        })
    })
}

/// Applies `update` to the state of the fault stored under `key`, and sends the notice that it returns, if any. A
/// missing or unreadable state counts as the default.
pub fn change_fault(tx: &Tx, key: &str, update: impl FnOnce(&mut FaultState) -> Option<Notice>) -> Result<()> {
    let mut fault = faults::find_readable(tx, key)?.unwrap_or_default();
    let to_send = update(&mut fault);
    let release_at = fault.held.is_some().then_some(fault.silent_until);
    tx.execute(
        "INSERT INTO faults (cause, failing, release_at, fault) VALUES ($1, $2, $3, $4)
         ON CONFLICT (cause) DO UPDATE SET failing = $2, release_at = $3, fault = $4",
        &[&key, &fault.failing, &release_at, &Json(&fault)],
    )?;
    if release_at.is_some() {
        tx.wake(Worker::Sweeper);
    }
    to_send.map_or(Ok(()), |notice| notify(tx, &notice))
}

/// Stores a message, split into parts that fit its channel. A message to the inbox is delivered at once, and a message
/// to a route whose queue is full is stored as failed.
pub fn queue(tx: &Tx, message: &NewMessage) -> Result<MessageId> {
    let NewMessage { route, job, run, session, notice, is_markdown, asking_goal, reported_goal, .. } = message;
    let id = MessageId::time_prefixed(tx.now);
    let (status, error) = if route.is_inbox() {
        (MessageStatus::Delivered, None)
    } else if count_pending(tx, route)? >= MAX_PENDING_PER_ROUTE {
        (MessageStatus::Failed, Some(format!("{MAX_PENDING_PER_ROUTE} messages are waiting on that route already")))
    } else {
        (MessageStatus::Pending, None)
    };
    let failed_tools = (!message.failed_tools.is_empty()).then_some(Json(&message.failed_tools));
    tx.execute(
        "INSERT INTO messages (id, run, job, route, notice, status, error, created_at, queued_at, is_markdown,
                               asking_goal, reported_goal, failed_tools, session, is_unread)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8, $9, $10, $11, $12, $13, $14)",
        &[
            &id,
            run,
            job,
            route,
            notice,
            &status,
            &error,
            &tx.now,
            is_markdown,
            asking_goal,
            reported_goal,
            &failed_tools,
            session,
            &route.is_inbox(),
        ],
    )?;
    for file in &message.files {
        files::put(tx, file)?;
        files::keep_for_message(tx, &file.attachment, &id)?;
    }
    insert_parts(tx, &id, message)?;
    tx.publish(Change::Message { id: id.clone(), route: route.clone(), status });
    session.iter().for_each(|session| tx.publish(Change::Session { session: session.clone() }));
    if let Some(error) = error.filter(|_| !notice) {
        let (key, notice) = sending::undelivered_notice(&id, route, status, &error);
        report_fault(tx, &key, &notice)?;
    }
    Ok(id)
}

fn insert_parts(tx: &Tx, id: &MessageId, message: &NewMessage) -> Result<()> {
    let route = &message.route;
    let limits = if route.is_inbox() { PartLimits::NONE } else { channels::part_limits(tx, route.channel())? };
    let parts = message.parts(id, limits);
    let last_piece = parts.iter().rposition(|part| !part.piece.is_empty());
    for (index, NewPart { piece, to_send, files, buttons }) in parts.into_iter().enumerate() {
        // Only the last piece has no limit on its size.
        let (output, start) =
            if Some(index) == last_piece { messages::find_in_output(tx, message, &piece)? } else { None }.unzip();
        let text = if output.is_some() { "" } else { &piece };
        let (receipt, delivered_at) = route.is_inbox().then_some((id, tx.now)).unzip();
        let files = (!files.is_empty()).then_some(Json(files));
        let buttons = (!buttons.is_empty()).then_some(Json(buttons));
        tx.execute(
            "INSERT INTO parts (message, number, provider_id, delivered_at, text, to_send, output, output_start, files,
                                buttons)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            &[id, &(index + 1), &receipt, &delivered_at, &text, &to_send, &output, &start, &files, &buttons],
        )?;
    }
    Ok(())
}

/// Counts the undelivered messages that count towards the route's queue limit. A message that a person has retried is
/// not counted, because it was already stored and should not displace a new one.
fn count_pending(tx: &Tx, route: &Route) -> Result<i64> {
    let waiting = "SELECT count(*) FROM messages WHERE (status = 'pending' OR status = 'sending') AND route = $1
                     AND queued_at <= created_at";
    Ok(tx.scalar(waiting, &[route])?.unwrap_or_default())
}
