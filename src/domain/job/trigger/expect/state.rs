//! Tracks the wait for a job's next call, and decides when a missing call is an alarm.
//!
//! A call that is made while Tend is down is lost, and its caller does not repeat it. A wait that downtime has
//! interrupted therefore ends in no alarm, and a new wait begins at the end of that downtime.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DueCall, Expect, Expectation, Signal};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::job::timing::FindZone,
};

/// The alarm comes anyway once this many waits have passed with no call, and Tend was up for most of each. Otherwise a
/// gateway that restarts every day would never report a daily job.
pub const MAX_INTERRUPTED_WAITS: u32 = 3;
/// After downtime, the state is saved this many times during each wait. A crash is taken to have happened at the last
/// write, so without these writes a further short crash would look as long as the wait.
const SAVES_PER_INTERRUPTED_WAIT: i64 = 20;
const MIN_SAVE_INTERVAL: TimeDelta = TimeDelta::seconds(1);

/// A period in which calls may have been lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Downtime {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Downtime {
    /// Returns the shortest period that covers both.
    pub fn union(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), until: self.until.max(other.until) }
    }
}

/// What Tend knows about the calls of one job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(JsonSchema))]
pub struct CallState {
    /// When the last call came that reported a success or a failure.
    pub last_call_at: Option<Timestamp>,
    /// When the caller reported a start, if it has reported no end since.
    pub started_at: Option<Timestamp>,
    /// Whether there has been an alarm since the last call.
    pub is_silent: bool,
    grace: TimeDelta,
    /// There is no wait after an alarm, or while the job is disabled.
    wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(JsonSchema))]
struct Wait {
    /// Downtime before this time cannot have cost the awaited call.
    opens_at: Timestamp,
    due_at: Timestamp,
    /// How long Tend has been down since `opens_at`, and when that last ended.
    down_for: TimeDelta,
    down_until: Option<Timestamp>,
    /// The number of earlier waits since the last call that count towards `MAX_INTERRUPTED_WAITS`.
    interrupted_waits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alarm {
    NoCall { last_call_at: Option<Timestamp>, was_interrupted: bool },
    NoEnd { started_at: Timestamp },
}

/// The calls of a job with `expect`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallStatus {
    /// When the last call came that reported a success or a failure.
    pub last_call_at: Option<Timestamp>,
    /// When the caller reported a start, if it has reported no end since.
    pub started_at: Option<Timestamp>,
    /// When the next call is due. None is due while the job is silent or disabled.
    pub due_at: Option<Timestamp>,
    /// When Tend alerts if no call has come by then.
    pub alert_at: Option<Timestamp>,
    /// Whether Tend has alerted, and no call has come since.
    pub is_silent: bool,
    /// The end of Tend's own downtime, if that has put off the alert.
    pub down_until: Option<Timestamp>,
}

impl CallState {
    /// Begins to wait for the first call after `now`.
    pub fn begin(&mut self, expectation: &Expectation, now: Timestamp, find_zone: FindZone) {
        self.started_at = None;
        self.wait_for(expectation.next_after(now, find_zone), 0);
    }

    /// Stops waiting.
    pub fn stop(&mut self) {
        (self.started_at, self.wait) = (None, None);
    }

    pub fn record_call(&mut self, expectation: &Expectation, signal: Signal, now: Timestamp, find_zone: FindZone) {
        match signal {
            Signal::Log => {}
            Signal::Start => self.started_at = Some(now),
            Signal::Success | Signal::Failure { .. } => {
                (self.last_call_at, self.started_at, self.is_silent) = (Some(now), None, false);
                self.wait_for(expectation.next_after_call(now, find_zone), 0);
            }
        }
    }

    pub fn record_downtime(&mut self, Downtime { from, until }: Downtime) {
        // The call that ended the work may have been lost.
        self.started_at.take_if(|started_at| *started_at < until);
        if let Some(wait) = self.wait.as_mut().filter(|wait| until > wait.down_until.unwrap_or(wait.opens_at)) {
            wait.down_for = wait.down_for + (until - from.clamp(wait.down_until.unwrap_or(wait.opens_at), until));
            wait.down_until = Some(until);
        }
    }

