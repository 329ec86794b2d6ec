//! The ways in which the store can fail, and the remedy for each.

use std::fmt;

use crate::domain::base::string_enum;

string_enum! {
    pub enum StoreFaultKind {
        DiskFull = "disk_full",
        DiskError = "disk_error",
        ReadOnly = "read_only",
        /// Another program holds the write lock.
        Locked = "locked",
        /// SQLite ran out of file descriptors or memory.
        Shortage = "shortage",
        Damaged = "damaged",
        /// The database or its folder was deleted or replaced while the gateway was running.
        Deleted = "deleted",
        /// Another program keeps a read transaction open, so the write-ahead log cannot be emptied.
        WalHeld = "wal_held",
        /// PostgreSQL is unreachable or is refusing requests.
        Server = "server",
        Other = "other",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreFault {
    pub kind: StoreFaultKind,
    pub cause: String,
}

impl StoreFaultKind {
    pub fn with_cause(self, cause: impl ToString) -> StoreFault {
        StoreFault { kind: self, cause: cause.to_string() }
    }
}

impl StoreFault {
    /// Returns whether the fault stops all work. Damage stops only the work that needs the damaged part, and a held
    /// write-ahead log stops none.
    pub fn stops_work(&self) -> bool {
        !matches!(self.kind, StoreFaultKind::Damaged | StoreFaultKind::WalHeld)
    }

    /// Returns what the operator should do about the fault.
    pub fn remedy(&self) -> &'static str {
        match self.kind {
            StoreFaultKind::DiskFull => "Free some disk space.",
            StoreFaultKind::DiskError => "Check the disk of the state folder: it may be full, over a quota or failing.",
            StoreFaultKind::ReadOnly => "Make the state folder and its file system writable again.",
            StoreFaultKind::Locked => "End the program that is writing to tend.db; `fuser -v` on that file names it.",
            StoreFaultKind::Shortage => {
                "Check the gateway's limits on open files and memory, and that it may open the state folder."
            }
            StoreFaultKind::Damaged => {
                "Stop the gateway, check the disk, and put a backup in place with `tend restore FILE`."
            }
            StoreFaultKind::Deleted => {
                "If it was only moved, move it back. Otherwise stop this gateway, with `kill` if `tend stop` does not \
                 reach it, and put a backup in place with `tend restore FILE`."
            }
            StoreFaultKind::WalHeld => {
                "End the program that is reading tend.db; `fuser -v` on that file names it. Do not delete tend.db-wal."
            }
            StoreFaultKind::Server => "Look at PostgreSQL. Work goes on once it answers.",
            StoreFaultKind::Other => "See `tend doctor`.",
        }
    }
}

impl fmt::Display for StoreFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cause)
    }
}
