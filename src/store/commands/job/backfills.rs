//! Admits runs for a job's past slots.

use std::collections::HashMap;

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::RunId, problem::Problem},
        run::{NewRun, Status},
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{jobs, runs, settings},
    },
};

#[derive(Debug, Default)]
pub struct Backfill {
    pub runs: Vec<BackfillRun>,
    /// The number of slots that were left out because they have succeeded.
    pub succeeded: usize,
    /// The number of slots that were left out because they are still to run.
    pub open: usize,
    /// The lost runs whose slots were left out because the run may have taken effect. Each is unresolved or, without
    /// `force`, abandoned.
    pub uncertain: Vec<RunId>,
}

#[derive(Debug)]
pub struct BackfillRun {
    pub id: RunId,
    pub due_at: Timestamp,
}

impl Store {
    /// Admits a copy of `run` for each of `slots` that has not succeeded, is not still to run, and has no lost run that
    /// may have taken effect. `slots` must be in ascending order.
    pub async fn admit_backfill(&self, run: NewRun, slots: Vec<Timestamp>, force: bool) -> Result<Backfill> {
        self.write("admit_backfill", move |tx: &Tx| {
            let name = run.job.as_deref().unwrap_or_default();
            let cursor = jobs::require(tx, name)?.next_at;
            let known_after = history_is_whole_after(tx, name)?;
            if !force && slots.first().is_some_and(|&first| first <= known_after) {
                let cause = format!("the history of job {name:?} is whole only after {known_after}");
                let hint = "Earlier slots may have taken effect already. To run them all the same, add --force.";
                return Err(Problem::conflict(cause).hint(hint).into());
            }
            let settled = settled_slots(tx, name, force)?;
            let mut backfill = Backfill::default();
            for &due_at in &slots {
                match settled.get(&due_at) {
                    Some((_, Status::Succeeded)) => backfill.succeeded += 1,
                    Some((id, Status::Lost)) => backfill.uncertain.push(id.clone()),
                    None if cursor.is_none_or(|cursor| due_at < cursor) => {
                        let id = runs::admit(tx, &NewRun { due_at: Some(due_at), ..run.clone() })?;
                        backfill.runs.push(BackfillRun { id, due_at });
                    }
                    _ => backfill.open += 1,
                }
            }
            Ok(backfill)
        })
        .await
    }
}

/// Returns the time after which each slot of the job that took effect still has its run.
fn history_is_whole_after(tx: &Tx, job: &str) -> Result<Timestamp> {
    let first = "SELECT due_at FROM runs WHERE job = $1 AND origin || '' = 'schedule' ORDER BY seq LIMIT 1";
    let before_first = tx.scalar::<Timestamp>(first, &[&job])?.map(|due_at| due_at - TimeDelta::from_millis(1));
    let start = before_first.into_iter().fold(tx.now - settings::retention(tx)?.trusted_age(), Timestamp::min);
    let doubtful_until: Option<Timestamp> = tx.scalar("SELECT doubtful_until FROM jobs WHERE name = $1", &[&job])?;
    Ok(doubtful_until.into_iter().fold(start, Timestamp::max))
}

/// Returns the slots that must not get another run, each with the run that rules it out. If a slot has several such
/// runs, a successful one is returned.
fn settled_slots(tx: &Tx, job: &str, force: bool) -> Result<HashMap<Timestamp, (RunId, Status)>> {
    let settled = tx.all(
        "SELECT id, due_at, status FROM runs WHERE job = $1 AND due_at IS NOT NULL AND origin <> 'manual'
           AND (ended_at IS NULL OR status = 'succeeded'
                OR status = 'lost' AND (resolution IS NULL OR resolution = 'abandoned' AND NOT $2))
         ORDER BY status = 'succeeded'",
        &[&job, &force],
        |row| Ok((row.get("due_at")?, (row.get("id")?, row.get("status")?))),
    )?;
    Ok(settled.into_iter().collect())
}
