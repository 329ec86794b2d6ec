//! The rows of steps, and the system prompts and tool lists that they refer to by hash.

use super::{attempts, outputs};
use crate::{
    domain::{
        base::id::RunId,
        run::{
            journal::{Step, StepResult},
            turn::request::Preamble,
        },
    },
    store::{
        Result,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
    },
};

pub fn insert_preamble(tx: &Tx, preamble: &Preamble) -> Result<()> {
    let insert = "INSERT INTO preambles (hash, preamble) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    tx.execute(insert, &[&preamble.hash(), &Json(preamble)]).map(drop)
}

/// Deletes up to `limit` preambles that no step refers to any more. Returns whether any were deleted.
pub fn prune_preambles(tx: &Tx, limit: usize) -> Result<bool> {
    tx.execute(
        "DELETE FROM preambles WHERE hash IN
            (SELECT hash FROM preambles WHERE NOT EXISTS (SELECT 1 FROM steps WHERE steps.preamble = hash) LIMIT $1)",
        &[&limit],
    )
}

/// Inserts `step` as started at the current time, fenced by its attempt. Returns the step as stored.
pub fn begin(tx: &Tx, run: &RunId, step: &Step) -> Result<Step> {
    let step = Step { started_at: tx.now, ..step.clone() };
    attempts::fence(tx, run, step.attempt)?;
    insert(tx, run, &step).map(|()| step)
}

pub fn insert(tx: &Tx, run: &RunId, step: &Step) -> Result<()> {
    let Step { number, attempt, action, effect, result, started_at, ended_at, usage, images } = step;
    tx.fenced(
        "INSERT INTO steps (run, number, attempt, effect, started_at, ended_at, action, result, usage, preamble, images)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        &[
            run,
            number,
            attempt,
            effect,
            started_at,
            ended_at,
            &Json(action),
            &result.as_ref().map(Json),
            &usage.map(Json),
            &action.layout().map(|layout| &layout.preamble),
            &(!images.is_empty()).then_some(Json(images)),
        ],
    )
}

pub fn of_run(tx: &Tx, run: &RunId) -> Result<Vec<Step>> {
    tx.all("SELECT * FROM steps WHERE run = $1 ORDER BY number", &[run], |row| {
        Ok(Step {
            number: row.get("number")?,
            attempt: row.get("attempt")?,
            action: row.json("action")?,
            effect: row.get("effect")?,
            result: read_result(tx, row)?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            usage: row.optional_json("usage")?,
            images: row.optional_json("images")?.unwrap_or_default(),
        })
    })
}

/// Reads a step's result, with the text that is stored in the pages of its outputs.
fn read_result(tx: &Tx, row: &Row) -> Result<Option<StepResult>> {
    let mut result = row.optional_json("result")?;
    if let Some(StepResult::Exit(exit)) = &mut result {
        for (column, text) in [("stdout", &mut exit.stdout), ("stderr", &mut exit.stderr)] {
            if let Some(output) = row.get(column)? {
                text.insert_str(0, &outputs::require(tx, output)?.result_text(tx)?);
            }
        }
    }
    Ok(result)
}
