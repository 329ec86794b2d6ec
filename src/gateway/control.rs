//! The gateway's main loop, which handles signals, requests from the API, config changes and the drain's deadline.

use std::future::pending;

use futures_util::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{ShutdownStages, config_watcher::ConfigWatcher, reload::Reloader, storage, systemd};
use crate::{
    api::ControlRequest,
    bus::Bus,
    clock,
    domain::{base::problem::Problem, gateway::restart::RestartRecord},
};

#[derive(Clone, Copy, PartialEq)]
pub enum AfterDrain {
    Exit,
    Restart,
}

pub struct Signals(signal_hook_tokio::Signals);

impl Signals {
    pub fn listen() -> Result<Self, Problem> {
        let signals = signal_hook_tokio::Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ]);
        signals.map(Self).map_err(|error| Problem::failed(format!("cannot listen for signals: {error}")))
    }
}

/// The state of the main loop. `deadline` is set once the drain has begun.
pub struct MainLoop<'a> {
    reloader: Reloader,
    stages: &'a ShutdownStages,
    deadline: Option<Instant>,
    pub after_drain: AfterDrain,
}

impl<'a> MainLoop<'a> {
    pub fn new(reloader: Reloader, stages: &'a ShutdownStages) -> Self {
        Self { reloader, stages, deadline: None, after_drain: AfterDrain::Exit }
    }

    /// Runs the main loop, and never returns. The gateway exits when its workers have finished.
    pub async fn serve(
        &mut self,
        bus: &Bus,
        mut signals: Signals,
        mut saves: ConfigWatcher,
        mut requests: mpsc::Receiver<ControlRequest>,
    ) {
        loop {
            let (draining, deadline) = (self.deadline.is_some(), self.deadline);
            let time_is_up = async {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                Some(signal) = signals.0.next() => self.on_signal(signal).await,
                Some(request) = requests.recv() => self.on_request(request).await,
                () = bus.wait_for_restart_request(), if !draining => self.begin_drain(AfterDrain::Restart),
                quiet_for = saves.next(), if !draining => {
                    if let Some(wait) = self.reloader.reload_saved(quiet_for).await {
                        saves.check_again_after(wait);
                    }
                }
                () = time_is_up, if !self.stages.interrupt.is_cancelled() => self.interrupt("the drain's time is up"),
            }
        }
    }

    async fn on_signal(&mut self, signal: i32) {
        match (signal, self.deadline) {
            // Because this signal is caught, exceeding the file size limit fails the write as a full disk would, and
            // does not kill the gateway.
            (SIGXFSZ, _) => {}
            (SIGHUP, Some(_)) => tracing::info!("no reload during the drain"),
            (SIGHUP, None) => drop(self.reloader.reload().await),
            (_, Some(_)) if self.after_drain == AfterDrain::Exit => self.interrupt("a second signal came"),
            _ => self.begin_drain(AfterDrain::Exit),
        }
    }

    async fn on_request(&mut self, request: ControlRequest) {
        let (outcome, reply) = match request {
            ControlRequest::Reload(reply) => (self.reloader.reload().await, reply),
            ControlRequest::Restart(record, reply) => (self.restart(*record).await, reply),
            ControlRequest::Stop(reply) => {
                self.begin_drain(AfterDrain::Exit);
                (Ok(()), reply)
            }
        };
        reply.send(outcome).ok();
    }

    /// Validates the config, stores the restart request and begins the drain.
    async fn restart(&mut self, record: RestartRecord) -> Result<(), Problem> {
        if self.deadline.is_some() {
            return Err(Problem::draining());
        }
        let refused = |problem: Problem| problem.hint("The restart is refused: the gateway would not come back.");
        let config = self.reloader.load().await.map_err(refused)?;
        storage::check(&config.paths, config.database.as_ref()).await?;
        self.reloader.store.save_restart_record(config.gateway.name(), record).await?;
        self.begin_drain(AfterDrain::Restart);
        Ok(())
    }

    /// Begins the drain, unless it has already begun. A stop during a restart's drain turns the restart into a stop and
    /// keeps the deadline.
    fn begin_drain(&mut self, then: AfterDrain) {
        self.after_drain = then;
        systemd::draining(then == AfterDrain::Exit);
        if self.deadline.is_none() {
            let limit = self.reloader.current().gateway.drain;
            tracing::info!("draining: running work has {limit} to finish; signal again to stop it now");
            self.deadline = Some(Instant::now() + limit.to_std());
            self.reloader
                .update_runtime_state(|state| (state.draining, state.drain_until) = (true, Some(clock::now() + limit)));
            self.stages.drain.cancel();
        }
    }

    fn interrupt(&self, why: &str) {
        tracing::warn!("{why}: interrupting what is still running");
        self.stages.interrupt.cancel();
    }
}
