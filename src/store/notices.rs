//! Sends notices, and keeps the fault state that combines repeated notices with the same key.

use super::{Result, Store, messages, outbox, settings::Setting, tx::Tx, value::Json};
use crate::{
    bus::Worker,
    calendar::{Moment, Span},
    domain::{
        id::MessageId,
        message::{Message, MessageStatus, NewMessage},
        notice::{Cause, Fault, Notice},
        route::{Owner, Route},
    },
};

impl Store {
    pub async fn send_notice(&self, notice: Notice) -> Result<()> {
        self.write("send_notice", move |tx: &Tx| send(tx, &notice)).await
    }

    /// Reports a fault unless it is already marked as failing. This suits a lasting fault that every gateway observes.
    pub async fn report_once(&self, key: Cause, notice: Notice) -> Result<()> {
        self.write("report_once", move |tx: &Tx| if is_failing(tx, &key)? { Ok(()) } else { fault(tx, &key, &notice) })
            .await
    }

    /// Sends the held notices whose silence period is over. Returns when the next held notice is due.
    pub async fn release_notices(&self) -> Result<Option<Moment>> {
        self.write("release_notices", |tx: &Tx| {
            for key in tx.column::<String>("SELECT cause FROM faults WHERE release_at <= $1", &[&tx.now])? {
                change(tx, &key, |fault| fault.release(tx.now))?;
            }
            tx.scalar("SELECT min(release_at) FROM faults WHERE release_at IS NOT NULL", &[])
        })
        .await
    }
}

/// Queues a notice on each route of its audience. If the owner's route refuses it because its queue is full, the notice
/// is diverted to the fallback route.
pub(super) fn send(tx: &Tx, notice: &Notice) -> Result<()> {
    let owner: Owner = Setting::Owner.get(tx)?.unwrap_or_default();
    let routes = notice.audience.routes(&owner);
    let includes_fallback = owner.fallback.is_some_and(|fallback| routes.contains(&fallback));
    for route in routes {
        let (job, run) = (notice.job.clone(), notice.run.clone());
        let id =
            outbox::queue(tx, &NewMessage { job, run, notice: true, ..NewMessage::new(route.clone(), &notice.text) })?;
        if includes_fallback {
            never_divert(tx, &id)?;
        } else if tx.scalar("SELECT status FROM messages WHERE id = $1", &[&id])? == Some(MessageStatus::Failed) {
            divert(tx, &route, &id)?;
        }
    }
    Ok(())
}

/// Marks a notice so that it is never copied to the owner's fallback route.
pub(super) fn never_divert(tx: &Tx, notice: &MessageId) -> Result<()> {
    tx.fenced("UPDATE messages SET stays = TRUE WHERE id = $1", &[notice])
}

/// Handles a failure of `message` on the route `failing`. If that is the owner's route, the message and those pending
/// on the route are copied to the fallback route, once each. Only notices are copied, never results.
pub(super) fn divert(tx: &Tx, failing: &Route, message: &MessageId) -> Result<()> {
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
        outbox::queue(tx, &NewMessage { job, run, notice: true, ..NewMessage::new(fallback.clone(), &text) })?;
    }
    Ok(())
}

/// Records one failure under `key`. The notice is sent at once, or held until the fault's silence period ends.
pub(super) fn fault(tx: &Tx, key: &Cause, notice: &Notice) -> Result<()> {
    change(tx, &key.to_string(), |fault| fault.occur(notice.clone(), tx.now))
}

/// Records a fault that is an ongoing state rather than an event. `detail` is always updated, but the notice is only
/// reported when the fault begins.
pub(super) fn lasting_fault(tx: &Tx, key: &Cause, detail: &str, notice: &Notice) -> Result<()> {
    change(tx, &key.to_string(), |fault| {
        fault.detail = Some(detail.to_owned());
        if fault.failing { None } else { fault.occur(notice.clone(), tx.now) }
    })
}

/// Marks a fault as failing without sending a notice.
pub(super) fn mark_failing(tx: &Tx, key: &Cause) -> Result<()> {
    change(tx, &key.to_string(), |fault| {
        fault.mark_failing();
        None
    })
}

