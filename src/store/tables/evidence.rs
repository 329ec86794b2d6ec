//! The tool results that a goal keeps as evidence, numbered across all of its runs.

use crate::{
    domain::{
        base::id::{GoalId, RunId},
        run::journal::ToolRecord,
    },
    store::{Result, db::tx::Tx},
};

/// Appends the tool records to the goal's evidence. Returns whether any of them differs from all earlier evidence.
pub fn record(tx: &Tx, goal: &GoalId, run: &RunId, records: &[ToolRecord]) -> Result<bool> {
    let mut has_new_evidence = false;
    for (step, tool_record) in (count(tx, goal)? + 1..).zip(records) {
        let (digest, ToolRecord { call, result }) = (tool_record.digest(), tool_record.clipped());
        has_new_evidence |=
            tx.scalar::<i64>("SELECT 1 FROM evidence WHERE goal = $1 AND digest = $2", &[goal, &digest])?.is_none();
        tx.fenced(
            "INSERT INTO evidence (goal, step, run, digest, call, result) VALUES ($1, $2, $3, $4, $5, $6)",
            &[goal, &step, run, &digest, &call, &result],
        )?;
    }
    Ok(has_new_evidence)
}

pub fn count(tx: &Tx, goal: &GoalId) -> Result<i64> {
    tx.scalar("SELECT max(step) FROM evidence WHERE goal = $1", &[goal]).map(Option::unwrap_or_default)
}
