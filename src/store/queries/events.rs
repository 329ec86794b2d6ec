//! Reads what event sources need: their jobs, the room in a backlog, watches and read positions.

use crate::{
    domain::{
        base::id::{RunId, WatchId},
        job::{
            Job, JobDefinition,
            trigger::{
                event::MAX_BACKLOG_EVENTS,
                watch::{MailboxPosition, Watch},
            },
        },
    },
    store::{
        Result, Store, StoreError,
        db::tx::Tx,
        tables::{
            boots,
            gateways::{self, RecoveryScope},
            jobs, pause,
            triggers::{
                backlog,
                upstreams::{self, UpstreamRow},
                watches::{self, WatchedCommand},
            },
        },
    },
};

impl Store {
    /// Returns the state of each job that `job` follows.
    pub async fn upstreams_of(&self, job: JobDefinition) -> Result<Vec<UpstreamRow>> {
        self.read(move |tx: &Tx| upstreams::of_job(tx, &job)).await
    }

    pub async fn hook_job(&self, name: String) -> Result<Option<Job>> {
        let job = "SELECT * FROM jobs WHERE name = $1 AND fed_by = 'hook' AND removed_at IS NULL";
        let found = self.read(move |tx: &Tx| tx.first(job, &[&name], jobs::read)).await;
        // The call is lost before any write could fail, so the outage would otherwise go unnoticed.
        if matches!(found, Err(StoreError::Unavailable(_))) {
            self.faults.extend_outage();
        }
        found
    }

    /// Returns whether the job has already admitted an event with this key.
    pub async fn has_admitted_event(&self, job: String, key: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(backlog::run_with_key(tx, &job, Some(&key))?.is_some())).await
    }

    /// Returns whether the job's backlog has room for another event.
    pub async fn has_backlog_room(&self, job: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(backlog::length(tx, &job)? < MAX_BACKLOG_EVENTS)).await
    }

    pub async fn failed_events(&self, job: String) -> Result<Vec<RunId>> {
        self.read(move |tx: &Tx| backlog::failed_events(tx, &job)).await
    }

    /// Returns the sources that this gateway should watch, which in safe mode is none. A pause holds back an `on_exit`
    /// command that has not started. Other sources continue, and their events wait.
    pub async fn wanted_watches(&self) -> Result<Vec<Watch>> {
        self.read(|tx: &Tx| {
            let is_paused = pause::active(tx)?.is_some_and(|pause| pause.applies_to(false));
            let wanted = "SELECT * FROM jobs WHERE fed_by IN ('stream', 'on_exit', 'gmail') AND NOT $1
                            AND (fed_by <> 'on_exit' OR NOT $2 OR name IN (SELECT job FROM watches))
                            AND coalesce(pin = $3, TRUE)";
            let is_safe_mode = boots::is_safe_mode(tx)?;
            let own_name = gateways::own_name(tx)?;
            let jobs = tx.all(wanted, &[&is_safe_mode, &is_paused, &own_name], |row| Ok(jobs::read(row).ok()))?;
            Ok(jobs.into_iter().flatten().filter_map(watches::wanted_watch).collect())
        })
        .await
    }

    pub async fn watch_for_job(&self, job: String) -> Result<Option<WatchId>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT id FROM watches WHERE job = $1", &[&job])).await
    }

    /// Returns the watched commands that this gateway has to recover within `scope`.
    pub async fn abandoned_watches(&self, scope: RecoveryScope) -> Result<Vec<WatchedCommand>> {
        self.read(move |tx: &Tx| watches::abandoned(tx, scope)).await
    }

    /// Returns how far the job's mailbox has been read. Fails with `StoreError::Fenced` if the job has no read
    /// position.
    pub async fn mail_position(&self, job: String) -> Result<MailboxPosition> {
        self.read(move |tx: &Tx| watches::position(tx, &job)?.ok_or(StoreError::Fenced)).await
    }
}
