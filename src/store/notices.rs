//! Sending notices, and keeping the state by which those of one cause fold.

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

    /// For a lasting fault, which every gateway sees.
    pub async fn report_once(&self, cause: Cause, notice: Notice) -> Result<()> {
        self.write(
            "report_once",
            move |tx: &Tx| if is_failing(tx, &cause)? { Ok(()) } else { fault(tx, &cause, &notice) },
        )
        .await
    }

    /// Sends the held notices whose silence is over, and returns when the next will be.
    pub async fn release_notices(&self) -> Result<Option<Moment>> {
        self.write("release_notices", |tx: &Tx| {
            for cause in tx.column::<String>("SELECT cause FROM faults WHERE release_at <= $1", &[&tx.now])? {
                change(tx, &cause, |fault| fault.release(tx.now))?;
            }
            tx.scalar("SELECT min(release_at) FROM faults WHERE release_at IS NOT NULL", &[])
        })
        .await
    }
}

pub(super) fn send(tx: &Tx, notice: &Notice) -> Result<()> {
    let owner: Owner = Setting::Owner.get(tx)?.unwrap_or_default();
    let routes = notice.audience.routes(&owner);
    let is_on_the_fallback = owner.fallback.is_some_and(|fallback| routes.contains(&fallback));
    for route in routes {
        let (job, run) = (notice.job.clone(), notice.run.clone());
        let id =
            outbox::queue(tx, &NewMessage { job, run, notice: true, ..NewMessage::new(route.clone(), &notice.text) })?;
        if is_on_the_fallback {
            never_divert(tx, &id)?;
        } else if tx.scalar("SELECT status FROM messages WHERE id = $1", &[&id])? == Some(MessageStatus::Failed) {
            divert(tx, &route, &id)?;
        }
    }
    Ok(())
}

pub(super) fn never_divert(tx: &Tx, notice: &MessageId) -> Result<()> {
    tx.fenced("UPDATE messages SET stays = TRUE WHERE id = $1", &[notice])
}

/// If it is the owner's route that has failed at `message`, then that and all notices that wait there go by the
/// fallback too, once each. Results do not.
pub(super) fn divert(tx: &Tx, failing: &Route, message: &MessageId) -> Result<()> {
    let Owner { route, fallback } = Setting::Owner.get(tx)?.unwrap_or_default();
    let Some(fallback) = fallback.filter(|other| route == *failing && *other != route && !other.is_inbox()) else {
        return Ok(());
    };
    let held_up = "SELECT id FROM messages WHERE notice AND NOT stays AND seq IN
                       (SELECT seq FROM messages WHERE status = 'pending' AND route = $1
                        UNION SELECT seq FROM messages WHERE id = $2) ORDER BY seq";
    for id in tx.column::<MessageId>(held_up, &[&route, message])? {
        never_divert(tx, &id)?;
        let Message { job, run, text, .. } = messages::require(tx, &id)?;
        outbox::queue(tx, &NewMessage { job, run, notice: true, ..NewMessage::new(fallback.clone(), &text) })?;
    }
    Ok(())
}

pub(super) fn fault(tx: &Tx, cause: &Cause, notice: &Notice) -> Result<()> {
    change(tx, &cause.to_string(), |fault| fault.occur(notice.clone(), tx.now))
}

/// For a fault that is a state, and not an event: the notice goes out only when it begins.
pub(super) fn lasting_fault(tx: &Tx, cause: &Cause, detail: &str, notice: &Notice) -> Result<()> {
    change(tx, &cause.to_string(), |fault| {
        fault.detail = Some(detail.to_owned());
        if fault.failing { None } else { fault.occur(notice.clone(), tx.now) }
    })
}

pub(super) fn mark_failing(tx: &Tx, cause: &Cause) -> Result<()> {
    change(tx, &cause.to_string(), |fault| {
        fault.mark_failing();
        None
    })
}

pub(super) fn mend(tx: &Tx, cause: &Cause, notice: &Notice) -> Result<()> {
    if is_failing(tx, cause)? {
        change(tx, &cause.to_string(), |fault| fault.mend(notice.clone(), tx.now))
    } else {
        Ok(())
    }
}

/// Whether a notice of this cause would be held back now.
pub(super) fn is_silenced(tx: &Tx, cause: &Cause) -> Result<bool> {
    let fault =
        tx.first("SELECT fault FROM faults WHERE cause = $1", &[&cause.to_string()], |row| Ok(row.json("fault").ok()))?;
    Ok(fault.flatten().is_some_and(|fault: Fault| tx.now < fault.silent_until))
}

pub(super) fn is_failing(tx: &Tx, cause: &Cause) -> Result<bool> {
    Ok(tx.scalar("SELECT failing FROM faults WHERE cause = $1", &[&cause.to_string()])? == Some(true))
}

pub(super) fn forget(tx: &Tx, cause: &Cause) -> Result<()> {
    tx.execute("DELETE FROM faults WHERE cause = $1", &[&cause.to_string()]).map(drop)
}

pub(super) fn shift_silences(tx: &Tx, back: Span) -> Result<()> {
    tx.column::<String>("SELECT cause FROM faults", &[])?.iter().try_for_each(|cause| {
        change(tx, cause, |fault| {
            fault.silent_until = fault.silent_until - back;
            None
        })
    })
}

fn change(tx: &Tx, cause: &str, change: impl FnOnce(&mut Fault) -> Option<Notice>) -> Result<()> {
    let stored = tx.first("SELECT fault FROM faults WHERE cause = $1", &[&cause], |row| Ok(row.json("fault").ok()))?;
    let mut fault: Fault = stored.flatten().unwrap_or_default();
    let to_send = change(&mut fault);
    let release_at = fault.held.is_some().then_some(fault.silent_until);
    tx.execute(
        "INSERT INTO faults (cause, failing, release_at, fault) VALUES ($1, $2, $3, $4)
         ON CONFLICT (cause) DO UPDATE SET failing = $2, release_at = $3, fault = $4",
        &[&cause, &fault.failing, &release_at, &Json(&fault)],
    )?;
    if release_at.is_some() {
        tx.hint(Worker::Sweeper);
    }
    to_send.map_or(Ok(()), |notice| send(tx, &notice))
}

/// Nothing else could end the fault of a model, a server or an agent that has left the config.
pub(super) fn forget_all_but<'a>(
    tx: &Tx,
    kind: fn(String) -> Cause,
    kept: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let kept: Vec<_> = kept.collect();
    let gone = failing(tx, kind)?.into_iter().filter(|name| !kept.contains(&name));
    gone.map(kind).try_for_each(|cause| forget(tx, &cause))
}

/// The names of those of one kind, such as models.
pub(super) fn failing(tx: &Tx, kind: fn(String) -> Cause) -> Result<Vec<String>> {
    let names = "SELECT substr(cause, length($1) + 1) FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.column(names, &[&prefix(kind)])
}

/// As `failing`, each with the detail of its lasting fault.
pub(super) fn details(tx: &Tx, kind: fn(String) -> Cause) -> Result<Vec<(String, String)>> {
    let faults =
        "SELECT substr(cause, length($1) + 1) AS name, fault FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.all(faults, &[&prefix(kind)], |row| {
        Ok((row.get("name")?, row.json("fault").ok().and_then(|fault: Fault| fault.detail).unwrap_or_default()))
    })
}

/// How the stored causes of one kind begin.
pub(super) fn prefix(kind: fn(String) -> Cause) -> String {
    kind(String::new()).to_string()
}
