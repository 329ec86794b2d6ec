//! The rules for a job with `expect`, which watches work that runs elsewhere and alerts when its calls stop.
//!
//! This file says when a call is expected.

pub mod report;
pub mod state;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{Cron, TimeDelta, Timestamp, Zone, serde_as_text},
    domain::job::{spec::JobSpec, timing::FindZone},
};

/// The default `grace` is half the time between two calls, so that one missing call is noticed, but at most this long.
const MAX_DEFAULT_GRACE: TimeDelta = TimeDelta::hours(1);
/// A call counts for a cron time that is at most this far ahead, because the caller's clock may be fast.
const MAX_EARLINESS: TimeDelta = TimeDelta::minutes(1);

/// The value of `expect`.
#[derive(Clone, Debug, PartialEq)]
pub enum Expect {
    /// Each call is due this long after the one before it.
    Every(TimeDelta),
    Cron(String),
}

impl FromStr for Expect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(['*', '@']) || text.split_whitespace().count() >= 5 {
            text.parse::<Cron>().map(|_| Self::Cron(text.to_owned()))
        } else {
            text.parse().map(Self::Every).map_err(|cause| format!("{cause}, or give a cron expression"))
        }
    }
}

impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Every(interval) => interval.fmt(f),
            Self::Cron(expression) => f.write_str(expression),
        }
    }
}

serde_as_text!(Expect, "a duration such as \"1d\", or a cron expression such as \"0 2 * * *\"");

/// Everything that determines when a job's calls are due. As long as it is unchanged, the job keeps its deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Expectation {
    pub expect: Expect,
    grace: Option<TimeDelta>,
    /// The time zone of a cron expression.
    zone: Option<String>,
}

/// When the next call is due, and how late it may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DueCall {
    /// The earliest time at which the caller may make this call.
    pub opens_at: Timestamp,
    pub due_at: Timestamp,
    pub grace: TimeDelta,
    /// A call that comes this long before `due_at` is taken to be this call, and not an extra one.
    pub earliness: TimeDelta,
}

impl Expectation {
    pub fn of(spec: &JobSpec, default_zone: &Zone) -> Option<Self> {
        let expect = spec.expect.clone()?;
        let zone = spec.timezone.as_deref().unwrap_or(default_zone.name());
        Some(Self { zone: matches!(expect, Expect::Cron(_)).then(|| zone.to_owned()), grace: spec.grace, expect })
    }

    /// Returns the first call that is due after `after`, or `None` if a cron expression has no further time.
    pub fn next_after(&self, after: Timestamp, find_zone: FindZone) -> Option<DueCall> {
        let grace = |spacing: TimeDelta| self.grace.unwrap_or((spacing / 2).min(MAX_DEFAULT_GRACE));
        match &self.expect {
            &Expect::Every(interval) => Some(DueCall {
                opens_at: after,
                due_at: after + interval,
                grace: grace(interval),
                earliness: TimeDelta::ZERO,
            }),
            Expect::Cron(expression) => {
                // A zone whose file has gone must not end the watch, so UTC stands in for it.
                let zone = self.zone.as_deref().and_then(|name| find_zone(name).ok()).unwrap_or_else(Zone::utc);
                let cron = expression.parse::<Cron>().ok()?;
                let due_at = cron.next_after(after, &zone)?;
                let spacing = cron.next_after(due_at, &zone).map_or(MAX_DEFAULT_GRACE * 2, |next| next - due_at);
                let grace = grace(spacing);
                Some(DueCall { opens_at: due_at, due_at, grace, earliness: MAX_EARLINESS.min(grace).min(spacing / 4) })
            }
        }
    }

    /// Returns the call that is due after one that came at `at`.
    pub fn next_after_call(&self, at: Timestamp, find_zone: FindZone) -> Option<DueCall> {
        match self.next_after(at, find_zone)? {
            next if next.due_at - at <= next.earliness => self.next_after(next.due_at, find_zone),
            next => Some(next),
        }
    }

    /// Completes the sentence "a call is expected …".
    pub fn describe(&self) -> String {
        match &self.expect {
            Expect::Every(interval) => format!("every {interval}"),
            Expect::Cron(expression) => format!("at `{expression}` in {}", self.zone.as_deref().unwrap_or("UTC")),
        }
    }
}

/// What a call says about the work that it comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Success,
    Failure {
        exit_status: Option<u8>,
    },
    Start,
    /// The call only carries text for the history.
    Log,
}

impl FromStr for Signal {
    type Err = &'static str;

    /// Parses what follows the secret in a hook's address. The words are those of Healthchecks.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse::<u8>()) {
            ("start", _) => Ok(Self::Start),
            ("log", _) => Ok(Self::Log),
            ("fail", _) => Ok(Self::Failure { exit_status: None }),
            (_, Ok(0)) => Ok(Self::Success),
            (_, Ok(status)) => Ok(Self::Failure { exit_status: Some(status) }),
            _ => Err("after the secret comes /start, /fail, /log, an exit status from 0 to 255, or nothing"),
        }
    }
}
