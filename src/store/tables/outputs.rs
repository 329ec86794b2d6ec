//! The pages of what commands print. A long text is stored only here, and the rows that need it refer to it: its step,
//! its run, the run's message and the inputs of the jobs that follow.

use super::settings::{self, Setting};
use crate::{
    bus::Worker,
    domain::{
        base::id::RunId,
        gateway::prunable_outputs::output_steps_over_limit,
        run::output::{self, MAX_COPIED_BYTES, OutputPage, PAGE_BYTES, Stream, StreamUpdate},
    },
    store::{
        Result, StoreError,
        db::tx::{Row, Tx},
    },
};

/// Stands for a NUL in a stored page, because PostgreSQL cannot store one. A capture never contains it.
const STORED_NUL: &str = "\u{ffff}";

/// One stream of one step.
pub struct Output {
    pub seq: i64,
    pub run: RunId,
    pub length: usize,
    kept_bytes: usize,
    result_bytes: usize,
}

impl Output {
    pub fn is_pruned(&self) -> bool {
        self.kept_bytes == 0
    }

    /// Returns the text that the step's result has of this stream, or a mark if it has been pruned.
    pub fn result_text(&self, tx: &Tx) -> Result<String> {
        if self.is_pruned() {
            return Ok(output::pruned_mark(self.length));
        }
        let half = self.result_bytes / 2;
        let pages = tx.all(
            "SELECT start, text FROM output_pages WHERE output = $1 AND (start <= $2 OR start >= $3) ORDER BY start",
            &[&self.seq, &half, &earliest_page_with(self.length.saturating_sub(half))],
            read_page,
        )?;
        Ok(output::result_text(&pages, self.result_bytes))
    }

    /// Returns up to `limit` pages, from the one that holds `offset` or from just before it.
    pub fn pages_from(&self, tx: &Tx, offset: usize, limit: usize) -> Result<Vec<OutputPage>> {
        let pages = "SELECT start, text FROM output_pages WHERE output = $1 AND start >= $2 ORDER BY start LIMIT $3";
        tx.all(pages, &[&self.seq, &earliest_page_with(offset), &limit], read_page)
    }
}

/// Returns the lowest start of a page that holds `offset`. A page may be too long by a part of one character.
fn earliest_page_with(offset: usize) -> usize {
    offset.saturating_sub(PAGE_BYTES + 3)
}

fn read_page(row: &Row) -> Result<OutputPage> {
    Ok(OutputPage { start: row.get("start")?, text: row.get::<String>("text")?.replace(STORED_NUL, "\0") })
}

fn read(row: &Row) -> Result<Output> {
    Ok(Output {
        seq: row.get("seq")?,
        run: row.get("run")?,
        length: row.get("length")?,
        kept_bytes: row.get("kept_bytes")?,
        result_bytes: row.get("result_bytes")?,
    })
}

pub fn require(tx: &Tx, seq: i64) -> Result<Output> {
    let output = tx.first("SELECT * FROM outputs WHERE seq = $1", &[&seq], read)?;
    output.ok_or_else(|| StoreError::Broken("a stored output is missing".to_owned()))
}

pub fn of_step(tx: &Tx, run: &RunId, step: i64, stream: Stream) -> Result<Option<Output>> {
    tx.first("SELECT * FROM outputs WHERE run = $1 AND step = $2 AND stream = $3", &[run, &step, &stream], read)
}

/// Stores what is new in one stream of a step, and deletes the pages that have been cut from its middle.
pub fn apply(tx: &Tx, run: &RunId, step: i64, update: &StreamUpdate) -> Result<()> {
    let StreamUpdate { stream, result_bytes, pages, cut, length } = update;
    let before = of_step(tx, run, step, *stream)?;
    let kept_bytes = length - cut.len();
    // The last update of a flood may add no length, and only fill in pages that were skipped.
    if before.as_ref().is_some_and(|before| (before.length, before.kept_bytes) >= (*length, kept_bytes)) {
        return Ok(());
    }
    let seq: Option<i64> = tx.scalar(
        "INSERT INTO outputs (run, step, stream, length, kept_bytes, result_bytes) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (run, step, stream) DO UPDATE SET length = $4, kept_bytes = $5 RETURNING seq",
        &[run, &step, stream, length, &kept_bytes, result_bytes],
    )?;
    if !cut.is_empty() {
        let delete = "DELETE FROM output_pages WHERE output = $1 AND start >= $2 AND start < $3";
        tx.execute(delete, &[&seq, &cut.start, &cut.end])?;
    }
    for OutputPage { start, text } in pages {
        tx.fenced(
            "INSERT INTO output_pages (output, start, text) VALUES ($1, $2, $3)
             ON CONFLICT (output, start) DO UPDATE SET text = excluded.text",
            &[&seq, start, &text.replace('\0', STORED_NUL)],
        )?;
    }
    tx.publish_output(run.clone());
    change_total(tx, before.map_or(0, |before| before.kept_bytes), kept_bytes)
}

