//! Creates and validates backups of the database, and prepares a backup to be restored.

use std::{fs::File, io::Read, path::Path};

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use super::{
    Leavings, Result, Store, StoreError, attempts,
    driver::{Access, Driver},
    effects, events, jobs, notices, runs, schema,
    settings::Setting,
    skips,
    sqlite::file,
    transfer,
    tx::{Row, Tx},
    watches,
};
use crate::{
    calendar::Moment,
    domain::{
        effect::Effect,
        ending::{Ending, Reason},
        notice::{Audience, Notice},
        pause::Pause,
        problem::{Code, Problem},
        text::counted,
    },
};

/// The summary of a restore: how many jobs it has, and how many runs and messages have an unknown outcome.
#[derive(Debug, serde::Serialize)]
pub struct Restored {
    pub jobs: usize,
    pub uncertain_runs: usize,
    pub unknown_messages: usize,
}

/// How far a job has got with its work. A restore keeps this, because the effects of that work are not undone.
struct Progress {
    job: String,
    spec: String,
    last_due_at: Option<Moment>,
    watermark: Option<Moment>,
    gate_hash: Option<String>,
    /// The keys of the events that the job has dealt with, each with its run and its time.
    event_keys: Vec<(String, String, Moment)>,
}

impl Store {
    /// Returns a consistent copy of the database in an unlinked SQLite file. Writes continue while the copy is made.
    pub async fn snapshot(&self) -> Result<File> {
        let location = self.location.clone();
        self.apart(move |driver| {
            let copy = NamedTempFile::with_prefix_in(file::DRAFT_PREFIX, location.state()).map_err(cannot_copy)?;
            if location.server.is_some() {
                driver.begin(Access::Read)?;
                transfer::to_a_file(driver, copy.path(), &schema::migrations())?;
            } else {
                file::copy(&file::connect(&location.file)?, copy.path())?;
            }
            Ok(copy.into_file())
        })
        .await
    }
}

/// Fails unless the file is an undamaged Tend database.
pub fn check(path: &Path) -> Result<()> {
    open_checked(path).map(drop)
}

/// Returns whether the file is a backup of Tend. A database that a gateway runs on is in WAL mode, and a backup is not.
/// Only the header is read, because opening another program's database could change it.
pub fn is_a_backup(path: &Path) -> bool {
    const WRITE_VERSION: usize = 18;
    const APPLICATION_ID: std::ops::Range<usize> = 68..72;
    let mut header = [0; 100];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read && header[WRITE_VERSION] == 1 && header[APPLICATION_ID] == file::APPLICATION_ID.to_be_bytes()
}

/// Copies `backup` into the empty file `draft`, and marks as uncertain all work that may have happened since the backup
/// was made. `replaced` is the database that the draft will replace; its jobs' progress is carried over.
pub fn prepare_restore(backup: &Path, replaced: &Path, draft: &Path, now: Moment) -> Result<Restored> {
    file::copy(&open_checked(backup)?, draft)?;
    let mut connection = file::open_a_copy(draft)?;
    let transaction = connection.transaction()?;
    // The old database may be missing or damaged, which is a good reason to restore. Then no progress is carried over.
    carry_over(&Tx::at(&*transaction, now), &progress_in(replaced).unwrap_or_default())?;
    let restored = doubt_the_present(&Tx::at(&*transaction, now))?;
    transaction.commit()?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(restored)
}

/// Checkpoints a database's WAL into its main file. Returns the runs and watches that its last gateway left behind.
pub fn close_for_good(path: &Path, now: Moment) -> Result<(Vec<attempts::Abandoned>, Vec<watches::Watching>)> {
    let connection = file::connect(path)?;
    let tx = Tx::at(&connection, now);
    let abandoned = attempts::abandoned(&tx, Leavings::All);
    let watching = watches::abandoned(&tx, Leavings::All);
    file::close(connection)?;
    Ok((abandoned?, watching?))
}

