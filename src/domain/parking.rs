//! What a run that is parked waits for.

use super::{approval::Question, words};
use crate::calendar::{Moment, Span};

#[derive(Clone, Debug)]
pub enum Wait {
    Retry(Span),
    /// For a model that is down. Unlike a retry, it may be long, and leaves the session free meanwhile.
    Outage(Span),
    Approval(Question),
    Children,
    /// The next day, or a higher budget.
    Budget {
        until: Moment,
    },
}

words! {
    pub enum WaitsFor {
        Retry = "retry",
        Outage = "outage",
        Approval = "approval",
        Children = "children",
        Budget = "budget",
    }
}

impl Wait {
    pub fn kind(&self) -> WaitsFor {
        match self {
            Self::Retry(_) => WaitsFor::Retry,
            Self::Outage(_) => WaitsFor::Outage,
            Self::Approval(_) => WaitsFor::Approval,
            Self::Children => WaitsFor::Children,
            Self::Budget { .. } => WaitsFor::Budget,
        }
    }

    /// When the run looks again, if nothing releases it sooner.
    pub fn until(&self, now: Moment) -> Moment {
        match self {
            Self::Retry(wait) | Self::Outage(wait) => now + *wait,
            Self::Approval(_) => now + super::approval::LONGEST_WAIT,
            Self::Children => now + Span::hours(1),
            Self::Budget { until } => *until,
        }
    }
}
