//! Boots simulated gateways and runs their transactions one group at a time. The `InvariantChecker` runs after each
//! group.

use std::{env, sync::Arc, thread, time::Duration};

use fastrand::Rng;
use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::{
    sync::{mpsc::UnboundedReceiver, watch},
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{
    invariants::InvariantChecker,
    liveness,
    scenario::{self, Defaults},
    silence::Callers,
    world::World,
};
use crate::{
    bus::{Bus, ShutdownStages},
    calendar::{TimeDelta, Timestamp},
    config::Config,
    domain::gateway::peer::JoinRequest,
    gateway::Workers,
    probe,
    store::{
        ApplyMode, Store, StoreError,
        simulated::{PendingTransaction, SimulatedDisk},
    },
};

/// The limit that detects a spinning worker. It is far more than any stretch of real work needs.
const MAX_TRANSACTIONS_PER_INSTANT: usize = 5000;

pub struct Simulation {
    pub random: Rng,
    pub world: Arc<World>,
    pub disk: SimulatedDisk,
    pub config: Arc<Config>,
    pub checker: InvariantChecker,
    /// A direct handle on the store, for the operator's actions.
    pub store: Store,
    /// Frozen gateways that were presumed dead, with the transactions that their workers will still try to commit.
    pub stale: Vec<(Gateway, Vec<PendingTransaction>)>,
    callers: Callers,
    start: Timestamp,
    _folder: TempDir,
}

pub struct Gateway {
    pub task: JoinHandle<()>,
    pub waiting: UnboundedReceiver<PendingTransaction>,
    pub stages: Arc<ShutdownStages>,
    pub bus: Bus,
    /// Whether this gateway has finished taking over from the previous ones.
    pub is_ready: watch::Receiver<bool>,
}

impl Simulation {
    pub fn new(defaults: Defaults, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let start = scenario::start(&mut random);
        let world = Arc::new(World::new(start, random.fork()));
        let disk = SimulatedDisk::new();
        probe::set_world(world.clone());
        let config = scenario::config(defaults, &mut random, start, &folder);
        let store = disk.direct_store();
        world.store.set(store.clone()).ok();
        world.state().drops_reminders = defaults == Defaults::FirstRelease;
        store.reconcile_jobs(config.clone(), ApplyMode::Requested).now_or_never().unwrap().unwrap();
        let checker = InvariantChecker::new(world.clone(), disk.clone(), config.clone());
        let callers = Callers::new(world.clone(), store.clone(), config.catalog.zone.clone(), seed);
        Self { random, world, disk, config, checker, store, stale: Vec::new(), callers, start, _folder: folder }
    }

    /// Runs the whole scenario, and returns the trace.
    pub async fn run(mut self) -> Vec<String> {
        let mut gateway = self.boot();
        while self.world.time() < self.start + scenario::LENGTH {
            gateway = self.next_fault(gateway).await;
        }
        self.run_fault_free_day(&mut gateway).await;
        // A small budget may pay for only one event a day, so a backlog gets more time for as long as it shrinks.
        let (mut fewest_open, mut deadline) = (usize::MAX, self.world.time());
        while !self.checker.is_idle() {
            let open = self.checker.open_runs().len();
            if open < fewest_open {
                (fewest_open, deadline) = (open, self.world.time() + scenario::LENGTH);
            }
            assert!(self.world.time() < deadline, "the work that waits for a budget never ends");
            let wait = self.checker.wait_for_open_runs();
            self.work(&mut gateway, wait, usize::MAX).await;
        }
        self.checker.assert_every_slot_and_event_is_accounted_for();
        self.world.state().trace.clone()
    }

    /// Ends every fault, simulates a day in which nothing fails, and asserts that every job and goal has recovered or
    /// been reported.
    pub async fn run_fault_free_day(&mut self, gateway: &mut Gateway) {
        self.world.trace("a calm day");
        self.world.state().outages.clear();
        self.world.state().is_fault_free = true;
        self.store.resume().await.unwrap();
        // Work that was in progress may still fail, and a hung command still has to reach its timeout.
        self.work(gateway, TimeDelta::minutes(15), usize::MAX).await;
        self.work(gateway, liveness::MAX_TIME_OPEN, usize::MAX).await;
        let earlier_runs = self.checker.known_runs();
        self.work(gateway, liveness::REST_OF_DAY, usize::MAX).await;
        liveness::assert_every_job_is_on_schedule_or_reported(&self.world, &self.store, &self.config, &earlier_runs);
        liveness::assert_every_goal_continues_or_is_reported(&self.world, &self.store, &self.checker.goals);
    }

    pub fn boot(&mut self) -> Gateway {
        let (bus, stages) = (Bus::default(), Arc::new(ShutdownStages::default()));
        let (store, waiting) = self.disk.queued_store(&bus);
        let (ready, is_ready) = watch::channel(false);
        self.checker.listen_to(&bus);
        self.callers.listen_to(&bus);
        let join_request = JoinRequest::named("simulated", self.world.time());
        let (config, task_bus, task_stages) = (self.config.clone(), bus.clone(), stages.clone());
        let task = tokio::spawn(async move {
            let Ok(workers) =
                Workers::start(store, watch::channel(config).1, &join_request, &mut Default::default()).await
            else {
                return;
            };
            ready.send_replace(true);
            workers.work(&task_bus, &task_stages).await;
        });
        Gateway { task, waiting, stages, bus, is_ready }
    }

    /// Lets the gateway work for `length`, or until it exits, or until it has made `writes` writes and asks for
    /// another. In the last case, returns that write without running it.
    pub async fn work(
        &mut self,
        gateway: &mut Gateway,
        length: TimeDelta,
        mut writes: usize,
    ) -> Option<PendingTransaction> {
        let (deadline, mut busy) = (Instant::now() + length.to_std(), (Instant::now(), 0));
        loop {
            let next_call = self.callers.act(gateway.bus.phase().is_draining());
            let first = tokio::select! {
                biased;
                pending = gateway.waiting.recv() => pending?,
                () = sleep_until(deadline) => return None,
                () = sleep_until(next_call) => continue,
            };
            if first.is_write && writes == 0 {
                return Some(first);
            }
            writes -= usize::from(first.is_write);
            busy = if busy.0.elapsed() == Duration::ZERO { (busy.0, busy.1 + 1) } else { (Instant::now(), 0) };
            assert!(busy.1 < MAX_TRANSACTIONS_PER_INSTANT, "a worker spins on {}", first.name());
            let mut group = vec![first];
            group.extend(self.random.bool().then(|| gateway.waiting.try_recv().ok()).flatten());
            self.commit(group);
        }
    }

    pub fn commit(&mut self, group: Vec<PendingTransaction>) -> Vec<Result<(), StoreError>> {
        let outcomes = self.disk.run(group);
        for outcome in &outcomes {
            assert!(!matches!(outcome, Err(StoreError::Broken(_))), "{outcome:?}");
        }
        self.checker.check_changes();
        outcomes
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if let (true, Ok(_)) = (thread::panicking(), env::var("TEND_SEED")) {
            let config = std::fs::read_to_string(&self.config.paths.config).unwrap();
            eprintln!("{config}\n{}", self.world.state().trace.join("\n"));
        }
    }
}
