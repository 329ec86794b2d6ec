//! Stores a goal's evidence: the results of its tool calls, numbered consecutively across all of its runs.

use std::ops::ControlFlow;

use super::{
    Result, Store,
    tx::{Row, Tx},
};
use crate::domain::{
    goal::{Goal, evidence::Evidence},
    id::{GoalId, RunId},
    journal::Deed,
};

/// How many of the latest steps are shown in addition to those that the criteria cite.
const LATEST_SHOWN: i64 = 5;

impl Store {
    /// Returns as much of the goal's latest evidence as fits in `bytes`, oldest first.
    pub async fn evidence(&self, goal: GoalId, bytes: usize) -> Result<Vec<Evidence>> {
        self.read(move |tx: &Tx| {
            let (mut found, mut used) = (Vec::new(), 0);
            tx.scan("SELECT * FROM evidence WHERE goal = $1 ORDER BY step DESC", &[&goal], |row| {
                let evidence = read(row)?;
                used += evidence.to_string().len();
                found.extend((used <= bytes).then_some(evidence));
                Ok(if used > bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            found.reverse();
            Ok(found)
        })
        .await
    }
}

/// Appends the tool records to the goal's evidence. Returns whether any of them differs from all earlier evidence.
pub(super) fn record(tx: &Tx, goal: &GoalId, run: &RunId, records: &[Deed]) -> Result<bool> {
    let mut has_new_evidence = false;
    for (step, tool_record) in (count(tx, goal)? + 1..).zip(records) {
        let (digest, Deed { call, result }) = (tool_record.digest(), tool_record.clipped());
        has_new_evidence |=
            tx.scalar::<i64>("SELECT 1 FROM evidence WHERE goal = $1 AND digest = $2", &[goal, &digest])?.is_none();
        tx.fenced(
            "INSERT INTO evidence (goal, step, run, digest, call, result) VALUES ($1, $2, $3, $4, $5, $6)",
            &[goal, &step, run, &digest, &call, &result],
        )?;
    }
    Ok(has_new_evidence)
}

pub(super) fn count(tx: &Tx, goal: &GoalId) -> Result<i64> {
    tx.scalar("SELECT max(step) FROM evidence WHERE goal = $1", &[goal]).map(Option::unwrap_or_default)
}

/// Returns the evidence that the goal's criteria cite, together with the latest few steps.
pub(super) fn telling(tx: &Tx, goal: &Goal) -> Result<Vec<Evidence>> {
    let (last, cited) = (count(tx, &goal.id)?, goal.criteria.iter().filter_map(|criterion| criterion.step));
    let steps: std::collections::BTreeSet<_> = cited.chain(last - LATEST_SHOWN + 1..=last).collect();
    let find = |step| tx.first("SELECT * FROM evidence WHERE goal = $1 AND step = $2", &[&goal.id, &step], read);
    steps.into_iter().filter_map(|step| find(step).transpose()).collect()
}

fn read(row: &Row) -> Result<Evidence> {
    let deed = Deed { call: row.get("call")?, result: row.get("result")? };
    Ok(Evidence { step: row.get("step")?, run: row.get("run")?, deed })
}
