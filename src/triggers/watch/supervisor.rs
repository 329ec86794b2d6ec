//! Keeps a watcher running for each job that should have one, and for no other.

use std::{collections::BTreeMap, time::Duration};

use tokio::task::JoinSet;

use super::{
    carried::{AdoptedWatch, CarriedWatch},
    watcher::Watcher,
};
use crate::{
    bus::{Bus, ShutdownStages, Worker},
    config,
    domain::{gateway::panic, job::trigger::watch::Watch, run::journal::HaltReason},
    process::{HaltSignal, orphans},
    store::{self, Assignments, Store},
};

/// The delay after a failure to disable a job. It keeps a watcher that panics at once from restarting in a busy loop.
const DISABLE_RETRY_DELAY: Duration = Duration::from_secs(1);
const CATCHES_PANICS: &str = "a watcher catches its own panics";

/// The worker that starts and stops the jobs' watchers.
pub struct Watchers {
    store: Store,
    config: config::CurrentConfig,
    assignments: Assignments,
    /// The watchers by job name. An entry stays until its watcher has ended, so that a job never has two.
    running: BTreeMap<String, (Watch, HaltSignal)>,
    /// Each task returns its job's name, and its command if that is being carried over a restart.
    tasks: JoinSet<(String, Option<CarriedWatch>)>,
}

impl Watchers {
    pub fn new(store: Store, config: config::CurrentConfig) -> Self {
        Self {
            assignments: Assignments::new(store.clone(), Worker::Watchers),
            store,
            config,
            running: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Runs the worker, beginning with the `adopted` commands. The drain stops every watcher except those whose command
    /// cannot be started again, which keep running until they are interrupted. At a handover, the commands that are
    /// running are put into `carried`.
    pub async fn work(
        mut self,
        bus: &Bus,
        stages: &ShutdownStages,
        adopted: Vec<AdoptedWatch>,
        carried: &mut Vec<CarriedWatch>,
    ) {
        let ShutdownStages { drain, interrupt, hand_over } = stages;
        for AdoptedWatch { watch, carried } in adopted {
            self.start(bus, watch, Some(carried));
        }
        while !(interrupt.is_cancelled() || hand_over.is_cancelled() || drain.is_cancelled() && self.tasks.is_empty()) {
            let draining = drain.is_cancelled();
            let Some(pass) = interrupt.run_until_cancelled(self.pass(bus, draining)).await else { break };
            tokio::select! {
                biased;
                () = interrupt.cancelled() => {}
                () = hand_over.cancelled() => {}
                () = drain.cancelled(), if !draining => {}
                Some(ended) = self.tasks.join_next() => drop(self.running.remove(&ended.expect(CATCHES_PANICS).0)),
                () = bus.wait_for_next_pass(Worker::Watchers, pass.map(|()| None)) => {}
            }
        }
        match interrupt.is_cancelled() {
            true => self.running.values().for_each(|(_, halt)| halt.raise(HaltReason::Shutdown)),
            false => self.running.values().for_each(|(_, halt)| halt.request_suspension()),
        }
        while let Some(ended) = self.tasks.join_next().await {
            carried.extend(ended.expect(CATCHES_PANICS).1);
        }
        // The next binary takes over the assignments of the commands that it adopts.
        if carried.is_empty() {
            self.assignments.release_all().await;
        }
    }

    async fn pass(&mut self, bus: &Bus, draining: bool) -> store::Result<()> {
        let wanted =
            self.store.wanted_watches().await?.into_iter().filter(|watch| !draining || watch.runs_during_drain());
        let wanted: BTreeMap<_, _> = wanted.map(|watch| (watch.job.clone(), watch)).collect();
        for (job, (watch, halt)) in &self.running {
            if !wanted.get(job).is_some_and(|new| watch.can_continue_as(new)) {
                halt.raise(HaltReason::Shutdown);
            }
        }
        let to_start = wanted.keys().filter(|_| !draining);
        let held = self.assignments.hold(to_start.chain(self.running.keys()).cloned().collect()).await?;
        let is_to_start =
            |(job, _): &(String, Watch)| !draining && held.contains(job) && !self.running.contains_key(job);
        for (_, watch) in wanted.into_iter().filter(is_to_start).collect::<Vec<_>>() {
            self.start(bus, watch, None);
        }
        Ok(())
    }

    fn start(&mut self, bus: &Bus, watch: Watch, adopted: Option<CarriedWatch>) {
        let (store, config, halt) = (self.store.with_read_retry(), self.config.clone(), HaltSignal::default());
        self.running.insert(watch.job.clone(), (watch.clone(), halt.clone()));
        let watcher = Watcher { watch: watch.clone(), store: store.clone(), config, bus: bus.clone(), halt };
        self.tasks.spawn(async move {
            let (worked, job) = (panic::catch_async(watcher.work(adopted)).await, watch.job.clone());
            if worked.is_err()
                && let Err(error) = disable_after_panic(&store, &watch).await
            {
                tracing::error!(%job, %error, "cannot disable job {job}: {error}");
                tokio::time::sleep(DISABLE_RETRY_DELAY).await;
            }
            (job, worked.ok().flatten())
        });
    }
}

/// Cleans up after a watcher's panic: terminates its command, and disables its job so that the panic does not repeat.
async fn disable_after_panic(store: &Store, watch: &Watch) -> store::Result<()> {
    if let Some(id) = store.watch_for_job(watch.job.clone()).await? {
        orphans::terminate(&[id.to_string()], &[]).await;
        store.end_watch(id).await?;
    }
    store
        .record_watch_status(
            watch.job.clone(),
            Some(panic::Panicked.to_string()),
            Some(panic::disable_watched_job(watch)),
        )
        .await
}
