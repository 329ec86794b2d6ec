//! The state of `tend pause`, which holds back unattended work.

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::job::JobDefinition,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pause {
    /// Whether only work that calls a model is paused.
    pub models_only: bool,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// Whether the pause began because a backup was restored.
    pub restored: bool,
}

impl Pause {
    pub fn new(models_only: bool, length: Option<TimeDelta>, now: Timestamp) -> Self {
        let until = length.map(|length| now + length);
        Self { models_only, since: now, until, restored: false }
    }

    pub fn applies_to(&self, calls_model: bool) -> bool {
        calls_model || !self.models_only
    }

    pub fn describe(&self, now: Timestamp) -> String {
        let what = if self.models_only { "Unattended work that calls a model" } else { "Unattended work" };
        let why = if self.restored { ", since a backup was restored" } else { "" };
        let end = self.until.map(|until| format!(", and goes on in {}", (until - now).rounded())).unwrap_or_default();
        format!("{what} has been paused for {}{why}{end}", (now - self.since).rounded())
    }

    /// Moves the pause's times back after the clock has stepped back by `step`.
    pub fn shift_back(self, step: TimeDelta) -> Self {
        let until = self.until.map(|until| until - step);
        Self { since: self.since - step, until, ..self }
    }
}

/// Returns warnings that explain why an enabled job will not fire on time, and how to fix that.
pub fn idle_warnings(job: &JobDefinition, pause: Option<&Pause>, is_scheduler_on: bool) -> Vec<String> {
    if !job.spec.is_held_by_pause() {
        return Vec::new();
    }
    let paused = pause.filter(|pause| pause.applies_to(job.calls_model())).map(|pause| {
        let end = pause.until.map(|until| format!(" or {until}")).unwrap_or_default();
        let what = if pause.models_only { "work that calls a model is" } else { "Tend is" };
        format!("{what} paused, so it will not fire until `tend resume`{end}")
    });
    let turned_off = (!is_scheduler_on && job.event_binding.is_none()).then(|| {
        "the scheduler is off, so it will not fire; set `enabled = true` under [scheduler], and unset TEND_SKIP_CRON"
            .to_owned()
    });
    paused.into_iter().chain(turned_off).collect()
}
