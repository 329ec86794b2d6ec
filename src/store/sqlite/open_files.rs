//! Looks at the files that SQLite has open. It goes on writing to them whatever has become of their names.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    config::Places,
    domain::gateway::store_fault::{StoreFault, StoreFaultKind},
    store::{driver::Driver, tx::Tx},
};

const MIB: u64 = 1024 * 1024;
/// SQLite empties the log at 4 MiB, unless a reader still needs it.
const MAX_WAL_BYTES: u64 = 100 * MIB;

pub struct OpenFiles {
    /// Each with its device and inode.
    files: Vec<(PathBuf, (u64, u64))>,
    wal: PathBuf,
}

impl OpenFiles {
    /// The database must be open. The folder's lock counts too, since without it a second gateway could start.
    pub fn of(places: &Places) -> Self {
        let wal = places.database().with_extension("db-wal");
        let files = [places.database(), wal.clone(), places.lock()];
        Self { files: files.into_iter().flat_map(|path| identity(&path).map(|id| (path, id))).collect(), wal }
    }

    /// What was written to a file that is no longer in place would be gone at the next boot.
    pub fn check_in_place(&self) -> Result<(), StoreFault> {
        let is_gone = |(path, opened): &&(PathBuf, _)| match identity(path) {
            Ok(found) => found != *opened,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        self.files.iter().find(is_gone).map_or(Ok(()), |(path, _)| {
            let pid = std::process::id();
            let cause = format!("{} was deleted or replaced under the gateway, process {pid}", path.display());
            Err(StoreFaultKind::Deleted.because(cause))
        })
    }

    /// `driver` must have no transaction open.
    pub fn held_wal(&self, driver: &dyn Driver) -> Option<StoreFault> {
        let bytes = fs::metadata(&self.wal).ok()?.len();
        if bytes <= MAX_WAL_BYTES {
            return None;
        }
        // The file stays large for a while after its reader has gone. Only pages that cannot be moved show a reader.
        let checkpoint = Tx::timeless(driver).first("PRAGMA wal_checkpoint(PASSIVE)", &[], |row| {
            Ok((row.get::<i64>("busy")? != 0, row.get::<i64>("log")?, row.get::<i64>("checkpointed")?))
        });
        let (is_busy, pages, moved) = checkpoint.ok()??;
        let cause = format!(
            "a reader keeps {} from being emptied, and it has grown to {} MiB",
            self.wal.display(),
            bytes / MIB
        );
        (is_busy || moved < pages / 2).then(|| StoreFaultKind::WalHeld.because(cause))
    }
}

fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
