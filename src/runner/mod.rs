//! Claims queued runs and executes them.

mod attach;
mod carried;
mod command;
mod execute;

use std::{collections::BTreeMap, time::Duration};

use tokio::{task::JoinSet, time};
use tracing::{Instrument, Span};

use self::carried::AdoptedStep;
pub use self::{
    carried::{AdoptedRun, CarriedRun},
    command::RunVariables,
};
use crate::{
    agent::RunContext,
    bus::{Bus, ShutdownStages, Worker},
    calendar::Timestamp,
    config,
    domain::{
        base::id::RunId,
        gateway::panic,
        run::{attempt::Attempt, journal::HaltReason, open_run::OpenRun},
    },
    process::HaltSignal,
    store::{self, Journal, QueueMonitors, Store},
    tools::McpServers,
};

/// An attempt whose task has returned, with the run if it is being carried over a restart.
type Executed = ((RunId, i64), Option<CarriedRun>);

/// The worker that claims runs, executes each in its own task, and renews their leases.
pub struct Runner {
    store: Store,
    config: config::CurrentConfig,
    servers: McpServers,
    watches: QueueMonitors,
    executions: JoinSet<Executed>,
    halts: BTreeMap<(RunId, i64), HaltSignal>,
}

impl Runner {
    pub fn new(store: Store, config: config::CurrentConfig) -> Self {
        Self {
            servers: McpServers::new(store.clone()),
            store,
            config,
            watches: QueueMonitors::default(),
            executions: JoinSet::new(),
            halts: BTreeMap::new(),
        }
    }

    /// Runs the worker, beginning with the `adopted` runs. Once the drain has begun, it claims no more runs and returns
    /// when idle. At a handover, it puts the runs that are in a command into `carried`.
    pub async fn work(
        mut self,
        bus: &Bus,
        stages: &ShutdownStages,
        adopted: Vec<AdoptedRun>,
        carried: &mut Vec<CarriedRun>,
    ) {
        let ShutdownStages { drain, interrupt, hand_over } = stages;
        for AdoptedRun { run, worked, step } in adopted {
            self.start(bus, run, Some((step, worked)));
        }
        let mut renewal = time::interval(Attempt::LEASE_RENEWAL_INTERVAL.to_std());
        renewal.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        while !interrupt.is_cancelled() && !hand_over.is_cancelled() {
            let draining = drain.is_cancelled();
            if self.executions.is_empty() {
                if draining {
                    return;
                }
                renewal.reset();
            }
            // A database that hangs must not keep the children from being terminated.
            let Some(pass) = interrupt.run_until_cancelled(self.pass(bus, draining)).await else { break };
            tokio::select! {
                biased;
                () = interrupt.cancelled() => {}
                () = hand_over.cancelled() => {}
                () = drain.cancelled(), if !draining => {}
                _ = renewal.tick(), if !self.executions.is_empty() => {
                    interrupt.run_until_cancelled(self.renew_leases()).await;
                }
                Some(ended) = self.executions.join_next() => self.forget(ended),
                () = bus.wait_for_next_pass(Worker::Runner, pass) => {}
            }
            while let Some(ended) = self.executions.try_join_next() {
                self.forget(ended);
            }
        }
        match interrupt.is_cancelled() {
            true => self.halts.values().for_each(|halt| halt.raise(HaltReason::Shutdown)),
            false => self.halts.values().for_each(HaltSignal::request_suspension),
        }
        while let Some(ended) = self.executions.join_next().await {
            carried.extend(ended.expect("an execution catches its own panics").1);
        }
    }

    /// Starts the runs that can be claimed, and halts those that were cancelled. Returns when the next pass is needed.
    async fn pass(&mut self, bus: &Bus, is_draining: bool) -> store::Result<Option<Timestamp>> {
        if is_draining {
            self.cancel(&self.store.cancel_requests().await?);
            return Ok(None);
        }
        self.servers.retain_configured(&self.config.borrow());
        let pool_size = self.config.borrow().gateway.max_runs.get().into();
        let claims = self.store.claim_runs(pool_size, bus.phase().is_restarting(), self.watches.clone()).await?;
        self.watches = claims.monitors;
        for run in claims.runs {
            self.start(bus, run, None);
        }
        self.cancel(&claims.cancelled);
        Ok(claims.next_at)
    }

    /// Executes the run's attempt in a task of its own.
    fn start(&mut self, bus: &Bus, run: OpenRun, adopted: Option<(AdoptedStep, Duration)>) {
        let (attempt, halt) = ((run.id.clone(), run.attempt), HaltSignal::default());
        self.halts.insert(attempt.clone(), halt.clone());
        let (config, bus, servers) = (self.config.borrow().clone(), bus.clone(), self.servers.clone());
        let store = self.store.with_read_retry();
        let redactor = config.secrets.redactor.clone();
        let span = run_span(&run);
        let journal = Journal {
            store: store.clone(),
            run,
            redactor,
            write_time: Default::default(),
            held_output: Default::default(),
        };
        let execution = async move {
            let context = RunContext { config: &config, halt: &halt, bus: &bus, servers: &servers };
            let executed = panic::catch_async(execute::execute(journal, adopted, context)).await;
            if executed.is_err() {
                // The end of the run could not be recorded, so the sweeper recovers it as it would after a crash.
                store.abandon_run(attempt.0.clone(), attempt.1).await.ok();
            }
            (attempt, executed.ok().flatten())
        };
        self.executions.spawn(execution.instrument(span));
    }

    fn cancel(&self, attempts: &[(RunId, i64)]) {
        attempts.iter().filter_map(|attempt| self.halts.get(attempt)).for_each(|halt| halt.raise(HaltReason::Cancel));
    }

    async fn renew_leases(&self) {
        if let Err(error) = self.store.renew_leases().await {
            tracing::error!(%error, "cannot renew leases: {error}");
        }
    }

    fn forget(&mut self, ended: Result<Executed, tokio::task::JoinError>) {
        self.halts.remove(&ended.expect("an execution catches its own panics").0);
    }
}

/// Returns the span of one attempt at a run. Its level is `error`, so that `TEND_LOG` never filters out its fields.
fn run_span(run: &OpenRun) -> Span {
    tracing::error_span!(
        "run",
        run = %run.id,
        job = run.job.as_deref(),
        goal = run.plan.goal.as_ref().map(ToString::to_string),
        attempt = run.attempt,
        origin = run.origin.as_str(),
    )
}
