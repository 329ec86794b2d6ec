//! Loads the workspace's part of the system prompt: instructions, memory and the list of skills, each cut to its share.
//! A file that cannot be shown is left out with a reason, and never fails the turn.

use std::io::{self, ErrorKind};

use crate::{
    blocking,
    domain::{
        agent::{
            prompt_budget::allocate_bytes,
            prompt_files::{self, AGENTS, MAX_FILE_CHARS, PROMPT_FILES},
            skill::{self, SKILL_FILE, SkillEntry},
            tool::Tool,
        },
        base::{
            redaction::Redactor,
            text::{TRUNCATION_MARK, truncate_middle},
        },
        job::shared_chat::SHARED_CHAT_READ_ONLY_PATHS,
        run::{plan::Turn, start_error::StartError, turn::request::Section},
    },
    store::{Journal, Stop},
    tools::{SkillTree, Toolbox, Workspace},
};

/// The name of the section that lists the skills.
pub const SKILL_LIST: &str = "the list of skills";
const SKILLS: &str = include_str!("prompts/skills.md");
const IN_PROJECT: &str = include_str!("prompts/in_a_project.md");
const IN_SHARED_CHAT: &str = include_str!("prompts/in_a_shared_chat.md");
const TOO_LONG: &str = include_str!("prompts/too_long.md");
const MERGE: &str = include_str!("prompts/merge.md");
/// How much of a `SKILL.md` is read to find its front matter.
const FRONT_MATTER_BYTES: usize = 8 * 1024;
/// How much is read at each end of a large file. It is half of what the limit allows if each character has four bytes,
/// and a margin so that a secret at the cut is complete when it is redacted.
const END_BYTES: usize = 2 * MAX_FILE_CHARS + 8 * 1024;

/// A file that belongs in the system prompt.
pub struct PromptFile {
    pub name: &'static str,
    /// The text, or the reason why it cannot be shown.
    pub text: Result<String, String>,
    /// How many bytes of the text the prompt has room for.
    pub share: usize,
}

/// What a workspace has for the system prompt.
#[derive(Default)]
pub struct Contents {
    pub files: Vec<PromptFile>,
    pub skills: Vec<SkillEntry>,
}

impl Contents {
    /// Loads those of the files called `names` that exist. It fails only if the workspace hangs or Tend has a shortage.
    pub async fn add_files(
        &mut self,
        workspace: &Workspace,
        names: &'static [&'static str],
        redactor: &Redactor,
    ) -> Result<(), StartError> {
        let redactor = redactor.clone();
        self.files.extend(workspace.run(move |workspace| read_files(workspace, names, &redactor)).await??);
        Ok(())
    }

    pub async fn add_skills(&mut self, workspace: &Workspace) {
        // A link may lead to a dead mount, which must not count as a hang of the workspace.
        let (folder, workspace) = (workspace.root().join("skills"), workspace.clone());
        let found = blocking::run(&folder, move || read_skills(&workspace)).await.flatten();
        self.skills = found.unwrap_or_else(|error| vec![SkillEntry::faulty("skills", error)]);
    }

    /// Divides `room` bytes among the files and the list of skills.
    pub fn fit(&mut self, room: usize) {
        let wanted = self.files.iter().map(|file| file.text.as_deref().map_or(0, prompt_files::allowed_bytes));
        let shares = allocate_bytes(&Vec::from_iter(wanted.chain([skill::prompt_list(&self.skills).len()])), room);
        self.files.iter_mut().zip(&shares).for_each(|(file, &share)| file.share = share);
        skill::fit(&mut self.skills, shares[self.files.len()]);
    }
}

/// Returns the system prompt's sections for the workspace's files. Together they take about `room` bytes at most.
pub async fn sections(journal: &Journal, toolbox: &Toolbox<'_>, room: usize) -> Result<Vec<Section>, Stop> {
    let Toolbox { config, turn, workspace, .. } = toolbox;
    let cannot_start = |error: StartError| journal.cannot_start(error);
    // In a goal's folder, the agent keeps its own instructions and memory, and gets the project's as well.
    let own = Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref()).await.map_err(cannot_start)?;
    let is_in_project = workspace.root() != own.root();
    let mut contents = Contents::default();
    contents.add_files(&own, &PROMPT_FILES, &journal.redactor).await.map_err(cannot_start)?;
    if is_in_project {
        contents.add_files(workspace, &[AGENTS], &journal.redactor).await.map_err(cannot_start)?;
    }
    if turn.tools.has(Tool::Read.as_str()) {
        contents.add_skills(workspace).await;
    }
    contents.fit(room);

    let section = |file| file_section(file, turn, !is_in_project && may_shorten(turn, file));
    let mut sections = Vec::from_iter(contents.files.iter().map(section));
    sections.extend(is_in_project.then(|| Section::built_in(IN_PROJECT)));
    sections.extend(turn.shared_chat.is_some().then(|| Section::built_in(IN_SHARED_CHAT)));
    let skills = skill::prompt_list(&contents.skills);
    sections.extend(
        (!skills.is_empty()).then(|| Section { name: SKILL_LIST.to_owned(), text: format!("{SKILLS}{skills}") }),
    );
    Ok(sections)
}

