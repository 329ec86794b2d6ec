//! Monitors the files that SQLite has open. SQLite keeps writing to them even after they are deleted or replaced.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    config::Paths,
    domain::gateway::store_fault::{StoreFault, StoreFaultKind},
    store::db::{driver::Driver, tx::Tx},
};

const MIB: u64 = 1024 * 1024;
/// A write-ahead log above this size is checked for a reader that holds it. SQLite empties the log at 4 MiB unless a
/// reader still needs it.
const MAX_WAL_BYTES: u64 = 100 * MIB;

pub struct OpenFiles {
    /// The path of each file, with the device and inode that it had when it was opened.
    files: Vec<(PathBuf, (u64, u64))>,
    wal: PathBuf,
}

impl OpenFiles {
    /// Records the identity of the database's files, so the database must already be open. The state folder's lock file
    /// is included, because a second gateway could start if it were deleted.
    pub fn new(paths: &Paths) -> Self {
        let wal = paths.database().with_extension("db-wal");
        let files = [paths.database(), wal.clone(), paths.lock()];
        Self { files: files.into_iter().flat_map(|path| identity(&path).map(|id| (path, id))).collect(), wal }
    }

    /// Fails if one of the files was deleted or replaced. Anything written to such a file would be gone at the next
    /// boot.
    pub fn check_in_place(&self) -> Result<(), StoreFault> {
        let is_gone = |(path, opened): &&(PathBuf, _)| match identity(path) {
            Ok(found) => found != *opened,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        self.files.iter().find(is_gone).map_or(Ok(()), |(path, _)| {
            let pid = std::process::id();
            let cause = format!("{} was deleted or replaced under the gateway, process {pid}", path.display());
            Err(StoreFaultKind::Deleted.with_cause(cause))
        })
    }

    /// Checks whether a reader has made the write-ahead log grow too large. Returns `None` if that cannot be told just
    /// now. `driver` must have no open transaction.
    pub fn check_wal(&self, driver: &dyn Driver) -> Option<Result<(), StoreFault>> {
        let bytes = fs::metadata(&self.wal).map_or(0, |file| file.len());
        if bytes <= MAX_WAL_BYTES {
            return Some(Ok(()));
        }
        // The file stays large for a while after its reader has gone, so its size proves nothing. Only pages that
        // cannot be checkpointed show that a reader is still there.
        let checkpoint = Tx::without_clock(driver).first("PRAGMA wal_checkpoint(PASSIVE)", &[], |row| {
            Ok((row.get::<i64>("busy")? != 0, row.get::<i64>("log")?, row.get::<i64>("checkpointed")?))
        });
        // A passive checkpoint is busy only while another one runs, which says nothing about readers.
        let (_, pages, moved) = checkpoint.ok()?.filter(|(is_busy, ..)| !is_busy)?;
        let cause = format!(
            "a reader keeps {} from being emptied, and it has grown to {} MiB",
            self.wal.display(),
            bytes / MIB
        );
        Some(if moved < pages / 2 { Err(StoreFaultKind::WalHeld.with_cause(cause)) } else { Ok(()) })
    }
}

fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
