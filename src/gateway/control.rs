//! The gateway's main loop, which handles signals, requests from the API, config changes, and the steps towards a
//! restart or a stop.

use std::future::pending;

use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    config_watcher::ConfigWatcher,
    reload::Reloader,
    restart::{
        carryover,
        check::{self, Question},
        settle::settle,
    },
    signals::{Signal, Signals},
    systemd,
    workers::STORE_RETRY_DELAY,
};
use crate::{
    api::{ControlRequest, Reply, RestartMode},
    bus::{Bus, ShutdownStages},
    clock,
    domain::{
        base::problem::{Problem, ProblemCode},
        gateway::{
            phase::Phase,
            restart::{RestartOutcome, RestartRecord},
        },
    },
    store::StoreError,
};

/// What the main loop was waiting for, on its way to a restart or a stop.
enum Progress {
    /// The new binary has been checked and the request is stored under the gateway's `name`, or one of those failed.
    Checked {
        name: Result<String, Problem>,
        mode: RestartMode,
        reply: Option<Reply>,
    },
    Settled {
        name: String,
        outcome: Result<(), Problem>,
    },
    DrainEnding {
        deadline: Instant,
    },
    DrainTimedOut,
}

pub struct MainLoop<'a> {
    reloader: Reloader,
    bus: &'a Bus,
    stages: &'a ShutdownStages,
    signals: Signals,
    /// This is `None` unless the gateway is on its way to a restart or a stop.
    next_progress: Option<LocalBoxFuture<'static, Progress>>,
    is_stop_deferred: bool,
    /// Whether the drain is that of `tend restart --drain`, and no stop has come since.
    pub restarts_after_drain: bool,
}

impl<'a> MainLoop<'a> {
    pub fn new(reloader: Reloader, bus: &'a Bus, stages: &'a ShutdownStages, signals: Signals) -> Self {
        Self {
            reloader,
            bus,
            stages,
            signals,
            next_progress: None,
            is_stop_deferred: false,
            restarts_after_drain: false,
        }
    }

    /// Runs the main loop, and never returns. The gateway exits when its workers have finished.
    pub async fn serve(&mut self, mut saves: ConfigWatcher, mut requests: mpsc::Receiver<ControlRequest>) {
        loop {
            let (is_draining, is_serving) = (self.stages.drain.is_cancelled(), self.is_serving());
            let progress = async {
                match &mut self.next_progress {
                    Some(progress) => progress.await,
                    None => pending().await,
                }
            };
            tokio::select! {
                Some(signal) = self.signals.next() => self.on_signal(signal).await,
                Some(request) = requests.recv() => self.on_request(request).await,
                () = self.bus.wait_for_restart_request(), if is_serving => self.check_restart(None, RestartMode::HandOver),
                quiet_for = saves.next(), if !is_draining => {
                    if let Some(wait) = self.reloader.reload_saved(quiet_for).await {
                        saves.check_again_after(wait);
                    }
                }
                progress = progress => {
                    self.next_progress = None;
                    self.on_progress(progress);
                }
            }
        }
    }

    /// Leaves the signals that have not been handled to the next binary.
    pub fn defer_signals(&mut self) {
        self.signals.defer();
        if self.is_stop_deferred {
            Signal::Stop.raise();
        }
    }

    fn is_serving(&self) -> bool {
        self.next_progress.is_none() && self.bus.phase() == Phase::Serving
    }

    async fn on_signal(&mut self, signal: Signal) {
        match (signal, self.stages.drain.is_cancelled()) {
            (Signal::Reload, true) => tracing::info!("no reload during the drain"),
            (Signal::Reload, false) => drop(self.reloader.reload().await),
            (Signal::Stop, true) if !self.restarts_after_drain => self.interrupt("a second signal came"),
            (Signal::Stop, _) => self.stop(),
        }
    }

    async fn on_request(&mut self, request: ControlRequest) {
        let (outcome, reply) = match request {
            ControlRequest::Reload(reply) => (self.reloader.reload().await, reply),
            ControlRequest::Restart(record, mode, reply) if self.is_serving() => {
                return self.check_restart(Some((*record, reply)), mode);
            }
            ControlRequest::Restart(.., reply) if self.stages.drain.is_cancelled() => (Err(Problem::draining()), reply),
            ControlRequest::Restart(.., reply) => {
                (Err(Problem::new(ProblemCode::Draining, "a restart is under way already")), reply)
            }
            ControlRequest::Stop(reply) => {
                self.stop();
                (Ok(()), reply)
            }
        };
        reply.send(outcome).ok();
    }

    /// Begins to check the new binary, and then stores the `request`. An agent's request is already stored.
    fn check_restart(&mut self, request: Option<(RestartRecord, Reply)>, mode: RestartMode) {
        let (store, config, question) = (self.reloader.store.clone(), self.reloader.current(), self.question(mode));
        let ((record, reply), own_name) = (request.unzip(), self.reloader.boot_name().to_owned());
        let checking = async move {
            let name = check::ask(&config, &question).await?.name;
            // The next binary would otherwise read the whole log while callers wait.
            store.checkpoint_wal_passively().await.ok();
            match record {
                Some(record) => {
                    store.save_restart_record(name.clone(), record).await.map(|()| name).map_err(Problem::from)
                }
                None => Ok(own_name),
            }
        };
        self.next_progress = Some(checking.map(move |name| Progress::Checked { name, mode, reply }).boxed_local());
    }

