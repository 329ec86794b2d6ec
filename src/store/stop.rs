//! How work on a run ends before its journal says that it is done.

use super::{Journal, StoreError};
use crate::domain::{base::start_error::StartError, ending::Ending, journal::Halt, parking::Wait};

pub enum Stop {
    Ended(Ending),
    Halted(Halt),
    /// It goes on after this wait, in a new attempt.
    Parked(Wait),
    Store(StoreError),
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Journal {
    /// How the attempt stops when what it needs cannot be opened or started.
    pub fn cannot_start(&self, error: impl Into<StartError>) -> Stop {
        error.into().wait_or_ending(self.run.attempt).map_or_else(Stop::Ended, |wait| Stop::Parked(Wait::Retry(wait)))
    }
}
