//! Implements the `on_exit` trigger, which runs a command once and creates an event when it exits.

use std::time::Duration;

use futures_util::FutureExt;

use super::{
    carried::{CarriedWatch, WatchedProcess},
    watcher::Watcher,
};
use crate::{
    domain::{
        base::id::WatchId,
        job::trigger::watch,
        run::{command::Command, journal::Exit, start_error::StartError},
    },
    process::{Launch, LaunchOptions, Recorder, RunningCommand, halted_before_start},
    store,
};

impl Watcher {
    pub(super) async fn await_exit(&self, command: &Command) -> store::Result<Option<CarriedWatch>> {
        let stored_secrets = self.store.secrets_of_stored_jobs().await?;
        let Some(id) = self.store.begin_watch(self.watch.clone()).await? else { return Ok(None) };
        let config = self.config.borrow().clone();
        let run = || async {
            let environment = match self.halt.before_spawn(config.job_environment(&command.env, &stored_secrets)).await
            {
                Ok(environment) => environment?,
                Err(why) => return Ok(halted_before_start(why, "the files in its `env`")),
            };
            let mut redactor = config.secrets.redactor.clone();
            redactor.extend(&environment.redactor);
            let launch = Launch {
                program: self.program(&id, command, &environment, &config),
                options: LaunchOptions {
                    leaves_daemons: true,
                    limit: Duration::MAX,
                    kill_after: command.grace(),
                    // Half of the kept output is its tail, and a character takes up to four bytes.
                    output: Recorder::for_result(watch::TAIL_CHARS * 8, redactor),
                    confinement: None,
                },
                stdin: None,
                merges_stderr: false,
            };
            launch.run(|child| self.store.record_watched_child(id.clone(), child).map(drop), &self.halt).await
        };
        self.record_exit(id.clone(), self.retry_on_shortage(run)).await
    }

    /// Goes on waiting for a command that a restart has carried over.
    pub(super) async fn resume_exit(
        &self,
        id: WatchId,
        command: Box<RunningCommand>,
    ) -> store::Result<Option<CarriedWatch>> {
        self.record_exit(id, command.finish(&self.halt).map(Ok)).await
    }

    /// Awaits the command's `exit` and ends the watch, unless the command is suspended first.
    async fn record_exit(
        &self,
        id: WatchId,
        exit: impl Future<Output = Result<Exit, StartError>>,
    ) -> store::Result<Option<CarriedWatch>> {
        match self.halt.catch_suspended(exit).await {
            Err(command) => return Ok(Some(CarriedWatch { id, process: WatchedProcess::Exit(command) })),
            Ok(Ok(Exit { halt: Some(_), .. })) => self.store.end_watch(id).await?,
            // A restart has ended the retries. The command never started, so the next binary starts it.
            Ok(Err(StartError { is_shortage: true, .. })) => self.store.withdraw_watch(id).await?,
            Ok(ended) => {
                let ended = ended.map_err(String::from);
                let event = self.trigger_event("the watched command", &watch::input_from_exit(ended));
                self.store.admit_exit(id, event).await?;
            }
        }
        Ok(None)
    }
}