    /// Adjusts the times after the clock has stepped back by `step`. The time of a cron expression stays where it is.
    pub fn shift_back(&mut self, expectation: &Expectation, step: TimeDelta) {
        self.started_at = self.started_at.map(|at| at - step);
        if let (Some(wait), Expect::Every(_)) = (&mut self.wait, &expectation.expect) {
            (wait.opens_at, wait.due_at) = (wait.opens_at - step, wait.due_at - step);
            wait.down_until = wait.down_until.map(|at| at - step);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Handles the deadlines up to `now`, and returns the alarm if there is one. No wait follows an alarm, so there is
    /// one alarm for each silence.
    pub fn check(&mut self, expectation: &Expectation, now: Timestamp, find_zone: FindZone) -> Option<Alarm> {
        if self.wait_deadline().is_some_and(|deadline| deadline <= now) {
            self.excuse_interrupted_wait(expectation, find_zone);
        }
        self.deadline().filter(|&deadline| deadline <= now)?;
        let was_interrupted = self.wait.is_some_and(|wait| wait.down_until.is_some());
        let alarm = match self.started_at {
            Some(started_at) => Alarm::NoEnd { started_at },
            None => Alarm::NoCall { last_call_at: self.last_call_at, was_interrupted },
        };
        self.stop();
        self.is_silent = true;
        Some(alarm)
    }

    /// Returns when `check` has to be called next.
    pub fn next_check_at(&self, now: Timestamp) -> Option<Timestamp> {
        let save_at = self.wait.filter(|wait| wait.down_until.is_some() || wait.interrupted_waits > 0).map(|wait| {
            now.max(wait.opens_at) + (self.length_of(wait) / SAVES_PER_INTERRUPTED_WAIT).max(MIN_SAVE_INTERVAL)
        });
        self.deadline().into_iter().chain(save_at).min()
    }

    /// Returns the state as people see it. If the current wait will be excused, this gives the times of the next one.
    pub fn status(&self, expectation: &Expectation, find_zone: FindZone) -> CallStatus {
        let mut coming = self.clone();
        coming.excuse_interrupted_wait(expectation, find_zone);
        CallStatus {
            last_call_at: self.last_call_at,
            started_at: self.started_at,
            due_at: coming.wait.map(|wait| wait.due_at),
            alert_at: coming.deadline(),
            is_silent: self.is_silent,
            down_until: self.wait.and_then(|wait| wait.down_until).filter(|_| coming != *self),
        }
    }

    /// Replaces a wait that downtime has interrupted with one that begins at the end of that downtime, unless that has
    /// happened too often.
    fn excuse_interrupted_wait(&mut self, expectation: &Expectation, find_zone: FindZone) {
        let Some(wait @ Wait { down_until: Some(down_until), .. }) = self.wait else { return };
        let was_mostly_up = wait.down_for * 2 <= self.length_of(wait);
        let interrupted_waits = wait.interrupted_waits + u32::from(was_mostly_up);
        if interrupted_waits < MAX_INTERRUPTED_WAITS {
            self.wait_for(expectation.next_after(down_until, find_zone), interrupted_waits);
        }
    }

    fn wait_for(&mut self, call: Option<DueCall>, interrupted_waits: u32) {
        self.grace = call.map_or(self.grace, |call| call.grace);
        self.wait = call.map(|DueCall { opens_at, due_at, .. }| Wait {
            opens_at,
            due_at,
            down_for: TimeDelta::ZERO,
            down_until: None,
            interrupted_waits,
        });
    }

    /// Returns the earlier of the deadlines for the next call and for the end of the work that has started.
    fn deadline(&self) -> Option<Timestamp> {
        self.wait_deadline().into_iter().chain(self.started_at.map(|at| at + self.grace)).min()
    }

    fn wait_deadline(&self) -> Option<Timestamp> {
        self.wait.map(|wait| wait.due_at + self.grace)
    }

    fn length_of(&self, wait: Wait) -> TimeDelta {
        wait.due_at + self.grace - wait.opens_at
    }
}
