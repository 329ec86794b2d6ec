//! The statuses of a run, and the legal moves between them.

use crate::domain::base::string_enum;

string_enum! {
    pub enum Status {
        Queued = "queued",
        Running = "running",
        /// The run is parked, for example until a retry, an approval or the end of its tasks. It holds no place in a
        /// pool.
        Waiting = "waiting",
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        Cancelled = "cancelled",
        Lost = "lost",
        Skipped = "skipped",
    }
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }

    /// Returns whether a run may move from this status to `next`. A final status never changes.
    pub fn can_become(self, next: Self) -> bool {
        match self {
            // A queued run succeeds without running only if a person confirms that a lost run had done its work.
            Self::Queued => {
                matches!(next, Self::Running | Self::Succeeded | Self::Cancelled | Self::Lost | Self::Skipped)
            }
            Self::Running => next != Self::Running,
            // A waiting run has begun, so it cannot be skipped, and it runs again only by way of the queue.
            Self::Waiting => matches!(next, Self::Queued | Self::Cancelled | Self::Lost),
            Self::Succeeded | Self::Failed | Self::TimedOut | Self::Cancelled | Self::Lost | Self::Skipped => false,
        }
    }

    /// Returns the status as the rest of a sentence whose subject is the run.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Queued => "is queued",
            Self::Running => "is running",
            Self::Waiting => "is waiting",
            Self::Succeeded => "has succeeded",
            Self::Failed => "has failed",
            Self::TimedOut => "has timed out",
            Self::Cancelled => "was cancelled",
            Self::Lost => "is lost",
            Self::Skipped => "was skipped",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Status::{self, *};
    use crate::domain::base::StringEnum;

    #[test]
    fn only_an_open_run_changes_its_status_and_only_a_running_one_can_fail() {
        for (from, expected) in [
            (Queued, &[Running, Succeeded, Cancelled, Lost, Skipped][..]),
            (Running, &[Queued, Waiting, Succeeded, Failed, TimedOut, Cancelled, Lost, Skipped]),
            (Waiting, &[Queued, Cancelled, Lost]),
            (Succeeded, &[]),
            (Failed, &[]),
            (TimedOut, &[]),
            (Cancelled, &[]),
            (Lost, &[]),
            (Skipped, &[]),
        ] {
            let moves: Vec<_> = Status::ALL.iter().copied().filter(|&next| from.can_become(next)).collect();
            assert_eq!(moves, expected, "from {from}");
            assert_eq!(from.is_open(), !moves.is_empty(), "{from}");
        }
    }
}
