//! Stores an uploaded file, and prunes the files that nothing needs any more.

use crate::{
    domain::{
        gateway::retention::{Retention, UnusedFile, files_to_prune},
        message::attachment::File,
    },
    store::{Result, Store, commands::maintenance::retention::may_prune, db::tx::Tx, tables::files},
};

impl Store {
    pub async fn store_file(&self, file: File) -> Result<()> {
        self.write("store_file", move |tx: &Tx| files::put(tx, &file)).await
    }

    /// Deletes the files that are too old or take too much room. Each gets a transaction of its own, since it may be
    /// large, and is kept if it has come into use since the search.
    pub async fn prune_files(&self, limits: Retention) -> Result<()> {
        let prunable = self.read(move |tx: &Tx| Ok(files_to_prune(unused_files(tx)?, limits, tx.now))).await?;
        for UnusedFile { hash, stored_at, .. } in prunable {
            let prune = move |tx: &Tx| {
                let delete = "DELETE FROM files WHERE hash = $1
                                AND EXISTS (SELECT 1 FROM unused_files WHERE hash = $1 AND stored_at = $2)";
                Ok(may_prune(tx, limits)? && tx.execute(delete, &[&hash, &stored_at])?)
            };
            self.write("prune", prune).await?;
        }
        Ok(())
    }
}

fn unused_files(tx: &Tx) -> Result<Vec<UnusedFile>> {
    tx.all(
        "SELECT hash, bytes, stored_at,
                EXISTS (SELECT 1 FROM file_uses JOIN messages ON id = message
                        WHERE file_uses.hash = unused_files.hash AND status || '' IN ('failed', 'unknown')) AS is_undelivered
         FROM unused_files",
        &[],
        |row| {
            Ok(UnusedFile {
                hash: row.get("hash")?,
                bytes: row.get("bytes")?,
                stored_at: row.get("stored_at")?,
                is_undelivered: row.get("is_undelivered")?,
            })
        },
    )
}
