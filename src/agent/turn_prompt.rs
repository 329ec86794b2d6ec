//! Composes the message that begins a turn: the time, the origin, the pending events, and the request.

use std::{fs::File, io::Read, path::Path};

use super::{goal, last_report};
use crate::{
    blocking,
    calendar::Zone,
    clock,
    config::Config,
    domain::{
        agent::{addresses::Sites, prompt_files, quiet::QuietMode, tool::Tool},
        base::{
            session_key::{MAIN, SessionKey},
            text,
            untrusted::{EXPOSED_MARK, contains_outside_text, without_untrusted},
        },
        chat::unseen::{self, UnseenMessage},
        goal::Goal,
        run::{
            Origin,
            end::{Reason, RunEnd},
            journal::TurnPrompt,
            open_run::OpenRun,
            plan::{Turn, TurnRequest},
            start_error::StartError,
            system_event::SystemEvent,
        },
    },
    store::{Journal, Stop},
    tools::Workspace,
};

const UNATTENDED: &str = include_str!("prompts/unattended.md");
const CAN_ASK: &str = include_str!("prompts/can_ask.md");
const CANNOT_ASK: &str = include_str!("prompts/cannot_ask.md");
const TASK: &str = include_str!("prompts/task.md");
const CHECKLIST: &str = include_str!("prompts/checklist.md");
const QUIET_TOKEN: &str = include_str!("prompts/quiet_token.md");
const QUIET_STRUCTURED: &str = include_str!("prompts/quiet_structured.md");
const MAX_PROMPT_FILE_BYTES: u64 = 1024 * 1024;

/// Builds the turn's first message. Skips the run if there is nothing to ask the model.
pub async fn compose(
    journal: &Journal,
    turn: &Turn,
    config: &Config,
    open_goal: Option<&Goal>,
) -> Result<TurnPrompt, Stop> {
    let (run, zone) = (&journal.run, &config.catalog.zone);
    let room = room_in_prompt(turn, config);
    let describe_event = |event: &SystemEvent| {
        // Clipping loses nothing, because the full task result or input is stored with its run.
        let share = room / run.events.len();
        let text =
            if event.is_task_result { text::truncate_middle(&event.text, share) } else { event.text_with_input(share) };
        format!("System event from {}, {}:\n{text}", event.source, zone.show(event.created_at))
    };
    let mut parts: Vec<_> = run.events.iter().map(describe_event).collect();
    let unseen = unseen_messages(journal, turn).await?;
    parts.extend(unseen::describe(&unseen, zone, room));
    parts.extend(open_goal.map(goal::reminder));
    let (mut scratch_revision, mut resumes, mut follow_up) = (None, None, false);
    // The request counts as the owner's words, unless a model wrote it after reading outside text.
    let mut owners_words: Vec<_> =
        run.events.iter().filter(|event| !event.is_task_result).map(|event| event.text.clone()).collect();
    let is_from_owner = turn.handed_down.is_none();
    parts.extend((!is_from_owner).then(|| EXPOSED_MARK.to_owned()));
    match &turn.ask {
        TurnRequest::Chat(text) | TurnRequest::Prompt(text) | TurnRequest::Task(text) => {
            parts.push(text.clone());
            owners_words.extend(is_from_owner.then(|| text.clone()));
        }
        TurnRequest::PromptFile(path) => {
            let text = read_prompt(path).await.map_err(|error| journal.cannot_start(error))?;
            let is_marked = is_untrusted_file(path, turn, config).await.map_err(|error| journal.cannot_start(error))?;
            parts.extend(is_marked.then(|| EXPOSED_MARK.to_owned()));
            owners_words.extend((!is_marked).then(|| text.clone()));
            parts.push(text);
        }
        TurnRequest::Events => {}
        TurnRequest::Goal => {
            let goal_update =
                journal.store.load_goal_with_state(run.plan.goal.clone().ok_or_else(RunEnd::goal_changed)?).await?;
            parts.push(goal::segment_prompt(&goal_update, journal, turn).await);
            owners_words.extend(is_from_owner.then(|| goal_update.goal.objective.clone()));
            owners_words.extend(goal_update.state.note.clone());
            (resumes, follow_up) = (Some(goal_update.state.resumes), !goal_update.state.is_asked);
        }
        TurnRequest::Checklist { prompt } => {
            let scratch = journal.store.scratch(turn.agent.clone()).await?;
            let scratch_text = (!scratch.is_blank()).then(|| format!("<scratch>\n{}\n</scratch>", scratch.text.trim()));
            parts.extend(prompt.as_deref().or(scratch_text.as_ref().map(|_| CHECKLIST)).map(str::to_owned));
            parts.extend(scratch_text);
            scratch_revision = Some(scratch.revision);
            owners_words.extend(prompt.clone().into_iter().chain([scratch.text]));
        }
    }
    if parts.iter().all(|part| part == EXPOSED_MARK) {
        return Err(RunEnd::skipped(Reason::NothingToCheck, None).into());
    }
    parts.extend(run.current_input().and_then(|input| input.as_untrusted(room)));
    let mut sites = turn.handed_down.as_deref().cloned().unwrap_or_default();
    sites.extend(Sites::named_in(&without_untrusted(&journal.redactor.redact_text(&owners_words.join("\n")))));
    let is_exposed = parts.iter().any(|part| contains_outside_text(part));
    parts.extend(last_report::for_opening(journal, turn, config, is_exposed).await?);
    parts.extend(ending_instructions(turn));
    let body: Vec<_> = parts.iter().map(|part| part.trim()).collect();
    let text = format!("[{}, {}]\n{}", zone.show(clock::now()), describe_origin(run, turn, zone), body.join("\n\n"));
    let said = turn.chat_message().map(|said| journal.redactor.redact_text(said));
    Ok(TurnPrompt {
        text: journal.redactor.redact_text(&text),
        said,
        follow_up,
        scratch_revision,
        notes_until: unseen.first().map(|message| message.seq),
        resumes,
        sites,
        follows_outside_text: false,
        files: Vec::new(),
    })
}

