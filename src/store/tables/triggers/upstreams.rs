//! The jobs that each job follows, and which of them have ended since a join last fired.

use std::collections::BTreeMap;

use crate::{
    calendar::Timestamp,
    domain::{
        base::id::RunId,
        job::{JobDefinition, trigger::after::join::Upstream},
        run::Rank,
    },
    store::{Result, db::tx::Tx},
};

/// One of the jobs that a job follows.
pub struct UpstreamRow {
    pub job: String,
    pub end: Option<CountedEnd>,
    pub state: Upstream,
}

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

/// Returns the state of each job that `job` follows, in the order of its list.
pub fn of_job(tx: &Tx, job: &JobDefinition) -> Result<Vec<UpstreamRow>> {
    // A held event does not make a job busy, because it may belong to a job that is disabled.
    let rows = "SELECT upstream, run, ended_at, is_expected, was_awaited,
                       EXISTS (SELECT 1 FROM runs WHERE job = upstream AND ended_at IS NULL AND rank + 0 < $2) AS is_busy
                FROM upstreams WHERE job = $1";
    let mut rows = tx.all(rows, &[&job.name, &Rank::Held], |row| {
        let end = row.get::<Option<_>>("run")?.zip(row.get("ended_at")?).map(|(run, at)| CountedEnd { run, at });
        let state = Upstream {
            has_counted_end: end.is_some(),
            is_busy: row.get("is_busy")?,
            is_expected: row.get("is_expected")?,
            was_awaited: row.get("was_awaited")?,
        };
        Ok(UpstreamRow { job: row.get("upstream")?, end, state })
    })?;
    rows.sort_by_cached_key(|row| job.spec.upstreams().iter().position(|name| *name == row.job));
    Ok(rows)
}

pub fn save(tx: &Tx, job: &str, UpstreamRow { job: upstream, end, state }: &UpstreamRow) -> Result<()> {
    let (run, ended_at) = end.as_ref().map(|end| (&end.run, end.at)).unzip();
    let update = "UPDATE upstreams SET run = $3, ended_at = $4, is_expected = $5, was_awaited = $6
                  WHERE job = $1 AND upstream = $2";
    tx.fenced(update, &[&job, upstream, &run, &ended_at, &state.is_expected, &state.was_awaited])
}

pub fn clear_counted_ends(tx: &Tx, job: &str) -> Result<()> {
    let clear =
        "UPDATE upstreams SET run = NULL, ended_at = NULL, is_expected = FALSE, was_awaited = FALSE WHERE job = $1";
    tx.execute(clear, &[&job]).map(drop)
}
