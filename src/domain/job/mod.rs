//! The rules for jobs: how a job is written, validated and planned, when it runs, and what follows when it fails.
//!
//! This file has the stored job, and decides which of its state survives when its definition changes.

pub mod agent_jobs;
pub mod alerts;
pub mod boot;
pub mod by_hand;
pub mod catalog;
pub mod control;
mod creator;
pub mod delegator;
#[cfg(test)]
pub mod fixtures;
pub mod health;
pub mod heartbeat;
pub mod import;
pub mod links;
pub mod occurrence;
pub mod overlap;
pub mod planning;
pub mod shared_chat;
pub mod slot;
pub mod spec;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod timing;
pub mod trigger;
pub mod undelivered;
pub mod validate;

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::creator::JobCreator;
use self::{
    spec::JobSpec,
    timing::{FindZone, Timing, Trigger},
    trigger::{
        after::AfterOn,
        expect::Expectation,
        source::{EventBinding, EventSource},
    },
};
use super::{base::problem::Problem, run::Origin};
use crate::{
    calendar::{Schedule, TimeDelta, Timestamp},
    domain::base::string_enum,
};

/// A job that leaves the config file and returns within this time keeps its cursor and its events. Such a short absence
/// is assumed to come from a partly saved file.
pub const REMOVAL_GRACE_PERIOD: TimeDelta = TimeDelta::minutes(10);

string_enum! {
    /// Where a job was defined, and therefore who owns its definition.
    pub enum JobSource {
        Config = "config",
        Cli = "cli",
        Agent = "agent",
        Heartbeat = "heartbeat",
    }
}

impl JobSource {
    /// Returns the origin that the job's scheduled runs get.
    pub fn origin(self) -> Origin {
        if self == Self::Heartbeat { Origin::Heartbeat } else { Origin::Schedule }
    }

    /// Returns whether the definition exists only in the store, and not in the config file.
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Cli | Self::Agent)
    }

    /// Fails if the job is defined in the config file, with a hint about what to change there. The error names `file`,
    /// if the caller knows it.
    pub fn check_editable(self, job: &str, file: Option<&Path>) -> Result<(), Problem> {
        let hint = match self {
            Self::Cli | Self::Agent => return Ok(()),
            Self::Config => format!("Change [jobs.{job}] there. To stop it for now: `tend jobs disable {job}`."),
            Self::Heartbeat => "Change the agent's `heartbeat` table there.".to_owned(),
        };
        let file = file.map(|file| format!(" {}", file.display())).unwrap_or_default();
        Err(Problem::conflict(format!("job {job:?} belongs to the config file{file}")).hint(hint))
    }
}

string_enum! {
    /// The reason why a job is disabled.
    pub enum DisabledReason {
        /// A person ran `jobs disable`.
        Operator = "operator",
        /// The job was imported. It stays disabled until `jobs enable --imported`, so that it does not run in two
        /// places.
        Imported = "imported",
        /// The definition has `enabled = false`.
        Definition = "definition",
        /// The job is a one-shot whose run succeeded.
        Done = "done",
        /// The job is a one-shot whose run did not succeed.
        Failed = "failed",
        /// The job is a one-shot whose slot was missed, or was skipped by its gate.
        Skipped = "skipped",
        /// The job failed too many times in a row.
        Failures = "failures",
        /// The job is a one-shot whose watched command was stopped before it finished.
        Interrupted = "interrupted",
        /// The job's stream command kept exiting soon after it started.
        ShortLives = "short_lives",
        ScheduleError = "schedule_error",
        Unreadable = "unreadable",
    }
}

impl DisabledReason {
    fn ends_one_shot(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Skipped | Self::Interrupted)
    }

    /// Returns the reason as the rest of a sentence whose subject is the job.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Operator => "was disabled by command",
            Self::Imported => "was imported, and waits until it is off at its source",
            Self::Definition => "is disabled by `enabled = false`",
            Self::Done => "is a one-shot, and is done",
            Self::Failed => "is a one-shot whose run did not succeed, and does not fire again",
            Self::Skipped => "is a one-shot whose slot was skipped",
            Self::Failures => "was disabled after too many failures in a row",
            Self::Interrupted => "watched a command that was interrupted, and may have done part of its work",
            Self::ShortLives => "was disabled, as its stream kept ending",
            Self::ScheduleError => "was disabled, as its schedule could not be worked out",
            Self::Unreadable => "was set aside, as it could not be read",
        }
    }
}

/// A validated job spec, together with the values that are derived from it and from the config's defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct JobDefinition {
    pub name: String,
    pub source: JobSource,
    pub spec: JobSpec,
    pub timing: Timing,
    pub enabled: bool,
    /// Whether a one-shot is kept after it has succeeded.
    pub keep: bool,
    pub creator: Option<JobCreator>,
    /// The gateway that the job is pinned to: its own `gateway` key or, for an agent turn, its agent's.
    pub pinned_gateway: Option<String>,
    /// How the job receives its events. A timed job has `None`.
    pub event_binding: Option<Box<EventBinding>>,
}

