//! The ways in which an attempt can stop before its journal shows that the work is done.

use crate::{
    domain::run::{end::RunEnd, journal::HaltReason, parking::ParkReason, start_error::StartError},
    store::{Journal, StoreError},
};

/// Why an attempt stopped early.
pub enum Stop {
    Ended(RunEnd),
    Halted(HaltReason),
    /// The run continues in a new attempt after this wait.
    Parked(ParkReason),
    Store(StoreError),
}

impl From<RunEnd> for Stop {
    fn from(end: RunEnd) -> Self {
        Self::Ended(end)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Journal {
    /// Decides how the attempt stops when something that it needs cannot be opened or started: the run is parked for a
    /// retry, or it fails.
    pub fn cannot_start(&self, error: impl Into<StartError>) -> Stop {
        // Only the attempts since the last step count as failures to start. An attempt that took a step was parked for
        // another reason, such as a model outage.
        let tries = self.run.attempt - self.run.steps.last().map_or(0, |step| step.attempt);
        error
            .into()
            .retry_delay_or_end(tries.max(1))
            .map_or_else(Stop::Ended, |wait| Stop::Parked(ParkReason::Retry(wait)))
    }
}