/// Returns the size of all stored pages together.
pub fn total_bytes(tx: &Tx) -> Result<usize> {
    Ok(Setting::OutputBytes.get(tx)?.unwrap_or(0))
}

fn change_total(tx: &Tx, removed: usize, added: usize) -> Result<()> {
    let before = total_bytes(tx)?;
    let total = before.saturating_sub(removed) + added;
    let limit = settings::retention(tx)?.output_bytes;
    if output_steps_over_limit(total, limit) > output_steps_over_limit(before, limit) {
        tx.wake(Worker::Sweeper);
    }
    Setting::OutputBytes.set(tx, &total).map(drop)
}

/// Deletes the pages of an output, and returns their size. Its row stays, to say that there was something.
pub fn prune(tx: &Tx, seq: i64) -> Result<usize> {
    let Output { kept_bytes, .. } = require(tx, seq)?;
    tx.execute("DELETE FROM output_pages WHERE output = $1", &[&seq])?;
    tx.fenced("UPDATE outputs SET kept_bytes = 0 WHERE seq = $1", &[&seq])?;
    change_total(tx, kept_bytes, 0).map(|()| kept_bytes)
}

/// Returns what to store in the `output` column of a run that ends with `text`. That is an empty text if the stdout of
/// its last step can stand in for it.
pub fn share_with_run<'a>(tx: &Tx, run: &RunId, last_step: i64, text: &'a str) -> Result<&'a str> {
    if text.len() > MAX_COPIED_BYTES
        && let Some(output) = of_step(tx, run, last_step, Stream::Stdout)?
        && output.result_text(tx)? == text
    {
        return tx.fenced("UPDATE outputs SET is_result = TRUE WHERE seq = $1", &[&output.seq]).map(|()| "");
    }
    Ok(text)
}

/// Returns the output that stands in for the result of `run`, if any.
pub fn of_run(tx: &Tx, run: &RunId) -> Result<Option<Output>> {
    tx.first("SELECT * FROM outputs WHERE run = $1 AND is_result", &[run], read)
}

/// Reads the result of a run, given its row in `runs`.
pub fn read_run_result(tx: &Tx, row: &Row) -> Result<Option<String>> {
    let stored: Option<String> = row.get("output")?;
    if stored.as_deref() == Some("")
        && let Some(output) = of_run(tx, &row.get("id")?)?
    {
        return Ok(Some(without_nul(&output.result_text(tx)?)));
    }
    Ok(stored)
}

pub enum End {
    First,
    Last,
}

/// Works like `read_run_result`, but reads only a page or two of a long result.
pub fn read_end_of_run_result(tx: &Tx, row: &Row, end: End) -> Result<Option<String>> {
    let stored: Option<String> = row.get("output")?;
    if stored.as_deref() == Some("")
        && let Some(output) = of_run(tx, &row.get("id")?)?
    {
        let pages = output.pages_from(tx, if matches!(end, End::First) { 0 } else { output.length }, 2)?;
        return Ok(Some(pages.iter().map(|page| without_nul(&page.text)).collect()));
    }
    Ok(stored)
}

/// Returns the part of a long `text` that comes before the result of `run`, and the output that holds that result.
/// Returns `None` if the text does not end with such an output.
pub fn split_off_result<'a>(tx: &Tx, run: &RunId, text: &'a str) -> Result<Option<(&'a str, i64)>> {
    if text.len() > MAX_COPIED_BYTES
        && let Some(output) = of_run(tx, run)?.filter(|output| !output.is_pruned())
    {
        return Ok(text.strip_suffix(&output.result_text(tx)?).map(|before| (before, output.seq)));
    }
    Ok(None)
}

/// Replaces each NUL as a text column does, so that a text reads the same whether it was copied or referred to.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
