//! Lists which of its workspace's files and skills each agent sees in its prompt, and why it does not see the others.

use rustix::fs::{Access, access};

use super::report::{Level, Report};
use crate::{
    agent::prompt_context::workspace_contents,
    blocking,
    config::Config,
    domain::agent::{
        prompt_files::{self, MAX_FILE_CHARS},
        skill::Listing,
        tool::Tool,
    },
    tools::Workspace,
};

const AREA: &str = "workspace";

pub async fn examine(report: &mut Report, config: &Config) {
    for agent in config.agents.keys() {
        if let Err(error) = examine_agent(report, config, agent).await {
            report.add(Level::Warning, AREA, format!("agent {agent:?}: {error}"), None);
        }
    }
}

async fn examine_agent(report: &mut Report, config: &Config, agent: &str) -> Result<(), String> {
    let root = config.agents[agent].workspace.clone();
    // Opening a workspace would create it, which is left to the agent's first turn.
    if !blocking::run(&root.clone(), move || root.exists()).await.map_err(|error| error.to_string())? {
        return Ok(());
    }
    let workspace = Workspace::for_agent(config, agent, None, None).await?;
    let contents = workspace_contents(config, agent, &workspace).await?;
    let can_write = config.catalog.agents[agent].tools.has(Tool::Write.as_str());
    if let Err(error) = workspace.run(|workspace| access(workspace.root(), Access::WRITE_OK)).await?
        && can_write
    {
        let text = format!("agent {agent:?} can keep no notes in {}: {error}", workspace.root().display());
        report.add(Level::Warning, AREA, text, None);
    }
    let mut unseen = |level, what: &str, reason: &str| {
        report.add(level, AREA, format!("agent {agent:?} does not see {what}: {reason}"), None);
    };
    let (mut files, mut skills) = (Vec::new(), Vec::new());
    for file in &contents.files {
        if file.text.as_ref().is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            unseen(Level::Warning, &format!("some letters of {}", file.name), "it is not in UTF-8; save it as that");
        }
        match &file.text {
            Ok(text) if text.len() <= file.share => files.push(file.name),
            Ok(text) => {
                let reason = match file.share < prompt_files::allowed_bytes(text) {
                    true => format!("the model's `context_tokens` leave room for about {} bytes of it", file.share),
                    false => format!("it has more than {MAX_FILE_CHARS} characters"),
                };
                unseen(Level::Warning, &format!("the middle of {}", file.name), &reason);
            }
            Err(reason) => unseen(Level::Warning, file.name, reason),
        }
    }
    for name in workspace.run(|workspace| workspace.list(".")).await?.map_err(|error| error.to_string())? {
        if let Some(reason) = prompt_files::why_unread(&name) {
            unseen(Level::Ok, &name, reason);
        } else if let Some(intended) = prompt_files::intended_name(&name) {
            unseen(Level::Warning, &name, &format!("it must be named {intended}"));
        }
    }
    let can_read = config.catalog.agents[agent].tools.has(Tool::Read.as_str());
    for skill in &contents.skills {
        match &skill.listing {
            Listing::Shown(_) if can_read => skills.push(skill.name.as_str()),
            Listing::Shown(_) => unseen(Level::Warning, &skill.folder, "it lacks the tool `read`, which opens a skill"),
            Listing::Unwanted(reason) => unseen(Level::Ok, &skill.folder, reason),
            Listing::Faulty(reason) => unseen(Level::Warning, &skill.folder, reason),
        }
    }
    for (names, kind) in [(files, ""), (skills, "the skills ")].into_iter().filter(|(names, _)| !names.is_empty()) {
        report.add(Level::Ok, AREA, format!("agent {agent:?} sees {kind}{}", names.join(", ")), None);
    }
    Ok(())
}
