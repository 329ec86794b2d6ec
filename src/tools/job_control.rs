//! Implements what the agent can do to any job in the owner's chat: list, explain, pause, resume and run it.

use super::{CallEnd, Outcome, Toolbox, schedule::Verb, truncate_result};
use crate::{
    clock,
    domain::{
        base::{id::RunId, untrusted::wrap_untrusted},
        effect::Effect,
        job::Job,
        run::{NewRun, journal::ToolCall},
    },
    explain,
    store::{self, Journal, ListedJob, StoreError},
};

/// About this many lines fit in a tool's result.
const MAX_JOBS_LISTED: usize = 200;

impl Toolbox<'_> {
    /// Lists the jobs whose name contains `word`, whoever made them, and then names the agent's `own`.
    pub(super) async fn list_all_jobs(&self, journal: &Journal, word: &str, own: &[Job]) -> Outcome {
        let listed = explain::list_jobs(&journal.store, self.config, word, MAX_JOBS_LISTED).await;
        let own: Vec<_> = own.iter().map(|job| job.definition.name.as_str()).collect();
        let own = if own.is_empty() { "none".to_owned() } else { own.join(", ") };
        let listed = truncate_result(listed.map_err(|error| error.to_string())?);
        CallEnd::with(format!("{listed}\n\nYours to edit or remove, and to list in full by name: {own}."), None)
    }

    /// An explanation quotes what the job printed or was sent, so it counts as outside text.
    pub(super) async fn explain_job(&self, journal: &Journal, name: &str) -> Outcome {
        let explanation = explain::why(&journal.store, self.config, name).await.map_err(|error| error.to_string())?;
        CallEnd::with(
            wrap_untrusted("the record of its runs", &truncate_result(explanation.sentences.join("\n"))),
            None,
        )
    }

    pub(super) async fn switch_job(&self, journal: &Journal, name: &str, is_enabled: bool, by: String) -> Outcome {
        let done = if is_enabled { "resumed" } else { "paused, until it is resumed" };
        let pause = journal.store.active_pause().await.map_err(|error| error.to_string())?.filter(|_| is_enabled);
        let warning = pause.map(|pause| format!("\nWarning: {}.", pause.describe(clock::now()))).unwrap_or_default();
        CallEnd::with(format!("{name} is {done}.{warning}"), Effect::SwitchJob { job: name.to_owned(), is_enabled, by })
    }

    pub(super) async fn run_job(&self, journal: &Journal, name: &str, by: String) -> Outcome {
        let ListedJob { job, open_run, .. } =
            journal.store.job(name.to_owned()).await.map_err(|error| error.to_string())?;
        job.definition.check_runnable().map_err(|problem| problem.message)?;
        if let Some(run) = open_run {
            return Err(format!("{name} has an open run, {run}, so no other is started"));
        }
        let run = job.definition.run_or_wake_now(self.config.catalog.plan(&job.definition), Some(by), clock::now());
        let route = run.plan.route.as_ref().map_or_else(|| "nobody".to_owned(), ToString::to_string);
        let text =
            format!("{name} is queued. Its result goes to {route}, and you do not get it, so do not wait for it.");
        CallEnd::with(text, Effect::Admit(NewRun { id: Some(RunId::random()), ..run }))
    }

    /// Returns why a call of `schedule` needs approval, if outside text may have talked the model into starting or
    /// stopping a command. A job that others follow counts too, because they may be commands.
    pub(super) async fn job_control_reason(&self, journal: &Journal, call: &ToolCall) -> store::Result<Option<String>> {
        let verb = call.arguments["action"].as_str().and_then(|action| action.parse().ok());
        let (Some(Verb::Run | Verb::Pause | Verb::Resume), Some(name)) = (verb, call.arguments["name"].as_str()) else {
            return Ok(None);
        };
        if !self.turn.manages_jobs() || !self.exposure.is_exposed() {
            return Ok(None);
        }
        let job = match journal.store.job(name.to_owned()).await {
            // The call itself reports that.
            Err(StoreError::Refused(_) | StoreError::Broken(_)) => return Ok(None),
            listed => listed?.job.definition,
        };
        let what = if job.starts_command(&self.config.catalog.plan(&job)) {
            "runs a command"
        } else if journal.store.has_followers(job.name).await? {
            "starts other jobs"
        } else {
            return Ok(None);
        };
        Ok(Some(format!("outside text is in the context, and job {name:?} {what}")))
    }
}
