//! A stored job, and what a new definition keeps of the old one's state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    agent::addresses::Sites,
    intake::{Feed, Intake},
    plan::Turn,
    problem::Problem,
    run::Origin,
    session::SessionKey,
    spec::JobSpec,
    timing::{FindZone, Timing},
    words,
};
use crate::calendar::{Moment, Schedule, Span};

/// A job that left the file and is back within this time was only hidden by a partial save, and keeps its cursor
/// and its events.
pub const BRIEF_ABSENCE: Span = Span::minutes(10);

words! {
    /// Who owns a job's definition.
    pub enum Source {
        Config = "config",
        Cli = "cli",
        Agent = "agent",
        Heartbeat = "heartbeat",
    }
}

impl Source {
    /// The origin of its job's slots.
    pub fn origin(self) -> Origin {
        if self == Self::Heartbeat { Origin::Heartbeat } else { Origin::Schedule }
    }

    /// Whether only the store has its definition.
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Cli | Self::Agent)
    }

    pub fn check_editable(self, job: &str) -> Result<(), Problem> {
        let hint = match self {
            Self::Cli | Self::Agent => return Ok(()),
            Self::Config => format!("Change [jobs.{job}] there. To stop it for now: `tend jobs disable {job}`."),
            Self::Heartbeat => "Change the agent's `heartbeat` table there.".to_owned(),
        };
        Err(Problem::conflict(format!("job {job:?} belongs to the config file")).hint(hint))
    }
}

words! {
    pub enum Disabled {
        /// By `jobs disable`.
        Operator = "operator",
        /// Until `jobs enable --imported`, so that it does not run in two places.
        Imported = "imported",
        /// By `enabled = false`.
        Definition = "definition",
        /// A one-shot that succeeded.
        Done = "done",
        /// A one-shot that did not.
        Failed = "failed",
        /// A one-shot that was missed, or turned away by its gate.
        Skipped = "skipped",
        /// By too many failures in a row.
        Failures = "failures",
        /// A one-shot whose watched command was ended before its time.
        Interrupted = "interrupted",
        /// By a stream that kept ending.
        ShortLives = "short_lives",
        ScheduleError = "schedule_error",
        Unreadable = "unreadable",
    }
}

impl Disabled {
    pub fn ends_a_one_shot(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Skipped | Self::Interrupted)
    }

    /// The rest of a sentence that begins with the job.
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

/// A valid spec, with what the config's defaults make of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    pub source: Source,
    pub spec: JobSpec,
    pub timing: Timing,
    pub enabled: bool,
    /// Whether a one-shot stays after it is done.
    pub keep: bool,
    pub creator: Option<Creator>,
    /// Its `gateway`, or for a turn its agent's.
    pub pin: Option<String>,
    /// Absent for a timed job.
    pub intake: Option<Box<Intake>>,
}

words! {
    pub enum Verb {
        Added = "added",
        Edited = "edited",
        Enabled = "enabled",
        Disabled = "disabled",
        Removed = "removed",
    }
}

/// An entry in the log of changes to jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobChange {
    pub job: String,
    pub at: Moment,
    pub by: String,
    pub change: Verb,
    /// What it was defined with afterwards, or until it was removed.
    pub keys: serde_json::Value,
}

impl Definition {
    pub fn feed(&self) -> Option<&Feed> {
        self.intake.as_ref().map(|intake| &intake.feed)
    }

    pub fn is_by_a_guest(&self) -> bool {
        self.creator.as_ref().is_some_and(|creator| creator.is_guest)
    }

    pub fn calls_a_model(&self) -> bool {
        self.source == Source::Heartbeat || self.spec.is_turn() || self.spec.event.is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub definition: Definition,
    pub anchor: Moment,
    /// The cursor: the earliest slot that is not yet accounted for.
    pub next_at: Option<Moment>,
    /// The latest slot that is.
    pub last_due_at: Option<Moment>,
    pub disabled: Option<Disabled>,
    /// When it left the config. Its state is kept, in case the file was only half saved.
    pub removed_at: Option<Moment>,
    /// Rises with each change but the cursor's, and fences an admission that was worked out before it.
    pub revision: i64,
}

impl Job {
    pub fn define(definition: Definition, old: Option<&Job>, now: Moment, find_zone: FindZone) -> Result<Job, String> {
        // A one-shot that has had its run does not get another from a change of zone.
        let is_over = |old: &Job| old.is_spent() && old.definition.timing.trigger == definition.timing.trigger;
        let has_same_slots = |Job { definition: old, .. }: &Job| {
            Timing { stagger: definition.timing.stagger, ..old.timing.clone() } == definition.timing
        };
        // The intake changes with much of the config that is none of the job's.
        let is_as_before = |was: &Definition| {
            Definition { intake: definition.intake.clone(), pin: definition.pin.clone(), ..was.clone() } == definition
        };
        let same_slots = old.filter(|old| has_same_slots(old) || is_over(old));
        let disabled = match old.map(|old| (old.disabled, &old.definition)) {
            Some((Some(spent), _)) if spent.ends_a_one_shot() && same_slots.is_some() => Some(spent),
            Some((fault @ Some(Disabled::Failures | Disabled::ShortLives | Disabled::ScheduleError), was))
                if is_as_before(was) =>
            {
                fault
            }
            // It goes on waiting when its export is put in the config.
            Some((waiting @ Some(Disabled::Imported), was)) if was.enabled || !definition.enabled => waiting,
            Some((by_hand @ (None | Some(Disabled::Operator)), was)) if was.enabled == definition.enabled => by_hand,
            _ => (!definition.enabled).then_some(Disabled::Definition),
        };
        // A new stagger moves a slot, and makes no second one of it.
        let restaggered =
            |at: Option<Moment>, old: &Job| at.map(|at| at - old.definition.timing.stagger + definition.timing.stagger);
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
            Some(old) if old.disabled.is_none() && !old.was_away(now) => Ok(Job { next_at: kept_cursor, ..job }),
            _ => job.enable(now, find_zone),
        }
    }