/// Clears a fault if it is failing. The recovery notice is only sent if the owner was told of the failure.
pub(super) fn mend(tx: &Tx, key: &Cause, notice: &Notice) -> Result<()> {
    if is_failing(tx, key)? { change(tx, &key.to_string(), |fault| fault.mend(notice.clone(), tx.now)) } else { Ok(()) }
}

/// Returns whether the fault is in a silence period, during which its notices are held back.
pub(super) fn is_silenced(tx: &Tx, key: &Cause) -> Result<bool> {
    let fault =
        tx.first("SELECT fault FROM faults WHERE cause = $1", &[&key.to_string()], |row| Ok(row.json("fault").ok()))?;
    Ok(fault.flatten().is_some_and(|fault: Fault| tx.now < fault.silent_until))
}

pub(super) fn is_failing(tx: &Tx, key: &Cause) -> Result<bool> {
    Ok(tx.scalar("SELECT failing FROM faults WHERE cause = $1", &[&key.to_string()])? == Some(true))
}

/// Deletes a fault's state, including any held notice, without reporting a recovery.
pub(super) fn forget(tx: &Tx, key: &Cause) -> Result<()> {
    tx.execute("DELETE FROM faults WHERE cause = $1", &[&key.to_string()]).map(drop)
}

/// Moves the end of every fault's silence period earlier by `back`, after the clock has stepped back.
pub(super) fn shift_silences(tx: &Tx, back: Span) -> Result<()> {
    tx.column::<String>("SELECT cause FROM faults", &[])?.iter().try_for_each(|key| {
        change(tx, key, |fault| {
            fault.silent_until = fault.silent_until - back;
            None
        })
    })
}

/// Applies `update` to the state of the fault stored under `key`, and sends the notice that it returns, if any. A
/// missing or unreadable state counts as the default.
fn change(tx: &Tx, key: &str, update: impl FnOnce(&mut Fault) -> Option<Notice>) -> Result<()> {
    let stored = tx.first("SELECT fault FROM faults WHERE cause = $1", &[&key], |row| Ok(row.json("fault").ok()))?;
    let mut fault: Fault = stored.flatten().unwrap_or_default();
    let to_send = update(&mut fault);
    let release_at = fault.held.is_some().then_some(fault.silent_until);
    tx.execute(
        "INSERT INTO faults (cause, failing, release_at, fault) VALUES ($1, $2, $3, $4)
         ON CONFLICT (cause) DO UPDATE SET failing = $2, release_at = $3, fault = $4",
        &[&key, &fault.failing, &release_at, &Json(&fault)],
    )?;
    if release_at.is_some() {
        tx.hint(Worker::Sweeper);
    }
    to_send.map_or(Ok(()), |notice| send(tx, &notice))
}

/// Deletes the failing faults of one kind whose names are not in `kept`. Nothing else would clear the fault of a model,
/// server or agent that has been removed from the config.
pub(super) fn forget_all_but<'a>(
    tx: &Tx,
    kind: fn(String) -> Cause,
    kept: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let kept: Vec<_> = kept.collect();
    let gone = failing(tx, kind)?.into_iter().filter(|name| !kept.contains(&name));
    gone.map(kind).try_for_each(|key| forget(tx, &key))
}

/// Returns the names in the failing faults of one kind. For example, `FaultKey::Model` yields the failing models.
pub(super) fn failing(tx: &Tx, kind: fn(String) -> Cause) -> Result<Vec<String>> {
    let names = "SELECT substr(cause, length($1) + 1) FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.column(names, &[&prefix(kind)])
}

/// Returns the name and the stored detail of each failing fault of one kind.
pub(super) fn details(tx: &Tx, kind: fn(String) -> Cause) -> Result<Vec<(String, String)>> {
    let faults =
        "SELECT substr(cause, length($1) + 1) AS name, fault FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.all(faults, &[&prefix(kind)], |row| {
        Ok((row.get("name")?, row.json("fault").ok().and_then(|fault: Fault| fault.detail).unwrap_or_default()))
    })
}

/// Returns the prefix that the stored keys of all faults of one kind share.
pub(super) fn prefix(kind: fn(String) -> Cause) -> String {
    kind(String::new()).to_string()
}
