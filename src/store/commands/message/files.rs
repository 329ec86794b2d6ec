//! Stores an uploaded file, and prunes the files that nothing needs any more.

use crate::{
    domain::{
        gateway::retention::{MAX_KEPT_FILE_BYTES, is_file_prunable},
        message::attachment::File,
    },
    store::{
        Result, Store,
        commands::maintenance::retention::is_pruning_on_hold,
        db::tx::Tx,
        tables::{files, settings},
    },
};

impl Store {
    pub async fn store_file(&self, file: File) -> Result<()> {
        self.write("store_file", move |tx: &Tx| files::put(tx, &file)).await
    }

    /// Deletes the oldest file that no unfinished message or run has, if it is too old or the files take too much room.
    /// Returns whether it did. One file is enough for a transaction, since it may be large.
    pub async fn prune_one_file(&self) -> Result<bool> {
        self.write("prune", |tx: &Tx| {
            let oldest = tx.first(
                "SELECT hash, stored_at FROM files WHERE NOT EXISTS
                     (SELECT 1 FROM file_uses LEFT JOIN messages ON messages.id = message LEFT JOIN runs ON runs.id = file_uses.run
                      WHERE file_uses.hash = files.hash
                        AND (messages.status IN ('pending', 'sending') OR runs.status IN ('queued', 'running', 'waiting')))
                 ORDER BY stored_at LIMIT 1",
                &[],
                |row| Ok((row.get::<String>("hash")?, row.get("stored_at")?)),
            )?;
            let Some((hash, stored_at)) = oldest else { return Ok(false) };
            let total: Option<usize> = tx.scalar("SELECT CAST(sum(bytes) AS BIGINT) FROM files", &[])?;
            let is_over_limit = total > Some(MAX_KEPT_FILE_BYTES);
            if is_pruning_on_hold(tx)? || !is_file_prunable(stored_at, is_over_limit, settings::retention(tx)?, tx.now) {
                return Ok(false);
            }
            tx.execute("DELETE FROM files WHERE hash = $1", &[&hash])
        })
        .await
    }
}
