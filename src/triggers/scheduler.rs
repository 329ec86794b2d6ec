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
            Job,
            health::SCHEDULE_RETRY_AFTER,
            occurrence::{Admission, MISSED_AFTER},
        },
    },
    probe,
    store::{self, DueJob, Store},
};

/// Overdue turns start this far apart, so that a boot does not cause a burst of model calls.
const CATCH_UP_SPACING: TimeDelta = TimeDelta::seconds(5);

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

        let (due, mut next_at) = self.store.due_jobs(now).await?;
        let mut admissions = Vec::new();
        for DueJob { name, job } in due {
            let mut admission = |job: &Job| {
                panic::catch(|| self.admission(job, &config, now)).unwrap_or_else(|bug| Err(bug.to_string()))
            };
            let look_again_at = match job.map(|job| (job.revision, admission(&job))) {
                Ok((_, Ok(admission))) => {
                    admissions.push(admission);
                    now
                }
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
            self.store.admit_occurrences(admissions).await?;
        }
        Ok(next_at)
    }

    /// Works out how a due job's cursor advances, and which run its slot creates.
    fn admission(&mut self, job: &Job, config: &Config, now: Timestamp) -> Result<Admission, String> {
        probe::panic_point("in", "admission");
        let mut admission = Admission::of(job, &config.catalog, now, self.admitting_since.unwrap_or(now))?;
        if admission.advance.run.is_some_and(|slot| slot.missed) && admission.run.plan.turn().is_some() {
            admission.run.not_before = self.next_catch_up(config, now);
        }
        Ok(admission)
    }

    /// Reserves and returns the start time of the next overdue turn.
    fn next_catch_up(&mut self, config: &Config, now: Timestamp) -> Timestamp {
        let after_last = self.last_catch_up.map_or(now, |last| last + CATCH_UP_SPACING);
        *self.last_catch_up.insert(now.max(after_last).max(self.booted_at + config.scheduler.boot_delay))
    }
}
