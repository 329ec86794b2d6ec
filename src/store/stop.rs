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
        // Attempts that took a step waited for something else, such as a model that was down.
        let tries = self.run.attempt - self.run.steps.last().map_or(0, |step| step.attempt);
        error.into().wait_or_ending(tries.max(1)).map_or_else(Stop::Ended, |wait| Stop::Parked(Wait::Retry(wait)))
    }
}