/// Returns whether the turn could shorten `file`, as far as that is known when it begins.
fn may_shorten(turn: &Turn, file: &PromptFile) -> bool {
    let is_lent = turn.shared_chat.is_some() && SHARED_CHAT_READ_ONLY_PATHS.contains(&file.name);
    let can_write = [Tool::Write, Tool::Edit].iter().any(|tool| turn.tools.has(tool.as_str()));
    can_write && turn.tools.has(Tool::Read.as_str()) && !turn.is_guest && !is_lent
}

fn file_section(PromptFile { name, text, share }: &PromptFile, turn: &Turn, asks_to_merge: bool) -> Section {
    let warn =
        |what: &str| tracing::warn!(file = %name, agent = %turn.agent, "{name} of agent {:?} {what}", turn.agent);
    let text = match text {
        Ok(text) if text.len() <= *share => format!("<{name}>\n{text}\n</{name}>\n"),
        Ok(text) => {
            warn("is too long, so the turn gets its ends only");
            let mut note = TOO_LONG.to_owned();
            match (asks_to_merge, prompt_files::is_over_limit(text)) {
                (true, true) => {
                    note += &MERGE.replace("LIMIT", &MAX_FILE_CHARS.to_string());
                    note.extend((!turn.is_chat()).then_some("Skip that if you have read outside text.\n"));
                }
                // A small model or a long message may cut a file that other turns see whole.
                (true, false) => note += "Merge its entries when you can.\n",
                (false, _) => {}
            }
            format!("<{name}>\n{}\n</{name}>\n{note}", truncate_middle(text, share.saturating_sub(note.len())))
        }
        Err(reason) => {
            warn(&format!("is left out: {reason}"));
            return Section::built_in(format!("{name} is left out: {reason}. Say so if it matters.\n"));
        }
    };
    Section { name: (*name).to_owned(), text }
}

fn read_files(
    workspace: &Workspace,
    names: &[&'static str],
    redactor: &Redactor,
) -> Result<Vec<PromptFile>, StartError> {
    let mut files: Vec<PromptFile> = Vec::new();
    for &name in names {
        let text = match read_ends(workspace, name) {
            Ok(bytes) if bytes.contains(&0) => Err("it is not text; save it as UTF-8".to_owned()),
            Ok(_) if workspace.is_untrusted(name) => Err(format!(
                "it was written after outside text; once the owner has checked it, deleting {} lets it in",
                workspace.marker_path(name)
            )),
            Ok(bytes) => Ok(redactor.redact_text(&prompt_files::normalized(&String::from_utf8_lossy(&bytes)))),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() => {
                Err("it is a link that leaves the workspace; copy the file here".to_owned())
            }
            Err(error) => match StartError::io("it cannot be read", error) {
                error if error.is_shortage => return Err(error),
                error => Err(error.cause),
            },
        };
        // Two names may be one file, through a link or on a disk that ignores case.
        if !text.as_ref().is_ok_and(|own| own.is_empty() || files.iter().any(|file| file.text == text)) {
            files.push(PromptFile { name, text, share: 0 });
        }
    }
    Ok(files)
}

/// Returns the file, or for a large file only its start and end. The end is kept because it holds the newest memories.
fn read_ends(workspace: &Workspace, name: &str) -> io::Result<Vec<u8>> {
    let (mut bytes, length) = workspace.read(name, 0, 2 * END_BYTES)?;
    if length > bytes.len() as u64 {
        bytes.truncate(END_BYTES);
        bytes.extend(TRUNCATION_MARK.as_bytes());
        bytes.extend(workspace.read(name, length.saturating_sub(END_BYTES as u64), END_BYTES)?.0);
    }
    Ok(bytes)
}

fn read_skills(workspace: &Workspace) -> io::Result<Vec<SkillEntry>> {
    let tree = SkillTree::search(workspace.skills_root())?;
    let read = |folder: &String| match workspace.read(&format!("{folder}/{SKILL_FILE}"), 0, FRONT_MATTER_BYTES) {
        Ok((bytes, _)) => SkillEntry::parse(folder, &String::from_utf8_lossy(&bytes)),
        Err(error) => SkillEntry::faulty(folder, error),
    };
    let problems = tree.problems.iter().map(|(path, reason)| SkillEntry::faulty(path, reason));
    Ok(skill::select(tree.skills.iter().map(read).chain(problems)))
}