/// Returns how many bytes an input may take up. That is the window's size in tokens, about a third of the window.
pub fn room_in_prompt(turn: &Turn, config: &Config) -> usize {
    turn.model.as_ref().and_then(|model| config.models.get(model)).map_or(usize::MAX, |model| model.context_tokens)
}

/// Returns what else has been sent to the chat since its last turn, newest first.
async fn unseen_messages(journal: &Journal, turn: &Turn) -> Result<Vec<UnseenMessage>, Stop> {
    match (&journal.run.plan.route, &turn.session) {
        (Some(route), Some(session)) if turn.is_chat() => {
            Ok(journal.store.unseen_messages(route.clone(), session.clone()).await?)
        }
        _ => Ok(Vec::new()),
    }
}

/// Describes what started the turn, for the first line of its prompt.
fn describe_origin(run: &OpenRun, turn: &Turn, zone: &Zone) -> String {
    match (&turn.ask, run.job_name(), run.due_at) {
        (TurnRequest::Chat(_), ..) => match &run.plan.route {
            Some(chat) if turn.session != Some(SessionKey::new(&turn.agent, MAIN)) => {
                format!("the chat {chat}, where others than the owner may read and write")
            }
            _ => "chat with the owner".to_owned(),
        },
        (TurnRequest::Checklist { .. }, ..) => "heartbeat".to_owned(),
        (TurnRequest::Task(_), ..) => "a task from another agent".to_owned(),
        (TurnRequest::Goal, ..) => "your goal".to_owned(),
        (TurnRequest::Events, ..) => "system events".to_owned(),
        (_, Some(job), Some(due_at)) if run.origin != Origin::Restart => {
            let last_success = run.last_success_due_at.map_or_else(|| "none".to_owned(), |at| zone.show(at));
            format!("job {job}, due {}, last success {last_success}, key {}", zone.show(due_at), run.idempotency_key())
        }
        _ => "continuing after a restart".to_owned(),
    }
}

/// Returns the instructions that tell the model how to end this kind of turn, if it needs any.
fn ending_instructions(turn: &Turn) -> Option<String> {
    let about_questions = if turn.tools.has(Tool::Ask.as_str()) { CAN_ASK } else { CANNOT_ASK }.trim();
    match (&turn.ask, turn.quiet.mode) {
        (TurnRequest::Chat(_) | TurnRequest::Goal, _) => None,
        (TurnRequest::Task(_), _) => Some(TASK.to_owned()),
        (_, QuietMode::Structured) => Some(format!("{about_questions} {QUIET_STRUCTURED}")),
        (TurnRequest::Checklist { .. }, _) => Some(QUIET_TOKEN.to_owned()),
        _ => Some(format!("{about_questions} {UNATTENDED}")),
    }
}

/// Returns whether `path` is a file in the agent's workspace that was written after reading outside text.
async fn is_untrusted_file(path: &Path, turn: &Turn, config: &Config) -> Result<bool, StartError> {
    let Ok(path) = path.strip_prefix(&config.agent(&turn.agent)?.workspace) else { return Ok(false) };
    let path = path.to_string_lossy().into_owned();
    Ok(Workspace::for_agent(config, &turn.agent, None, None)
        .await?
        .run(move |folder| folder.is_untrusted(&path))
        .await?)
}

async fn read_prompt(path: &Path) -> Result<String, StartError> {
    let subject = format!("prompt_file {}", path.display());
    let failed = |cause: String| StartError::from(format!("{subject}: {cause}"));
    let file = path.to_owned();
    let read = blocking::run(path, || std::io::read_to_string(File::open(file)?.take(MAX_PROMPT_FILE_BYTES + 1)));
    let text = read.await.flatten().map_err(|error| StartError::io(&subject, error))?;
    if text.len() as u64 > MAX_PROMPT_FILE_BYTES {
        return Err(failed("it is over 1 MiB".to_owned()));
    }
    let prompt = prompt_files::normalized(&text);
    if prompt.is_empty() {
        return Err(failed("it is empty".to_owned()));
    }
    Ok(prompt)
}
