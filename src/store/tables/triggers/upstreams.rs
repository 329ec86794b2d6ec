//! The jobs that each job follows, and which of them have ended since a join last fired.

use std::collections::BTreeMap;

use crate::{
    calendar::Timestamp,
    domain::{base::id::RunId, job::JobDefinition},
    store::{Result, db::tx::Tx},
};

/// The end of an upstream run that counts towards the next firing of a join.
pub struct CountedEnd {
    pub run: RunId,
    pub at: Timestamp,
}

/// Makes the rows of `job` match its `after` key. An upstream job that stays in the list keeps its counted end.
pub fn sync_with_job(tx: &Tx, job: &JobDefinition) -> Result<()> {
    let (name, wanted) = (&job.name, job.spec.upstreams());
    let stored: Vec<String> = tx.column("SELECT upstream FROM upstreams WHERE job = $1", &[name])?;
    for upstream in stored.iter().filter(|upstream| !wanted.contains(upstream)) {
        tx.execute("DELETE FROM upstreams WHERE job = $1 AND upstream = $2", &[name, upstream])?;
    }
    for upstream in wanted.iter().filter(|upstream| !stored.contains(upstream)) {
        tx.execute("INSERT INTO upstreams (job, upstream) VALUES ($1, $2)", &[name, upstream])?;
    }
    Ok(())
}

/// Returns the name of every job that can be followed, with the jobs that it follows itself.
pub fn of_all_jobs(tx: &Tx) -> Result<BTreeMap<String, Vec<String>>> {
    let pairs = "SELECT name, upstream FROM jobs LEFT JOIN upstreams ON job = name
                 WHERE removed_at IS NULL AND source <> 'heartbeat'";
    let mut all = BTreeMap::<String, Vec<String>>::new();
    for (name, upstream) in tx.all(pairs, &[], |row| Ok((row.get("name")?, row.get::<Option<_>>("upstream")?)))? {
        all.entry(name).or_default().extend(upstream);
    }
    Ok(all)
}

pub fn followers_of(tx: &Tx, upstream: &str) -> Result<Vec<String>> {
    tx.column("SELECT job FROM upstreams WHERE upstream = $1 ORDER BY job", &[&upstream])
}

/// Records the run of `upstream` that has just ended as `job` asks or, with `None`, that no end of it counts.
pub fn set_counted_end(tx: &Tx, job: &str, upstream: &str, run: Option<&RunId>) -> Result<()> {
    let update = "UPDATE upstreams SET run = $3, ended_at = $4 WHERE job = $1 AND upstream = $2";
    tx.execute(update, &[&job, &upstream, &run, &run.map(|_| tx.now)]).map(drop)
}

/// Returns the ends that count towards the next firing of `job`, by the name of their job.
pub fn counted_ends(tx: &Tx, job: &str) -> Result<BTreeMap<String, CountedEnd>> {
    let ends = "SELECT upstream, run, ended_at FROM upstreams WHERE job = $1 AND run IS NOT NULL";
    let ends = tx.all(ends, &[&job], |row| {
        Ok((row.get("upstream")?, CountedEnd { run: row.get("run")?, at: row.get("ended_at")? }))
    })?;
    Ok(ends.into_iter().collect())
}

pub fn clear_counted_ends(tx: &Tx, job: &str) -> Result<()> {
    tx.execute("UPDATE upstreams SET run = NULL, ended_at = NULL WHERE job = $1", &[&job]).map(drop)
}
