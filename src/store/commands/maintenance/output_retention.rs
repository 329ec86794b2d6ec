//! Deletes the output that nothing refers to any more, and keeps all stored output within its limit.

use super::retention::ROWS_PER_BATCH;
use crate::{
    domain::gateway::{
        prunable_outputs::{PrunableOutput, outputs_to_prune},
        retention::Retention,
    },
    store::{Result, Store, db::tx::Tx, tables::outputs},
};

/// One transaction stops deleting at this size, so that other writes do not wait long behind it.
const BYTES_PER_BATCH: usize = 16 * 1024 * 1024;

impl Store {
    /// Prunes output, if all of it together is over the limit. The search for it holds up no write.
    pub async fn prune_output(&self, limits: Retention) -> Result<()> {
        let choose = move |tx: &Tx| {
            let total = outputs::total_bytes(tx)?;
            let candidates = if total > limits.output_bytes { prunable(tx, 0, i64::MAX)? } else { Vec::new() };
            Ok(outputs_to_prune(candidates, total, limits))
        };
        let mut chosen = self.read(choose).await?.into_iter().peekable();
        while chosen.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(output) = chosen.next_if(|_| bytes < BYTES_PER_BATCH && batch.len() < ROWS_PER_BATCH) {
                bytes += output.bytes;
                batch.push(output.seq);
            }
            self.write("prune", move |tx: &Tx| batch.iter().try_for_each(|&seq| prune_unless_needed(tx, seq))).await?;
        }
        Ok(())
    }

    /// Deletes one batch of the outputs whose run is gone, and to which no message or input refers. Returns whether
    /// there were any.
    pub async fn delete_unused_outputs(&self) -> Result<bool> {
        self.write("prune", delete_unused).await
    }
}

/// Lists the outputs from `first` to `last` that neither open work nor an unresolved lost run needs.
fn prunable(tx: &Tx, first: i64, last: i64) -> Result<Vec<PrunableOutput>> {
    let prunable = "SELECT seq, kept_bytes, run, (SELECT ended_at FROM runs WHERE id = outputs.run) AS ended_at,
            (SELECT name FROM runs JOIN jobs ON name = job WHERE id = outputs.run) AS job,
            EXISTS (SELECT 1 FROM runs WHERE id = outputs.run AND handover || '' = 'blocked')
            OR EXISTS (SELECT 1 FROM inputs JOIN runs ON id = inputs.run WHERE inputs.output = outputs.seq
                AND status || '' IN ('failed', 'timed_out') AND continued_by IS NULL)
            OR EXISTS (SELECT 1 FROM parts JOIN messages ON id = message WHERE parts.output = outputs.seq
                AND status || '' IN ('failed', 'unknown')) AS is_retryable
        FROM outputs WHERE kept_bytes > 0 AND seq BETWEEN $1 AND $2
            AND NOT EXISTS (SELECT 1 FROM runs WHERE id = outputs.run
                AND (ended_at + 0 IS NULL OR status || '' = 'lost' AND resolution IS NULL OR handover || '' = 'queued'))
            AND NOT EXISTS (SELECT 1 FROM inputs JOIN runs ON id = inputs.run WHERE inputs.output = outputs.seq
                AND (ended_at + 0 IS NULL OR status || '' = 'lost' AND resolution IS NULL))
            AND NOT EXISTS (SELECT 1 FROM parts JOIN messages ON id = message WHERE parts.output = outputs.seq
                AND status || '' IN ('pending', 'sending'))";
    tx.all(prunable, &[&first, &last], |row| {
        Ok(PrunableOutput {
            seq: row.get("seq")?,
            bytes: row.get("kept_bytes")?,
            run: row.get("run")?,
            job: row.get("job")?,
            ended_at: row.get("ended_at")?,
            is_retryable: row.get("is_retryable")?,
        })
    })
}

/// Prunes an output, unless a retry or a replay has come to need it since it was chosen.
fn prune_unless_needed(tx: &Tx, seq: i64) -> Result<()> {
    prunable(tx, seq, seq)?.iter().try_for_each(|output| outputs::prune(tx, output.seq).map(drop))
}

fn delete_unused(tx: &Tx) -> Result<bool> {
    let unused = "SELECT seq FROM outputs WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = outputs.run)
                    AND NOT EXISTS (SELECT 1 FROM parts WHERE parts.output = outputs.seq)
                    AND NOT EXISTS (SELECT 1 FROM inputs WHERE inputs.output = outputs.seq) LIMIT $1";
    let (unused, mut freed) = (tx.column::<i64>(unused, &[&ROWS_PER_BATCH])?, 0);
    for &seq in &unused {
        if freed < BYTES_PER_BATCH {
            freed += outputs::prune(tx, seq)?;
            tx.fenced("DELETE FROM outputs WHERE seq = $1", &[&seq])?;
        }
    }
    Ok(!unused.is_empty())
}
