//! What can go wrong in a transaction, sorted by what the caller should do about it.

use crate::{
    config::{Database, Places},
    domain::{
        gateway::store_fault::{StoreFault, StoreFaultKind},
        problem::{Code, Problem},
    },
};

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The work now belongs to another attempt. The caller drops it.
    #[error("the write came from an attempt that is over")]
    Fenced,
    /// All of this gateway's work now belongs to whoever takes over. The caller drops it.
    #[error("this gateway's lease has run out")]
    Lapsed,
    /// A rule said no, and nothing was written.
    #[error("{0}")]
    Refused(Problem),
    /// The disk is full or failing, or the server is away. Nothing was written, and the same write may succeed later.
    #[error("the store is unavailable: {0}")]
    Unavailable(StoreFault),
    /// It must not be tried again.
    #[error("a commit got no answer, and may or may not be stored, as {0}")]
    InDoubt(String),
    /// Trying again will not help.
    #[error("the store failed: {0}")]
    Broken(String),
}

const CHECK_THE_DISK: &str =
    "Check the disk of the state folder. If the file is damaged, `tend restore FILE` puts a backup in its place.";
const CHECK_THE_ADDRESS: &str = "Check `database` under [gateway], and that PostgreSQL is running and lets this host in. For a \
                                 private authority, add ?sslrootcert=FILE; for a server with no TLS, ?sslmode=disable.";

impl StoreError {
    pub(super) fn of_the_disk(cause: impl ToString) -> Self {
        Self::Unavailable(StoreFaultKind::DiskError.because(cause))
    }

    pub(super) fn of_the_server(cause: impl ToString) -> Self {
        Self::Unavailable(StoreFaultKind::Server.because(cause))
    }

    /// For an error in opening the store, which has to say where that is.
    pub fn of(self, places: &Places, database: Option<&Database>) -> Problem {
        let place = database.map_or_else(|| places.database().display().to_string(), ToString::to_string);
        match self {
            Self::Refused(problem) => Problem { message: format!("{place}: {}", problem.message), ..problem },
            Self::Unavailable(fault) if database.is_none() => {
                Problem::new(Code::StoreFailed, format!("{place}: {fault}")).hint(fault.cure())
            }
            error => Problem::new(Code::StoreFailed, format!("{place}: {error}")).hint(match database {
                Some(_) => CHECK_THE_ADDRESS,
                None => CHECK_THE_DISK,
            }),
        }
    }
}

impl From<Problem> for StoreError {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let hint = match error {
            StoreError::Refused(problem) => return problem,
            StoreError::Lapsed | StoreError::InDoubt(_) => {
                "Once `tend status` shows it ready again, look whether your change was made."
            }
            StoreError::Unavailable(ref fault) => fault.cure(),
            _ => "See `tend doctor`.",
        };
        Problem::new(Code::StoreFailed, error.to_string()).hint(hint)
    }
}
