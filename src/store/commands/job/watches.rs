//! Records the start, the end and the errors of the commands and mailboxes that Tend watches for events.

use super::events;
use crate::{
    domain::{
        base::id::WatchId,
        effect::Effect,
        job::{
            DisabledReason, Job,
            trigger::{
                event::TriggerEvent,
                source::EventSource,
                watch::{self, Watch},
            },
        },
        run::journal::ChildIdentity,
    },
    store::{
        Result, Store, cascade,
        db::{tx::Tx, value::Json},
        tables::{jobs, triggers::watches},
    },
};

impl Store {
    /// Records that a watched command is about to start, and must be called before it does. Returns `None` if the job
    /// no longer wants this watch.
    pub async fn begin_watch(&self, watch: Watch) -> Result<Option<WatchId>> {
        self.write("begin_watch", move |tx: &Tx| {
            let Watch { job, anchor, event_binding } = &watch;
            // The end of the job's previous watch may not have been stored.
            tx.scalar("SELECT id FROM watches WHERE job = $1", &[job])?.map_or(Ok(()), |last| end(tx, &last, None))?;
            if !jobs::find_readable(tx, job)?
                .and_then(watches::wanted_watch)
                .is_some_and(|wanted| watch.can_continue_as(&wanted))
            {
                return Ok(None);
            }
            let id = WatchId::random();
            let begin = "INSERT INTO watches (id, job, anchor, intake, owner) VALUES ($1, $2, $3, $4, $5)";
            tx.fenced(begin, &[&id, job, anchor, &Json(event_binding), &tx.gateway]).map(|()| Some(id))
        })
        .await
    }

    pub async fn record_watched_child(&self, id: WatchId, child: Option<ChildIdentity>) -> Result<()> {
        self.write("note_watched_child", move |tx: &Tx| {
            tx.fenced("UPDATE watches SET child = $2 WHERE id = $1", &[&id, &child.as_ref().map(Json)])
        })
        .await
    }

    /// Ends the watch of a stream that has exited, or of any command that was interrupted.
    pub async fn end_watch(&self, id: WatchId) -> Result<()> {
        self.write("end_watch", move |tx: &Tx| end(tx, &id, None)).await
    }

    /// Deletes the watch of a command that never started, so that it does not count as interrupted.
    pub async fn withdraw_watch(&self, id: WatchId) -> Result<()> {
        self.write("end_watch", move |tx: &Tx| tx.execute("DELETE FROM watches WHERE id = $1", &[&id]).map(drop)).await
    }

    /// Ends the watch of an `on_exit` command and admits its exit as the job's event.
    pub async fn admit_exit(&self, id: WatchId, exit: TriggerEvent) -> Result<()> {
        self.write_with_retry("admit_exit", move |tx: &Tx| end(tx, &id, Some(&exit))).await
    }

    /// Sets or clears the error of a job's event source, and applies `effect`. The error stays until a later call
    /// clears it.
    pub async fn record_watch_status(&self, job: String, error: Option<String>, effect: Option<Effect>) -> Result<()> {
        self.write("note_watch", move |tx: &Tx| {
            watches::set_error(tx, &job, error.as_ref())?;
            cascade::apply_effects(tx, &effect)
        })
        .await
    }
}

/// Resets all watches after a restore. Since the backup was made, a gateway may have started any watched command and
/// admitted any mail.
pub fn mark_all_watches_uncertain(tx: &Tx) -> Result<()> {
    tx.execute("DELETE FROM watches", &[])?;
    tx.execute("UPDATE jobs SET history = NULL, read_until = $1 WHERE read_until IS NOT NULL", &[&tx.now])?;
    jobs::all_readable(tx)?.iter().try_for_each(|job| mark_watch_uncertain(tx, job))
}

/// Treats the command of an active `on_exit` job as interrupted, because it may have run after the restored backup was
/// made.
pub fn mark_watch_uncertain(tx: &Tx, job: &Job) -> Result<()> {
    match watches::wanted_watch(job.clone()) {
        Some(watch) if job.definition.timing.is_once() => interrupt(tx, &watch, Some(job)),
        _ => Ok(()),
    }
}

/// Deletes a watch. For an `on_exit` command, admits `exit` if the job still watches that command, and otherwise
/// handles the command as interrupted.
fn end(tx: &Tx, id: &WatchId, exit: Option<&TriggerEvent>) -> Result<()> {
    let ended = tx.first("DELETE FROM watches WHERE id = $1 RETURNING job, anchor, intake", &[id], watches::read)?;
    let Some(watch) = ended.flatten().filter(|watch| matches!(watch.event_binding.source, EventSource::Exit(_))) else {
        return Ok(());
    };
    let job = jobs::find_readable(tx, &watch.job)?
        .filter(|job| job.anchor == watch.anchor && job.definition.event_binding.is_some());
    match (exit, &job) {
        (Some(exit), Some(job)) if job.removed_at.is_none() => {
            jobs::move_cursor(tx, &watch.job, None, Some(job.anchor))?;
            events::admit(tx, exit).map(drop)
        }
        _ => interrupt(tx, &watch, job.as_ref()),
    }
}

/// Reports that a watched command was interrupted, and disables its job unless the command is idempotent. `job` is
/// `None` if the job no longer watches that command.
fn interrupt(tx: &Tx, watch: &Watch, job: Option<&Job>) -> Result<()> {
    let is_idempotent =
        job.and_then(|job| job.definition.event_source()?.command()).is_some_and(|command| command.idempotent);
    if job.is_some_and(|job| job.disabled.is_none()) && !is_idempotent {
        jobs::retire_one_shot(tx, &watch.job, watch.anchor, DisabledReason::Interrupted)?;
    }
    let next = match job {
        Some(job) if job.is_active() && is_idempotent => watch::AfterInterruption::Restart,
        Some(job) if job.removed_at.is_none() => watch::AfterInterruption::WaitForOperator,
        _ => watch::AfterInterruption::Nothing,
    };
    cascade::apply_effects(tx, [&watch::interrupted(&watch.job, next, &watch.event_binding.plan)])
}
