//! Loads a run with everything that its worker needs: its plan, input, steps and system events.

use super::{steps, system_events, triggers::inputs};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::id::RunId,
        run::{open_run::OpenRun, plan::Plan},
    },
    store::{Result, StoreError, db::tx::Tx},
};

/// Loads a run with its input, steps and events, whatever its status. This fails for a slot that was skipped without
/// being queued, because its row has no plan.
pub fn load(tx: &Tx, id: &RunId) -> Result<OpenRun> {
    let run = tx.first(
        "SELECT attempt, origin, job, due_at, once, plan, inherited_key, updates, cancel_requested, gate_hash, parent, worked,
                CASE WHEN attempt = 0 THEN FALSE ELSE
                (SELECT count(decision) > 0 OR count(DISTINCT owner) > 1 AND count(*) > count(live_gateways.id)
                 FROM attempts LEFT JOIN live_gateways ON live_gateways.id = owner WHERE run = $1) END AS was_interrupted,
                CASE WHEN watermark >= due_at
                     THEN (SELECT max(due_at) FROM runs AS earlier
                           WHERE job = name AND status || '' = 'succeeded' AND earlier.due_at < runs.due_at)
                     ELSE watermark END AS watermark
         FROM runs LEFT JOIN jobs ON name = job WHERE id = $1",
        &[id],
        |row| {
            let plan: Plan = row.json("plan")?;
            let last_success_due_at = match &plan.dry_run {
                Some(dry_run) => dry_run.last_success_due_at,
                None => row.get("watermark")?,
            };
            Ok(OpenRun {
                id: id.clone(),
                attempt: row.get("attempt")?,
                time_worked: TimeDelta::from_millis(row.get("worked")?),
                was_interrupted: row.get("was_interrupted")?,
                origin: row.get("origin")?,
                parent: row.get("parent")?,
                job: row.get("job")?,
                due_at: row.get("due_at")?,
                is_one_shot: row.get("once")?,
                plan,
                inherited_key: row.get("inherited_key")?,
                updates: row.get("updates")?,
                cancel_requested: row.get("cancel_requested")?,
                last_success_due_at,
                gate_hash: row.get("gate_hash")?,
                input: inputs::of_run(tx, id)?,
                steps: steps::of_run(tx, id)?,
                events: system_events::taken_by(tx, id)?,
            })
        },
    )?;
    run.ok_or(StoreError::Fenced)
}
