//! Loads the workspace's part of the system prompt: instructions, memory and the list of skills, each cut to its share.

use std::io::{self, ErrorKind};

use crate::{
    domain::{
        agent::{prompt_budget::allocate_bytes, skill, tool::Tool},
        base::{
            redaction::Redactor,
            text::{TRUNCATION_MARK, truncate_middle},
        },
        run::{start_error::StartError, turn::request::Section},
    },
    store::{Journal, Stop},
    tools::{Toolbox, Workspace},
};

pub const AGENTS: &str = "AGENTS.md";
const MEMORY: &str = "MEMORY.md";
const SKILLS: &str = include_str!("prompts/skills.md");
const IN_PROJECT: &str = include_str!("prompts/in_a_project.md");
const IN_SHARED_CHAT: &str = include_str!("prompts/in_a_shared_chat.md");
const TOO_LONG: &str = include_str!("prompts/too_long.md");
const MAX_SKILLS: usize = 100;
/// How much of a `SKILL.md` is read to find its front matter.
const FRONT_MATTER_BYTES: usize = 8 * 1024;
/// The extra bytes read at each end of a large file, so that a secret at the cut is complete when it is redacted.
const REDACTION_MARGIN_BYTES: usize = 8 * 1024;

/// Returns the system prompt's sections for the workspace's files. Together they take about `room` bytes at most.
pub async fn sections(journal: &Journal, toolbox: &Toolbox<'_>, room: usize) -> Result<Vec<Section>, Stop> {
    let Toolbox { config, turn, workspace, .. } = toolbox;
    let cannot_start = |error: String| journal.cannot_start(error);
    // In a goal's folder, the agent keeps its own instructions and memory, and gets the project's as well.
    let own = Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref()).await;
    let own = own.map_err(|error| journal.cannot_start(error))?;
    let is_in_project = workspace.root() != own.root();
    let project = is_in_project.then_some((workspace, AGENTS));
    let mut files = Vec::new();
    for (folder, name) in [(&own, AGENTS), (&own, MEMORY)].into_iter().chain(project) {
        let redactor = journal.redactor.clone();
        match folder.run(move |folder| read_ends(folder, name, room, &redactor)).await.map_err(cannot_start)? {
            Ok(text) => files.push((name, text)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                return Err(journal.cannot_start(StartError::io(format!("cannot read the workspace's {name}"), error)));
            }
        }
    }
    let skills = match turn.tools.has(Tool::Read.as_str()) {
        true => workspace.run(skills).await.map_err(cannot_start)?,
        false => String::new(),
    };

    let sizes: Vec<_> = files.iter().map(|(_, text)| text.len()).chain([skills.len()]).collect();
    let shares = allocate_bytes(&sizes, room);
    let mut sections = Vec::new();
    for (&(name, ref text), &share) in files.iter().zip(&shares) {
        let is_cut = text.len() > share;
        if is_cut {
            tracing::warn!(
                file = %name,
                agent = %turn.agent,
                "{name} of agent {:?} is too long for its model, so {} gets its ends only",
                turn.agent,
                journal.run.id
            );
        }
        let text =
            format!("<{name}>\n{}\n</{name}>\n{}", truncate_middle(text, share), if is_cut { TOO_LONG } else { "" });
        sections.push(Section { name: name.to_owned(), text });
    }
    sections.extend(is_in_project.then(|| Section::built_in(IN_PROJECT)));
    sections.extend(turn.shared_chat.is_some().then(|| Section::built_in(IN_SHARED_CHAT)));
    let skills = truncate_middle(&skills, shares[files.len()]);
    let name = "the list of skills".to_owned();
    sections.extend((!skills.is_empty()).then(|| Section { name, text: format!("{SKILLS}{skills}") }));
    Ok(sections)
}

/// Returns the redacted file, or for a large file only its start and end, which together exceed `room`. The end is kept
/// because it holds the newest memories.
fn read_ends(workspace: &Workspace, name: &str, room: usize, redactor: &Redactor) -> io::Result<String> {
    let end_bytes = room / 2 + REDACTION_MARGIN_BYTES;
    let (mut bytes, length) = workspace.read(name, 0, 2 * end_bytes)?;
    if length > bytes.len() as u64 {
        bytes.truncate(end_bytes);
        bytes.extend(TRUNCATION_MARK.as_bytes());
        bytes.extend(workspace.read(name, length.saturating_sub(end_bytes as u64), end_bytes)?.0);
    }
    Ok(redactor.redact_text(String::from_utf8_lossy(&bytes).trim()))
}

/// Lists the workspace's skills, one on each line.
fn skills(workspace: &Workspace) -> String {
    let line = |folder: &String| {
        let folder = folder.trim_end_matches('/');
        let (bytes, _) = workspace.read(&format!("skills/{folder}/SKILL.md"), 0, FRONT_MATTER_BYTES).ok()?;
        Some(skill::prompt_line(folder, &String::from_utf8_lossy(&bytes)) + "\n")
    };
    workspace.list("skills").unwrap_or_default().iter().filter_map(line).take(MAX_SKILLS).collect()
}
