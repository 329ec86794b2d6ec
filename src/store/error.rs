//! Defines the errors of a transaction, classified by what the caller should do about them.

use crate::{
    config::{Database, Places},
    domain::{
        base::problem::{Code, Problem},
        gateway::store_fault::{StoreFault, StoreFaultKind},
    },
};

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The work belongs to another attempt, so the caller must drop it.
    #[error("the write came from an attempt that is over")]
    Fenced,
    /// All of this gateway's work belongs to its successor, so the caller must drop it.
    #[error("this gateway's lease has run out")]
    Lapsed,
    /// A rule refused the request, and nothing was written.
    #[error("{0}")]
    Refused(Problem),
    /// The disk is full or failing, or the server is unreachable. Nothing was written, and a retry may succeed.
    #[error("the store is unavailable: {0}")]
    Unavailable(StoreFault),
    /// The outcome of the commit is unknown, so the write must not be retried.
    #[error("a commit got no answer, and may or may not be stored, as {0}")]
    InDoubt(String),
    /// The failure is permanent, so a retry will not help.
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

    /// Converts an error from opening the store into a `Problem` that names the database and suggests a remedy.
    pub fn of(self, paths: &Places, database: Option<&Database>) -> Problem {
        let location = database.map_or_else(|| paths.database().display().to_string(), ToString::to_string);
        match self {
            Self::Refused(problem) => Problem { message: format!("{location}: {}", problem.message), ..problem },
            Self::Unavailable(fault) if database.is_none() => {
                Problem::new(Code::StoreFailed, format!("{location}: {fault}")).hint(fault.cure())
            }
            error => Problem::new(Code::StoreFailed, format!("{location}: {error}")).hint(match database {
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
