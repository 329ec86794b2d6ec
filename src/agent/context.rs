//! What a turn's requests begin with: the system prompt, the tools, and what its session remembers.
//!
//! All of it is fixed at the turn's first call. After a crash or a wait it comes from the journal, as it was then.

use super::steering_files::{self, AGENTS};
use crate::{
    config::{Config, Model},
    domain::{
        plan::Ask,
        session::MAIN,
        turn::request::{Preamble, Section},
        window::Past,
    },
    store::{self, Journal, Stop},
    tools::{self, Remote, Servers, Toolbox},
};

const SYSTEM: &str = include_str!("prompts/system.md");
const OUTSIDE: &str = include_str!("prompts/outside.md");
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
    pub async fn gather(journal: &Journal, toolbox: &Toolbox<'_>, opening_bytes: usize) -> Result<Self, Stop> {
        let (preamble, last_turn) = match journal.run.steps.iter().find_map(|step| step.action.layout()) {
            Some(layout) => (journal.store.preamble(layout.preamble.clone()).await?, layout.last_turn),
            None => (journal.redactor.data(preamble(journal, toolbox, opening_bytes).await?), i64::MAX),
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

    /// The `AGENTS.md` in the system prompt, with that of a goal's project.
    pub fn instructions(&self) -> String {
        let sections = self.preamble.sections.iter().filter(|section| section.name == AGENTS);
        sections.map(|section| section.text.as_str()).collect()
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

/// The system prompt has its most stable parts first, so that providers' caches hit.
async fn preamble(journal: &Journal, toolbox: &Toolbox<'_>, opening_bytes: usize) -> Result<Preamble, Stop> {
    let Toolbox { config, turn, remote, .. } = toolbox;
    let mut sections = vec![Section::of_tend(if turn.is_acp { OUTSIDE } else { SYSTEM })];
    sections.extend(remote.instructions());
    let mut preamble = Preamble { sections, tools: toolbox.offers() };
    if !turn.light_context {
        let model = turn.model.as_ref().and_then(|model| config.models.get(model));
        let free = model.map_or(2 * MAX_FILE_BYTES, |model| model.window_bytes().saturating_sub(preamble.bytes()));
        // The files take half of the window at most, and leave the conversation at least a quarter. An ordinary
        // opening does not change their share, so that the turns of a session have the same system prompt.
        let room = (free / 2).min((free / 4 * 3).saturating_sub(opening_bytes));
        preamble.sections.extend(steering_files::sections(journal, toolbox, room).await?);
    }
    Ok(preamble)
}
