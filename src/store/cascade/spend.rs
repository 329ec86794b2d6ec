//! Charges a model call to its run, its day and its goal.

use super::charge_goal;
use crate::{
    domain::{
        base::id::RunId,
        budget::{limits::Payer, spend::Spend},
    },
    store::{Result, db::tx::Tx, tables::counters},
};

/// Charges the model call that a run left unfinished, at its estimate. Call this only after the attempt has ended.
pub fn charge_unfinished_call(tx: &Tx, run: &RunId) -> Result<()> {
    let unpaid = "SELECT payer, usage FROM steps WHERE run = $1 AND payer IS NOT NULL";
    let unpaid = tx.all(unpaid, &[run], |row| Ok(row.json("payer").ok().zip(row.json("usage").ok())))?;
    unpaid.into_iter().flatten().try_for_each(|(payer, estimate)| charge_call(tx, &payer, run, estimate))
}

/// Charges the run's one unpaid model call to the day's spend, the run, the first run of its lineage, the counters and
/// its goal.
pub fn charge_call(tx: &Tx, payer: &Payer, run: &RunId, spend @ Spend { tokens, cost, .. }: Spend) -> Result<()> {
    let Payer { day, model, agent, is_chat, lineage, goal } = payer;
    let job = lineage.job.as_deref().unwrap_or_default();
    tx.fenced("UPDATE steps SET payer = NULL WHERE run = $1 AND payer IS NOT NULL", &[run])?;
    tx.execute(
        "INSERT INTO spend (day, agent, for_agent, job, model, is_chat, calls, input, cached, output, cost)
         VALUES ($1, $2, $3, $4, $5, $6, 1, $7, $8, $9, $10)
         ON CONFLICT (day, agent, for_agent, job, model, is_chat) DO UPDATE
         SET calls = spend.calls + 1, input = spend.input + $7, cached = spend.cached + $8, output = spend.output + $9,
             cost = coalesce(spend.cost + $10, spend.cost, $10)",
        &[day, agent, &lineage.agent, &job, model, is_chat, &tokens.input, &tokens.cached, &tokens.output, &cost],
    )?;
    tx.execute(
        "UPDATE runs SET tokens = tokens + $3, cost = coalesce(cost + $4, cost, $4) WHERE id IN ($1, $2)",
        &[run, &lineage.root, &tokens.total(), &cost],
    )?;
    counters::record_model_call(tx, model, spend)?;
    goal.iter().try_for_each(|goal| charge_goal(tx, goal, spend))
}
