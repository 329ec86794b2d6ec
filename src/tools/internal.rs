//! Implements the `message`, `spawn` and `restart` tools. They act only through rows that are committed with their
//! step.

use serde::Deserialize;

use super::{CallEnd, Outcome, Toolbox};
use crate::{
    blocking, clock,
    domain::{
        base::id::RunId,
        effect::Effect,
        gateway::{phase::Phase, restart::RestartRecord},
        job::delegator::Delegator,
        message::{
            attachment::{self, File},
            outbox::NewMessage,
        },
        run::{
            NewRun,
            open_run::OpenRun,
            plan::{Plan, Turn, TurnRequest, Work},
            turn::repetition::{has_sent, has_sent_files, receipt, sent_messages, without_quiet_token},
        },
    },
    store::Journal,
};

/// Limits the messages that one turn sends, so that a turn which loops cannot flood someone's phone.
const MAX_MESSAGES: usize = 20;

#[derive(Deserialize)]
pub struct Message {
    #[serde(default)]
    text: String,
    to: Option<String>,
    files: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Spawn {
    task: String,
    agent: Option<String>,
    tools: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Restart {
    #[serde(rename = "continue")]
    continuation: Option<String>,
}

impl Toolbox<'_> {
    pub(super) async fn message(&self, journal: &Journal, Message { text, to, files }: Message) -> Outcome {
        let run = &journal.run;
        let paths: Vec<_> = files.into_iter().flatten().filter(|path| !path.trim().is_empty()).collect();
        if text.trim().is_empty() && paths.is_empty() {
            return Err("`text` is empty".to_owned());
        } else if sent_messages(&run.steps).count() >= MAX_MESSAGES {
            return Err(format!("a turn sends {MAX_MESSAGES} messages at most; put the rest in your final answer"));
        }
        let to = to.as_deref().filter(|to| !to.trim().is_empty());
        let route = self.config.catalog.routes.resolve_for_turn(to, run.plan.route.as_ref())?;
        let text = match without_quiet_token(&text) {
            None if paths.is_empty() => {
                return Err("the quiet token is never sent; give it as your final answer".to_owned());
            }
            text => text.unwrap_or_default(),
        };
        let is_repeat = if paths.is_empty() {
            has_sent(&run.steps, &route, text)
        } else {
            has_sent_files(&run.steps, &route, text, &paths)
        };
        if is_repeat {
            return Err(format!(
                "this text has gone to {route} already, and is not sent twice; go on, or end your turn"
            ));
        }
        let files = self.load_files(journal, paths).await?;
        let message = NewMessage {
            job: run.job.clone(),
            run: Some(run.id.clone()),
            session: run.plan.asked_in.as_ref().or(self.turn.conversation()).cloned(),
            files,
            ..NewMessage::new(route.clone(), text)
        };
        CallEnd::with(receipt(&route), Effect::Send(message))
    }

    /// Reads the files of a message. Sending a file reveals it, so that takes the right to read it.
    async fn load_files(&self, journal: &Journal, paths: Vec<String>) -> Result<Vec<File>, String> {
        attachment::check_count(paths.len())?;
        let mut files = Vec::new();
        for path in paths {
            if !self.turn.can_send_files() {
                return Err("a turn can send a file only if it may call `read` without approval".to_owned());
            }
            let file = self.workspace.load_file(path.clone(), &journal.redactor).await;
            files.push(file.map_err(|cause| format!("nothing was sent, as {path} cannot be attached: {cause}"))?);
        }
        Ok(files)
    }

    pub(super) fn spawn(&self, run: &OpenRun, Spawn { task, agent, tools }: Spawn) -> Outcome {
        let (own, others) = (&self.turn.agent, &self.agent.delegates);
        let name = agent.as_ref().unwrap_or(own);
        if name != own && !others.contains(name) {
            let remedy = format!("leave `agent` out. The owner can name others in `delegates` under [agents.{own}]");
            return Err(format!("agent {name:?} is not open to this one; {remedy}"));
        }
        let handed_down = self.exposure.inherited_sites(&task);
        self.start_task(self.delegator(run).subagent(task, name, tools.as_deref(), handed_down)?)
    }

    pub(super) async fn restart(&self, run: &OpenRun, Restart { continuation }: Restart) -> Outcome {
        let loaded = self.config.load_again(None).await;
        let check = move || loaded.and_then(|config| config.paths.check_storage(config.database.as_ref()));
        let checked = blocking::run(&self.config.paths.state, check).await.map_err(|error| error.to_string())?;
        checked.map_err(|problem| {
            format!("the gateway would not come back, as its config is invalid: {}", problem.message)
        })?;
        // If the gateway is stopping, the continuation would run at some later boot, whenever that comes.
        if self.bus.phase() != Phase::Serving {
            return Err("a stop or a restart is under way already".to_owned());
        }
        let route = self.config.catalog.routes.resolve_for_turn(None, run.plan.route.as_ref())?;
        let turn = continuation.map(|text| Turn {
            handed_down: self.exposure.inherited_sites(&text).map(Box::new),
            ..self.turn.follow_up(TurnRequest::Prompt(text)).without_restart()
        });
        let record = RestartRecord {
            asked_by: format!("agent {}", self.turn.agent),
            asked_at: clock::now(),
            continuation: turn.map(|turn| Plan::for_turn(turn, Some(route.clone()))),
            route,
        };
        CallEnd::with("Tend restarts once this turn has ended. End your turn now.", Effect::Restart(Box::new(record)))
    }

    pub(super) fn delegator<'a>(&'a self, run: &'a OpenRun) -> Delegator<'a> {
        Delegator { run, turn: self.turn, catalog: &self.config.catalog }
    }

    /// Returns the outcome of a call that starts `task`. The task's run is created when the step is committed.
    pub(super) fn start_task(&self, mut task: NewRun) -> Outcome {
        task.plan.guards_steering = matches!(task.plan.work, Work::Command(_)) && !self.may_steer();
        let id = RunId::random();
        let text =
            format!("Task {id} has started. Do not wait or ask for it: end your turn, and you will get its result.");
        CallEnd::with(text, Effect::Delegate(NewRun { id: Some(id), ..task }))
    }
}
