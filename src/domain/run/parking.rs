//! The things that a parked run can wait for.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::approval::{self, ApprovalRequest},
        base::string_enum,
    },
};

#[derive(Clone, Debug)]
pub enum ParkReason {
    Retry(TimeDelta),
    /// The run waits for a model that is down. Unlike a retry, this wait may be long, so the session is free meanwhile.
    Outage(TimeDelta),
    Approval(ApprovalRequest),
    /// The run waits for the tasks that it started.
    Children,
    /// The run waits for the next day, or for a higher budget.
    Budget {
        until: Timestamp,
    },
}

string_enum! {
    /// The kind of wait, as it is stored and shown.
    pub enum WaitsFor {
        Retry = "retry",
        Outage = "outage",
        Approval = "approval",
        Children = "children",
        Budget = "budget",
    }
}

impl ParkReason {
    pub fn kind(&self) -> WaitsFor {
        match self {
            Self::Retry(_) => WaitsFor::Retry,
            Self::Outage(_) => WaitsFor::Outage,
            Self::Approval(_) => WaitsFor::Approval,
            Self::Children => WaitsFor::Children,
            Self::Budget { .. } => WaitsFor::Budget,
        }
    }

    /// Returns the time at which the run is checked again, unless something releases it sooner.
    pub fn until(&self, now: Timestamp) -> Timestamp {
        match self {
            Self::Retry(wait) | Self::Outage(wait) => now + *wait,
            Self::Approval(_) => now + approval::APPROVAL_TIMEOUT,
            Self::Children => now + TimeDelta::hours(1),
            Self::Budget { until } => *until,
        }
    }
}
