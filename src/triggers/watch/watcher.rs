//! Defines the watcher of one job's event source, and the helpers that all kinds of source share.

use std::time::Duration;

use tokio::time::sleep;

use super::carried::{CarriedWatch, WatchedProcess};
use crate::{
    bus::Bus,
    calendar::TimeDelta,
    clock,
    config::{self, Config, JobEnvironment},
    domain::{
        base::id::WatchId,
        job::trigger::{
            event::TriggerEvent,
            source::EventSource,
            watch::{self, Watch},
        },
        run::{command::Command, start_error::StartError},
    },
    process::{HaltSignal, Program},
    store::{self, Store, StoreError},
};

/// The retry interval while a backlog is full, the store is failing, or Tend lacks the resources to start a command.
const WATCHER_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Follows one job's event source, which is a stream, a watched command or a mailbox.
pub struct Watcher {
    pub watch: Watch,
    pub store: Store,
    pub config: config::CurrentConfig,
    pub bus: Bus,
    pub halt: HaltSignal,
}

impl Watcher {
    /// Follows the source, beginning with the command that a restart has carried over, if any. Returns the command if
    /// another restart suspends it.
    pub async fn work(self, adopted: Option<CarriedWatch>) -> Option<CarriedWatch> {
        let ended = match (&self.watch.event_binding.source, adopted) {
            (_, Some(CarriedWatch { id, process: WatchedProcess::Exit(command) })) => {
                self.resume_exit(id, command).await
            }
            (
                EventSource::Stream { command, filter, .. },
                Some(CarriedWatch { id, process: WatchedProcess::Stream(stream) }),
            ) => self.supervise_stream(command, filter.as_deref(), Some((id, stream))).await,
            (EventSource::Stream { command, filter, .. }, None) => {
                self.supervise_stream(command, filter.as_deref(), None).await
            }
            (EventSource::Exit(command), _) => self.await_exit(command).await,
            (EventSource::Gmail(keys), _) => {
                self.unless_halted(Box::pin(self.read_mail(keys))).await.unwrap_or(Ok(())).map(|()| None)
            }
            (EventSource::Hook | EventSource::After { .. }, _) => unreachable!("these events come by themselves"),
        };
        let error = match ended {
            Ok(carried) => return carried,
            Err(error) => error,
        };
        // An unavailable store, such as one on a full disk, raises its own alarm.
        if !matches!(error, StoreError::Unavailable(_)) {
            tracing::error!(job = %self.watch.job, %error, "cannot watch for job {}: {error}", self.watch.job);
        }
        self.unless_halted(sleep(WATCHER_RETRY_INTERVAL)).await;
        None
    }

    /// Awaits `work`, and drops it if the watcher is halted or a restart is about to replace the binary.
    pub(super) async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.halt.unless_suspending(self.halt.interrupt(work)).await?.ok()
    }

    pub(super) async fn wait(&self, wait: TimeDelta) {
        sleep(clock::until(clock::now() + wait)).await;
    }

    pub(super) async fn record_healthy(&self) -> store::Result<()> {
        let Watch { job, event_binding, .. } = &self.watch;
        self.store.record_watch_status(job.clone(), None, Some(watch::recovered(job, &event_binding.plan))).await
    }

    /// Waits until the job's backlog has room for another event.
    pub(super) async fn wait_for_backlog_space(&self) -> store::Result<()> {
        while !self.store.has_backlog_room(self.watch.job.clone()).await? {
            sleep(WATCHER_RETRY_INTERVAL).await;
        }
        Ok(())
    }

    /// Builds an event for this job from `text`, with secrets redacted.
    pub(super) fn trigger_event(&self, source: &str, text: &str) -> TriggerEvent {
        let (Watch { job, event_binding, .. }, text) =
            (&self.watch, self.config.borrow().secrets.redactor.redact_text(text));
        TriggerEvent::new(job, event_binding.source.origin(), format!("{source} of job {job}"), text)
    }

    /// Retries `start` for as long as it fails because Tend is short of resources, which is not the command's fault.
    /// Only a restart makes this return such an error.
    pub(super) async fn retry_on_shortage<T, Started: Future<Output = Result<T, StartError>>>(
        &self,
        start: impl Fn() -> Started,
    ) -> Result<T, StartError> {
        loop {
            let started = start().await;
            let wait = self.halt.interrupt(sleep(WATCHER_RETRY_INTERVAL));
            if !started.as_ref().is_err_and(|error| error.is_shortage)
                || self.halt.unless_suspending(wait).await.is_none()
            {
                return started;
            }
        }
    }

    pub(super) fn program<'a>(
        &self,
        id: &WatchId,
        command: &'a Command,
        environment: &'a JobEnvironment,
        config: &'a Config,
    ) -> Program<'a> {
        let ours = [("TEND_JOB", self.watch.job.clone().into()), ("TEND_STATE_DIR", config.paths.state.clone().into())];
        Program {
            mark: id.to_string(),
            arguments: &command.arguments,
            cwd: &command.cwd,
            env: environment.exposed().chain(ours).collect(),
            secret_variables: &config.secrets.variables,
            sandbox: None,
        }
    }
}
