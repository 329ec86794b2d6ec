//! Defines the errors of a transaction, classified by what the caller should do about them.

use crate::{
    config::{Database, Paths},
    domain::{
        base::problem::{Problem, ProblemCode},
        gateway::store_fault::{StoreFault, StoreFaultKind},
    },
};

const CHECK_DISK_HINT: &str =
    "Check the disk of the state folder. If the file is damaged, `tend restore FILE` puts a backup in its place.";
const CHECK_ADDRESS_HINT: &str = "Check `database` under [gateway], and that PostgreSQL is running and lets this host in. For a \
                                 private authority, add ?sslrootcert=FILE; for a server with no TLS, ?sslmode=disable.";

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The work belongs to another attempt, so the caller must drop it.
    #[error("the write came from an attempt that is over")]
    Fenced,
    /// All of this gateway's work belongs to its successor, so the caller must drop it.
    #[error("this gateway's lease has run out")]
    LeaseExpired,
    /// A rule refused the request, and nothing was written.
    #[error("{0}")]
    Refused(Problem),
    /// The disk is full or failing, or the server is unreachable. Nothing was written, and a retry may succeed.
    #[error("the store is unavailable: {0}")]
    Unavailable(StoreFault),
    /// The outcome of the commit is unknown, so the write must not be retried.
    #[error("a commit got no answer, and may or may not be stored, as {0}")]
    CommitUnknown(String),
    /// The failure is permanent, so a retry will not help.
    #[error("the store failed: {0}")]
    Broken(String),
}

impl StoreError {
    pub(super) fn disk_unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(StoreFaultKind::DiskError.with_cause(cause))
    }

    pub(super) fn server_unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(StoreFaultKind::Server.with_cause(cause))
    }

    /// Converts an error from opening the store into a `Problem` that names the database and suggests a remedy.
    pub fn into_open_problem(self, paths: &Paths, database: Option<&Database>) -> Problem {
        let location = database.map_or_else(|| paths.database().display().to_string(), ToString::to_string);
        match self {
            Self::Refused(problem) => Problem { message: format!("{location}: {}", problem.message), ..problem },
            Self::Unavailable(fault) if database.is_none() => {
                Problem::new(ProblemCode::StoreFailed, format!("{location}: {fault}")).hint(fault.remedy())
            }
            error => Problem::new(ProblemCode::StoreFailed, format!("{location}: {error}")).hint(match database {
                Some(_) => CHECK_ADDRESS_HINT,
                None => CHECK_DISK_HINT,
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
            StoreError::LeaseExpired | StoreError::CommitUnknown(_) => {
                "Once `tend status` shows it ready again, look whether your change was made."
            }
            StoreError::Unavailable(ref fault) => fault.remedy(),
            _ => "See `tend doctor`.",
        };
        Problem::new(ProblemCode::StoreFailed, error.to_string()).hint(hint)
    }
}