fn progress_in(database: &Path) -> Result<Vec<Progress>> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let tx = Tx::timeless(&connection);
    let dealt_with = "SELECT key, run, at FROM event_keys WHERE job = $1
                        AND NOT EXISTS (SELECT 1 FROM runs WHERE id = event_keys.run AND started_at IS NULL)";
    let read = |row: &Row| {
        let job: String = row.get("name")?;
        let event_keys = tx.all(dealt_with, &[&job], |row| Ok((row.get("key")?, row.get("run")?, row.get("at")?)))?;
        Ok(Progress {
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

/// Writes each job's progress into the restored database, so that the job does not repeat work done after the backup.
fn carry_over(tx: &Tx, jobs: &[Progress]) -> Result<()> {
    for Progress { job, spec, last_due_at, watermark, gate_hash, event_keys } in jobs {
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

fn open_checked(path: &Path) -> Result<Connection> {
    let refuse = |cause: &str| Problem::invalid(format!("{} {cause}", path.display()));
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    match connection.damage().unwrap_or_else(|error| vec![error.to_string()]).first() {
        None if file::is_ours(&connection) => Ok(connection),
        None => Err(refuse("is not a backup of Tend").hint("Make one with `tend backup FILE`.").into()),
        Some(damage) => Err(refuse(&format!("is damaged, or is no backup: {damage}")).into()),
    }
}

/// Marks all work that was open in the backup as having an unknown outcome, and pauses Tend. The gateway kept running
/// after it made the backup, so any of that work may have been done.
fn doubt_the_present(tx: &Tx) -> Result<Restored> {
    let unknown = tx.column::<i64>(
        "UPDATE messages SET status = 'unknown', error = 'it may have been sent after the restored backup was made'
         WHERE status IN ('pending', 'sending') RETURNING seq",
        &[],
    )?;
    events::hand_over(tx, &events::untaken(tx)?, "a backup was restored; it may have dealt with them before that")?;
    let uncertain =
        Ending::lost(Reason::UncertainEffect, "it was open when the restored backup was made, and may have run since");
    let open = tx.column("SELECT id FROM runs WHERE ended_at IS NULL ORDER BY seq + 0", &[])?;
    for id in &open {
        attempts::end_any(tx, id)?;
        let Some(run) = runs::open_or_write_off(tx, id)? else { continue };
        // The notices about single runs are dropped, because one notice at the end reports them all.
        let is_run_notice = |effect: &&Effect| match effect {
            Effect::Notify(notice) => notice.run.is_some(),
            effect => matches!(effect, Effect::ReportToParent { .. } | Effect::QueueEvent(_)),
        };
        effects::apply(
            tx,
            runs::set_final_status(tx, &run, &uncertain)?.iter().filter(|effect| !is_run_notice(effect)),
        )?;
    }
    let jobs: Vec<_> = jobs::all_readable(tx)?.into_iter().filter(|job| job.removed_at.is_none()).collect();
    jobs.iter().try_for_each(|job| skips::pass_over_forgotten(tx, job, tx.now))?;
    watches::doubt_all(tx)?;
    Setting::RestoredAt.set(tx, &tx.now)?;
    tx.execute("DELETE FROM faults", &[])?;
    // Reading from the old positions would answer again the messages that were answered after the backup.
    tx.execute("UPDATE channels SET position = NULL", &[])?;
    Setting::Sentinels.clear(tx)?;
    tx.execute("DELETE FROM gateways", &[])?;
    Setting::Boots.clear(tx)?;
    Setting::Pause.set(tx, &Pause { restored: true, ..Pause::new(false, None, tx.now) })?;
    let text = format!(
        "A backup was restored, so Tend is paused. It has forgotten what it did after that backup: the slots since are \
         skipped, and it is unsure of {} and {}.\nSee `tend tasks audit`, and then type `tend resume`.",
        counted(open.len() as i64, "run"),
        counted(unknown.len() as i64, "message"),
    );
    notices::send(tx, &Notice::new(Audience::Owner, text))?;
    Ok(Restored { jobs: jobs.len(), uncertain_runs: open.len(), unknown_messages: unknown.len() })
}

fn cannot_copy(error: std::io::Error) -> StoreError {
    Problem::new(Code::StoreFailed, format!("cannot make a copy: {error}"))
        .hint("Check the disk of the state folder.")
        .into()
}
