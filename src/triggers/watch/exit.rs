//! Implements the `on_exit` trigger, which runs a command once and creates an event when it exits.

use std::time::Duration;

use futures_util::FutureExt;

use super::watcher::Watcher;
use crate::{
    domain::{
        job::trigger::watch,
        run::{command::Command, journal::Exit},
    },
    process::{Launch, Recorder, halted_before_start},
    store,
};

impl Watcher {
    pub(super) async fn await_exit(&self, command: &Command) -> store::Result<()> {
        let stored_secrets = self.store.secrets_of_stored_jobs().await?;
        let Some(id) = self.store.begin_watch(self.watch.clone()).await? else { return Ok(()) };
        let config = self.config.borrow().clone();
        let run = || async {
            let environment = match self.halt.interrupt(config.job_environment(&command.env, &stored_secrets)).await {
                Ok(environment) => environment?,
                Err(why) => return Ok(halted_before_start(why, "the files in its `env`")),
            };
            let mut redactor = config.secrets.redactor.clone();
            redactor.extend(&environment.redactor);
            let launch = Launch {
                program: self.program(&id, command, &environment, &config),
                // Half of the kept output is its tail, and a character takes up to four bytes.
                output: &Recorder::for_result(watch::TAIL_CHARS * 8, redactor),
                stdin: None,
                leaves_daemons: true,
                limit: Duration::MAX,
            };
            launch.run(|child| self.store.record_watched_child(id.clone(), child).map(drop), &self.halt).await
        };
        let ended = self.retry_on_shortage(run).await.map_err(String::from);
        match ended {
            Ok(Exit { halt: Some(_), .. }) => self.store.end_watch(id).await,
            ended => {
                self.store
                    .admit_exit(id, self.trigger_event("the watched command", &watch::input_from_exit(ended)))
                    .await
            }
        }
    }
}
