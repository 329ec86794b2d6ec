//! What a parked run can wait for, and what parking does to it.

#[cfg(test)]
mod tests;

use super::{Origin, Status, attempt::AttemptEnd, open_run::OpenRun, plan::Turn};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{agent::approval::ApprovalRequest, base::string_enum},
};

#[derive(Clone, Debug)]
pub enum ParkReason {
    Retry(TimeDelta),
    /// The run waits for a model that is down. Unlike a retry, this wait may be long, so the session is free meanwhile.
    Outage(TimeDelta),
    /// The run waits this long for a person to approve a call, or to answer a question.
    Approval(Box<ApprovalRequest>, TimeDelta),
    /// The run waits for the tasks that it started.
    Children,
    /// The run waits for the next day, or for a higher budget.
    Budget {
        until: Timestamp,
    },
    /// The gateway is about to restart or stop, and the run goes on as soon as a gateway claims it again.
    Restart,
}

string_enum! {
    /// The kind of wait, as it is stored and shown.
    pub enum WaitsFor {
        Retry = "retry",
        Outage = "outage",
        Approval = "approval",
        Children = "children",
        Budget = "budget",
        Restart = "restart",
    }
}

/// What is done once a run has been parked. Most steps check for something that happened while it was still running.
#[derive(Debug)]
pub enum ParkStep<'a> {
    /// The approval is requested. The run is queued again if the request has already been answered.
    RequestApproval(&'a ApprovalRequest),
    /// The run is queued again if all of its tasks have already ended.
    CheckTasks,
    /// The backlog of this job is checked again, because it decides what becomes of an event's run.
    RecheckBacklog(&'a str),
    /// The run is withdrawn if this job has been stopped. See `is_withdrawn`.
    CheckJob(&'a str),
    Wait,
}

/// The state of a parked run's job.
#[derive(Clone, Copy, Debug)]
pub enum JobState {
    Enabled,
    Disabled,
    Removed,
}

impl ParkReason {
    /// Returns the status of the parked run. A waiting run can block its session's chat, so a wait that may last hours
    /// is spent in the queue. A job's wait for a person is the exception, for which it gives up its session instead.
    pub fn status(&self) -> Status {
        match self {
            Self::Budget { .. } | Self::Outage(_) | Self::Restart => Status::Queued,
            Self::Retry(_) | Self::Approval(..) | Self::Children => Status::Waiting,
        }
    }

    pub fn next_step<'a>(&'a self, run: &'a OpenRun) -> ParkStep<'a> {
        // A wake, a dry run and a run that continues a lost one are listed under a job, but stopping the job does not
        // stop them.
        let job = run.job.as_deref().filter(|_| !matches!(run.origin, Origin::Wake | Origin::Resolve) && !run.is_dry());
        match (self, job) {
            (Self::Approval(request, _), _) => ParkStep::RequestApproval(request),
            (Self::Children, _) => ParkStep::CheckTasks,
            (Self::Restart, _) => ParkStep::Wait,
            (_, Some(job)) if run.origin.is_event() => ParkStep::RecheckBacklog(job),
            (_, Some(job)) if !run.has_side_effects() => ParkStep::CheckJob(job),
            _ => ParkStep::Wait,
        }
    }

    pub fn attempt_end(&self) -> AttemptEnd {
        if matches!(self, Self::Restart) { AttemptEnd::Suspended } else { AttemptEnd::Parked }
    }

    pub fn kind(&self) -> WaitsFor {
        match self {
            Self::Retry(_) => WaitsFor::Retry,
            Self::Outage(_) => WaitsFor::Outage,
            Self::Approval(..) => WaitsFor::Approval,
            Self::Children => WaitsFor::Children,
            Self::Budget { .. } => WaitsFor::Budget,
            Self::Restart => WaitsFor::Restart,
        }
    }

    /// Returns the time at which the run is checked again, unless something releases it sooner.
    pub fn until(&self, now: Timestamp) -> Timestamp {
        match self {
            Self::Retry(wait) | Self::Outage(wait) | Self::Approval(_, wait) => now + *wait,
            Self::Children => now + TimeDelta::hours(1),
            Self::Budget { until } => *until,
            Self::Restart => now,
        }
    }
}

/// Returns whether the state of its job ends a run that has just been parked. Disabling a job stops only the runs for
/// its scheduled slots, and for a boot.
pub fn is_withdrawn(origin: Origin, job: JobState) -> bool {
    match job {
        JobState::Enabled => false,
        JobState::Disabled => origin.is_timed() || origin == Origin::Boot,
        JobState::Removed => true,
    }
}

/// Returns whether a parked turn switches to the model of `current`, which is its job's turn under a new config.
pub fn takes_current_model(parked: &Turn, current: &Turn) -> bool {
    parked.agent == current.agent && parked.model.is_some() && current.model.is_some()
}
