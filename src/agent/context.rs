//! What a turn's requests begin with: the system prompt, the tools, and what its session remembers.
//!
//! All of it is fixed at the turn's first call. After a crash or a wait it comes from the journal, as it was then.

use std::io::ErrorKind;

use crate::{
    config::{Config, Model},
    domain::{
        ending::{Ending, Reason},
        plan::Ask,
        session::MAIN,
        skill,
        tool::Tool,
        turn::request::{Preamble, Section},
        window::Past,
    },
    store::{self, Journal, Stop},
    tools::{self, Remote, Servers, Toolbox, Workspace},
};

const SYSTEM: &str = include_str!("prompts/system.md");
const OUTSIDE: &str = include_str!("prompts/outside.md");
const SKILLS: &str = include_str!("prompts/skills.md");
const IN_A_PROJECT: &str = include_str!("prompts/in_a_project.md");
const WORKSPACE_FILES: [&str; 2] = ["AGENTS.md", "MEMORY.md"];
const MOST_SKILLS: usize = 100;
const FRONT_MATTER_BYTES: usize = 8 * 1024;
/// What a detached turn reads of its conversation, and an outside agent of its session.
pub const TAIL_BYTES: usize = 48 * 1024;
/// An outside agent's window is not known, so a workspace file is read up to a size that none would take.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;

pub struct Context {
    pub preamble: Preamble,
    pub past: Past,
    /// The number of the newest turn of the session that this one sees.
    pub last_turn: i64,
}

impl Context {
    pub async fn gather(journal: &Journal, toolbox: &Toolbox<'_>) -> Result<Self, Stop> {
        let (preamble, last_turn) = match journal.run.steps.iter().find_map(|step| step.action.layout()) {
            Some(layout) => (journal.store.preamble(layout.preamble.clone()).await?, layout.last_turn),
            None => {
                (journal.redactor.data(Preamble { sections: sections(toolbox)?, tools: toolbox.offers() }), i64::MAX)
            }
        };
        let mut context = Self { preamble, past: Past::default(), last_turn };
        context.read_past(journal, toolbox).await?;
        context.last_turn = context.past.turns.first().map_or(0, |turn| turn.number);
        Ok(context)
    }

    pub async fn read_past(&mut self, journal: &Journal, toolbox: &Toolbox<'_>) -> store::Result<()> {
        if let Some(session) = toolbox.turn.conversation().cloned() {
            let bytes = window_bytes(toolbox).filter(|_| toolbox.turn.remembers).unwrap_or(TAIL_BYTES);
            self.past = journal.store.past(session, self.last_turn, bytes).await?;
        }
        Ok(())
    }

    /// What the window has left for the conversation.
    pub fn room(&self, model: &Model) -> usize {
        model.window_bytes().saturating_sub(self.preamble.bytes())
    }
}

/// Tend's own system prompt, with the tools that `agent` has in a chat.
/// It leaves out the workspace, which may not exist yet.
pub async fn preamble_for_a_trial(config: &Config, agent: &str) -> Preamble {
    let turn = config.catalogue.session_turn(agent, MAIN, Ask::Chat(String::new()));
    let remote = Remote::gather(&turn, config, &Servers::default()).await;
    Preamble { tools: tools::offers(&config.agents[agent], &turn, &remote, false), ..Preamble::of(SYSTEM) }
}

/// Of the turn's and its agent's own.
pub fn roomiest_model<'a>(toolbox: &Toolbox<'a>) -> Option<(&'a String, &'a Model)> {
    let (config, turn) = (toolbox.config, toolbox.turn);
    let names =
        config.catalogue.agents.get(&turn.agent).and_then(|agent| agent.model.as_ref()).into_iter().chain(&turn.model);
    names.filter_map(|name| config.models.get_key_value(name)).max_by_key(|(_, model)| model.context_tokens)
}

fn window_bytes(toolbox: &Toolbox) -> Option<usize> {
    roomiest_model(toolbox).map(|(_, model)| model.window_bytes())
}

/// The system prompt, with its most stable parts first so that providers' caches hit.
fn sections(toolbox: &Toolbox) -> Result<Vec<Section>, Ending> {
    let Toolbox { agent, turn, workspace, remote, .. } = toolbox;
    let mut sections = vec![Section::of_tend(if turn.is_acp { OUTSIDE } else { SYSTEM })];
    sections.extend(remote.instructions());
    if turn.light_context {
        return Ok(sections);
    }
    // In a goal's folder, the agent keeps its own instructions and memory, and gets the project's as well.
    let own = Workspace::open(&agent.workspace).map_err(|error| Ending::failed(Reason::CannotStart, error))?;
    let max_bytes = window_bytes(toolbox).unwrap_or(MAX_FILE_BYTES);
    sections.extend(workspace_files(&own, &WORKSPACE_FILES, max_bytes)?);
    if workspace.root() != own.root() {
        sections.extend(workspace_files(workspace, &["AGENTS.md"], max_bytes)?);
        sections.push(Section::of_tend(IN_A_PROJECT));
    }
    let skills = skills(workspace).filter(|_| turn.tools.has(Tool::Read.word()));
    sections.extend(skills.map(|text| Section { name: "the list of skills".to_owned(), text }));
    Ok(sections)
}

fn workspace_files(workspace: &Workspace, names: &[&str], most_bytes: usize) -> Result<Vec<Section>, Ending> {
    let read = |name: &str| match workspace.read(name, 0, most_bytes) {
        Ok((bytes, _)) => {
            let text = format!("<{name}>\n{}\n</{name}>\n", String::from_utf8_lossy(&bytes).trim());
            Some(Ok(Section { name: name.to_owned(), text }))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            Some(Err(Ending::failed(Reason::CannotStart, format!("cannot read the workspace's {name}: {error}"))))
        }
    };
    names.iter().copied().filter_map(read).collect()
}

fn skills(workspace: &Workspace) -> Option<String> {
    let line = |folder: &String| {
        let folder = folder.trim_end_matches('/');
        let (bytes, _) = workspace.read(&format!("skills/{folder}/SKILL.md"), 0, FRONT_MATTER_BYTES).ok()?;
        Some(skill::line(folder, &String::from_utf8_lossy(&bytes)) + "\n")
    };
    let lines: String = workspace.list("skills").ok()?.iter().filter_map(line).take(MOST_SKILLS).collect();
    (!lines.is_empty()).then(|| format!("{SKILLS}{lines}"))
}