string_enum! {
    /// The kind of change that was made to a job.
    pub enum JobChangeKind {
        Added = "added",
        Edited = "edited",
        Enabled = "enabled",
        Disabled = "disabled",
        Removed = "removed",
    }
}

string_enum! {
    /// The jobs to which a list can be narrowed.
    pub enum JobGroup {
        Enabled = "enabled",
        Disabled = "disabled",
        /// The jobs with `expect`, whose work runs elsewhere.
        Expecting = "expecting",
    }
}

/// An entry in the log of changes to jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobChange {
    pub job: String,
    pub at: Timestamp,
    pub by: String,
    pub change: JobChangeKind,
    /// The job's keys after the change. For a removal, these are the keys that it had before.
    pub keys: serde_json::Value,
}

impl JobDefinition {
    pub fn event_source(&self) -> Option<&EventSource> {
        self.event_binding.as_ref().map(|binding| &binding.source)
    }

    pub fn runs_at_boot(&self) -> bool {
        self.timing.trigger == Trigger::Boot
    }

    /// Returns how the jobs that this one follows must end, if it follows any.
    pub fn after_on(&self) -> Option<AfterOn> {
        if let Some(EventSource::After { on, .. }) = self.event_source() { Some(*on) } else { None }
    }

    pub fn expectation(&self) -> Option<&Expectation> {
        self.event_binding.as_ref()?.expectation.as_ref()
    }

    pub fn is_created_by_guest(&self) -> bool {
        self.creator.as_ref().is_some_and(|creator| creator.is_guest)
    }

    pub fn calls_model(&self) -> bool {
        self.source == JobSource::Heartbeat || self.spec.is_turn() || self.spec.event.is_some()
    }
}

/// A job's definition together with its scheduling state.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub definition: JobDefinition,
    /// The time of a one-shot, or the point from which the slots of an `every` job are counted.
    pub anchor: Timestamp,
    /// The cursor: the earliest slot that has not yet been admitted or skipped.
    pub next_at: Option<Timestamp>,
    /// The latest slot that has been admitted or skipped.
    pub last_due_at: Option<Timestamp>,
    pub disabled: Option<DisabledReason>,
    /// When the job disappeared from the config. Its state is kept, in case the file was only partly saved.
    pub removed_at: Option<Timestamp>,
    /// A counter that increases with every change except a move of the cursor. The store rejects an admission that was
    /// computed from an older revision.
    pub revision: i64,
}

impl Job {
    /// Builds the job for a new or changed definition. The cursor of `old` is kept if the slots are unchanged, and its
    /// disabled state is kept if the reason still applies.
    pub fn define(
        definition: JobDefinition,
        old: Option<&Job>,
        now: Timestamp,
        find_zone: FindZone,
    ) -> Result<Job, String> {
        // A one-shot that has already run does not run again just because its time zone changed.
        let is_over = |old: &Job| old.has_fired() && old.definition.timing.trigger == definition.timing.trigger;
        let has_same_slots = |Job { definition: old, .. }: &Job| {
            Timing { stagger: definition.timing.stagger, ..old.timing.clone() } == definition.timing
        };
        // The event binding and the pin also depend on config outside the job, so the comparison ignores them. Nor does
        // a new description mend a fault.
        let is_as_before = |was: &JobDefinition| {
            JobDefinition {
                spec: JobSpec { description: definition.spec.description.clone(), ..was.spec.clone() },
                event_binding: definition.event_binding.clone(),
                pinned_gateway: definition.pinned_gateway.clone(),
                ..was.clone()
            } == definition
        };
        let same_slots = old.filter(|old| has_same_slots(old) || is_over(old));
        let disabled = match old.map(|old| (old.disabled, &old.definition)) {
            Some((Some(spent), _)) if spent.ends_one_shot() && same_slots.is_some() => Some(spent),
            Some((
                fault @ Some(DisabledReason::Failures | DisabledReason::ShortLives | DisabledReason::ScheduleError),
                was,
            )) if is_as_before(was) => fault,
            // An imported job stays disabled when its exported definition is added to the config.
            Some((waiting @ Some(DisabledReason::Imported), was)) if was.enabled || !definition.enabled => waiting,
            Some((by_hand @ (None | Some(DisabledReason::Operator)), was)) if was.enabled == definition.enabled => {
                by_hand
            }
            _ => (!definition.enabled).then_some(DisabledReason::Definition),
        };
        // A change of stagger shifts the stored slot times, so that the same slot does not fire twice.
        let restaggered = |at: Option<Timestamp>, old: &Job| {
            at.map(|at| at - old.definition.timing.stagger + definition.timing.stagger)
        };
        let kept_cursor = same_slots.and_then(|old| restaggered(old.next_at, old));
        let job = Job {
            anchor: same_slots.map_or_else(|| definition.timing.anchor(now, find_zone), |old| Ok(old.anchor))?,
            next_at: None,
            last_due_at: same_slots.and_then(|old| restaggered(old.last_due_at, old)),
            disabled,
            removed_at: None,
            revision: old.map_or(0, |old| old.revision),
            definition,
        };
        match same_slots {
            _ if disabled.is_some() => Ok(job),
            Some(old) if old.disabled.is_none() && !old.is_past_removal_grace(now) => {
                Ok(Job { next_at: kept_cursor, ..job })
            }
            _ => job.enable(now, find_zone),
        }
    }

