//! Decides whether a due slot runs or is skipped, and what that does to its job's health.

#[cfg(test)]
mod tests;

use super::{
    Job, JobSource, alerts,
    catalog::Catalog,
    health::Health,
    occurrence::{Admission, MissedPolicy, OverlapPolicy, Slot},
    overlap::OverlapDecision,
};
use crate::{
    calendar::{SlotRange, Timestamp},
    domain::{
        effect::Effect,
        run::{NewRun, Rank, end::Reason},
    },
};

/// The decision for a slot, as far as it can be made without knowing the job's other open runs.
#[derive(Debug, PartialEq)]
pub enum SlotDecision {
    Run,
    Skip(Reason),
    /// The job's overlap policy decides.
    CheckOverlap,
}

/// Consecutive slots that are skipped for one reason.
#[derive(Debug, PartialEq)]
pub struct SkippedSlots {
    pub reason: Reason,
    pub slots: SlotRange,
    /// Whether a downtime notice has already told the owner of these slots.
    pub is_reported: bool,
}

impl Admission {
    /// Works out how a due job's cursor advances, and which run its slot creates.
    pub fn of(job: &Job, catalog: &Catalog, now: Timestamp, admitting_since: Timestamp) -> Result<Self, String> {
        let definition = &job.definition;
        let (policy, cursor) = (catalog.policy(definition), job.next_at.unwrap_or(now));
        let advance = policy.advance(&job.schedule(catalog.find_zone)?, cursor, now, admitting_since);
        let mut run = NewRun {
            job: Some(definition.name.clone()),
            due_at: advance.run.map(|slot| slot.due_at),
            is_one_shot: definition.timing.is_once(),
            waits_for_earlier_runs: policy.overlap != OverlapPolicy::Allow,
            ..NewRun::new(definition.source.origin(), catalog.plan(definition))
        };
        if definition.source == JobSource::Heartbeat {
            (run.rank, run.yields_until) = (Rank::Tick, advance.next_at.unwrap_or(now));
        }
        if advance.run.is_some_and(|slot| slot.missed) {
            (run.rank, run.waits_for_earlier_runs) = match policy.missed {
                MissedPolicy::All => (Rank::Backlog, true),
                _ => (Rank::Behind, run.waits_for_earlier_runs),
            };
        }
        let (name, calls_model) = (definition.name.clone(), definition.calls_model());
        Ok(Self { job: name, revision: job.revision, cursor, decided_at: now, policy, calls_model, advance, run })
    }

    /// Decides what happens to `slot`. A one-shot always gets its run, because it has no later slot. A slot that is on
    /// time is compared with the backoff at its due time, and a missed one at the time when it would be made up.
    pub fn decide_slot(&self, slot: Slot, is_paused: bool, health: &Health, now: Timestamp) -> SlotDecision {
        if self.run.is_one_shot {
            SlotDecision::Run
        } else if is_paused {
            SlotDecision::Skip(Reason::Paused)
        } else if health.backs_off_until(if slot.missed { now } else { slot.due_at }).is_some() {
            SlotDecision::Skip(Reason::Backoff)
        } else {
            SlotDecision::CheckOverlap
        }
    }

    /// Returns all the slots that are skipped, in order, given the `decision` for the one that could have run. Slots of
    /// a recurring job that were missed during a pause count as paused, because they would not have run anyway.
    pub fn skipped_slots(
        &self,
        decision: Option<&OverlapDecision>,
        paused_since: Option<Timestamp>,
    ) -> Vec<SkippedSlots> {
        let last = match (self.advance.run, decision) {
            (Some(slot), Some(OverlapDecision::Skip(reason))) => Some((*reason, SlotRange::one(slot.due_at))),
            _ => None,
        };
        let skipped = |(reason, slots): (Reason, SlotRange)| {
            let was_paused = !self.run.is_one_shot && paused_since.is_some_and(|since| since <= slots.first);
            let reason = if reason == Reason::Missed && was_paused { Reason::Paused } else { reason };
            SkippedSlots { reason, slots, is_reported: false }
        };
        self.advance.skips.iter().copied().chain(last).map(skipped).collect()
    }

    /// Returns the job's health after this admission, and the effects that report a one-shot that was missed or a job
    /// that has been skipped for a long time. Such a job is not reported while it is still catching up.
    pub fn health_and_alerts(
        &self,
        decision: Option<&OverlapDecision>,
        skipped: &[SkippedSlots],
        before: &Health,
        now: Timestamp,
    ) -> (Health, Vec<Effect>) {
        let Self { job, run, advance, .. } = self;
        let (mut health, mut effects) = (before.clone(), Vec::new());
        health.reset_schedule_errors();
        for skip in skipped.iter().filter(|skip| !skip.is_reported) {
            health.record_skips(skip.reason, skip.slots);
        }
        let mut last_skip = skipped.last().map(|skip| skip.reason);
        match (advance.run, decision) {
            (Some(slot), Some(OverlapDecision::Run(displaced))) => {
                // Replacing a run counts as a skip, because a job whose runs are all replaced never finishes any work.
                last_skip = displaced.iter().map(|&(_, reason)| reason).find(|&reason| reason == Reason::Overlap);
                match last_skip {
                    Some(reason) => health.record_skips(reason, SlotRange::one(slot.due_at)),
                    None => health.reset_skips(),
                }
            }
            _ if run.is_one_shot => effects.extend(alerts::one_shot_missed(job, self.cursor, &run.plan)),
            _ => {}
        }
        let has_caught_up = advance.next_at.is_some_and(|next| next > now);
        if let Some(reason) = last_skip.filter(|_| has_caught_up)
            && let Some(stretch) = health.long_skipped(reason, now)
        {
            effects.push(alerts::long_skipped(job, run.plan.alert.clone(), reason, stretch));
        }
        (health, effects)
    }
}
