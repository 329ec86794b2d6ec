//! Prepares a backup to replace the database, so that nothing done since the backup is silently repeated.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::backup;
use crate::{
    calendar::Timestamp,
    domain::{
        gateway::restore::{self, SKIPPED_SLOTS_DETAIL, UNSENT_MESSAGE_ERROR, UNTAKEN_EVENTS_DETAIL},
        job::Job,
    },
    store::{
        RecoveryScope, Result, cascade,
        commands::job,
        db::{
            sqlite::file,
            tx::{Row, Tx},
        },
        tables::{
            attempts, jobs, outbox,
            settings::Setting,
            skips::{self, SkipCause},
            system_events,
            triggers::{expectations, watches},
        },
    },
};

/// The summary of a restore: how many jobs it has, and how many runs and messages have an unknown outcome.
#[derive(Debug, serde::Serialize)]
pub struct RestoreSummary {
    pub jobs: usize,
    pub uncertain_runs: usize,
    pub unknown_messages: usize,
}

/// How far a job has got with its work. A restore keeps this, because the effects of that work are not undone.
struct JobProgress {
    job: String,
    spec: String,
    last_due_at: Option<Timestamp>,
    watermark: Option<Timestamp>,
    gate_hash: Option<String>,
    /// The keys of the events that the job has dealt with, each with its run and its time.
    event_keys: Vec<(String, String, Timestamp)>,
}

/// Copies `backup` into the empty file `draft`, and marks as uncertain all work that may have happened since the backup
/// was made. `replaced` is the database that the draft will replace; its jobs' progress and its sign-ins, which no
/// backup has, are carried over.
pub fn prepare_restore(backup: &Path, replaced: &Path, draft: &Path, now: Timestamp) -> Result<RestoreSummary> {
    file::copy(&backup::open_checked(backup)?, draft)?;
    let mut connection = file::open_without_backup(draft)?;
    let transaction = connection.transaction()?;
    // The old database may be missing or damaged, which is a good reason to restore. Then no progress is carried over.
    carry_over(&Tx::internal(&*transaction, now), &read_job_progress(replaced).unwrap_or_default())?;
    for (server, sign_in) in read_sign_ins(replaced).unwrap_or_default() {
        let keep =
            "INSERT INTO sign_ins (server, sign_in) VALUES ($1, $2) ON CONFLICT (server) DO UPDATE SET sign_in = $2";
        Tx::internal(&*transaction, now).execute(keep, &[&server, &sign_in])?;
    }
    let restored = mark_open_work_uncertain(&Tx::internal(&*transaction, now))?;
    transaction.commit()?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(restored)
}

/// Checkpoints a database's WAL into its main file. Returns the runs and watches that its last gateway left behind.
pub fn checkpoint_and_close(
    path: &Path,
    now: Timestamp,
) -> Result<(Vec<attempts::AbandonedRun>, Vec<watches::WatchedCommand>)> {
    let connection = file::connect(path)?;
    let tx = Tx::internal(&connection, now);
    let abandoned = attempts::abandoned(&tx, RecoveryScope::All);
    let watched = watches::abandoned(&tx, RecoveryScope::All);
    file::close(connection)?;
    Ok((abandoned?, watched?))
}

/// Skips the job's slots up to `until`, the time at which a backup was restored. A gateway may have run them after the
/// backup was made. Notifies the owner if this skips a one-shot.
pub fn skip_slots_after_restore(tx: &Tx, job: &Job, until: Timestamp) -> Result<()> {
    skips::skip_until(tx, job, until, SkipCause::missed(SKIPPED_SLOTS_DETAIL))?;
    tx.execute("UPDATE jobs SET doubtful_until = $2 WHERE name = $1", &[&job.definition.name, &until])?;
    cascade::apply_effects(tx, &restore::retire_overdue_one_shot(job, until))
}

