//! How work on a run ends before its journal says that it is done.

use super::StoreError;
use crate::domain::{ending::Ending, journal::Halt, parking::Wait};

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
