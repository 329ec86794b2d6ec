//! The handlers for `/agents`: chat, recall, wakes and the heartbeat.

pub mod conversations;
pub mod notes;
pub mod sessions;

use std::sync::Arc;

use axum::Json;

use super::{
    Api, ApiResult, State,
    extract::{Body, Path, require_text},
    files::refusal,
    wire::{
        AgentView, Chat, CommandReply, Page, RecallRequest, ReplaceScratch, ResetSession, RunDetail, SessionReset, Wake,
    },
};
use crate::{
    clock,
    config::Config,
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            session_key::{MAIN, SessionKey},
            text::check_name,
        },
        chat::{Action, ChatCommand, Speaker},
        goal::GoalCommand,
        job::{
            catalog::AgentEntry,
            heartbeat::{self, Scratch},
        },
        message::attachment::File,
        recall::hits::Recalled,
        run::{
            NewRun, Origin,
            ledger::Run,
            plan::{Plan, Turn, TurnRequest},
            system_event::NewSystemEvent,
            turn::files::ChatFile,
        },
    },
    explain,
    tools::Memory,
};

pub async fn list(api: State) -> ApiResult<Page<AgentView>> {
    let view = |(name, agent): (&String, &AgentEntry)| AgentView {
        name: name.clone(),
        model: agent.model.clone().filter(|_| !agent.is_acp),
        acp: agent.is_acp,
        heartbeat: agent.heartbeat.as_ref().map(|_| heartbeat::job_name(name)),
    };
    Ok(Json(Page { items: api.config().catalog.agents.iter().map(view).collect(), next: None }))
}

pub async fn recall(api: State, Path(agent): Path<String>, Body(request): Body<RecallRequest>) -> ApiResult<Recalled> {
    let config = api.config();
    let search = request.resolve(clock::now(), &config.catalog.zone)?;
    Ok(Json(Memory::of_owner(&config, &api.store, &agent).await?.search(&search).await?))
}

/// Queues a chat turn. The reply becomes the run's output and is sent to no route, because the caller waits for it.
pub async fn chat(
    api: State,
    Path(agent): Path<String>,
    Body(Chat { text, session, files }): Body<Chat>,
) -> ApiResult<RunDetail> {
    if files.is_empty() {
        require_text(&text)?;
    }
    let session = session.as_deref().unwrap_or(MAIN);
    check_name("session", session).map_err(Problem::invalid)?;
    let (config, files) = (api.config_for_agent(&agent)?, api.uploaded_files(files).await?);
    let mut chat_files = Vec::new();
    for File { attachment, .. } in &files {
        attachment.check_type(None).map_err(refusal(&attachment.name))?;
        chat_files.push(ChatFile { attachment: attachment.clone(), is_voice: false, is_forwarded: false });
    }
    let turn = Turn { is_owners_chat: true, ..config.catalog.session_turn(&agent, session, TurnRequest::Chat(text)) };
    let run = NewRun::new(Origin::Chat, Plan { files: chat_files, ..Plan::for_turn(turn, None) }.require_model()?);
    Ok(Json(api.store.run(api.store.admit_chat_turn(run, files, config).await?).await?.into()))
}

pub async fn command(
    api: State,
    Path(agent): Path<String>,
    Body(Chat { text, session, files }): Body<Chat>,
) -> ApiResult<CommandReply> {
    if !files.is_empty() {
        return Err(Problem::invalid("a chat command takes no files").with_key("files"));
    }
    let config = api.config_for_agent(&agent)?;
    let command = ChatCommand::parse(&text)
        .ok_or_else(|| Problem::invalid("that is no chat command").hint("/help lists them.").with_key("text"))?;
    let session = session.as_deref().unwrap_or(MAIN);
    if matches!(command, ChatCommand::Action(Action::Goal(GoalCommand::Set(_)))) {
        check_name("session", session).map_err(Problem::invalid)?;
    }
    let session = SessionKey::new(&agent, session);
    let text = match command {
        ChatCommand::Report(report) => {
            explain::reply_to(&report, &session, &Speaker::operator(), &api.store, &config).await?
        }
        ChatCommand::Action(action) => api.store.run_chat_command(action, session, config).await?,
    };
    Ok(Json(CommandReply { text }))
}

pub async fn reset(api: State, Path(agent): Path<String>, Body(body): Body<ResetSession>) -> ApiResult<SessionReset> {
    api.config_for_agent(&agent)?;
    let name = body.session.as_deref().unwrap_or(MAIN);
    let session = SessionKey::new(&agent, name);
    let turns = api.store.reset_session(session.clone()).await?.or((name == MAIN).then_some(0));
    let unknown =
        || Problem::not_found(format!("there is no session {session} to reset")).hint("See `tend sessions list`.");
    Ok(Json(SessionReset { turns_forgotten: turns.ok_or_else(unknown)?, session }))
}

/// Wakes an agent. Text is queued as a system event. Without text, the agent goes through its heartbeat checklist now.
pub async fn wake(api: State, Path(agent): Path<String>, Body(Wake { text }): Body<Wake>) -> ApiResult<RunDetail> {
    let catalog = &api.config_for_agent(&agent)?.catalog;
    let heartbeat = catalog.heartbeat_plan(&agent);
    let run = match text {
        None => api.store.admit_run(NewRun::wake(heartbeat, clock::now())).await?,
        Some(text) => {
            require_text(&text)?;
            let wake = catalog.wake_plan(&agent, heartbeat.route).require_model()?;
            api.store.queue_event_and_wake(NewSystemEvent::new(text, "the owner".to_owned(), wake)).await?
        }
    };
    Ok(Json(api.store.run(run).await?.into()))
}

pub async fn last_heartbeat(api: State, Path(agent): Path<String>) -> ApiResult<Option<Run>> {
    api.config_for_agent(&agent)?;
    Ok(Json(api.store.last_ended_run(heartbeat::job_name(&agent)).await?))
}

pub async fn scratch(api: State, Path(agent): Path<String>) -> ApiResult<Scratch> {
    api.config_for_agent(&agent)?;
    Ok(Json(api.store.scratch(agent).await?))
}

pub async fn replace_scratch(
    api: State,
    Path(agent): Path<String>,
    Body(body): Body<ReplaceScratch>,
) -> ApiResult<Scratch> {
    let config = api.config_for_agent(&agent)?;
    let old = api.store.scratch(agent.clone()).await?;
    config.secrets.redactor.check_edit("text", &old.text.into(), &body.text.as_str().into())?;
    Scratch::check_size(&body.text).map_err(|cause| Problem::new(ProblemCode::TooLarge, cause).with_key("text"))?;
    Ok(Json(api.store.replace_scratch(agent, body.revision, body.text).await?))
}

impl Api {
    /// Returns the current config, or a `NotFound` error if it has no such agent.
    fn config_for_agent(&self, agent: &str) -> Result<Arc<Config>, Problem> {
        let config = self.config();
        config.catalog.agent(agent).map_err(Problem::not_found)?;
        Ok(config)
    }
}