    /// Returns up to `count` of the job's next firing times.
    pub fn upcoming(&self, count: usize, find_zone: FindZone) -> Vec<Timestamp> {
        self.schedule(find_zone).iter().flat_map(|schedule| schedule.firings(self.next_at).take(count)).collect()
    }

    /// Enables the job and sets its cursor. Slots that passed while the job was disabled do not count as missed, but an
    /// overdue one-shot fires immediately. An `on_exit` job that has finished is reset, so its command starts again.
    pub fn enable(self, now: Timestamp, find_zone: FindZone) -> Result<Job, String> {
        let next_at = if self.definition.event_binding.is_some() {
            if self.is_finished() {
                return Ok(Job { anchor: now, last_due_at: None, disabled: None, ..self });
            }
            None
        } else if matches!(self.definition.timing.trigger, Trigger::Boot | Trigger::Manual) {
            None
        } else if self.definition.timing.is_once() {
            Some(self.anchor).filter(|_| !self.has_fired())
        } else {
            // After the clock steps back a little, `now` can be earlier than slots that were already handled.
            let after = self.last_due_at.map_or(now, |last| last.max(now));
            match self.definition.timing.start {
                Some(_) if self.anchor >= now && self.last_due_at.is_none() => Some(self.anchor),
                _ => self.schedule(find_zone)?.next_after(after),
            }
        };
        Ok(Job { next_at, disabled: None, ..self })
    }

    /// Disables the job. If it is already disabled, the earlier reason is usually kept.
    pub fn disable(self, why: DisabledReason) -> Job {
        // The new reason replaces a fault, because a person who disables the job needs no more reminders of it. It also
        // replaces `Imported`, or `jobs enable --imported` would enable this job with the others. A finished `on_exit`
        // job keeps its reason, because `enable` needs that to start the command again.
        let earlier = self.disabled.filter(|earlier| match earlier {
            DisabledReason::Failures
            | DisabledReason::ShortLives
            | DisabledReason::ScheduleError
            | DisabledReason::Imported => false,
            DisabledReason::Failed => self.definition.event_binding.is_some(),
            _ => true,
        });
        Job { next_at: None, disabled: earlier.or(Some(why)), ..self }
    }

    /// Returns whether the job is neither disabled nor removed.
    pub fn is_active(&self) -> bool {
        self.disabled.is_none() && self.removed_at.is_none()
    }

    /// Returns whether the job is a one-shot that has ended, successfully or not.
    pub fn is_finished(&self) -> bool {
        self.disabled.is_some_and(DisabledReason::ends_one_shot)
    }

    /// Returns whether new events are queued for the job. A job that was disabled by failures still queues them, and
    /// runs them once it is enabled again.
    pub fn accepts_events(&self) -> bool {
        matches!(self.disabled, None | Some(DisabledReason::Failures))
    }

    /// Returns when the job's calls are due, if it has `expect` and takes calls now.
    pub fn awaited_calls(&self) -> Option<&Expectation> {
        self.definition.expectation().filter(|_| self.accepts_events() && self.removed_at.is_none())
    }

    /// Returns whether the job has been missing from the config for longer than saving the file could take.
    pub fn is_past_removal_grace(&self, now: Timestamp) -> bool {
        self.removed_at.is_some_and(|removed| now - removed > REMOVAL_GRACE_PERIOD)
    }

    /// Returns whether this is an `at` job whose time has passed.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.definition.spec.one_shot_time().is_some() && self.anchor < now
    }

    /// Returns whether this is a one-shot whose slot has been admitted.
    pub fn has_fired(&self) -> bool {
        self.definition.timing.is_once() && self.last_due_at == Some(self.anchor)
    }

    pub fn schedule(&self, find_zone: FindZone) -> Result<Schedule, String> {
        self.definition.timing.schedule(self.anchor, find_zone)
    }
}
