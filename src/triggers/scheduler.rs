//! Admits the due slots of timed jobs. The scheduler has one timer, which is set for the earliest cursor.

use tokio_util::sync::CancellationToken;

use crate::{
    bus::{Bus, Worker},
    calendar::{Moment, Span},
    clock,
    config::{self, Config},
    domain::{
        gateway::panic,
        job::{
            Job, Source,
            health::SCHEDULE_RETRY_AFTER,
            occurrence::{Admission, LATEST_ON_TIME, Missed, Overlap},
        },
        run::{NewRun, Rank},
    },
    probe,
    store::{self, DueJob, Store},
};

/// Overdue turns start this far apart, so that a boot does not cause a burst of model calls.
const CATCH_UP_SPACING: Span = Span::seconds(5);

/// The worker that turns the due slots of timed jobs into runs.
pub struct Scheduler {
    store: Store,
    config: config::Current,
    /// The time since which slots have been admitted. An earlier slot passed while no scheduler was running. The value
    /// is `None` while the scheduler is turned off.
    admitting_since: Option<Moment>,
    booted_at: Moment,
    last_catch_up: Option<Moment>,
    last_pass_at: Moment,
}

impl Scheduler {
    /// Creates the scheduler, and spaces out the overdue turns that are queued. This must run before the first claim.
    pub async fn start(store: Store, config: config::Current, booted_at: Moment) -> store::Result<Self> {
        let first_at = booted_at + config.borrow().scheduler.boot_delay;
        let last_catch_up = store.delay_overdue_turns(booted_at - LATEST_ON_TIME, first_at, CATCH_UP_SPACING).await?;
        Ok(Self { store, config, admitting_since: Some(booted_at), booted_at, last_catch_up, last_pass_at: booted_at })
    }

    pub async fn work(mut self, bus: &Bus, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            stop.run_until_cancelled(bus.rest(Worker::Scheduler, self.pass().await)).await;
        }
    }

    /// Admits every due slot, and returns when the next pass is needed.
    async fn pass(&mut self) -> store::Result<Option<Moment>> {
        let (config, now) = (self.config.borrow().clone(), clock::now());
        if !config.scheduler.enabled {
            self.admitting_since = None;
            return Ok(None);
        }
        // If the clock was stepped back, these times are moved back too. They would otherwise lie in the future.
        let back = (std::mem::replace(&mut self.last_pass_at, now) - now).max(Span::ZERO);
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
                Ok((revision, Err(cause))) => {
                    self.store.note_schedule_error(name, revision, cause).await.map(|()| now + SCHEDULE_RETRY_AFTER)?
                }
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
    fn admission(&mut self, job: &Job, config: &Config, now: Moment) -> Result<Admission, String> {
        probe::panic_point("in", "admission");
        let (definition, catalogue) = (&job.definition, &config.catalogue);
        let (policy, cursor) = (catalogue.policy(definition), job.next_at.unwrap_or(now));
        let advance =
            policy.advance(&job.schedule(catalogue.find_zone)?, cursor, now, self.admitting_since.unwrap_or(now));
        let mut run = NewRun {
            job: Some(definition.name.clone()),
            due_at: advance.run.map(|slot| slot.due_at),
            once: definition.timing.is_once(),
            in_line: policy.overlap != Overlap::Allow,
            ..NewRun::new(definition.source.origin(), catalogue.plan(definition))
        };
        if definition.source == Source::Heartbeat {
            (run.rank, run.yields_until) = (Rank::Tick, advance.next_at.unwrap_or(now));
        }
        if advance.run.is_some_and(|slot| slot.missed) {
            (run.rank, run.in_line) = match policy.missed {
                Missed::All => (Rank::Backlog, true),
                _ => (Rank::Behind, run.in_line),
            };
            if run.plan.turn().is_some() {
                run.not_before = self.next_catch_up(config, now);
            }
        }
        let (name, calls_a_model) = (definition.name.clone(), definition.calls_a_model());
        Ok(Admission { job: name, revision: job.revision, cursor, policy, calls_a_model, advance, run })
    }

    /// Reserves and returns the start time of the next overdue turn.
    fn next_catch_up(&mut self, config: &Config, now: Moment) -> Moment {
        let after_the_last = self.last_catch_up.map_or(now, |last| last + CATCH_UP_SPACING);
        *self.last_catch_up.insert(now.max(after_the_last).max(self.booted_at + config.scheduler.boot_delay))
    }
}
