//! Stores the input that a trigger event passed to its run.

use crate::{
    domain::{
        base::id::RunId,
        run::{input::Input, plan::Plan},
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
        tables::outputs,
    },
};

pub fn insert(tx: &Tx, run: &RunId, Input { source, text, via, result_of }: &Input) -> Result<()> {
    let shared = result_of.as_ref().map(|earlier| outputs::split_off_result(tx, earlier, text)).transpose()?.flatten();
    let (text, output) = shared.map_or((text.as_str(), None), |(before, output)| (before, Some(output)));
    let insert = "INSERT INTO inputs (run, source, via, text, output) VALUES ($1, $2, $3, $4, $5)";
    tx.fenced(insert, &[run, source, &Json(via), &text, &output])
}

pub fn of_run(tx: &Tx, run: &RunId) -> Result<Option<Input>> {
    tx.first("SELECT * FROM inputs WHERE run = $1", &[run], |row| {
        let mut text: String = row.get("text")?;
        let output = row.get::<Option<i64>>("output")?.map(|seq| outputs::require(tx, seq)).transpose()?;
        if let Some(output) = &output {
            text += &outputs::without_nul(&output.result_text(tx)?);
        }
        Ok(Input { source: row.get("source")?, text, via: row.json("via")?, result_of: output.map(|it| it.run) })
    })
}

/// Returns whether a mark has taken the place of the run's input.
pub fn is_pruned(tx: &Tx, run: &RunId) -> Result<bool> {
    let pruned = "SELECT seq FROM inputs JOIN outputs ON seq = output WHERE inputs.run = $1 AND kept_bytes = 0";
    Ok(tx.scalar::<i64>(pruned, &[run])?.is_some())
}

/// Returns the chain of jobs that led to the run, ending with the run's own job. The chain includes that of the root
/// run of its lineage.
pub fn job_chain_of(tx: &Tx, run: &RunId) -> Result<Vec<String>> {
    let plan =
        tx.first("SELECT plan FROM runs WHERE id = $1", &[run], |row| Ok(row.json::<Plan>("plan").ok()))?.flatten();
    let root = plan.as_ref().and_then(|plan| Some(&plan.turn()?.lineage.as_ref()?.root));
    let chains = "SELECT job, via FROM runs LEFT JOIN inputs ON run = id WHERE id IN ($1, $2) ORDER BY seq";
    let chains = tx.all(chains, &[run, &root], |row| {
        let via: Vec<String> = row.json("via").unwrap_or_default();
        Ok(via.into_iter().chain(row.get::<Option<String>>("job")?))
    })?;
    Ok(chains.into_iter().flatten().collect())
}
