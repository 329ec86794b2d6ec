//! Reads what a run's commands have printed, from a cursor or from the last few lines.

use crate::{
    domain::{
        base::id::RunId,
        run::{
            Status,
            journal::StepResult,
            output::{
                self, OutputPage, Stream,
                chunks::{Chunk, Cursor, Source, Streams, find_tail},
            },
        },
    },
    store::{
        Result, Store,
        db::{tx::Tx, value::Json},
        tables::{outputs, runs},
    },
};

/// How many pages of each stream one read returns, so that a reader that stalls holds little memory.
const PAGES_PER_READ: usize = 16;

/// The next part of a run's output.
pub struct OutputBatch {
    /// This is empty only if the reader has everything that is stored so far.
    pub chunks: Vec<Chunk>,
    pub next: Cursor,
    pub status: Status,
}

impl Store {
    /// Returns the output that follows `from`. One batch holds the output of only one step.
    pub async fn read_output(&self, from: Cursor, streams: Streams) -> Result<OutputBatch> {
        self.read(move |tx: &Tx| {
            let status = runs::status(tx, &from.run)?;
            for (step, source) in command_steps(tx, &from.run, from.step)? {
                let mut next = if step == from.step { from.clone() } else { Cursor::at_step(from.run.clone(), step) };
                let chunks = read_step(tx, &mut next, source, streams, PAGES_PER_READ)?;
                if !chunks.is_empty() {
                    return Ok(OutputBatch { chunks, next, status });
                }
            }
            Ok(OutputBatch { chunks: Vec::new(), next: from.clone(), status })
        })
        .await
    }

    /// Returns the cursor at which the last `lines` lines of a run's output begin.
    pub async fn output_tail(&self, run: RunId, streams: Streams, lines: usize) -> Result<Cursor> {
        self.read(move |tx: &Tx| {
            let mut lines = lines;
            for (step, source) in command_steps(tx, &run, 0)?.into_iter().rev() {
                let chunks = read_step(tx, &mut Cursor::at_step(run.clone(), step), source, streams, usize::MAX)?;
                if let Some(cursor) = find_tail(&chunks, &mut lines) {
                    return Ok(cursor);
                }
            }
            Ok(Cursor::at_step(run.clone(), 0))
        })
        .await
    }
}

/// Lists the steps from `first` on that run a command. A step that was copied from a lost run has attempt 0, and its
/// output belongs to that run.
fn command_steps(tx: &Tx, run: &RunId, first: i64) -> Result<Vec<(i64, Source)>> {
    let steps = "SELECT number, action FROM steps WHERE run = $1 AND number >= $2 AND attempt > 0 ORDER BY number";
    let steps = tx.all(steps, &[run, &first], |row| {
        Ok(Some(row.get::<i64>("number")?).zip(output::source_of(&row.json("action")?)))
    })?;
    if steps.is_empty() && body_of_call(tx, run)?.is_some() {
        return Ok(vec![(0, Source::Command)]);
    }
    Ok(steps.into_iter().flatten().collect())
}

/// Returns the body of a call to a job with `expect`. Its run has no steps, and the body stands for its stdout.
fn body_of_call(tx: &Tx, run: &RunId) -> Result<Option<String>> {
    tx.scalar("SELECT output FROM runs WHERE id = $1 AND origin = 'hook' AND plan IS NULL", &[run])
}

/// Reads up to `limit` pages of each stream of the cursor's step, and moves the cursor past them. The second stream
/// is read only once the first has nothing more.
fn read_step(tx: &Tx, cursor: &mut Cursor, source: Source, streams: Streams, limit: usize) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    for &stream in streams.list() {
        match outputs::of_step(tx, &cursor.run, cursor.step, stream)? {
            Some(output) if output.is_pruned() => chunks.extend(cursor.skip_pruned(source, stream, output.length)),
            Some(output) => {
                let pages = output.pages_from(tx, cursor.offset(stream), limit)?;
                chunks.extend(pages.iter().filter_map(|page| cursor.read(source, stream, page)));
                // Otherwise a traceback on stderr would land in the middle of a long stdout.
                if pages.len() == limit {
                    break;
                }
            }
            None => {
                let result = "SELECT result FROM steps WHERE run = $1 AND number = $2";
                let result = tx.scalar::<Json<StepResult>>(result, &[&cursor.run, &cursor.step])?;
                let text = match result {
                    Some(Json(result)) => output::in_result(&result, stream).to_owned(),
                    None if stream == Stream::Stdout => body_of_call(tx, &cursor.run)?.unwrap_or_default(),
                    None => String::new(),
                };
                chunks.extend(cursor.read(source, stream, &OutputPage { start: 0, text }));
            }
        }
    }
    Ok(chunks)
}