fn read_job_progress(database: &Path) -> Result<Vec<JobProgress>> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let tx = Tx::without_clock(&connection);
    let dealt_with = "SELECT key, run, at FROM event_keys WHERE job = $1
                        AND NOT EXISTS (SELECT 1 FROM runs WHERE id = event_keys.run AND started_at IS NULL)";
    let read = |row: &Row| {
        let job: String = row.get("name")?;
        let event_keys = tx.all(dealt_with, &[&job], |row| Ok((row.get("key")?, row.get("run")?, row.get("at")?)))?;
        Ok(JobProgress {
            job,
            spec: row.get("spec")?,
            last_due_at: row.get("last_due_at")?,
            watermark: row.get("watermark")?,
            gate_hash: row.get("gate_hash")?,
            event_keys,
        })
    };
    tx.all("SELECT * FROM jobs WHERE removed_at IS NULL", &[], read)
}

fn read_sign_ins(database: &Path) -> Result<Vec<(String, String)>> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    Tx::without_clock(&connection)
        .all("SELECT * FROM sign_ins", &[], |row| Ok((row.get("server")?, row.get("sign_in")?)))
}

/// Writes each job's progress into the restored database, so that the job does not repeat work done after the backup.
fn carry_over(tx: &Tx, jobs: &[JobProgress]) -> Result<()> {
    for JobProgress { job, spec, last_due_at, watermark, gate_hash, event_keys } in jobs {
        tx.execute(
            "UPDATE jobs SET watermark = $2 WHERE name = $1 AND coalesce(watermark, 0) < $2 AND $2 <= $3",
            &[job, watermark, &tx.now],
        )?;
        tx.execute(
            "UPDATE jobs SET gate_hash = coalesce($3, gate_hash) WHERE name = $1 AND spec = $2 AND coalesce(last_due_at, 0) <= $4",
            &[job, spec, gate_hash, &last_due_at.unwrap_or_default()],
        )?;
        for (key, run, at) in event_keys {
            tx.execute(
                "INSERT INTO event_keys (job, key, run, at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                &[job, key, run, at],
            )?;
        }
    }
    Ok(())
}

/// Marks all work that was open in the backup as having an unknown outcome, and pauses Tend. The gateway kept running
/// after it made the backup, so any of that work may have been done.
fn mark_open_work_uncertain(tx: &Tx) -> Result<RestoreSummary> {
    let unknown = tx.column::<i64>(
        "UPDATE messages SET status = 'unknown', error = $1 WHERE status IN ('pending', 'sending') RETURNING seq",
        &[&UNSENT_MESSAGE_ERROR],
    )?;
    cascade::give_events_to_owner(tx, &system_events::untaken(tx)?, UNTAKEN_EVENTS_DETAIL)?;
    let open = tx.column("SELECT id FROM runs WHERE ended_at IS NULL ORDER BY seq + 0", &[])?;
    for id in &open {
        attempts::end_any(tx, id)?;
        let Some(run) = cascade::load_or_write_off_run(tx, id)? else { continue };
        let effects = cascade::set_final_status(tx, &run, &restore::open_run_end())?;
        cascade::apply_effects(tx, effects.iter().filter(|effect| restore::keeps_effect(effect)))?;
    }
    let jobs: Vec<_> = jobs::all_readable(tx)?.into_iter().filter(|job| job.removed_at.is_none()).collect();
    jobs.iter().try_for_each(|job| skip_slots_after_restore(tx, job, tx.now))?;
    job::watches::mark_all_watches_uncertain(tx)?;
    Setting::RestoredAt.set(tx, &tx.now)?;
    tx.execute("DELETE FROM faults", &[])?;
    expectations::reset_after_restore(tx)?;
    // Reading from the old positions would answer again the messages that were answered after the backup.
    tx.execute("UPDATE channels SET position = NULL", &[])?;
    Setting::Sentinels.clear(tx)?;
    tx.execute("DELETE FROM gateways", &[])?;
    Setting::Boots.clear(tx)?;
    Setting::Pause.set(tx, &restore::pause(tx.now))?;
    outbox::notify(tx, &restore::notice(open.len(), unknown.len()))?;
    Ok(RestoreSummary { jobs: jobs.len(), uncertain_runs: open.len(), unknown_messages: unknown.len() })
}
