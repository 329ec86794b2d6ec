//! Checks that the folders, files and secrets that a job needs exist.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use tokio::time::timeout;

use crate::{
    blocking,
    config::Config,
    domain::{
        job::{JobDefinition, trigger::source::EventSource},
        run::plan::{Turn, TurnRequest, Work},
    },
};

/// The timeout for each path. It is short because a person is waiting for the answer.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// Caches what is wrong, if anything, with each path that has been checked. Many jobs share a path, which may be slow
/// to respond.
#[derive(Default)]
pub struct JobPathChecker(BTreeMap<PathBuf, Option<&'static str>>);

impl JobPathChecker {
    /// Describes the first thing that the job needs and lacks, if there is one.
    pub async fn first_problem(&mut self, config: &Config, job: &JobDefinition) -> Option<String> {
        let plan = config.catalog.plan(job);
        let (command, prompt_file) = match &plan.work {
            Work::Command(command) => (Some(command), None),
            Work::Turn(Turn { ask: TurnRequest::PromptFile(file), .. }) => (None, Some(file.clone())),
            _ => (None, None),
        };
        let gate = plan.gate.as_ref().map(|gate| &gate.command);
        let mut paths = Vec::from_iter(prompt_file);
        for command in [command, gate, job.event_source().and_then(EventSource::command)].into_iter().flatten() {
            paths.push(command.cwd.clone());
            for secret in command.env.values() {
                paths.extend(secret.file().map(|file| config.catalog.folders.resolve(file)));
                if let Some(Err(cause)) = secret.variable().map(|name| config.secrets.look_up(name)) {
                    return Some(format!("it lacks a secret: {cause}"));
                }
            }
        }
        for path in paths {
            if let Some(fault) = self.check_path(path.clone()).await {
                return Some(format!("it needs {}, which {fault}", path.display()));
            }
        }
        let secret = timeout(MAX_WAIT, config.hook_secret(job)).await;
        let cause = secret.map_or_else(|_| Some("its secret's file does not answer".to_owned()), |read| read?.err())?;
        Some(format!("its hook refuses every call: {cause}"))
    }

    async fn check_path(&mut self, path: PathBuf) -> Option<&'static str> {
        if let Some(&fault) = self.0.get(&path) {
            return fault;
        }
        let owned = path.clone();
        let fault = match timeout(MAX_WAIT, blocking::run(&path, move || owned.exists())).await {
            Ok(Ok(exists)) => (!exists).then_some("does not exist"),
            _ => Some("does not answer"),
        };
        self.0.insert(path, fault);
        fault
    }
}