    pub fn upcoming(&self, count: usize, find_zone: FindZone) -> Vec<Moment> {
        self.schedule(find_zone).iter().flat_map(|schedule| schedule.firings(self.next_at).take(count)).collect()
    }

    /// Slots that passed while the job was disabled were never due. A one-shot waits, and fires now. A watched
    /// command that is over is armed anew.
    pub fn enable(self, now: Moment, find_zone: FindZone) -> Result<Job, String> {
        let next_at = if self.definition.intake.is_some() {
            if self.is_over() {
                return Ok(Job { anchor: now, last_due_at: None, disabled: None, ..self });
            }
            None
        } else if self.definition.timing.is_once() {
            Some(self.anchor).filter(|_| !self.is_spent())
        } else {
            // After a small step back of the clock, `now` lies before slots that are accounted for.
            let after = self.last_due_at.map_or(now, |last| last.max(now));
            match self.definition.timing.start {
                Some(_) if self.anchor >= now && self.last_due_at.is_none() => Some(self.anchor),
                _ => self.schedule(find_zone)?.next_after(after),
            }
        };
        Ok(Job { next_at, disabled: None, ..self })
    }

    pub fn disable(self, why: Disabled) -> Job {
        // A person who disables a job that a fault has stopped needs no more reminders of it. An imported one would
        // otherwise be enabled with the rest. A watched command that is over must stay so, to be armed anew.
        let earlier = self.disabled.filter(|earlier| match earlier {
            Disabled::Failures | Disabled::ShortLives | Disabled::ScheduleError | Disabled::Imported => false,
            Disabled::Failed => self.definition.intake.is_some(),
            _ => true,
        });
        Job { next_at: None, disabled: earlier.or(Some(why)), ..self }
    }

    pub fn is_on(&self) -> bool {
        self.disabled.is_none() && self.removed_at.is_none()
    }

    /// A one-shot that has ended, well or not.
    pub fn is_over(&self) -> bool {
        self.disabled.is_some_and(Disabled::ends_a_one_shot)
    }

    /// Failures stop its runs, but what is sent to it meanwhile is still due.
    pub fn takes_events(&self) -> bool {
        matches!(self.disabled, None | Some(Disabled::Failures))
    }

    /// Whether it has been out of the config for longer than a save takes.
    pub fn was_away(&self, now: Moment) -> bool {
        self.removed_at.is_some_and(|removed| now - removed > BRIEF_ABSENCE)
    }

    pub fn is_overdue(&self, now: Moment) -> bool {
        self.definition.spec.at.is_some() && self.anchor < now
    }

    /// A one-shot whose slot has been admitted.
    pub fn is_spent(&self) -> bool {
        self.definition.timing.is_once() && self.last_due_at == Some(self.anchor)
    }

    pub fn schedule(&self, find_zone: FindZone) -> Result<Schedule, String> {
        self.definition.timing.schedule(self.anchor, find_zone)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Creator {
    pub agent: String,
    /// The conversation that `session = "current"` means.
    pub session: Option<SessionKey>,
    /// The turn was a guest, and so are those of its job.
    pub is_guest: bool,
    /// `session` is that of a group or a thread that only the owner reads, so the job has the owner's memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_a_private_chat: bool,
    /// Set if the prompt was written with outside text in the context. The job may fetch these places.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_down: Option<Box<Sites>>,
}

impl Creator {
    pub fn of(turn: &Turn) -> Self {
        let session = turn.conversation().cloned();
        Self {
            agent: turn.agent.clone(),
            is_guest: turn.is_guest,
            is_in_a_private_chat: turn.shared_chat.is_none() && session.as_ref().is_some_and(SessionKey::is_a_chat),
            session,
            handed_down: None,
        }
    }
}
