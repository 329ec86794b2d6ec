//! What the model sees, with the stable part first so that provider caches hit, and cut to fit its window.

use std::io::ErrorKind;

use crate::{
    config::Model,
    domain::{
        conversation::{self, Entry},
        ending::{Ending, Reason},
        fallback,
        journal::Opening,
        open_run::OpenRun,
        skill,
        tool::Tool,
        window::{self, BYTES_A_TOKEN, Past},
    },
    models::{Request, ToolOffer},
    store::{self, Journal, Stop},
    tools::{Toolbox, Workspace},
};

const SYSTEM: &str = include_str!("prompts/system.md");
const SKILLS: &str = include_str!("prompts/skills.md");
const IN_A_PROJECT: &str = include_str!("prompts/in_a_project.md");
const RESUMED: &str = include_str!("prompts/resumed.md");
const WORKSPACE_FILES: [&str; 2] = ["AGENTS.md", "MEMORY.md"];
const MOST_SKILLS: usize = 100;
const FRONT_MATTER_BYTES: usize = 8 * 1024;
/// What a detached turn reads of its conversation, and an outside agent of its session.
pub const TAIL_BYTES: usize = 48 * 1024;

pub struct Context {
    /// The pieces of the system prompt, each with the name by which an error would point to it.
    system: Vec<(&'static str, String)>,
    tools: Vec<ToolOffer>,
    pub past: Past,
    is_chat: bool,
}

impl Context {
    pub async fn gather(journal: &Journal, toolbox: &Toolbox<'_>) -> Result<Self, Stop> {
        let Toolbox { agent, turn, workspace, remote, .. } = toolbox;
        let mut system = vec![("the system prompt", SYSTEM.to_owned())];
        if !turn.light_context && !turn.is_acp {
            // In a goal's folder, the agent keeps its own instructions and memory, and gets the project's as well.
            let own = Workspace::open(&agent.workspace).map_err(|error| Ending::failed(Reason::CannotStart, error))?;
            system.extend(workspace_files(&own, &WORKSPACE_FILES, window_bytes(toolbox))?);
            if workspace.root() != own.root() {
                system.extend(workspace_files(workspace, &["AGENTS.md"], window_bytes(toolbox))?);
                system.push(("the system prompt", IN_A_PROJECT.to_owned()));
            }
            system.extend(
                skills(workspace)
                    .filter(|_| turn.tools.has(Tool::Read.word()))
                    .map(|list| ("the list of skills", list)),
            );
        }
        let troubles = remote.troubles().map(|(_, trouble)| format!("Say so if it matters: {trouble}"));
        let resumed = (journal.run.was_interrupted || journal.run.steps.iter().any(|step| step.attempt == 0))
            && !journal.run.payload_steps().is_empty();
        system.extend(troubles.chain(resumed.then(|| RESUMED.to_owned())).map(|text| ("the system prompt", text)));
        let system = system.into_iter().map(|(name, text)| (name, journal.redactor.text(&text))).collect();
        let mut context = Self { system, tools: toolbox.offers(), past: Past::default(), is_chat: turn.is_chat() };
        context.read_past(journal, toolbox).await?;
        Ok(context)
    }

    pub async fn read_past(&mut self, journal: &Journal, toolbox: &Toolbox<'_>) -> store::Result<()> {
        if let Some(session) = toolbox.turn.conversation().cloned() {
            let bytes = if toolbox.turn.remembers { window_bytes(toolbox) } else { TAIL_BYTES };
            self.past = journal.store.past(session, bytes).await?;
        }
        Ok(())
    }

    /// What the window has left for the conversation.
    pub fn room(&self, model: &Model) -> usize {
        model
            .context_tokens
            .saturating_mul(BYTES_A_TOKEN)
            .saturating_sub(self.fixed_parts().map(|(_, bytes)| bytes).sum())
    }

    /// The turn's own results give way before earlier turns do, but only down to half of the room.
    pub fn request(&self, name: &str, model: &Model, opening: &Opening, run: &OpenRun) -> Result<Request, Ending> {
        let ((_, steps), most) =
            (conversation::split_at_opening(run.payload_steps()), self.room(model).saturating_sub(opening.text.len()));
        let mut own = conversation::exchanges_for(name, &run.id, steps);
        let room = match fallback::overflows(steps, name) {
            0 => most,
            halvings => most.min(conversation::bytes(&self.past.entries(most)) + conversation::bytes(&own)) >> halvings,
        };
        window::shorten(&mut own, room - conversation::bytes(&self.past.entries(room / 2)));
        if most == 0 || conversation::bytes(&own) > most {
            return Err(self.too_large(model, opening, &own));
        }
        let earlier = self.past.entries(room.saturating_sub(conversation::bytes(&own)));
        Ok(Request {
            system: self.system.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n"),
            goes_on: self.is_chat || !own.is_empty(),
            entries: earlier.into_iter().chain([Entry::User(opening.text.clone())]).chain(own).collect(),
            tools: self.tools.clone(),
        })
    }

    fn fixed_parts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let tools = ("the list of tools", self.tools.iter().map(ToolOffer::bytes).sum());
        self.system.iter().map(|(name, text)| (*name, text.len())).chain([tools])
    }

    fn too_large(&self, model: &Model, opening: &Opening, own: &[Entry]) -> Ending {
        let asked =
            if opening.scratch_revision.is_some() { "the heartbeat's prompt and scratch" } else { "the prompt" };
        let parts = self
            .fixed_parts()
            .chain([(asked, opening.text.len()), ("this turn's tool calls", conversation::bytes(own))]);
        let (name, bytes) = parts.max_by_key(|&(_, bytes)| bytes).unwrap_or_default();
        let error = format!(
            "the request does not fit the model's {} `context_tokens`; its largest part is {name}, at about {} or more",
            model.context_tokens,
            bytes / BYTES_A_TOKEN,
        );
        Ending::failed(Reason::PromptTooLarge, error)
    }
}

/// Of the turn's and its agent's own.
pub fn roomiest_model<'a>(toolbox: &Toolbox<'a>) -> Option<(&'a String, &'a Model)> {
    let (config, turn) = (toolbox.config, toolbox.turn);
    let names =
        config.catalogue.agents.get(&turn.agent).and_then(|agent| agent.model.as_ref()).into_iter().chain(&turn.model);
    names.filter_map(|name| config.models.get_key_value(name)).max_by_key(|(_, model)| model.context_tokens)
}

fn window_bytes(toolbox: &Toolbox) -> usize {
    roomiest_model(toolbox).map_or(TAIL_BYTES, |(_, model)| model.context_tokens.saturating_mul(BYTES_A_TOKEN))
}

fn workspace_files(
    workspace: &Workspace,
    names: &[&'static str],
    most_bytes: usize,
) -> Result<Vec<(&'static str, String)>, Ending> {
    let read = |name| match workspace.read(name, 0, most_bytes) {
        Ok((bytes, _)) => {
            Some(Ok((name, format!("<{name}>\n{}\n</{name}>\n", String::from_utf8_lossy(&bytes).trim()))))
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
