//! Builds the start of each request in a turn: the system prompt, the tools, and the session's history.
//!
//! The turn's first model call fixes all three. After a crash or a wait, they are restored from the journal unchanged.

use super::steering_files::{self, Contents, SKILL_LIST};
use crate::{
    config::{Config, Model},
    domain::{
        agent::{
            prompt_files::{INSTRUCTION_FILES, PROMPT_FILES},
            sandbox::briefing::{Limits, briefing},
            tool::Tool,
        },
        base::session_key::MAIN,
        run::{
            plan::{Turn, TurnRequest},
            start_error::StartError,
            turn::{
                request::{Preamble, Section},
                window::SessionHistory,
            },
        },
    },
    store::{self, Journal, Stop},
    tools::{self, McpServers, RemoteTools, Toolbox, Workspace},
};

const SYSTEM: &str = include_str!("prompts/system.md");
const OUTSIDE: &str = include_str!("prompts/outside.md");
/// How much recent history is shown to a turn that only reads its conversation, and to an outside agent.
pub const TAIL_BYTES: usize = 48 * 1024;
/// The limit on a workspace file for an outside agent. Its context window is unknown, so this is more than any accepts.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;

/// The system prompt, tools and session history that every request of a turn starts with.
pub struct PromptContext {
    pub preamble: Preamble,
    pub past: SessionHistory,
    /// The number of the newest earlier turn of the session that this turn sees.
    pub last_turn: i64,
}

impl PromptContext {
    /// Restores the context from the journal if the turn has already called a model, and otherwise builds it.
    pub async fn gather(journal: &Journal, toolbox: &Toolbox<'_>, opening_bytes: usize) -> Result<Self, Stop> {
        let (preamble, last_turn) = match journal.run.steps.iter().find_map(|step| step.action.layout()) {
            Some(layout) => (journal.store.preamble(layout.preamble.clone()).await?, layout.last_turn),
            None => (journal.redactor.redact_data(preamble(journal, toolbox, opening_bytes).await?), i64::MAX),
        };
        let mut context = Self { preamble, past: SessionHistory::default(), last_turn };
        context.load_history(journal, toolbox).await?;
        context.last_turn = context.past.turns.first().map_or(0, |turn| turn.number);
        Ok(context)
    }

    /// Loads the session's summary and its turns up to `last_turn` from the store.
    pub async fn load_history(&mut self, journal: &Journal, toolbox: &Toolbox<'_>) -> store::Result<()> {
        if let Some(session) = toolbox.turn.conversation().cloned() {
            let bytes = window_bytes(toolbox).filter(|_| toolbox.turn.remembers).unwrap_or(TAIL_BYTES);
            self.past = journal.store.session_history(session, self.last_turn, bytes).await?;
        }
        Ok(())
    }

    /// Returns the text of the files of instructions in the system prompt, including that of a goal's project.
    pub fn instructions(&self) -> String {
        let sections =
            self.preamble.sections.iter().filter(|section| INSTRUCTION_FILES.contains(&section.name.as_str()));
        sections.map(|section| section.text.as_str()).collect()
    }

    pub fn skill_list(&self) -> &str {
        self.preamble.sections.iter().find(|section| section.name == SKILL_LIST).map_or("", |section| &section.text)
    }

    /// Returns how many bytes of the model's context window are left for the conversation.
    pub fn free_bytes(&self, model: &Model) -> usize {
        model.window_bytes().saturating_sub(self.preamble.bytes())
    }
}

/// Returns Tend's own system prompt with the tools that `agent` has in a chat, for a live check of its model. The
/// workspace's files are left out, because the workspace may not exist yet.
pub async fn preamble_for_live_check(config: &Config, agent: &str, servers: &McpServers) -> Preamble {
    let turn = config.catalog.session_turn(agent, MAIN, TurnRequest::Chat(String::new()));
    let remote = RemoteTools::gather(&turn, config, servers).await;
    Preamble {
        tools: tools::offers(&config.agents[agent], &turn, &remote, false),
        ..Preamble::from_system_prompt(SYSTEM)
    }
}

/// Returns what a chat with `agent` would be shown of its workspace now. The room that its MCP servers' tools take is
/// not counted, because finding those would start the servers.
pub async fn workspace_contents(config: &Config, agent: &str, workspace: &Workspace) -> Result<Contents, StartError> {
    let turn = config.catalog.session_turn(agent, MAIN, TurnRequest::Chat(String::new()));
    let tools = tools::offers(&config.agents[agent], &turn, &RemoteTools::default(), false);
    let mut contents = Contents::default();
    contents.add_files(workspace, &PROMPT_FILES, &config.secrets.redactor).await?;
    contents.add_skills(workspace).await;
    contents.fit(room_for_files(config, &turn, &Preamble { tools, ..Preamble::from_system_prompt(SYSTEM) }, 0));
    Ok(contents)
}

/// Returns whichever of the turn's model and its agent's default model has the larger context window.
pub fn largest_window_model<'a>(toolbox: &Toolbox<'a>) -> Option<(&'a String, &'a Model)> {
    let (config, turn) = (toolbox.config, toolbox.turn);
    let names =
        config.catalog.agents.get(&turn.agent).and_then(|agent| agent.model.as_ref()).into_iter().chain(&turn.model);
    names.filter_map(|name| config.models.get_key_value(name)).max_by_key(|(_, model)| model.context_tokens)
}

fn window_bytes(toolbox: &Toolbox) -> Option<usize> {
    largest_window_model(toolbox).map(|(_, model)| model.window_bytes())
}

/// Describes the folder and the sandbox of `exec`, if the turn has that tool. An outside agent runs its own commands.
fn exec_briefing(Toolbox { agent, turn, workspace, .. }: &Toolbox) -> Option<String> {
    let (readable, writable) = (&agent.readable, &agent.writable);
    let limits = agent.sandbox.then_some(Limits { agent: &turn.agent, readable, writable, has_network: agent.network });
    (turn.tools.has(Tool::Exec.as_str()) && !turn.is_acp).then(|| briefing(workspace.root(), limits))
}

/// Builds the system prompt and the tool list. The most stable parts come first, so that providers' caches hit.
async fn preamble(journal: &Journal, toolbox: &Toolbox<'_>, opening_bytes: usize) -> Result<Preamble, Stop> {
    let Toolbox { config, turn, remote, .. } = toolbox;
    let mut sections = vec![Section::built_in(if turn.is_acp { OUTSIDE } else { SYSTEM })];
    sections.extend(remote.instructions());
    sections.extend(exec_briefing(toolbox).as_deref().map(Section::built_in));
    let mut preamble = Preamble { sections, tools: toolbox.offers() };
    if !turn.light_context {
        let room = room_for_files(config, turn, &preamble, opening_bytes);
        preamble.sections.extend(steering_files::sections(journal, toolbox, room).await?);
    }
    Ok(preamble)
}

/// Returns how many bytes the workspace's files may add to `preamble`.
fn room_for_files(config: &Config, turn: &Turn, preamble: &Preamble, opening_bytes: usize) -> usize {
    let model = turn.model.as_ref().and_then(|model| config.models.get(model));
    let free = model.map_or(2 * MAX_FILE_BYTES, |model| model.window_bytes().saturating_sub(preamble.bytes()));
    // The files take at most half of the free window, and leave at least a quarter for the conversation. A prompt of
    // ordinary size does not change their share, so the turns of a session get the same system prompt.
    (free / 2).min((free / 4 * 3).saturating_sub(opening_bytes))
}
