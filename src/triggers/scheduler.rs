//! Admits the due slots of timed jobs. The scheduler has one timer, which is set for the earliest cursor.

use tokio_util::sync::CancellationToken;

use crate::{
    bus::{Bus, Worker},
    calendar::{TimeDelta, Timestamp},
    clock,
    config::{self, Config},
    domain::{
        gateway::panic,
        job::{
            Job, JobSource,
            health::SCHEDULE_RETRY_AFTER,
            occurrence::{Admission, MISSED_AFTER, MissedPolicy, OverlapPolicy},
        },
        run::{NewRun, Rank},
    },
    probe,
    store::{self, DueJob, Store},
};

/// Overdue turns start this far apart, so that a boot does not cause a burst of model calls.
const CATCH_UP_SPACING: TimeDelta = TimeDelta::seconds(5);
/// Limits how many jobs one pass admits, so that when many are due the first can start while the rest are admitted.
const MAX_DUE_JOBS_PER_PASS: usize = 200;
/// Missed slots that need a lock are admitted in one transaction, so that none starts before an earlier one is queued.
/// This limits the size of that transaction.
const MAX_ADMITTED_TOGETHER: usize = 5000;

/// The worker that turns the due slots of timed jobs into runs.
pub struct Scheduler {
    store: Store,
    config: config::CurrentConfig,
    /// The time since which slots have been admitted. An earlier slot passed while no scheduler was running. The value
    /// is `None` while the scheduler is turned off.
    admitting_since: Option<Timestamp>,
    booted_at: Timestamp,
    last_catch_up: Option<Timestamp>,
    last_pass_at: Timestamp,
}

impl Scheduler {
    /// Creates the scheduler, and spaces out the overdue turns that are queued. This must run before the first claim.
    pub async fn start(store: Store, config: config::CurrentConfig, booted_at: Timestamp) -> store::Result<Self> {
        let first_at = booted_at + config.borrow().scheduler.boot_delay;
        let last_catch_up = store.delay_overdue_turns(booted_at - MISSED_AFTER, first_at, CATCH_UP_SPACING).await?;
        Ok(Self { store, config, admitting_since: Some(booted_at), booted_at, last_catch_up, last_pass_at: booted_at })
    }

    pub async fn work(mut self, bus: &Bus, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            stop.run_until_cancelled(bus.wait_for_next_pass(Worker::Scheduler, self.pass().await)).await;
        }
    }

    /// Admits every due slot, and returns when the next pass is needed.
    async fn pass(&mut self) -> store::Result<Option<Timestamp>> {
        let (config, now) = (self.config.borrow().clone(), clock::now());
        if !config.scheduler.enabled {
            self.admitting_since = None;
            return Ok(None);
        }
        // If the clock was stepped back, these times are moved back too. They would otherwise lie in the future.
        let back = (std::mem::replace(&mut self.last_pass_at, now) - now).max(TimeDelta::ZERO);
        (self.booted_at, self.last_catch_up) = (self.booted_at - back, self.last_catch_up.map(|at| at - back));
        self.admitting_since = Some(self.admitting_since.unwrap_or(now).min(now));

        let (due, mut next_at) = self.due_jobs(&config, now).await?;
        let mut admissions = Vec::new();
        for DueJob { name, job } in due {
            let mut add = |job: Job| {
                panic::catch(|| self.add_admissions(job, &config, now, &mut admissions))
                    .unwrap_or_else(|bug| Err(bug.to_string()))
            };
            let look_again_at = match job.map(|job| (job.revision, add(job))) {
                Ok((_, Ok(()))) => now,
                Ok((revision, Err(cause))) => self
                    .store
                    .record_schedule_error(name, revision, cause)
                    .await
                    .map(|()| now + SCHEDULE_RETRY_AFTER)?,
                Err(cause) => self.store.set_job_aside(name, cause).await.map(|()| now)?,
            };
            next_at = next_at.into_iter().chain([look_again_at]).min();
        }
        if !admissions.is_empty() {
            self.put_in_order(&mut admissions, &config, now);
            self.store.admit_occurrences(admissions).await?;
        }
        Ok(next_at)
    }

    /// Reads the jobs for this pass, and the time at which the next one that is not yet due will be.
    async fn due_jobs(&self, config: &Config, now: Timestamp) -> store::Result<(Vec<DueJob>, Option<Timestamp>)> {
        let (due, next_at) = self.store.due_jobs(now, MAX_DUE_JOBS_PER_PASS).await?;
        let has_missed_with_lock = |job: &Job| {
            let has_lock = job.definition.spec.lock.is_some() || config.catalog.defaults.lock.is_some();
            has_lock && job.next_at < self.admitting_since.max(Some(now - MISSED_AFTER))
        };
        if due.len() == MAX_DUE_JOBS_PER_PASS && due.iter().flat_map(|due| &due.job).any(has_missed_with_lock) {
            return self.store.due_jobs(now, MAX_ADMITTED_TOGETHER).await;
        }
        Ok((due, next_at))
    }

    /// Adds the admission of the job's first due slot. If that slot was missed and needs a lock, this also adds those of
    /// the job's other due slots.
    fn add_admissions(
        &self,
        mut job: Job,
        config: &Config,
        now: Timestamp,
        admissions: &mut Vec<Admission>,
    ) -> Result<(), String> {
        loop {
            let admission = self.admission(&job, config, now)?;
            let has_missed_with_lock = admission.is_catch_up() && admission.run.plan.lock.is_some();
            job.next_at = admission.advance.next_at.filter(|&at| at <= now);
            admissions.push(admission);
            if !has_missed_with_lock || job.next_at.is_none() || admissions.len() >= MAX_ADMITTED_TOGETHER {
                return Ok(());
            }
        }
    }

    /// Sorts the admissions by the times of their slots, and spaces out the overdue turns in that order.
    fn put_in_order(&mut self, admissions: &mut [Admission], config: &Config, now: Timestamp) {
        admissions.sort_by_cached_key(|admission| admission.advance.last_due_at());
        for admission in admissions.iter_mut().filter(|it| it.is_catch_up() && it.run.plan.turn().is_some()) {
            admission.run.not_before = self.next_catch_up(config, now);
        }
    }

    /// Works out how a due job's cursor advances, and which run its slot creates.
    fn admission(&self, job: &Job, config: &Config, now: Timestamp) -> Result<Admission, String> {
        probe::panic_point("in", "admission");
        let (definition, catalog) = (&job.definition, &config.catalog);
        let (policy, cursor) = (catalog.policy(definition), job.next_at.unwrap_or(now));
        let advance =
            policy.advance(&job.schedule(catalog.find_zone)?, cursor, now, self.admitting_since.unwrap_or(now));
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
        Ok(Admission { job: name, revision: job.revision, cursor, policy, calls_model, advance, run })
    }

    /// Reserves and returns the start time of the next overdue turn.
    fn next_catch_up(&mut self, config: &Config, now: Timestamp) -> Timestamp {
        let after_last = self.last_catch_up.map_or(now, |last| last + CATCH_UP_SPACING);
        *self.last_catch_up.insert(now.max(after_last).max(self.booted_at + config.scheduler.boot_delay))
    }
}
