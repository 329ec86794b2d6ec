//! The handlers for `/agents`: chat, wakes and the heartbeat.

use std::sync::Arc;

use axum::Json;

use super::{
    Answer, Api, State,
    extract::{Body, Path, require_text},
    wire::{AgentView, Chat, CommandReply, Page, ReplaceScratch, ResetSession, RunDetail, SessionReset, Wake},
};
use crate::{
    clock,
    config::Config,
    domain::{
        base::{
            problem::{Code, Problem},
            session_key::{MAIN, SessionKey},
            text::check_name,
        },
        chat::ChatCommand,
        goal::GoalCommand,
        job::{
            catalog::AgentEntry,
            heartbeat::{self, Scratch},
        },
        run::{NewRun, Origin, ledger::Run, plan::Ask, system_event::NewEvent},
    },
};

pub async fn list(api: State) -> Answer<Page<AgentView>> {
    let view = |(name, agent): (&String, &AgentEntry)| AgentView {
        name: name.clone(),
        model: agent.model.clone().filter(|_| !agent.is_acp),
        acp: agent.is_acp,
        heartbeat: agent.heartbeat.as_ref().map(|_| heartbeat::job_name(name)),
    };
    Ok(Json(Page { items: api.config().catalogue.agents.iter().map(view).collect(), next: None }))
}

/// Queues a chat turn. The reply becomes the run's output and is sent to no route, because the caller waits for it.
pub async fn chat(
    api: State,
    Path(agent): Path<String>,
    Body(Chat { text, session }): Body<Chat>,
) -> Answer<RunDetail> {
    require_text(&text)?;
    let session = session.as_deref().unwrap_or(MAIN);
    check_name("session", session).map_err(Problem::invalid)?;
    let plan =
        api.config_with(&agent)?.catalogue.session_plan(&agent, session, Ask::Chat(text), None).with_a_model()?;
    Ok(Json(api.store.run(api.store.admit_chat_turn(NewRun::new(Origin::Chat, plan)).await?).await?))
}

pub async fn command(
    api: State,
    Path(agent): Path<String>,
    Body(Chat { text, session }): Body<Chat>,
) -> Answer<CommandReply> {
    let config = api.config_with(&agent)?;
    let command = ChatCommand::read(&text)
        .ok_or_else(|| Problem::invalid("that is no chat command").hint("/help lists them.").at("text"))?;
    let session = session.as_deref().unwrap_or(MAIN);
    if matches!(command, ChatCommand::Goal(GoalCommand::Set(_))) {
        check_name("session", session).map_err(Problem::invalid)?;
    }
    let session = SessionKey::new(&agent, session);
    Ok(Json(CommandReply { text: api.store.obey(command, session, config).await? }))
}

pub async fn reset(api: State, Path(agent): Path<String>, Body(body): Body<ResetSession>) -> Answer<SessionReset> {
    api.config_with(&agent)?;
    let name = body.session.as_deref().unwrap_or(MAIN);
    let session = SessionKey::new(&agent, name);
    let turns = api.store.reset_session(session.clone()).await?.or((name == MAIN).then_some(0));
    let unknown =
        || Problem::not_found(format!("there is no session {session} to reset")).hint("See `tend sessions list`.");
    Ok(Json(SessionReset { turns_forgotten: turns.ok_or_else(unknown)?, session }))
}

/// Wakes an agent. Text is queued as a system event. Without text, the agent goes through its heartbeat checklist now.
pub async fn wake(api: State, Path(agent): Path<String>, Body(Wake { text }): Body<Wake>) -> Answer<RunDetail> {
    let catalogue = &api.config_with(&agent)?.catalogue;
    let heartbeat = catalogue.heartbeat_plan(&agent);
    let run = match text {
        None => api.store.admit_run(NewRun::wake(heartbeat, clock::now())).await?,
        Some(text) => {
            require_text(&text)?;
            let wake = catalogue.wake_plan(&agent, heartbeat.route).with_a_model()?;
            api.store.queue_event_and_wake(NewEvent::new(text, "the owner".to_owned(), wake)).await?
        }
    };
    Ok(Json(api.store.run(run).await?))
}

pub async fn last_heartbeat(api: State, Path(agent): Path<String>) -> Answer<Option<Run>> {
    api.config_with(&agent)?;
    Ok(Json(api.store.last_ended_run(heartbeat::job_name(&agent)).await?))
}

pub async fn scratch(api: State, Path(agent): Path<String>) -> Answer<Scratch> {
    api.config_with(&agent)?;
    Ok(Json(api.store.scratch(agent).await?))
}

pub async fn replace_scratch(
    api: State,
    Path(agent): Path<String>,
    Body(body): Body<ReplaceScratch>,
) -> Answer<Scratch> {
    let config = api.config_with(&agent)?;
    let old = api.store.scratch(agent.clone()).await?;
    config.secrets.redactor.check_edit("text", &old.text.into(), &body.text.as_str().into())?;
    Scratch::check_size(&body.text).map_err(|cause| Problem::new(Code::TooLarge, cause).at("text"))?;
    Ok(Json(api.store.replace_scratch(agent, body.revision, body.text).await?))
}

impl Api {
    /// Returns the current config, or a `NotFound` error if it has no such agent.
    fn config_with(&self, agent: &str) -> Result<Arc<Config>, Problem> {
        let config = self.config();
        config.catalogue.agent(agent).map_err(Problem::not_found)?;
        Ok(config)
    }
}
