//! Handles work that becomes due as time passes: held notices, the daily reminder, stale events, the end of a pause,
//! goals' deadlines, expected calls, runs with no worker, and the pruning of old history.

use std::mem;

use tokio_util::sync::CancellationToken;

use super::{DowntimeMonitor, abandoned};
use crate::{
    bus::{Bus, Worker},
    calendar::{TimeDelta, Timestamp},
    clock, config,
    domain::gateway::retention::Retention,
    store::{self, RecoveryScope, Store},
    tools,
};

/// How long a run has no worker before it is recovered. The fault that kept the worker from recording the run gets this
/// long to clear.
const OWNERLESS_GRACE: TimeDelta = TimeDelta::minutes(5);
/// Delays the first pruning, so that the runs which are resumed at boot start first.
const FIRST_PRUNE_DELAY: TimeDelta = TimeDelta::from_millis(200);
const PRUNE_INTERVAL: TimeDelta = TimeDelta::hours(1);
/// The shorter pruning interval that applies while any job has reached its limit of stored runs.
const BUSY_PRUNE_INTERVAL: TimeDelta = TimeDelta::minutes(10);

/// The worker that handles deadlines, recovers runs that have no worker, and prunes history.
pub struct Sweeper {
    store: Store,
    config: config::CurrentConfig,
    downtime: DowntimeMonitor,
    prune_at: Timestamp,
    /// The limits of the previous pass. A change to them is applied at once.
    limits: Option<Retention>,
    /// The first pruning leaves the index of `recall` alone, so that a boot takes no longer as the index grows.
    has_pruned: bool,
}

impl Sweeper {
    pub fn new(store: Store, config: config::CurrentConfig, downtime: DowntimeMonitor) -> Self {
        Self { store, config, downtime, prune_at: clock::now() + FIRST_PRUNE_DELAY, limits: None, has_pruned: false }
    }

    pub async fn work(mut self, bus: &Bus, stop: &CancellationToken) {
        let sweeping = async {
            loop {
                bus.wait_for_next_pass(Worker::Sweeper, self.pass().await).await;
            }
        };
        stop.run_until_cancelled(sweeping).await;
    }

    /// Does everything that is due, and returns when the next pass is needed.
    async fn pass(&mut self) -> store::Result<Option<Timestamp>> {
        let (store, config) = (&self.store, self.config.borrow().clone());
        let (downtime, looked_at) = self.downtime.look(store);
        let (pause, notices, events, goals, calls, reminder, limits) = tokio::try_join!(
            biased;
            store.lift_expired_pause(),
            store.release_held_notices(),
            store.expire_events(),
            store.expire_goals(),
            store.check_expected_calls(downtime, looked_at),
            store.send_reminder_if_due(config.clone()),
            store.retention(),
        )?;
        self.downtime.mark_recorded();
        store.prune_output(limits).await?;
        let ownerless = self.recover_ownerless().await?;
        let now = clock::now();
        if self.limits.replace(limits).is_some_and(|old| old != limits) {
            self.prune_at = now;
        }
        if self.prune_at <= now || self.prune_at - now > PRUNE_INTERVAL {
            self.prune_at = now + self.prune(limits).await?;
            if mem::replace(&mut self.has_pruned, true) {
                tools::prune_recall_index(&config, store).await;
            }
        }
        self.downtime.expect_look_by(calls);
        Ok([pause, notices, events, goals, calls, Some(reminder), ownerless, Some(self.prune_at)]
            .into_iter()
            .flatten()
            .min())
    }

    /// Recovers the runs that have had no worker for long enough. Returns when the next remaining run will qualify.
    async fn recover_ownerless(&self) -> store::Result<Option<Timestamp>> {
        let runs = self.store.abandoned_runs(RecoveryScope::Unowned).await?;
        let now = clock::now();
        let (overdue, recent): (_, Vec<_>) =
            runs.into_iter().partition(|run| (now - run.last_seen).abs() >= OWNERLESS_GRACE);
        abandoned::terminate_run_children(&overdue).await;
        abandoned::recover(&self.store, overdue).await?;
        Ok(recent.iter().map(|run| run.last_seen + OWNERLESS_GRACE).min())
    }

    /// Prunes old history, and returns how long to wait until the next pruning. This also disables jobs that cannot be
    /// read, long before they are due.
    async fn prune(&self, limits: Retention) -> store::Result<TimeDelta> {
        self.store.prune_old_runs(limits).await?;
        self.store.prune_old_messages(limits).await?;
        while self.store.prune_by_age().await? {}
        self.store.prune_files(limits).await?;
        let (mut session, mut chat) = (Some(String::new()), Some(String::new()));
        while let Some(after) = session {
            session = self.store.prune_transcripts(after).await?;
        }
        while let Some(after) = chat {
            chat = self.store.prune_chats(after).await?;
        }
        let (mut after, mut wait) = (Some(String::new()), PRUNE_INTERVAL);
        while let Some(name) = after {
            let scan = self.store.scan_jobs(name).await?;
            for job in scan.over_run_limit {
                self.store.prune_surplus_runs(job, limits).await?;
                wait = BUSY_PRUNE_INTERVAL;
            }
            for (job, cause) in scan.unreadable {
                self.store.set_job_aside(job, cause).await?;
            }
            after = scan.next;
        }
        while self.store.delete_unused_outputs().await? {}
        Ok(wait)
    }
}
