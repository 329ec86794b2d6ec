//! Deletes the runs that are too old or too many, as `domain::gateway::prunable_runs` states.
//!
//! Every job keeps some old runs, so the search for the others only reads, and passes each kept run once. A write
//! handles one batch of what was found, so that no job waits long behind it.

use std::collections::HashMap;

use super::retention::{ROWS_PER_BATCH, may_prune};
use crate::{
    calendar::Timestamp,
    domain::gateway::retention::Retention,
    store::{
        Result, Store,
        db::tx::{Row, Tx},
    },
};

/// A run that is older than its retention period.
#[derive(Clone)]
struct OldRun {
    seq: i64,
    ended_at: Timestamp,
    /// The run's job, if that still exists.
    job: Option<String>,
    is_skip: bool,
}

/// Finds the batch of old runs that follows the given one.
type FindOldRuns = fn(&Tx, Retention, Option<&OldRun>) -> Result<Vec<OldRun>>;

/// For a job and a kind of run (`true` for skips), the `seq` from which its runs are kept however old they are.
type KeptFrom = HashMap<(String, bool), i64>;

impl Store {
    /// Deletes the runs that are past their retention period, apart from the latest of each job.
    pub async fn prune_old_runs(&self, limits: Retention) -> Result<()> {
        let mut kept_from = KeptFrom::new();
        for find in [find_old as FindOldRuns, find_old_and_lost] {
            let mut after: Option<OldRun> = None;
            loop {
                let (batch, mut chosen) = (self.read(move |tx: &Tx| find(tx, limits, after.as_ref())).await?, vec![]);
                for run in &batch {
                    if !self.is_among_latest(run, limits, &mut kept_from).await? {
                        chosen.push(run.seq);
                    }
                }
                if !chosen.is_empty() && !self.write("prune", move |tx: &Tx| delete_old(tx, limits, &chosen)).await? {
                    return Ok(());
                }
                after = batch.get(ROWS_PER_BATCH - 1).cloned();
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Deletes the job's runs beyond the most that it may keep, and likewise its skips.
    pub async fn prune_surplus_runs(&self, job: String, limits: Retention) -> Result<()> {
        for skips in [false, true] {
            let name = job.clone();
            let Some(last) = self.read(move |tx: &Tx| nth_latest(tx, &name, skips, limits.max_runs + 1)).await? else {
                continue;
            };
            let name = job.clone();
            let delete_batch = move |tx: &Tx| {
                if !may_prune(tx, limits)? {
                    return Ok(false);
                }
                let surplus: Vec<i64> = tx.column(
                    "SELECT seq FROM prunable_runs
                     WHERE job = $1 AND (status = 'skipped') = $2 AND seq <= $3 AND NOT is_unsettled LIMIT $4",
                    &[&name, &skips, &last, &ROWS_PER_BATCH],
                )?;
                surplus.iter().try_for_each(|&seq| delete_run(tx, seq))?;
                Ok(surplus.len() == ROWS_PER_BATCH)
            };
            while self.write("prune", delete_batch.clone()).await? {}
        }
        Ok(())
    }

    /// Returns whether the run is one of its job's latest runs, or one of the latest skips among those.
    async fn is_among_latest(&self, run: &OldRun, limits: Retention, kept_from: &mut KeptFrom) -> Result<bool> {
        let Some(job) = &run.job else { return Ok(false) };
        for skips in [false].into_iter().chain(run.is_skip.then_some(true)) {
            let key = (job.clone(), skips);
            if !kept_from.contains_key(&key) {
                let job = job.clone();
                let first = self.read(move |tx: &Tx| nth_latest(tx, &job, skips, limits.latest_runs)).await?;
                kept_from.insert(key.clone(), first.unwrap_or(0));
            }
            if run.seq < kept_from[&key] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn find_old(tx: &Tx, limits: Retention, after: Option<&OldRun>) -> Result<Vec<OldRun>> {
    let (ended_at, seq) = after.map_or((i64::MIN, 0), |run| (run.ended_at.millis(), run.seq));
    tx.all(
        "SELECT seq, ended_at, status = 'skipped' AS is_skip, (SELECT name FROM jobs WHERE name = job) AS kept_by
         FROM runs WHERE ended_at >= $1 AND ended_at < $2 AND (ended_at + 0 > $1 OR seq + 0 > $3)
         ORDER BY ended_at, seq LIMIT $4",
        &[&ended_at, &(tx.now - limits.run_age), &seq, &ROWS_PER_BATCH],
        read_old_run,
    )
}

fn find_old_and_lost(tx: &Tx, limits: Retention, after: Option<&OldRun>) -> Result<Vec<OldRun>> {
    tx.all(
        "SELECT seq, ended_at, FALSE AS is_skip, (SELECT name FROM jobs WHERE name = job) AS kept_by
         FROM runs WHERE status = 'lost' AND seq > $1 AND ended_at + 0 < $2 ORDER BY seq LIMIT $3",
        &[&after.map_or(0, |run| run.seq), &(tx.now - limits.lost_run_age), &ROWS_PER_BATCH],
        read_old_run,
    )
}

fn read_old_run(row: &Row) -> Result<OldRun> {
    Ok(OldRun {
        seq: row.get("seq")?,
        ended_at: row.get("ended_at")?,
        job: row.get("kept_by")?,
        is_skip: row.get("is_skip")?,
    })
}

/// Returns the `seq` of the job's `nth` latest ended run, counting from 1. It counts either only skips, or no skips.
fn nth_latest(tx: &Tx, job: &str, skips: bool, nth: usize) -> Result<Option<i64>> {
    tx.scalar(
        "SELECT seq FROM runs WHERE job = $1 AND (status = 'skipped') = $2 AND ended_at + 0 IS NOT NULL
         ORDER BY seq DESC LIMIT 1 OFFSET $3",
        &[&job, &skips, &(nth - 1)],
    )
}

/// Deletes those of the `chosen` runs that no goal and no person still needs. Returns whether pruning may go on.
fn delete_old(tx: &Tx, limits: Retention, chosen: &[i64]) -> Result<bool> {
    if !may_prune(tx, limits)? {
        return Ok(false);
    }
    let unneeded = "SELECT seq FROM prunable_runs WHERE seq = $1 AND (NOT is_unsettled OR ended_at + 0 < $2)";
    for seq in chosen {
        tx.scalar(unneeded, &[seq, &(tx.now - limits.long_age())])?.map_or(Ok(()), |seq| delete_run(tx, seq))?;
    }
    Ok(true)
}

/// Deletes a run with its attempts and steps. Its job's `doubtful_until` is advanced, so that a backfill knows that the
/// slot may have taken effect.
fn delete_run(tx: &Tx, seq: i64) -> Result<()> {
    tx.execute(
        "UPDATE jobs SET doubtful_until = due_at FROM runs
         WHERE seq = $1 AND status IN ('succeeded', 'lost') AND name = job AND coalesce(doubtful_until, 0) < due_at",
        &[&seq],
    )?;
    tx.fenced("DELETE FROM runs WHERE seq = $1", &[&seq])
}