    fn question(&self, mode: RestartMode) -> Question {
        Question {
            record_version: (mode == RestartMode::HandOver).then_some(carryover::VERSION),
            gateway: self.reloader.store.incarnation().id,
            listen: self.reloader.boot_listen(),
            matched_patterns: self.reloader.current().includes.matched.clone(),
        }
    }

    fn on_progress(&mut self, progress: Progress) {
        match progress {
            Progress::Checked { name: Ok(name), mode, reply } => {
                match mode {
                    RestartMode::HandOver => self.begin_settling(name),
                    RestartMode::Drain => {
                        self.restarts_after_drain = true;
                        self.begin_drain();
                    }
                }
                reply.map(|reply| reply.send(Ok(())));
            }
            Progress::Checked { name: Err(problem), reply: Some(reply), .. } => {
                tracing::warn!(error = %problem.message, "the restart is refused: {}", problem.message);
                reply.send(Err(problem)).ok();
            }
            Progress::Checked { name: Err(problem), reply: None, .. } => {
                self.give_up_restart(self.reloader.boot_name().to_owned(), problem);
            }
            Progress::Settled { name, outcome: Err(problem) } => self.give_up_restart(name, problem),
            Progress::Settled { outcome: Ok(()), .. } => self.stages.hand_over.cancel(),
            Progress::DrainEnding { deadline } => {
                self.bus.set_phase(Phase::DrainEnding);
                self.next_progress = Some(sleep_until(deadline).map(|()| Progress::DrainTimedOut).boxed_local());
            }
            Progress::DrainTimedOut => self.interrupt("the drain's time is up"),
        }
    }

    fn begin_settling(&mut self, name: String) {
        let config = self.reloader.current();
        let limit = config.gateway.drain;
        tracing::info!("restarting: calls that are in flight have {limit} to finish, and commands are carried over");
        systemd::restarting();
        self.bus.set_phase(Phase::Restarting);
        self.reloader.update_runtime_state(|state| {
            (state.drain_until, state.last_restart) = (Some(clock::now() + limit), RestartOutcome::default());
        });
        let (store, question) = (self.reloader.store.clone(), self.question(RestartMode::HandOver));
        let settling = settle(store, self.bus.clone(), config, question, Instant::now() + limit.to_std());
        self.next_progress = Some(settling.map(|outcome| Progress::Settled { name, outcome }).boxed_local());
    }

    /// Goes back to serving, and tells whoever asked for the restart why.
    fn give_up_restart(&mut self, name: String, problem: Problem) {
        tracing::error!(error = %problem.message, "the restart is given up: {}", problem.message);
        let outcome = RestartOutcome { carried_over: Vec::new(), error: Some(problem.to_string()) };
        systemd::ready();
        self.bus.set_phase(Phase::Serving);
        self.reloader.update_runtime_state(|state| (state.drain_until, state.last_restart) = (None, outcome.clone()));
        // The store may be what has failed, and the main loop must not wait for it to recover.
        let store = self.reloader.store.clone();
        tokio::spawn(async move {
            while let Err(StoreError::Unavailable(_) | StoreError::LeaseExpired) =
                store.conclude_restart(name.clone(), outcome.clone()).await
            {
                sleep(STORE_RETRY_DELAY).await;
            }
        });
    }

    /// Begins the drain. A stop turns a restart into a stop, unless the workers are already handing over. The next binary
    /// then adopts their commands, and drains.
    fn stop(&mut self) {
        if self.stages.hand_over.is_cancelled() {
            self.is_stop_deferred = true;
        } else {
            self.restarts_after_drain = false;
            self.begin_drain();
        }
    }

    /// Begins the drain, unless it has already begun, in which case it keeps its deadline.
    fn begin_drain(&mut self) {
        let limit = self.reloader.current().gateway.drain;
        systemd::draining((!self.restarts_after_drain).then(|| limit.to_std()));
        if self.stages.drain.is_cancelled() {
            return;
        }
        tracing::info!("draining: running work has {limit} to finish; signal again to stop it now");
        let (now, length) = (Instant::now(), limit.to_std());
        let last_fifth = sleep_until(now + Phase::drain_ending_after(length));
        self.next_progress =
            Some(last_fifth.map(move |()| Progress::DrainEnding { deadline: now + length }).boxed_local());
        self.bus.set_phase(Phase::Draining);
        self.reloader.update_runtime_state(|state| state.drain_until = Some(clock::now() + limit));
        self.stages.drain.cancel();
    }

    fn interrupt(&self, why: &str) {
        if !self.stages.interrupt.is_cancelled() {
            tracing::warn!("{why}: interrupting what is still running");
            self.stages.interrupt.cancel();
        }
    }
}
