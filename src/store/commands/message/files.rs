//! Stores an uploaded file, and prunes the files that nothing needs any more.

use crate::{
    domain::{
        gateway::retention::{UnusedFile, file_to_prune},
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

    /// Deletes one file that no unfinished message or run has, and returns whether there was one to delete. One file is
    /// enough for a transaction, since it may be large.
    pub async fn prune_one_file(&self) -> Result<bool> {
        self.write("prune", |tx: &Tx| {
            let unused = tx.all(
                "SELECT hash, bytes, stored_at,
                        EXISTS (SELECT 1 FROM file_uses JOIN messages ON id = message
                                WHERE file_uses.hash = files.hash AND status || '' IN ('failed', 'unknown')) AS is_undelivered
                 FROM files WHERE NOT EXISTS
                     (SELECT 1 FROM file_uses LEFT JOIN messages ON messages.id = message LEFT JOIN runs ON runs.id = file_uses.run
                      WHERE file_uses.hash = files.hash
                        AND (messages.status IN ('pending', 'sending') OR runs.status IN ('queued', 'running', 'waiting')))",
                &[],
                |row| {
                    Ok(UnusedFile {
                        hash: row.get("hash")?,
                        bytes: row.get("bytes")?,
                        stored_at: row.get("stored_at")?,
                        is_undelivered: row.get("is_undelivered")?,
                    })
                },
            )?;
            match file_to_prune(&unused, settings::retention(tx)?, tx.now) {
                Some(file) if !is_pruning_on_hold(tx)? => tx.execute("DELETE FROM files WHERE hash = $1", &[&file.hash]),
                _ => Ok(false),
            }
        })
        .await
    }
}
