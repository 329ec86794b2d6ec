//! Deletes the output that nothing refers to any more, and keeps all stored output within its limit.

use super::retention::ROWS_PER_BATCH;
use crate::store::{Result, Store, db::tx::Tx, tables::outputs};

/// One transaction stops deleting at this size, so that other writes do not wait long behind it.
const BYTES_PER_BATCH: usize = 16 * 1024 * 1024;

impl Store {
    /// Prunes one batch of the oldest output, if all output together is over `limit`. Returns whether there may be more
    /// to prune. Output that open work or an unresolved lost run needs is never pruned. Output that a person might
    /// still retry or replay goes only when nothing else is left.
    pub async fn prune_output(&self, limit: usize) -> Result<bool> {
        self.write("prune", move |tx: &Tx| {
            let excess = outputs::total_bytes(tx)?.saturating_sub(limit).min(BYTES_PER_BATCH);
            if excess == 0 {
                return Ok(false);
            }
            let oldest = "SELECT seq FROM outputs WHERE kept_bytes > 0
                AND NOT EXISTS (SELECT 1 FROM runs WHERE id = outputs.run
                    AND (ended_at + 0 IS NULL OR status || '' = 'lost' AND resolution IS NULL
                         OR handover || '' = 'queued' OR $1 AND handover || '' = 'blocked'))
                AND NOT EXISTS (SELECT 1 FROM inputs JOIN runs ON id = inputs.run WHERE inputs.output = outputs.seq
                    AND (ended_at + 0 IS NULL OR status || '' = 'lost' AND resolution IS NULL
                         OR $1 AND status || '' IN ('failed', 'timed_out') AND continued_by IS NULL))
                AND NOT EXISTS (SELECT 1 FROM parts JOIN messages ON id = message WHERE parts.output = outputs.seq
                    AND (status || '' IN ('pending', 'sending') OR $1 AND status || '' IN ('failed', 'unknown')))
                ORDER BY seq LIMIT $2";
            for spares_retries in [true, false] {
                let mut freed = 0;
                for seq in tx.column(oldest, &[&spares_retries, &ROWS_PER_BATCH])? {
                    if freed < excess {
                        freed += outputs::prune(tx, seq)?;
                    }
                }
                if freed > 0 {
                    return Ok(true);
                }
            }
            Ok(false)
        })
        .await
    }

    /// Deletes one batch of the outputs whose run is gone, and to which no message or input refers. Returns whether
    /// there were any.
    pub async fn delete_unused_outputs(&self) -> Result<bool> {
        self.write("prune", delete_unused).await
    }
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
