//! The part of a job's definition that determines the times of its slots.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::spec::{CommandLine, JobSpec};
use crate::calendar::{ActiveHours, At, Cron, JobAt, Pattern, Schedule, TimeDelta, Timestamp, Zone};

/// The default stagger window for jobs that fire on the hour, so that they do not all start at once.
const HOURLY_STAGGER: TimeDelta = TimeDelta::minutes(5);

/// Looks up a time zone by name. It is passed in because the domain cannot read files.
pub type FindZone = fn(&str) -> Result<Zone, String>;

/// Everything that determines a job's slots, and nothing else. As long as it is unchanged, the job keeps its phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timing {
    pub trigger: Trigger,
    /// The time zone, or `None` if the zone does not affect the slots.
    pub zone: Option<String>,
    pub hours: Option<ActiveHours>,
    /// How long after each time of its expression a cron job fires.
    pub stagger: TimeDelta,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<At>,
}

impl Timing {
    pub fn of(job: &str, spec: &JobSpec, default_zone: &Zone) -> Self {
        let (trigger, needs_zone) = match spec {
            JobSpec { at: Some(JobAt::Time(at)), .. } => (Trigger::At(*at), at.needs_zone()),
            JobSpec { at: Some(JobAt::Boot), .. } => (Trigger::Boot, false),
            JobSpec { every: Some(interval), .. } => {
                (Trigger::Every(*interval), spec.active_hours.is_some() || spec.start.is_some_and(At::needs_zone))
            }
            JobSpec { cron: Some(expression), .. } => (Trigger::Cron(expression.clone()), true),
            JobSpec { on_exit: Some(command), .. } => (Trigger::OnExit(command.clone()), false),
            JobSpec { gmail: Some(gmail), .. } => (Trigger::Gmail(gmail.account.to_lowercase()), false),
            JobSpec { manual: Some(true), .. } => (Trigger::Manual, false),
            _ => (Trigger::Events, false),
        };
        let zone = needs_zone.then(|| spec.timezone.as_deref().unwrap_or(default_zone.name()).to_owned());
        Self { trigger, zone, hours: spec.active_hours, stagger: stagger(job, spec), start: spec.start }
    }

    pub fn is_once(&self) -> bool {
        matches!(self.trigger, Trigger::At(_) | Trigger::OnExit(_))
    }

    /// Returns the time of a one-shot, or the point from which intervals are counted, for a job that is defined at
    /// `now`.
    pub fn anchor(&self, now: Timestamp, find_zone: FindZone) -> Result<Timestamp, String> {
        let zone = self.zone(find_zone)?;
        Ok(match (&self.trigger, &self.start, self.hours) {
            (Trigger::At(at), ..) | (_, Some(at), _) => at.resolve(now, &zone),
            (.., Some(hours)) if !hours.contains(now, &zone) => hours.next_opening(now, &zone),
            _ => now,
        })
    }

    pub fn schedule(&self, anchor: Timestamp, find_zone: FindZone) -> Result<Schedule, String> {
        let pattern = match &self.trigger {
            Trigger::At(_) => Pattern::Once(anchor),
            Trigger::Every(interval) => Pattern::Interval { anchor, interval: *interval },
            Trigger::Cron(expression) => Pattern::Cron(expression.parse::<Cron>()?.staggered(self.stagger)),
            Trigger::Boot => return Err("it runs at boot, and has no slots".to_owned()),
            Trigger::Manual => return Err("it runs only by hand, and has no slots".to_owned()),
            _ => return Err("it waits for events, and has no slots".to_owned()),
        };
        Ok(Schedule { pattern, zone: self.zone(find_zone)?, hours: self.hours })
    }

    pub fn warnings(&self, now: Timestamp, find_zone: FindZone) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Trigger::Cron(expression) = &self.trigger {
            warnings.extend(Cron::warning(expression));
        }
        if let Some(hours) = self.hours
            && let Ok(schedule) = self.anchor(now, find_zone).and_then(|anchor| self.schedule(anchor, find_zone))
            && schedule.firings(schedule.next_after(now)).next().is_none()
        {
            warnings.push(format!("no slot falls within active_hours {hours}, so it never runs; widen the window"));
        }
        warnings
    }

    fn zone(&self, find_zone: FindZone) -> Result<Zone, String> {
        self.zone.as_deref().map_or_else(|| Ok(Zone::utc()), find_zone)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    At(At),
    Every(TimeDelta),
    Cron(String),
    /// The job runs once for each boot of the host.
    Boot,
    /// The job runs only when a person asks.
    Manual,
    OnExit(CommandLine),
    /// The job runs for new mail in this account.
    Gmail(String),
    /// The job runs for any other kind of event. These kinds have no position to preserve across edits.
    Events,
}

/// Returns the delay of a cron job's slots: its `offset`, or a whole number of seconds within its stagger window. That
/// number is derived from the job's name, so it is the same on every boot and in every version.
fn stagger(job: &str, spec: &JobSpec) -> TimeDelta {
    let Some(expression) = spec.cron.as_ref().filter(|_| spec.exact != Some(true)) else { return TimeDelta::ZERO };
    let window = spec.stagger.or_else(|| Cron::is_on_hour(expression).then_some(HOURLY_STAGGER));
    let number = || Sha256::digest(job)[..7].iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
    let within = |window: TimeDelta| TimeDelta::seconds(number().checked_rem(window.millis() / 1000).unwrap_or(0));
    spec.offset.or(window.map(within)).unwrap_or(TimeDelta::ZERO)
}
