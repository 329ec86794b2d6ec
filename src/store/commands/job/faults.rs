//! Records that a job's row or schedule cannot be read, and disables the job.

use crate::{
    bus::Change,
    domain::{
        job::{DisabledReason, JobSource},
        message::notice::{Audience, FaultKey, Notice},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{jobs, outbox},
    },
};

impl Store {
    /// Disables a job that cannot be read, so that it does not hold up the others.
    pub async fn set_job_aside(&self, name: String, cause: String) -> Result<()> {
        self.write("set_job_aside", move |tx: &Tx| {
            // A reload may have restored the job since the caller failed to read it.
            if jobs::find_readable(tx, &name)?.is_some() {
                return Ok(());
            }
            let set_aside = "UPDATE jobs SET disabled = 'unreadable', next_at = NULL, revision = revision + 1
                             WHERE name = $1 AND coalesce(disabled, '') <> 'unreadable'";
            if !tx.execute(set_aside, &[&name])? {
                return Ok(());
            }
            tx.publish(Change::Job { name: name.clone() });
            let text = format!(
                "Job \"{name}\" is set aside, and will not run: {cause}\n\
                 If the config declares it, `tend reload` restores it. Otherwise `tend jobs remove {name}`, and add it again."
            );
            outbox::notify(tx, &Notice::about_job(Audience::Owner, &name, text))
        })
        .await
    }

    /// Records that the job's schedule could not be computed, and disables the job after too many such errors. Until
    /// then its cursor does not move. The error is ignored if the job has changed since `revision`, because that change
    /// may have fixed it.
    pub async fn record_schedule_error(&self, name: String, revision: i64, cause: String) -> Result<()> {
        self.write("note_schedule_error", move |tx: &Tx| {
            if tx.scalar("SELECT revision FROM jobs WHERE name = $1", &[&name])? != Some(revision) {
                return Ok(());
            }
            let mut health = jobs::health(tx, &name)?;
            let should_disable = health.record_schedule_error(tx.now);
            jobs::set_health(tx, &name, &health)?;
            if !should_disable {
                return Ok(());
            }
            // A heartbeat is only reported and never disabled, because no command could enable it again.
            if tx.scalar("SELECT source FROM jobs WHERE name = $1", &[&name])? == Some(JobSource::Heartbeat) {
                let text = format!("Job \"{name}\" waits until its schedule can be worked out again: {cause}");
                let notice = Notice::about_job(Audience::Owner, &name, text);
                return outbox::report_fault(tx, &FaultKey::Schedule(name.clone()), &notice);
            }
            let text = format!(
                "Job \"{name}\" is disabled, as its schedule cannot be worked out: {cause}\n\
                 Once that is mended: `tend jobs enable {name}`."
            );
            cascade::disable_job(
                tx,
                &name,
                DisabledReason::ScheduleError,
                &Notice::about_job(Audience::Owner, &name, text),
            )
        })
        .await
    }
}
